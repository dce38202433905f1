"""What memory adds to decisions, against two rivals that use the same vectors, and what it costs.

Each method learns from the first half of a set and is scored on the second, with the defaults,
and on at most 4,000 cases of each.

    uv run python benchmarks/memory.py [quality|speed] [SET...]
"""

import asyncio
import gc
import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import lancedb
import numpy as np
import polars as pl
from common import command, halves, header, row, timed
from lancedb.index import IvfSq
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from trackrecord import Ledger, Policy
from trackrecord.calibration.metrics.intervals import mean
from trackrecord.calibration.risk.bounds import certify, with_errors
from trackrecord.ledger.live import Consensus, Source
from trackrecord.memory import embedders

MAX_ERROR, MOST_CASES, LIVE, DIMENSIONS = 0.05, 4000, 1000, 384
BROUGHT = f"vectors:minilm/{DIMENSIONS}"


def vectors_of(cases):
    """The default model's, made once and brought to each store."""
    return embedders.embed(
        embedders.load(embedders.DEFAULT, max_tokens=128), cases["text"].to_list()
    )


def filled(folder, signals, learn, vectors=None, precedents=True):
    ledger = Ledger(folder, embedder=None, mlflow=False)
    ledger.import_tables(signals.join(learn, on="case_id", how="semi"), learn)
    if vectors is not None:
        ledger.embeddings.start(BROUGHT)
        ledger.embeddings.add_vectors(BROUGHT, {case: vectors[case] for case in learn["case_id"]})
    if precedents:
        ledger.precedents.on()
    ledger.calibrate()
    return ledger


def open_cases(ledger, scored, vectors):
    ledger.import_tables(scored.drop("truth"))
    if vectors is not None:
        ledger.embeddings.add_vectors(BROUGHT, {case: vectors[case] for case in scored["case_id"]})


def ours(signals, learn, scored, vectors=None, precedents=True, models=True):
    with TemporaryDirectory() as folder:
        ledger = filled(folder, signals, learn, vectors, precedents)
        open_cases(ledger, scored, vectors)
        if models:
            ledger.import_tables(signals.join(scored, on="case_id", how="semi"))
        made = scored.join(
            ledger.decide(max_error=MAX_ERROR), "case_id", "left", maintain_order="left"
        )
    return made.select(
        right=pl.col("leading").eq_missing(pl.col("truth")),
        accepted=pl.col("action").eq_missing("accept"),
    )


def live(signals, learn, scored, vectors):
    """Through `Consensus`, which asks the models only where memory is not sure enough."""
    said = {
        (case, source): rest
        for case, source, *rest in signals.select(
            "case_id", "source", "answer", "confidence"
        ).rows()
    }
    asked = set()

    def model(name):
        return Source(
            name, lambda request: asked.add(request.case.id) or tuple(said[request.case.id, name])
        )

    async def decide(ledger):
        async with Consensus(ledger, list(map(model, signals["source"].unique()))) as consensus:
            return [await consensus.decide(case) for case in scored["case_id"]]

    with TemporaryDirectory() as folder:
        ledger = filled(folder, signals, learn, vectors)
        ledger.set_policy(Policy(max_error=MAX_ERROR))
        open_cases(ledger, scored, vectors)
        made = asyncio.run(decide(ledger))
    wrong = [
        d.answer != truth
        for d, truth in zip(made, scored["truth"], strict=True)
        if d.action == "accept"
    ]
    return 1 - len(asked) / len(scored), np.mean(wrong)


def rival(model, learn, scored, vectors):
    """Its threshold is certified as ours is, on its own five-fold predictions."""
    past, ahead = (
        np.array([vectors[case] for case in part["case_id"]]) for part in (learn, scored)
    )
    model = model.fit(past, truths := learn["truth"].to_numpy()).best_estimator_
    held_out, chances = (
        cross_val_predict(model, past, truths, method="predict_proba"),
        model.predict_proba(ahead),
    )
    cases = pl.DataFrame(
        {"probability": held_out.max(1), "correct": model.classes_[held_out.argmax(1)] == truths}
    )
    least = certify(with_errors(cases), MAX_ERROR, 0.1).threshold or np.inf
    right = model.classes_[chances.argmax(1)] == scored["truth"].to_numpy()
    return pl.DataFrame({"right": right, "accepted": chances.max(1) >= least})


