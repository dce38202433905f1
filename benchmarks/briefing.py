"""Does a briefing change what a language model does? A small one routes the demo's docstrings.

    uv run --with torch --with transformers python benchmarks/briefing.py [MODEL]

It first answers some cases unaided, which become its history. It then answers new ones with no
briefing, with random past cases, and with its own briefing. Its answer is its likeliest area.
"""

import random
import sys
from tempfile import TemporaryDirectory

import polars as pl
import torch
from common import header, row
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from trackrecord import Ledger
from trackrecord.calibration.intervals import mean, rate
from trackrecord.interfaces.demo.corpus import AREAS, documents
from trackrecord.memory.briefing import Example

NAME = sys.argv[1] if sys.argv[1:] else "google/flan-t5-small"
PAST, NEW, EXAMPLES, BUDGET = 400, 200, 4, 1300
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSeq2SeqLM.from_pretrained(NAME).eval()
LABELS = tokenizer(list(AREAS), padding=True, return_tensors="pt")


@torch.inference_mode()
def answer(text, briefing=""):
    question = f"Which area is this Python documentation about: {', '.join(AREAS)}?"
    prompt = f"{briefing}\n{question}\nDocumentation: {text}\nArea:"
    encoded = model.get_encoder()(**tokenizer(prompt, return_tensors="pt")).last_hidden_state
    logits = model(
        encoder_outputs=(encoded.expand(len(AREAS), -1, -1),), labels=LABELS.input_ids
    ).logits
    chances = (
        (
            logits.log_softmax(-1).gather(2, LABELS.input_ids[..., None])[..., 0]
            * LABELS.attention_mask
        )
        .sum(1)
        .softmax(0)
    )
    return list(AREAS)[chances.argmax()], min(chances.max().item(), 1.0)


def main(folder):
    corpus = [document._replace(text=document.text[:160]) for document in documents()]
    past = [(d.id, d.text, d.area, *answer(d.text)) for d in corpus[:PAST]]
    ledger = Ledger(folder, mlflow=False)
    ledger.import_tables(
        pl.DataFrame(past, ["case_id", "text", "truth", "answer", "confidence"], orient="row"),
        source="llm",
    )
    ledger.embeddings.update()
    (loop := ledger.loop("llm")).step()
    pool = ledger.history().select(list(Example.model_fields)).to_dicts()
    chance = random.Random(0)
    results = []
    for document in corpus[PAST : PAST + NEW]:
        own = loop.briefing(ledger.case(document.id, document.text).id, EXAMPLES)
        drawn = {
            "examples": [Example(**past) for past in chance.sample(pool, EXAMPLES)],
            "similar": None,
            "record": (),
            "confusions": (),
        }
        prompts = {
            "no briefing": "",
            "random past cases": own.model_copy(update=drawn).render(BUDGET),
            "its own briefing": own.render(BUDGET),
        }
        results.append(
            {
                name: answer(document.text, prompt)[0] == document.area
                for name, prompt in prompts.items()
            }
        )
    header(f"{NAME}, {NEW} cases", "Accuracy", "Change from no briefing, in points")
    for name in prompts:
        change = (pl.col(name).cast(float) - pl.col("no briefing").cast(float)) * 100
        found = pl.DataFrame(results).select(*rate(pl.col(name), "a"), *mean(change, "c")).row(0)
        row(
            name,
            "{:.1%} ({:.1%} to {:.1%})".format(*found[:3]),
            "{:+.1f} ({:+.1f} to {:+.1f})".format(*found[3:]),
        )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(scratch)
