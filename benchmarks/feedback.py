"""Do the stated numbers hold when feedback comes as it does in use?

Each run draws cases from a set whose every truth is known, hands out feedback in one way, and goes
through `import`, `calibrate` and `decide`. The set itself is the population, so it gives each
source's true accuracy. A bound is held against fresh cases, decided with fitted probabilities.
It is about the long run, so where chance could decide the verdict, seven times as many are decided.

    uv run python benchmarks/feedback.py [RUNS] [SET...]
"""

import gc
import logging
import sys
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import halves, header, row

from trackrecord import Ledger, Policy

SETS = "mmlu-pro", "sentiment-apis", "llmbar"
PAST, FRESH, SETTLING, SOURCES = 800, 500, 3500, 4
SPAN, SLOW = timedelta(days=120), timedelta(days=30)
_BOUND = 0.75
"""The bound asked for, as a share of the best source's error rate, so that it takes a threshold."""


class World:
    """A few of a set's sources, spread from its best down, on the cases that they all answered."""

    def __init__(self, name):
        signals, *parts = halves(name)
        rows = signals.join(pl.concat(parts).select("case_id", "truth", "domain"), on="case_id")
        rows = rows.with_columns(right=pl.col("answer") == pl.col("truth")).drop("at", strict=False)
        records = rows.group_by("source").agg(pl.mean("right"), pl.len())
        records = records.filter(pl.col("len") >= 0.6 * pl.max("len")).sort(
            "right", "source", descending=True
        )
        places = np.linspace(0, len(records) - 1, min(SOURCES, len(records))).round().astype(int)
        self.sources = records["source"].gather(places).to_list()
        rows = rows.filter(pl.col("source").is_in(self.sources))
        self.rows = rows.filter(pl.len().over("case_id") == len(self.sources))
        self.cases = self.rows["case_id"].unique().sort()
        self.accuracy = dict(self.rows.group_by("source").agg(pl.mean("right")).iter_rows())
        self.max_error = round(_BOUND * (1 - max(self.accuracy.values())), 3)

    def draw(self, count, random, prefix):
        """Cases drawn with replacement, spread evenly over the days up to now."""
        start = datetime.now(UTC) - SPAN - timedelta(hours=1)
        cases = pl.DataFrame(
            {"case_id": self.cases.gather(random.integers(len(self.cases), size=count))}
        )
        cases = cases.with_row_index("number").with_columns(
            at=start + SPAN / count * pl.col("number")
        )
        rows = cases.join(self.rows, on="case_id", maintain_order="left")
        return rows.with_columns(case_id=pl.format(f"{prefix}-{{}}", "number"))


def signals(rows):
    return rows.drop("truth", "right", "number")


def truths(rows):
    return rows.select("case_id", "truth").unique(maintain_order=True)


def decided(ledger, past):
    ledger.import_tables(signals(past))
    return ledger.decide().join(truths(past), on="case_id")


# A way of giving feedback fills a store, and may change the fresh cases and whose accuracy is whose.
def thumbs_on_one_source(world, ledger, past, fresh, seed):
    past, fresh = (rows.filter(source=world.sources[0]) for rows in (past, fresh))
    ledger.import_tables(signals(past), past.select("case_id", thumbs="right"))
    return fresh


def thumbs_on_several_sources(world, ledger, past, fresh, seed):
    shown = decided(ledger, past)
    ledger.import_tables(shown.select("case_id", thumbs=pl.col("leading") == pl.col("truth")))
    return fresh


def late_good_news(world, ledger, past, fresh, seed):
    """The best source's errors are known within a day, and the rest after 30. Half the runs say so."""
    if seed % 2:
        ledger.set_policy(Policy(horizon=SLOW))
    judged = past.filter(source=world.sources[0])
    wait = pl.when("right").then(SLOW).otherwise(timedelta(days=1))
    known = judged.select("case_id", "truth", resolved_at=pl.col("at") + wait)
    ledger.import_tables(signals(past), known.filter(pl.col("resolved_at") <= datetime.now(UTC)))
    return fresh


def labels_only_on_disagreements(world, ledger, past, fresh, seed):
    ledger.import_tables(
        signals(past), truths(past.filter(pl.n_unique("answer").over("case_id") > 1))
    )
    return fresh


def labels_only_on_accepted_cases(world, ledger, past, fresh, seed):
    ledger.import_tables(truths(decided(ledger, past).filter(action="accept")))
    return fresh


