"""95% intervals for rates and for differences between methods."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array

Z = 1.959964
_RESAMPLES = 200
Number = TypeVar("Number", float, pl.Expr)


def rate(outcome: pl.Expr, name: str) -> list[pl.Expr]:
    """Aggregates of a boolean column: `name`, and its Wilson interval `name_low`, `name_high`."""
    low, high = wilson(outcome.mean(), outcome.count())
    return [outcome.mean().alias(name), low.alias(f"{name}_low"), high.alias(f"{name}_high")]


def wilson(share: pl.Expr, count: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    low, high = _wilson(share, count.cast(pl.Float64))
    return low.clip(0, 1), high.clip(0, 1)


def wilson_ends(share: float, count: float) -> tuple[float, float]:
    low, high = _wilson(share, count)
    return max(low, 0), min(high, 1)


def _wilson(share: Number, n: Number) -> tuple[Number, Number]:
    centre = (share * n + Z**2 / 2) / (n + Z**2)
    reach = Z * (n * share * (1 - share) + Z**2 / 4) ** 0.5 / (n + Z**2)
    return centre - reach, centre + reach


def widened(name: str, known: pl.Expr, unknown: pl.Expr, where: pl.Expr) -> list[pl.Expr]:
    """Widen a rate's interval, on the rows of `where`, so that it holds however the `unknown` cases turn out."""
    count, n = pl.col(name) * known, known + unknown
    ends = {
        "low": wilson(count / n, n)[0],
        "high": wilson(((count + unknown) / n).clip(0, 1), n)[1],
    }
    return [
        pl.when(where).then(end).otherwise(f"{name}_{side}").alias(f"{name}_{side}")
        for side, end in ends.items()
    ]


def mean(values: pl.Expr, name: str) -> list[pl.Expr]:
    """Aggregates of a column of paired differences: `name`, `name_low` and `name_high`."""
    centre, reach = values.mean(), Z * values.std() / values.count().sqrt()
    low, high = centre - reach, centre + reach
    return [centre.alias(name), low.alias(f"{name}_low"), high.alias(f"{name}_high")]


def bootstrap(statistic: Callable[[Array], float], n: int) -> tuple[float, float]:
    """The interval of a statistic of row numbers, over seeded resamples of `n` rows."""
    random = np.random.default_rng(0)
    draws = [statistic(random.integers(n, size=n)) for _ in range(_RESAMPLES)]  # type: ignore[arg-type]
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)
