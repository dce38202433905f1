"""Choosing among sentences on `open-qa`, through `import`, `calibrate` and `decide` with defaults.

Each method learns from people's grades on the first half, and is scored on the second.

    uv run python benchmarks/free_text.py [--embedder]
"""

import sys
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import halves, header, row, synthetic, timed
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer

from trackrecord import Ledger, Policy
from trackrecord.calibration.backtest.baselines import compare
from trackrecord.constrainer.constrainer import decide
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.memory import embedders
from trackrecord.signals.values.sentences import overlaps
from trackrecord.tasks.labels import Labels

BOUND = 0.05
THREE = ["chatgpt", "fid", "gpt35"]


def ours(signals, learn, scored, folder):
    """Return the ledger, and its decisions under the bound."""
    ledger = Ledger(folder, embedder=None, mlflow=False)
    cases = pl.concat([learn, scored])
    known = pl.when(pl.col("case_id").is_in(learn["case_id"].implode())).then("correct")
    ledger.import_tables(signals.join(cases, "case_id", "semi").with_columns(known), cases)
    ledger.calibrate()
    decided = ledger.decide(max_error=BOUND)
    return ledger, decided.select("case_id", "probability", "action", answer="leading")


def best_source(signals, learn, scored):
    past = signals.join(learn, "case_id").group_by("source").agg(probability=pl.mean("correct"))
    return signals.join(scored, "case_id").join(past, "source")


def stacker(signals, learn, scored, embedder=None):
    """Boost on each answer's source, domain and length, and its likeness to every source's answer."""
    rows = pl.concat([learn, scored]).join(signals, "case_id", maintain_order="left")
    sources, learns = (
        rows["source"].unique().sort().to_list(),
        rows["case_id"].is_in(learn["case_id"].implode()),
    )
    words = TfidfVectorizer().fit(rows.filter(learns)["answer"]).transform(rows["answer"])
    vectors = embedder and np.asarray(embedders.embed(embedder, rows["answer"].to_list()))
    likeness = np.full((len(rows), 4, len(sources)), np.nan)
    for case in rows.with_row_index().partition_by("case_id"):
        at, names = case["index"].to_list(), case["source"].to_list()
        shared = overlaps(dict(zip(names, case["answer"], strict=True)), case["text"][0])
        cosines = (words[at] @ words[at].T).toarray()
        for i, j in ((i, j) for i in range(len(at)) for j in range(len(at)) if i != j):
            near = vectors[at[i]] @ vectors[at[j]] if embedder else 0
            both = shared[names[i]][names[j]], shared[names[j]][names[i]]
            likeness[at[i], :, sources.index(names[j])] = *both, cosines[i, j], near
    own = rows.select(pl.col("source", "domain").rank("dense"), pl.col("answer").str.len_chars())
    matrix = np.hstack([own.to_numpy(), likeness.reshape(len(rows), -1), np.nanmean(likeness, 2)])
    model = HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=300,
        early_stopping=True,
        categorical_features=[0, 1],
        random_state=0,
    ).fit(matrix[learns], rows.filter(learns)["correct"])
    return rows.with_columns(probability=model.predict_proba(matrix)[:, 1]).filter(~learns)


def graded(answers, signals, scored):
    """Keep each case's likeliest answer. Where people graded one wording both ways, it is right only if all said so."""
    grades = signals.group_by(
        "case_id", pl.col("answer").str.strip_chars().str.normalize("NFC")
    ).agg(pl.col("correct").all())
    leading = (
        answers.drop("correct", strict=False).sort("probability").unique("case_id", keep="last")
    )
    leading = leading.with_columns(pl.col("answer").str.strip_chars().str.normalize("NFC"))
    return leading.join(grades, ["case_id", "answer"]).join(
        scored.with_row_index("unit"), "case_id"
    )


def quality(title, signals, learn, scored, folder, embedder=None):
    ledger, decided = ours(signals, learn, scored, folder)
    found = {
        "trackrecord": decided,
        "Best single source": best_source(signals, learn, scored),
        "Boosted stacker": stacker(signals, learn, scored),
    }
    if embedder:
        found["The same, with an embedder"] = stacker(signals, learn, scored, embedder)
    found = {name: graded(answers, signals, scored) for name, answers in found.items()}
    header(title, "accuracy", "AURC", "ECE", "our lead in accuracy")
    for r in compare(found).iter_rows(named=True):
        lead = f"{r['lead_low']:+.3f} to {r['lead_high']:+.3f}" * (r["method"] != "trackrecord")
        row(r["method"], f"{r['accuracy']:.4f}", f"{r['aurc']:.4f}", f"{r['ece']:.3f}", lead)
    accepted = found["trackrecord"].filter(action="accept")
    wrong = f", {1 - accepted['correct'].mean():.2%} of them wrong" if len(accepted) else ""
    print(f"\nUnder a {BOUND:.0%} bound: {len(accepted) / len(scored):.1%} accepted{wrong}")
    return ledger


def speed(sentences, case_ids, folder):
    labels, (signals, cases) = Ledger(folder, embedder=None, mlflow=False), synthetic(2000, 5)
    labels.import_tables(signals, cases.head(1500))
    labels.calibrate()
    seconds = []
    for ledger, ids, answers in (
        (sentences, case_ids, "free-text"),
        (labels, cases["case_id"].tail(200), None),
    ):
        opened = [ledger.case(own) for own in ids]
        common = {"policy": Policy(answers=answers), "calibration": ledger.calibrations.active}
        inputs = [
            dict(
                case_id=case.id,
                signals=case.signals,
                text=case.details.text,
                domain=case.details.domain,
            )
            for case in opened
        ]
        common |= {"comparison": Labels().comparison(), "version": 0, "at": datetime.now(UTC)}
        alone = median(
            timed(lambda own=own | common: decide(DecisionInputs(**own)), 5) for own in inputs
        )
        ledger.set_bound(None)
        seconds.append((alone, median(timed(case.decide) for case in opened)))
    header("A decision on five answers", "sentences", "labels", "ratio")
    for name, text, label in zip(
        ("The constrainer alone", "`case.decide()`"), *seconds, strict=True
    ):
        row(name, f"{text * 1000:.2f} ms", f"{label * 1000:.2f} ms", f"{text / label:.1f}×")


if __name__ == "__main__":
    signals, learn, scored = halves("open-qa")
    embedder = embedders.load(embedders.DEFAULT) if "--embedder" in sys.argv else None
    with TemporaryDirectory() as place:
        folder = Path(place)
        ledger = quality("All five sources", signals, learn, scored, folder / "all", embedder)
        quality("From 300 graded cases", signals, learn.head(300), scored, folder / "few")
        three = signals.filter(pl.col("source").is_in(THREE))
        quality("The three weakest, from 300", three, learn.head(300), scored, folder / "three")
        speed(ledger, scored["case_id"].head(200), folder / "labels")