def a_model_swapped_midway(world, ledger, past, fresh, seed):
    """The best source's second version is really the second best. In half the runs, the outcomes
    stop before the swap."""
    best, second = world.sources[:2]

    def swapped(rows, is_after):
        rows = rows.filter(
            pl.col("source") != pl.when(is_after).then(pl.lit(best)).otherwise(pl.lit(second))
        )
        version = pl.col("source").replace_strict({best: "1", second: "2"}, default=None)
        return rows.with_columns(pl.col("source").replace(second, best), source_version=version)

    past = swapped(past, pl.col("number") >= PAST // 2)
    known = past.filter(pl.col("number") < PAST // 2) if seed % 2 else past
    ledger.import_tables(signals(past), truths(known))
    return swapped(fresh, pl.lit(True))


WAYS = (
    thumbs_on_one_source,
    thumbs_on_several_sources,
    late_good_news,
    labels_only_on_disagreements,
    labels_only_on_accepted_cases,
    a_model_swapped_midway,
)


def fed(folder, world, way, seed):
    """A store that has had its feedback, and fresh cases for it."""
    random = np.random.default_rng(seed)
    past, fresh = world.draw(PAST, random, "past"), world.draw(FRESH + SETTLING, random, "fresh")
    ledger = Ledger(folder, embedder=None, mlflow=False)
    return ledger, way(world, ledger, past, fresh, seed)


def intervals_hold(world, ledger):
    return [_holds(world, score) for score in ledger.scorecard(by_version=True).to_dicts()]


def run(world, way, seed):
    """Of each claim, whether it held. Null where the product declined to make it."""
    with TemporaryDirectory() as folder:
        ledger, fresh = fed(folder, world, way, seed)
        intervals, alerts = intervals_hold(world, ledger), ledger.reports().alerts()
        ledger.calibrate()
        is_first = pl.col("number") < FRESH
        wrong = errors_of(ledger, fresh.filter(is_first), world.max_error)
        automated, doubt = len(wrong) / FRESH, (world.max_error / max(len(wrong), 1)) ** 0.5
        if len(wrong) and wrong.mean() > world.max_error - doubt:
            wrong = errors_of(ledger, fresh.filter(~is_first), world.max_error)
    if way is a_model_swapped_midway:
        alerts = alerts.filter(pl.col("source") != world.sources[0])
    errors = wrong.mean()
    return {
        "intervals": intervals,
        "bound": None if errors is None else errors <= world.max_error,
        "errors": errors,
        "automated": automated,
        "quiet": alerts.is_empty(),
    }


def errors_of(ledger, fresh, max_error):
    """For each of these cases that is accepted, whether it is wrong."""
    ledger.import_tables(signals(fresh).drop("at"))
    accepted = ledger.decide(max_error=max_error).filter(action="accept")
    accepted = accepted.join(truths(fresh), on="case_id")
    return accepted["answer"] != accepted["truth"]


def _holds(world, score):
    if score["n"] == 0 or "representative" in (score["note"] or ""):
        return None
    truly = world.accuracy[world.sources[1] if score["source_version"] == "2" else score["source"]]
    return score["accuracy_low"] <= truly <= score["accuracy_high"]


def simulate(world, way, runs):
    results = pl.DataFrame(
        [run(world, way, seed) for seed in range(runs)],
        {
            "intervals": pl.List(pl.Boolean),
            "bound": pl.Boolean,
            "errors": pl.Float64,
            "automated": pl.Float64,
            "quiet": pl.Boolean,
        },
    )
    intervals = results["intervals"].explode()
    return {
        "intervals hold": intervals.mean(),
        "intervals declined": intervals.null_count() / len(intervals),
        "bound holds": results["bound"].mean(),
        "bound declined": results["bound"].null_count() / runs,
        "errors among the automated": results["errors"].mean(),
        "automated, where not declined": results.drop_nulls("bound")["automated"].mean(),
        "no drift alert": results["quiet"].mean(),
    }


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As the command does.
    logging.disable(logging.WARNING)
    runs = int(sys.argv[1]) if sys.argv[1:] else 100
    for name in sys.argv[2:] or SETS:
        world = World(name)
        for way in WAYS:
            found = simulate(
                world, way, runs // 2 if way in WAYS[:2] else runs
            )  # Thumbs share theirs.
            if way is WAYS[0]:
                header(
                    f"`{name}`, bound {world.max_error:.1%}", *(name.capitalize() for name in found)
                )
            shares = ("-" if share is None else f"{share:.1%}" for share in found.values())
            row(way.__name__.replace("_", " ").capitalize(), *shares)
