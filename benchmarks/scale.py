"""Large stores: from 1M to 10M signals, 300k vectors, and 1M edges.

uv run python benchmarks/scale.py [growth] [reads] [vectors] [edges]
"""

import sys
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import lancedb
import numpy as np
from common import command, header, row, synthetic, timed
from lancedb.expr import col

from trackrecord import Ledger
from trackrecord.store.graph.edges import key_of
from trackrecord.store.history.build import PUBLIC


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


def growth(folder):
    costs = []
    for cases in (125_000, 1_250_000):
        files, store = (folder / "signals.parquet", folder / "cases.parquet"), folder / str(cases)
        for table, file in zip(synthetic(cases), files, strict=True):
            table.write_parquet(file)
        del table
        steps = {
            "import": ("import", *files),
            "first scorecard, which derives history": ("scorecard",),
            "scorecard": ("scorecard",),
            "export": ("export", "signals", "--out", folder / "out.parquet"),
            "refit": ("calibrate",),
        }
        costs.append({name: command(store, *words) for name, words in steps.items()})
        costs[-1]["opening"] = timed(lambda store=store: Ledger(store).version, 5), None
    header("Command", "1M signals", "10M signals", "Ratio", "Peak at 10M")
    for (name, (small, _)), (large, peak) in zip(costs[0].items(), costs[1].values(), strict=True):
        row(
            name,
            f"{small:.3g} s",
            f"{large:.3g} s",
            f"{large / small:.1f}×",
            f"{peak:.1f} GB" if peak else "",
        )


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
    lookup = bare(folder, "log").search().where(col("key") == key_of("s1234"))
    assert snapshot.read("s1234", "runs_on").status == "known"
    header("Work", "trackrecord", "Bare LanceDB", "Ratio")
    ratio(
        "A pinned read among 1M edges", lambda: snapshot.read("s1234", "runs_on"), lookup.to_arrow
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("growth", "reads", "vectors", "edges"):
        with TemporaryDirectory() as scratch:
            globals()[name](Path(scratch))
