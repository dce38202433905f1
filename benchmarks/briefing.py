"""Does a briefing change what a language model does? A small one names the intents of banking77.

    uv run --with torch --with transformers python benchmarks/briefing.py [MODEL]

It first answers some cases, which become its history. It then answers new ones with no examples,
with random ones, and with each form of briefing. Its words count as the intent spelt most like them.
"""

import difflib
import random
import sys
from tempfile import TemporaryDirectory

import polars as pl
import torch
from common import halves, header, row
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from trackrecord import Ledger
from trackrecord.calibration.metrics.intervals import mean, rate
from trackrecord.memory.briefings.briefing import Example

NAME = sys.argv[1] if sys.argv[1:] else "google/flan-t5-base"
PAST, NEW, EXAMPLES, AT_ONCE = 1000, 200, 4, 20
RANDOM, OURS = "Random examples", "**`nearest`**"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSeq2SeqLM.from_pretrained(NAME).eval()


@torch.inference_mode()
def answers(texts, briefings, intents):
    task = "Name the intent of each message to a bank.\n\n"
    prompts = [
        f"{task}{told}Message: {text}\nIntent:" for text, told in zip(texts, briefings, strict=True)
    ]
    said = []
    for start in range(0, len(prompts), AT_ONCE):
        tokens = tokenizer(prompts[start : start + AT_ONCE], padding=True, return_tensors="pt")
        said += tokenizer.batch_decode(
            model.generate(**tokens, max_new_tokens=12), skip_special_tokens=True
        )
    return [difflib.get_close_matches(words.lower(), intents, 1, 0)[0] for words in said]


def briefings(ledger, case_id, pool, chance):
    own = ledger.loop("llm", "nearest").briefing(case_id, EXAMPLES)
    only_near = ledger.loop("nobody", "nearest").briefing(case_id, EXAMPLES)  # It made no mistakes.
    drawn = own.model_copy(update={"examples": chance.sample(pool, EXAMPLES)})
    shots = {RANDOM: drawn, OURS: own, "The nearest alone, with no mistake put in": only_near}
    return {
        "No examples": "",
        **{name: each.few_shot("Message", "Intent") for name, each in shots.items()},
        "`cautious`": ledger.loop("llm", "cautious").briefing(case_id, EXAMPLES).render(1000)
        + "\n",
    }


def main(folder):
    spelt = pl.col("truth").str.to_lowercase().str.replace_all("_", " ")
    learn, scored = (part.with_columns(spelt) for part in halves("banking77")[1:])
    past, new, intents = (
        learn.head(PAST),
        scored.head(NEW),
        learn["truth"].unique().sort().to_list(),
    )
    ledger = Ledger(folder, mlflow=False)
    ledger.import_tables(
        past.with_columns(answer=pl.Series(answers(past["text"], [""] * PAST, intents))),
        source="llm",
    )
    ledger.import_tables(new.drop("truth"))
    ledger.embeddings.update()
    ledger.loop("llm").step()
    shown = ledger.history().select("case_id", "text", "truth", "answer", "confidence", "correct")
    pool = [Example(**case) for case in shown.to_dicts()]
    chance = random.Random(0)
    told = pl.DataFrame([briefings(ledger, case_id, pool, chance) for case_id in new["case_id"]])
    right = pl.DataFrame(
        {own.name: new["truth"] == pl.Series(answers(new["text"], own, intents)) for own in told}
    )
    header(f"{NAME}, {NEW} cases", "Accuracy", "Lead of `nearest`, in points")
    for name in right.columns:
        lead = (pl.col(OURS).cast(float) - pl.col(name).cast(float)) * 100
        found = right.select(*rate(pl.col(name), "a"), *mean(lead, "c")).row(0)
        row(
            name,
            "{:.1%} ({:.1%} to {:.1%})".format(*found[:3]),
            "{:+.1f} ({:+.1f} to {:+.1f})".format(*found[3:]) * (name != OURS),
        )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(scratch)
