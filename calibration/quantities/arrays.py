"""Answers as arrays, with a row for each case and a column for each source, and sums over their rows."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from trackrecord.calibration.array_types import Array, Mask
from trackrecord.calibration.quantities.blend import LARGEST_LOG, TINY, Scale


def onto(scale: Scale, values: Array) -> Array:
    if scale.power == 1:
        return values / scale.unit
    size = np.log1p(np.abs(values) / scale.unit)
    return np.copysign(np.expm1(scale.power * size) / scale.power if scale.power else size, values)


def back_from(scale: Scale, values: Array) -> Array:
    if scale.power == 1:
        return values * scale.unit
    size = np.log1p(scale.power * np.abs(values)) / scale.power if scale.power else np.abs(values)
    return np.asarray(np.copysign(np.expm1(size.clip(max=LARGEST_LOG)) * scale.unit, values))


@dataclass(frozen=True)
class Answers:
    """What `sources` said of some cases. NaN stands where a source gave no point, or no quantiles."""

    sources: tuple[str, ...]
    domains: NDArray[np.str_]
    low: Array
    point: Array
    high: Array

    def on(self, scale: Scale) -> "Answers":
        low, point, high = (onto(scale, own) for own in (self.low, self.point, self.high))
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


def row_means(values: Array, weights: Array) -> Array:
    """Return each row's weighted mean, less its NaNs, or NaN if it has nothing else."""
    present = np.where(np.isnan(values), 0, weights)
    means = (present * np.nan_to_num(values)).sum(axis=1) / present.sum(axis=1).clip(TINY**3)
    return np.where(present.any(axis=1), means, np.nan)
