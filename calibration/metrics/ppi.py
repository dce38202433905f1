"""The mean of a yes-or-no value over all cases, from labels on some and predictions for all.

This is PPI++ (Angelopoulos, Duchi and Zrnic, 2023), with weights for an uneven sample. The labels
correct the predictions, so bad predictions cost width and never coverage.

In each function, a case outside the sample has a weight of 0, and an unknown value is NaN.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.metrics.intervals import Z, wilson_ends

_FEW_SURPRISES, _IMAGINED = 10, 2
"""With fewer labels that the predictions missed, their variance is too rough to trust. Up to two
more are then imagined, as in Agresti and Coull's interval."""


class Interval(NamedTuple):
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float
    lasting: float = 0.0
    """The variance that comes of having only so many cases, which no number of labels removes."""

    @property
    def variance(self) -> float:
        return ((self.high - self.low) / 2 / Z) ** 2


def plain(values: Array, weights: Array) -> Interval:
    """Estimate the mean from the labels alone, with Wilson's interval at Kish's effective size."""

    def of_known(values: Array, weights: Array) -> Interval:
        mean = float(np.clip(np.nan_to_num(values) @ weights / weights.sum(), 0, 1))
        return Interval(mean, *wilson_ends(mean, effective_size(weights)))

    return _whatever_was_skipped(of_known, values, weights)


def powered(values: Array, predictions: Array, weights: Array) -> Interval:
    """Return the PPI++ interval, or the plain one where the predictions do not narrow it."""
    found = _whatever_was_skipped(lambda y, w: _powered(y, predictions, w), values, weights)
    alone = plain(values, weights)
    if found.variance >= alone.variance:
        return alone._replace(lasting=found.lasting)
    estimate, low, high = np.clip(found[:3], 0, 1).tolist()
    return Interval(estimate, low, high, found.lasting)


def effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def more_labels(found: Interval, labels: int, cases: int, width: float) -> int | None:
    """Estimate how many more labels would narrow `found` to `width`. Return None if the cases are too few."""
    wanted = (width / 2 / Z) ** 2
    if found.variance <= wanted:
        return 0
    if wanted <= found.lasting:
        return None
    needed = math.ceil(labels * (found.variance - found.lasting) / (wanted - found.lasting))
    return needed - labels if needed <= cases else None


def _whatever_was_skipped(
    interval: Callable[[Array, Array], Interval], values: Array, weights: Array
) -> Interval:
    """Return an interval that allows for any value of the sample's skipped cases, since people skip hard ones."""
    is_skipped = np.isnan(values) & (weights > 0)
    found = interval(values, weights * ~is_skipped)
    if not is_skipped.any():
        return found
    least, most = (interval(np.where(is_skipped, each, values), weights) for each in (0, 1))
    return found._replace(low=min(least.low, found.low), high=max(most.high, found.high))


def _powered(values: Array, predictions: Array, weights: Array) -> Interval:
    total, labelled = len(values), weights > 0
    y, f, rest = values[labelled], predictions[labelled], predictions[~labelled]
    share = weights[labelled] / weights.sum()
    y_mean, f_mean = share @ y, share @ f
    if not len(rest) or (spread := predictions.var(ddof=1)) < 1e-12:
        return plain(values, weights)
    slope = np.clip(share @ ((y - y_mean) * (f - f_mean)) / spread, 0, total / len(rest))
    estimate = y_mean + slope * (predictions.mean() - f_mean)
    # Each case's pull on the estimate. With even weights these are the paper's two variances.
    misses = share * (y - y_mean - slope * (f - f_mean))
    pulls = misses + slope * (f - f_mean) / total
    rest_mean = (predictions.sum() - len(f) * f_mean) / len(rest)
    variance = pulls @ pulls + ((slope * (rest - rest_mean) / total) ** 2).sum()
    one_surprise = effective_size(weights) ** -2
    imagined = _IMAGINED * max(0, 1 - misses @ misses / one_surprise / _FEW_SURPRISES)
    reach = Z * math.sqrt(variance + imagined * one_surprise)
    return Interval(estimate, estimate - reach, estimate + reach, slope**2 * spread / total)
