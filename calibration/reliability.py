"""The points of reliability diagrams."""

import polars as pl

from trackrecord.calibration.curve_fitting import fit_curves
from trackrecord.calibration.curve_set import calibrated
from trackrecord.calibration.intervals import rate

_BINS = 10
_FOLDS = 3


def reliability(signals: pl.DataFrame, claim: str) -> pl.DataFrame:
    """Per source and tenth of the scale: the mean of `claim`, and how often it was `correct`."""
    tenth = (pl.col(claim) * _BINS).floor().clip(0, _BINS - 1)
    return (
        signals.drop_nulls([claim, "correct"])
        .group_by("source", bin=tenth / _BINS)
        .agg(
            pl.col(claim).mean().alias("claimed"),
            pl.len().alias("n"),
            *rate(pl.col("correct"), "accuracy"),
        )
        .with_columns(share=pl.col("n") / pl.col("n").sum().over("source"), kind=pl.lit(claim))
        .sort("source", "bin")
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
