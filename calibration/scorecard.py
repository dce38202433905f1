"""Each source's accuracy, and what its raw confidence is worth."""

from typing import Any

import polars as pl

from trackrecord.calibration import scores
from trackrecord.calibration.intervals import rate

COLUMNS = "source", "confidence", "correct", "outcome", "late"
_SCORES = "mean_confidence brier mcb dsc unc log_loss ece smooth_ece auroc aurc".split()  # noqa: SIM905


def graded() -> pl.Expr:
    """A signal's grade against the truth. Success alone grades only winners, so it is left out."""
    return pl.when(pl.col("outcome") == "truth").then("correct")


def scorecard(history: pl.DataFrame, bins: int = scores.ECE_BINS) -> pl.DataFrame:
    """One row per source, the most accurate first. Undefined scores are null; `note` says why."""
    counts = history.group_by("source").agg(
        graded().count().alias("n"),
        pl.col("outcome").null_count().alias("pending"),
        (pl.col("outcome").is_not_null() & graded().is_null()).sum().alias("ungradable"),
        (pl.col("late") & graded().is_not_null()).sum().alias("late"),
        *rate(graded(), "accuracy"),
    )
    pairs = history.select("source", p="confidence", y=graded().cast(pl.Float64)).drop_nulls()
    scored = pl.DataFrame(
        [_scores(part, bins) for part in pairs.partition_by("source")],
        {"source": pl.String, **dict.fromkeys(_SCORES, pl.Float64), "verdict": pl.String},
    )
    return (
        counts.join(scored, on="source", how="left")
        .with_columns(note=_note())
        .sort("accuracy", "source", descending=[True, False], nulls_last=True)
    )


def _scores(pairs: pl.DataFrame, bins: int) -> dict[str, Any]:
    # A fixed order, so that sums come out the same however the rows were stored.
    pairs = pairs.sort("p", "y")
    p, y = pairs["p"].to_numpy(), pairs["y"].to_numpy()
    return {
        "source": pairs["source"][0],
        "mean_confidence": float(p.mean()),
        "brier": scores.brier(p, y),
        **scores.decompose(p, y)._asdict(),
        "log_loss": scores.log_loss(p, y),
        "ece": scores.ece(p, y, bins),
        "smooth_ece": scores.smooth_ece(p, y),
        "auroc": scores.auroc(p, y),
        "aurc": scores.aurc(p, y),
        "verdict": scores.verdict(p, y),
    }


def _note() -> pl.Expr:
    return (
        pl.when(pl.col("n") == 0)
        .then(pl.lit("no signal has been graded against a truth"))
        .when(pl.col("brier").is_null())
        .then(pl.lit("no graded signal gave a confidence"))
        .when(pl.col("auroc").is_null())
        .then(pl.lit("AUROC needs both right and wrong answers"))
    )
