"""Large stores: 1M and 10M signals beside the last release, 30M signals, 300k vectors, and 1M edges.

uv run python benchmarks/scale.py [growth] [largest] [reads] [vectors] [edges]
"""

import shutil
import subprocess
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import lancedb
import numpy as np
from common import (
    LAST_RELEASE,
    THIS_RELEASE,
    command,
    earlier_release,
    header,
    row,
    synthetic,
    timed,
)
from lancedb.expr import col

from trackrecord import Ledger
from trackrecord.store.graph.edges import key_of
from trackrecord.store.history.columns import PUBLIC


def bare(store, name):
    database = lancedb.connect(store, read_consistency_interval=timedelta(0))
    return database.open_table(next(n for n in database.list_tables().tables if n.startswith(name)))


def ratio(work, ours, theirs, more=""):
    ours, theirs = np.median([(timed(ours), timed(theirs)) for _ in range(31)], axis=0)
    row(
        work,
        f"{ours * 1000:.1f} ms",
        f"{theirs * 1000:.1f} ms",
        f"{ours / theirs:.1f}× the time{more}",
    )


def call(store, name, release):
    """The seconds of one call of `Ledger`, with no MLflow and not counting Python's start."""
    script = f"""import sys, time, trackrecord
ledger = trackrecord.Ledger(sys.argv[1], mlflow=False)
began = time.perf_counter()
ledger.{name}()
print(time.perf_counter() - began)"""
    words = [release / "python", "-P", "-c", script, store]
    return float(subprocess.run(words, check=True, capture_output=True).stdout), None


def tables(folder, cases):
    files = folder / "signals.parquet", folder / "cases.parquet"
    for table, file in zip(synthetic(cases), files, strict=True):
        table.write_parquet(file)
    return files


def costs(folder, files, release, refits):
    store = folder / "store"
    found = {
        "`import`": command(store, "import", *files, release=release),
        "The first `scorecard`, which derives history": command(
            store, "scorecard", release=release
        ),
        "`scorecard`": command(store, "scorecard", release=release),
        "`Ledger.scorecard()`": call(store, "scorecard", release),
    }
    if refits:
        found["`calibrate`"] = command(store, "calibrate", release=release)
        found["`Ledger.calibrate()`"] = call(store, "calibrate", release)
    shutil.rmtree(store)
    return found


def spelt(seconds, peak):
    return f"{seconds:.3g} s" + (f", {peak:.1f} GB" if peak else "")


def growth(folder):
    earlier = earlier_release(folder)
    header("Work", "Signals", "This release", LAST_RELEASE, "Ratio of times")
    for cases, size in ((125_000, "1M"), (1_250_000, "10M")):
        files = tables(folder, cases)
        ours, theirs = (costs(folder, files, own, size == "1M") for own in (THIS_RELEASE, earlier))
        for name, own in ours.items():
            row(name, size, spelt(*own), spelt(*theirs[name]), f"{own[0] / theirs[name][0]:.2f}")


def largest(folder):
    header("Work", "30M signals")
    for name, own in costs(folder, tables(folder, 3_750_000), THIS_RELEASE, refits=True).items():
        row(name, spelt(*own))


def reads(folder):
    ledger = Ledger(folder, embedder=None, mlflow=False)
    ledger.import_tables(*synthetic(125_000))
    ledger.calibrate()
    table, where = bare(folder, "history"), (col("source") == "model-1") & (col("correct") == False)  # noqa: E712

    def two_steps():
        ids = (
            table.search()
            .where(where)
            .select(["row"])
            .with_row_id(True)
            .order_by([("row", "desc")])
            .limit(20)
            .to_arrow()
        )
        return table.take_row_ids(ids["_rowid"].to_pylist()).select(list(PUBLIC)).to_arrow()

    header("Work", "trackrecord", "Bare LanceDB", "Ratio")
    ratio(
        "Filtered history at 1M signals",
        lambda: ledger.history("model-1", correct=False, limit=20),
        two_steps,
    )


def vectors(folder, cases=300_000):
    random, model = np.random.default_rng(0), "vectors:clustered/384"
    # Like real embeddings, these lie near a space of few dimensions.
    points = (
        random.normal(size=(cases + 30, 24))
        + 2 * random.normal(size=(2000, 24))[random.integers(2000, size=cases + 30)]
    )
    points = (points @ random.normal(size=(24, 384))).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    ledger = Ledger(folder, embedder=None)
    ledger.import_tables(*synthetic(cases, 1))
    for start in range(0, cases, 10_000):
        ledger.embeddings.add_vectors(
            model, {f"case-{n}": points[n] for n in range(start, start + 10_000)}
        )
    ledger.embeddings.start(model)
    table, hits = bare(folder, "vectors"), []
    for query in points[cases:]:
        exact = {f"case-{n}" for n in np.argsort(points[:cases] @ query)[-10:]}
        hits.append(len(exact & set(ledger.history(like=query, limit=10)["case_id"])) / 10)
    header("Work", "trackrecord", "Bare LanceDB", "Ratio")
    search = (
        table.search(query).select(["case_id", "_distance"]).nprobes(20).refine_factor(5).limit(10)
    )
    history = bare(folder, "history")

    def with_rows():
        ids = search.to_arrow()["case_id"].to_pylist()
        return history.search().where(col("case_id").isin(ids)).select(list(PUBLIC)).to_arrow()

    ours = partial(ledger.history, like=query, limit=10)
    ratio("Recall at 300k vectors", ours, with_rows, f"; recall at 10 of {np.mean(hits):.2f}")
    ratio("The same, beside a search that gives ids alone", ours, search.to_arrow)


def edges(folder, total=1_000_000):
    graph = Ledger(folder).graph
    ends = {
        "name": "runs_on",
        "subject": "service",
        "object": "host",
        "writers": [{"agent": "a", "task": "t"}],
    }
    graph.define(
        {"edge_types": [ends | {"cardinality": "many-to-many", "conflict_policy": "quarantine"}]}
    )
    for start in range(0, total, 10_000):
        graph.assert_edges(
            [(f"s{n // 2}", "runs_on", f"h{n % 1000}") for n in range(start, start + 10_000)],
            agent="a",
            task="t",
        )
    snapshot = graph.snapshot(50)
    assert snapshot.read("s1234", "runs_on").status == "known"
    # Each read is of another subject, as a repeated one would come from memory.
    log, subjects = bare(folder, "log"), (f"s{n}" for n in range(0, total // 20, 7))
    header("Work", "trackrecord", "Bare LanceDB", "Ratio")
    ratio(
        "A pinned read among 1M edges",
        lambda: snapshot.read(next(subjects), "runs_on"),
        lambda: log.search().where(col("key") == key_of(next(subjects))).to_arrow(),
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("growth", "largest", "reads", "vectors", "edges"):
        with TemporaryDirectory() as scratch:
            globals()[name](Path(scratch))
