"""How far off answers of quantities are, and how often their intervals hold.

The weighted interval score is that of Bracher, Ray, Gneiting and Reich (2021): twice the mean pinball loss of the
quantiles. For a point it would be the absolute error.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.quantities.columns import amounts, by_levels, values_at
from trackrecord.calibration.quantities.sources import pinball
from trackrecord.signals.quantiles import ends

COLUMNS = "off_by", "quantiles", "truth"
"""What it reads of history."""
FIGURES = "bias", "mae", "rmse", "wis", "coverage", "stated_coverage"


def interval_scores(values: Array, levels: Sequence[float], truths: Array) -> Array:
    return np.asarray(2 * pinball(truths[:, None] - values, np.array(levels)).mean(axis=1))


def with_errors(answers: pl.DataFrame) -> pl.DataFrame:
    """Add each answer's `absolute_error`, its `relative_error` as a share of it and the truth, and its `wis`."""
    truth = answers.select(
        pl.when(pl.col("off_by").is_not_null()).then(amounts(pl.col("truth")))
    ).to_series()
    scores = np.full(len(answers), np.nan)
    for rows, levels, values in by_levels(answers["quantiles"]):
        scores[rows] = interval_scores(values, levels, truth.to_numpy()[rows])
    missed, larger = (
        pl.col("off_by").abs(),
        pl.max_horizontal(truth.abs(), (truth + pl.col("off_by")).abs()),
    )
    return answers.with_columns(
        true_value=truth,
        absolute_error=missed,
        relative_error=(missed / larger).fill_nan(0),
        wis=pl.Series(scores).fill_nan(None),
    )


def with_coverage(answers: pl.DataFrame, coverage: float) -> pl.DataFrame:
    """Add whether each truth is `covered` by the interval that states this coverage, or else by the widest given."""
    stated, covered = np.full((2, len(answers)), np.nan)
    for rows, levels, _ in by_levels(answers["quantiles"]):
        if (own := round(min(coverage, 1 - 2 * levels[0], 2 * levels[-1] - 1), 6)) > 0:
            low, high = values_at(answers["quantiles"].gather(rows), ends(own)).T
            truth = answers["true_value"].to_numpy()[rows]
            stated[rows] = np.where(np.isnan(truth), np.nan, own)
            covered[rows] = np.where(np.isnan(truth), np.nan, (low <= truth) & (truth <= high))
    return answers.with_columns(
        stated=pl.Series(stated).fill_nan(None), covered=pl.Series(covered).fill_nan(None)
    )


def figures() -> list[pl.Expr]:
    """Return `FIGURES` for a group of rows. Sorting makes the sums the same however the rows were stored."""
    error = pl.col("off_by").sort()
    return [
        error.mean().alias("bias"),
        error.abs().mean().alias("mae"),
        (error**2).mean().sqrt().alias("rmse"),
        pl.col("wis").sort().mean(),
        pl.mean("covered").alias("coverage"),
        pl.col("stated").mean().round(6).alias("stated_coverage"),
    ]
