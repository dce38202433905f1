"""The points of reliability diagrams."""

import polars as pl

from trackrecord.calibration.fit.curve_fitting import fit_curves
from trackrecord.calibration.fit.curve_set import calibrated
from trackrecord.calibration.metrics.intervals import rate

_BINS, _FEW_CLAIMS = 10, 12
_FOLDS = 3


def reliability(signals: pl.DataFrame, claim: str) -> pl.DataFrame:
    """Return the mean of `claim`, and how often it was `correct`, for each source and step of the scale.

    A step is a tenth, its `bin`. But where a source makes only a few claims, each is a step, and
    otherwise raw claims from 90%, from 95% and of 100% are kept apart, as models crowd there.
    """
    tenth = (pl.col(claim) * _BINS).floor().clip(0, _BINS - 1)
    step = pl.lit(0)
    if claim == "confidence":
        rounded = pl.col(claim).round(2)
        is_coarse = rounded.n_unique().over("source") <= _FEW_CLAIMS
        step = (
            pl.when(is_coarse)
            .then(rounded)
            .otherwise((rounded >= 0.95).cast(pl.Int8) + (rounded == 1))
        )
    return (
        signals.drop_nulls([claim, "correct"])
        .group_by("source", bin=tenth / _BINS, step=step)
        .agg(
            pl.col(claim).mean().alias("claimed"),
            pl.len().alias("n"),
            *rate(pl.col("correct"), "accuracy"),
        )
        .with_columns(share=pl.col("n") / pl.col("n").sum().over("source"), kind=pl.lit(claim))
        .sort("source", "claimed")
        .drop("step")
    )


def cross_calibrated(signals: pl.DataFrame) -> pl.DataFrame:
    """Add `calibrated` to graded signals, each from curves that were fitted without its case."""
    parts = [signals.clear().with_columns(calibrated=pl.lit(None, pl.Float64))]
    for own in signals.sort("position").partition_by("schema_id"):
        own = own.with_columns(weight=1.0)
        fold = own["position"].rank("dense") % _FOLDS
        for learn, test in ((own.filter(fold != k), own.filter(fold == k)) for k in range(_FOLDS)):
            if len(learn) and len(test):
                parts.append(test.with_columns(calibrated(fit_curves(learn), test)).drop("weight"))
    return pl.concat(parts)
