"""The columnar twin of `Curve.at`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.curves import Curve, Curves


def calibrated(curves: Curves, signals: pl.DataFrame) -> pl.Series:
    """Each signal's chance of being right."""
    keys = ["source", "source_version", "domain"]
    distinct = signals.select(keys).unique()
    used = [curves.of_source(*key) for key in distinct.iter_rows()]
    by_identity = {id(curve): curve for curve in used}
    numbers = {identity: number for number, identity in enumerate(by_identity)}
    distinct = distinct.with_columns(
        curve=pl.Series([numbers[id(c)] for c in used], dtype=pl.Int64)
    )
    rows = signals.select(keys).join(distinct, keys, nulls_equal=True, maintain_order="left")
    chances = CurveSet(list(by_identity.values())).at(
        rows["curve"].to_numpy(), signals["confidence"].cast(pl.Float64).to_numpy()
    )
    return pl.Series("calibrated", chances, pl.Float64)


class CurveSet:
    """Many curves, by number, laid end to end so that one pass evaluates them all."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        sizes = np.array([len(curve.confidences) for curve in curves], int)
        self._last = np.cumsum(sizes) - 1
        self._first = self._last - sizes + 1
        self._curve = np.repeat(np.arange(len(curves)), sizes)
        self._x = np.array([x for curve in curves for x in curve.confidences])
        self._y = np.array([y for curve in curves for y in curve.chances])
        self.unstated = np.array([curve.unstated for curve in curves])
        self.base_rates = np.array([curve.base_rate for curve in curves])

    def __len__(self) -> int:
        return len(self._first)

    def knots(self) -> pl.DataFrame:
        return pl.DataFrame({"curve": self._curve, "confidence": self._x})

    def at(self, curve: Any, confidences: Array) -> Array:
        """Apply `Curve.at` to each pair of a curve's number and a confidence. NaN is an unstated confidence."""
        first, last = self._first[curve], self._last[curve]
        x = np.clip(np.nan_to_num(confidences), self._x[first], self._x[last])
        # Confidences lie in [0, 1], so adding twice the number keeps the curves apart.
        left = np.searchsorted(self._x + 2 * self._curve, x + 2 * curve, side="right") - 1
        right = np.minimum(left + 1, last)
        gap = np.where(right > left, self._x[right] - self._x[left], 1)
        chances = self._y[left] + (self._y[right] - self._y[left]) * (x - self._x[left]) / gap
        return np.asarray(np.where(np.isnan(confidences), self.unstated[curve], chances))
