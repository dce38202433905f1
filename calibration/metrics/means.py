"""A 95% interval for a mean that holds on skewed values, such as revenue.

Student's interval is too short on the side of a long tail, which most samples have not reached. So
each end is a quantile of the Bayesian bootstrap, with one more value imagined on that side (Gaffke,
2005). That value lies at the sample's extreme, and further out the more the sample leans that way.
"""

import math
from typing import NamedTuple

import numpy as np

from trackrecord.calibration.array_types import Array

LEAST = 5
"""Fewer values get no interval."""
_FULL_SKEW, _FEW = 3, 60
"""From this skewness the imagined value is twice as far out as the extreme, and further in small samples."""

Span = tuple[float, float]
"""The least and the greatest value that a score has taken."""


class Mean(NamedTuple):
    value: float | None
    low: float | None = None
    high: float | None = None

    def less(self, other: "Mean") -> "Mean":
        """Return the difference of two independent means, with an interval from theirs (Zou and Donner, 2008)."""
        if self.value is None or other.value is None:
            return Mean(None)
        value = self.value - other.value
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return Mean(value)
        down = math.hypot(self.value - self.low, other.high - other.value)
        return Mean(
            value, value - down, value + math.hypot(self.high - self.value, other.value - other.low)
        )

    def allowing_for(self, unknown: float, span: Span) -> "Mean":
        """Widen the interval so that it holds whatever values within `span` an `unknown` share of the cases has."""
        if self.low is None or self.high is None:
            return self
        low, high = (
            end + unknown * (extreme - end)
            for end, extreme in zip((self.low, self.high), span, strict=True)
        )
        return Mean(self.value, min(low, self.low), max(high, self.high))


def mean_of(values: Array, span: Span | None = None) -> Mean:
    """Return the mean with its interval. `span` shows how far values can lie, where these are all alike."""
    if not len(values):
        return Mean(None)
    values = np.sort(values)  # So that sums come out the same however the rows were stored.
    mean, (least, most) = float(values.mean()), values[[0, -1]]
    if least == most and span:
        least, most = span
    if len(values) < LEAST or least == most:
        return Mean(mean)
    scale = most - least
    centred = (values - mean) / scale
    lean = float(np.clip(_skew(centred) / _FULL_SKEW, -1, 1)) * (1 + _FEW / len(values))
    below, above = least - max(-lean, 0) * (mean - least), most + max(lean, 0) * (most - mean)
    if least >= 0:  # An amount stays above 0, and a share under 1.
        below, above = max(below, 0), min(above, 1) if most <= 1 else above
    low, high = (
        mean + scale * _quantile(np.append(centred, (imagined - mean) / scale), level)
        for imagined, level in ((below, 0.025), (above, 0.975))
    )
    return Mean(mean, float(np.clip(low, below, mean)), float(np.clip(high, mean, above)))


def _skew(values: Array) -> float:
    spread = values.std()
    return float(np.mean(((values - values.mean()) / spread) ** 3)) if spread > 1e-12 else 0.0


def _quantile(values: Array, level: float) -> float:
    """Return a quantile of the values' mean under uniform Dirichlet weights, from its first three moments."""
    from scipy.stats import pearson3

    count = len(values)
    skew = _skew(values) * 2 * math.sqrt(count + 1) / (count + 2)
    return float(values.mean() + values.std() / math.sqrt(count + 1) * pearson3.ppf(level, skew))
