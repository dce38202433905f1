"""Years that nobody tends, on real answers, beside a threshold that is certified once and left.

uv run python benchmarks/loop.py [SEEDS] [YEAR...]
"""

import logging
import sys
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import halves, header, row

from trackrecord import Ledger
from trackrecord.calibration import Combiner

WEEKS, RIVALS_LABELS = 40, 1500
DEEPSEEK, LLAMA, QWEN = (
    "deepseek-chat",
    "Llama-4-Maverick-17B-128E-Instruct-FP8",
    "Qwen2.5-32B-Instruct",
)


def in_weeks(name, seed):
    """Return a set's signals, each with its case's `truth` and `week`."""
    signals, *parts = halves(name)
    cases = pl.concat(parts).sample(fraction=1, shuffle=True, seed=seed)
    cases = cases.with_columns(week=pl.int_range(pl.len()) * WEEKS // pl.len())
    kept = "case_id", "truth", "week", *["text"] * (name == "banking77")
    return signals.select("case_id", "source", "answer", "confidence").join(
        cases.select(kept), "case_id"
    )


def calm(seed):
    """Three LLMs, and no change."""
    return in_weeks("mmlu-pro", seed).filter(pl.col("source").is_in([DEEPSEEK, LLAMA, QWEN])), 0.06


def rerouted(seed):
    """From week 15 to 24, a gateway silently sends the only source's calls to a weaker model."""
    behind = pl.when(pl.col("week").is_between(15, 24)).then(pl.lit(QWEN)).otherwise(pl.lit(LLAMA))
    return in_weeks("mmlu-pro", seed).filter(pl.col("source") == behind).with_columns(
        source=pl.lit("llm")
    ), 0.12


def upgraded(seed):
    """One of three sources gets a stated new version in weeks 12 and 26."""
    version = (pl.col("week") >= 12).cast(pl.Int8) + (pl.col("week") >= 26)
    behind = version.replace_strict(
        {0: QWEN, 1: "gemini-1.5-flash", 2: "claude-3-7-sonnet-20250219"}
    )
    is_third = pl.col("source") == behind
    rows = in_weeks("mmlu-pro", seed).filter(is_third | pl.col("source").is_in([DEEPSEEK, LLAMA]))
    third = {"source": pl.lit("third"), "source_version": version.cast(pl.String)}
    return pl.concat(
        [rows.filter(~is_third), rows.filter(is_third).with_columns(**third)], how="diagonal"
    ), 0.06


def reorganised(seed):
    """In week 20, a tenth of the intents go to a new team, under new names."""
    rows = in_weeks("banking77", seed)
    moved = rows["truth"].unique().sort().sample(8, seed=seed).implode()
    is_moved = pl.col("truth").is_in(moved) & (pl.col("week") >= 20)
    return rows.with_columns(
        truth=pl.when(is_moved).then("new/" + pl.col("truth")).otherwise("truth")
    ), 0.05


def by_the_loop(rows, bound):
    now, weeks = datetime(2026, 1, 5, 9, tzinfo=UTC), []
    truths = rows.select("case_id", "truth").unique()
    with TemporaryDirectory() as folder:
        ledger = Ledger(folder, mlflow=False, clock=lambda: now)
        ledger.set_bound(bound)
        for own in rows.sort("week", "case_id", "source").partition_by("week"):
            ledger.import_tables(own.drop("truth", "week").with_columns(at=now))
            weeks.append(ledger.decide().join(own, "case_id", "semi"))
            now += timedelta(days=2)
            if len(asked := truths.join(ledger.labels.pending(), "case_id", "semi")):
                ledger.import_tables(asked.sort("case_id").with_columns(resolved_at=now))
            now += timedelta(days=5)
    return pl.concat(weeks)


def certified_once(rows, bound):
    """People label the first weeks. The same fit and test then run once, with no audits and no precedents."""
    last = WEEKS * RIVALS_LABELS // rows["case_id"].n_unique()
    rows = rows.select("case_id", "source", "answer", "confidence", "truth", "week")
    past, rest = rows.filter(pl.col("week") < last), rows.filter(pl.col("week") >= last)
    return Combiner(max_error=bound).fit(past.drop("week")).predict(rest.drop("truth", "week"))


def figures(decided, rows):
    cases = rows.select("case_id", "truth", "week").unique()
    accepted = decided.filter(action="accept").join(cases, "case_id")
    accepted = accepted.with_columns(wrong=pl.col("leading") != pl.col("truth"))
    quarters = accepted.group_by(pl.col("week") * 4 // WEEKS).agg(pl.mean("wrong"), pl.len())
    worst = quarters.filter(pl.col("len") >= 100)["wrong"].max()
    return accepted["wrong"].mean() or 0, worst or 0, (~accepted["audit"]).sum() / len(cases)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    seeds, *names = sys.argv[1:] or ["3"]
    header("Year", "Bound", "Method", "Errors", "Worst quarter", "Seen by no person")
    for year in (calm, rerouted, upgraded, reorganised):
        if year.__name__ in names or not names:
            made = [year(seed) for seed in range(int(seeds))]
            for name, method in (("The loop", by_the_loop), ("Certified once", certified_once)):
                means = np.mean([figures(method(*each), each[0]) for each in made], axis=0)
                row(
                    f"`{year.__name__}`",
                    f"{made[0][1]:.0%}",
                    name,
                    *(f"{mean:.1%}" for mean in means),
                )
