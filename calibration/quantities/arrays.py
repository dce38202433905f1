"""Answers as arrays, with a row for each case and a column for each source, and sums over their rows."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from trackrecord.record import Record

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

LEVELS = 0.1, 0.5, 0.9
"""The quantiles by which a source's forecast is known. Its point stands for the middle one."""
TINY = 1e-12


class Scale(Record):
    """The scale on which errors are alike whatever the size: plain at a `power` of 1, and logarithmic at 0.

    It is close to plain for values under `unit`, so it holds 0 and negative values too.
    """

    power: float = 1
    unit: float = 1

    def of(self, values: Array) -> Array:
        if self.power == 1:
            return values / self.unit
        size = np.log1p(np.abs(values) / self.unit)
        return np.sign(values) * (np.expm1(self.power * size) / self.power if self.power else size)

    def back(self, values: Array) -> Array:
        if self.power == 1:
            return values * self.unit
        size = np.log1p(self.power * np.abs(values)) / self.power if self.power else np.abs(values)
        return np.sign(values) * np.expm1(size.clip(max=300)) * self.unit


@dataclass(frozen=True)
class Answers:
    """What `sources` said of some cases. NaN stands where a source gave no point, or no quantiles."""

    sources: tuple[str, ...]
    domains: NDArray[np.str_]
    low: Array
    point: Array
    high: Array

    def on(self, scale: Scale) -> "Answers":
        low, point, high = map(scale.of, (self.low, self.point, self.high))
        return replace(self, low=low, point=point, high=high)

    def rows(self, chosen: Mask) -> "Answers":
        arrays = self.domains, self.low, self.point, self.high
        return Answers(self.sources, *(own[chosen] for own in arrays))  # type: ignore[arg-type]

    def only(self, kept: Mask) -> "Answers":
        low, point, high = (
            np.where(kept, own, np.nan) for own in (self.low, self.point, self.high)
        )
        return replace(self, low=low, point=point, high=high)


def medians(values: Array) -> Array:
    """Return each row's median, less its NaNs. It is many times quicker than `np.nanmedian`."""
    ordered, count = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1, keepdims=True)
    middle = np.hstack([(count - 1).clip(0) // 2, count // 2])
    return np.asarray(np.take_along_axis(ordered, middle, axis=1).mean(axis=1))


def shares_of(values: Array, weights: Array) -> Array:
    """Return each value's share in the weighted mean of its row. A NaN has none."""
    present = np.where(np.isnan(values), 0, weights)
    return np.asarray(present / present.sum(axis=1, keepdims=True).clip(TINY**3))


def row_means(values: Array, weights: Array) -> Array:
    """Return each row's weighted mean, less its NaNs, or NaN if it has nothing else."""
    shares = shares_of(values, weights)
    return np.where(shares.any(axis=1), (shares * np.nan_to_num(values)).sum(axis=1), np.nan)