def quality(sets):
    for name in sets or ("banking77", "mmlu-pro"):
        signals, learn, scored = halves(name)
        learn, scored = learn.head(MOST_CASES), scored.head(MOST_CASES)
        cases = pl.concat([learn, scored])
        vectors = dict(zip(cases["case_id"], vectors_of(cases), strict=True))
        found = {
            "The models, calibrated": ours(signals, learn, scored, precedents=False),
            "**With precedents**": ours(signals, learn, scored, vectors),
            "With precedents by words": ours(signals, learn, scored),
        }
        if (
            helps := found["**With precedents**"]["right"].mean()
            > found["The models, calibrated"]["right"].mean() + 0.02
        ):
            nearest = GridSearchCV(
                KNeighborsClassifier(weights="distance", metric="cosine"),
                {"n_neighbors": [1, 5, 10, 20]},
            )
            linear = GridSearchCV(LogisticRegression(max_iter=300), {"C": [10, 100, 1000]}, cv=3)
            found |= {
                "Precedents with no model call": ours(
                    signals, learn, scored, vectors, models=False
                ),
                "Nearest neighbours alone": rival(nearest, learn, scored, vectors),
                "Logistic regression on the embeddings": rival(linear, learn, scored, vectors),
            }
        header(
            f"`{name}`", "Accuracy", "Our lead, in points", "Automated under 5%", "Of those, wrong"
        )
        for method, own in found.items():
            lead = (found["**With precedents**"]["right"].cast(float) - own["right"]) * 100
            _, low, high = pl.select(mean(pl.lit(lead), "lead")).row(0)
            wrong = (~own.filter("accepted")["right"]).mean() or 0
            row(
                method,
                f"{own['right'].mean():.1%}",
                f"{low:+.1f} to {high:+.1f}" * bool(high - low),
                f"{own['accepted'].mean():.1%}",
                f"{wrong:.1%}",
            )
        if helps:
            settled, wrong = live(signals, learn, scored.head(LIVE), vectors)
            print(
                f"\nLive, on {LIVE:,} cases: {settled:.1%} call no model, and {wrong:.1%} of the accepted are wrong."
            )


def clustered(count, random):
    """Vectors around 500 centres, whose number is the truth."""
    centres = np.random.default_rng(0).normal(size=(500, DIMENSIONS))
    topics = random.integers(len(centres), size=count)
    vectors = (centres[topics] + random.normal(size=(count, DIMENSIONS))).astype("f4")
    return topics.astype(str), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def large(folder, count):
    """So many resolved cases, and a tenth as many that are pending. Gives the vectors."""
    truths, vectors = clustered(total := count + count // 10, np.random.default_rng(1))
    cases = pl.DataFrame(
        {"case_id": np.arange(total).astype(str), "truth": truths, "answer": truths}
    )
    ledger = Ledger(folder, embedder=None, mlflow=False)
    ledger.import_tables(
        cases.with_columns(pl.when(pl.int_range(total) < count).then("truth")), source="m"
    )
    ledger.embeddings.add_vectors(BROUGHT, dict(zip(cases["case_id"], vectors, strict=True)))
    ledger.embeddings.start(BROUGHT)
    return vectors


def speed(_):
    header("Cases", "`calibrate` without precedents", "With them", "Peak memory")
    with TemporaryDirectory() as scratch:
        for count in (10_000, 100_000):
            vectors = large(folder := Path(scratch, str(count)), count)
            command(folder, "scorecard")
            without, _ = command(folder, "calibrate")
            command(folder, "precedents", "on")
            seconds, memory = command(folder, "calibrate")
            row(f"{count:,}", f"{without:.1f} s", f"{seconds:.1f} s", f"{memory:.1f} GB")

        bare = lancedb.connect(Path(scratch, "bare")).create_table(
            "t", pl.DataFrame({"vector": vectors[:count]})
        )
        bare.create_index("vector", config=IvfSq())
        queries = iter(vectors[count:])
        search = timed(lambda: bare.search(next(queries)).limit(20).to_arrow(), 100)
        ledger, times = Ledger(folder, embedder=None, mlflow=False), {}
        fresh = iter(clustered(400, np.random.default_rng(2))[1])
        on, off = ledger.precedents.on, ledger.precedents.off
        for way, switch in {
            "without": off,
            "memory unchanged": on,
            "after a new truth": on,
        }.items():
            switch()
            cases = [ledger.case(f"{way}-{number}", domain="d") for number in range(100)]
            for case in cases:
                case.propose("m", "0")
            ledger.embeddings.add_vectors(BROUGHT, {case.id: next(fresh) for case in cases})
            spent = []
            for case in cases:
                spent.append(timed(case.decide))
                if way == "after a new truth":
                    case.resolve("0")
            times[way] = np.median(spent)
        header(
            "A decision among 100,000 cases",
            "With a precedent",
            "Without",
            "A bare indexed search",
            "Ratio to twice that without, plus the search",
        )
        without = times.pop("without")
        for way, own in times.items():
            spelt = (f"{each * 1000:.1f} ms" for each in (own, without, search))
            row(way, *spelt, f"{own / (2 * without + search):.2f}")


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As the command does.
    logging.disable(logging.WARNING)
    for part in sys.argv[1:2] or ("quality", "speed"):
        {"quality": quality, "speed": speed}[part](sys.argv[2:])
