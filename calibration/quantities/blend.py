"""A frozen `Blend`: plain data that turns the sources' numbers into one forecast.

Two estimates of the point are mixed. The *pool* is a weighted mean of the answers as they were given, less outliers.
The *regression* takes each answer for `bias + scale × truth + noise`, where sources share some of their noise,
and finds the likeliest truth given those that answered. The interval comes from errors on held-out cases.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trackrecord.calibration.quantities.arrays import (
    TINY,
    Answers,
    Array,
    Mask,
    Scale,
    medians,
    row_means,
    shares_of,
)
from trackrecord.record import Record
from trackrecord.signals.values.resolvers import Tolerance

LOG_ODDS = np.linspace(-8, 8, 65)
"""The levels at which `Blend.errors` is kept."""
_OUTLYING = 6
"""An outlier is this many times further from the median than its case's answers usually are."""


class SourceFit(Record):
    """How one source's answers stand to the truth, on the blend's scale."""

    bias: float = 0
    """How far above a usual truth it answers."""
    scale: float = 1
    """How far its answer moves when the truth moves by 1."""
    noise: float | None = None
    """The standard deviation of the rest. None keeps it out of the regression."""
    weight: float = 1
    """Its weight in the pool."""
    widening: float = 1
    """What the width of its own interval is multiplied by."""
    reach: float
    """How far from the median of a case's answers it may lie, and not be an outlier."""


class DomainFit(Record):
    """The `mean` and `deviation` of the truths in a domain, or in all, and the sources there."""

    mean: float
    deviation: float
    sources: dict[str, SourceFit]


class Middles(NamedTuple):
    """Each case's two estimates, each source's share in them, and the signs of how far off they may be."""

    pool: Array
    regression: Array
    pool_shares: Array
    regression_shares: Array
    doubts: Array
    """By case, side and kind: the regression's error, the sources' own intervals, and their disagreement."""
    outliers: Mask
    expected: Callable[[Array], Array]
    """From a truth for each case, what each source would usually answer."""


class Sources(Record):
    """What was learnt of the sources, each named with its version."""

    overall: DomainFit
    domains: dict[str, DomainFit] = {}
    shared: dict[str, tuple[float, ...]] = {}
    """Each source's loadings on the few factors of noise that sources have in common."""

    def middles(self, answers: Answers) -> Middles:
        """Weigh answers that are on the blend's scale. Each case needs one from a known source."""
        names, domain = np.unique(answers.domains, return_inverse=True)
        fits = [self.domains.get(name, self.overall) for name in names]
        table = np.array([_table(fit, answers.sources) for fit in fits])[domain]
        bias, scale, noise, weight, widening, reach = np.moveaxis(table, 2, 0)
        mean, deviation = np.array([(fit.mean, fit.deviation) for fit in fits])[domain].T

        answers = answers.only(~np.isnan(weight))
        outliers = outliers_among(answers.point, mean, reach)
        point = (answers := answers.only(~outliers)).point
        pool, pool_shares = row_means(point, weight), shares_of(point, weight)

        is_regressed = ~np.isnan(point + noise)
        gain, seen = (
            np.where(is_regressed, own / noise, 0) for own in (scale, point - mean[:, None] - bias)
        )
        pull = self._decorrelated(gain, is_regressed, answers.sources)
        precision = (pull * gain).sum(axis=1) + deviation**-2
        has_any = is_regressed.any(axis=1)
        regression = np.where(has_any, mean + (pull * seen).sum(axis=1) / precision, pool)
        shares = np.where(has_any[:, None], pull * gain / precision[:, None], pool_shares)

        widths = (
            row_means(widening * np.abs(point - own), weight) for own in (answers.low, answers.high)
        )
        apart = row_means(np.abs(point - pool[:, None]), weight)
        apart = np.where((pool_shares > 0).sum(axis=1) > 1, apart, np.nan)
        doubts = np.stack([np.c_[precision**-0.5, own, apart] for own in widths], axis=1)

        def expected(truth: Array) -> Array:
            return np.asarray(mean[:, None] + bias + scale * (truth - mean)[:, None])

        return Middles(pool, regression, pool_shares, shares, doubts, outliers, expected)

    def _decorrelated(self, values: Array, present: Mask, sources: tuple[str, ...]) -> Array:
        """Multiply each row by the inverse correlation of the noise of those present, by Woodbury's identity."""
        none = (0.0,) * len(next(iter(self.shared.values()), ()))
        loadings = np.array([self.shared.get(name, none) for name in sources])
        own = present / (1 - (loadings**2).sum(axis=1))
        pairs = (loadings[:, :, None] * loadings[:, None, :]).reshape(len(sources), -1)
        inner = np.eye(len(none)) + (own @ pairs).reshape(len(own), len(none), len(none))
        common = np.linalg.solve(inner, ((own * values) @ loadings)[..., None])[..., 0]
        return np.asarray(own * (values - common @ loadings.T))


class Spread(Record):
    """How far off a blend's point may be."""

    usual: tuple[float, float, float]
    """The usual size of each kind of `Middles.doubts`."""
    mix: tuple[float, float, float]
    """Each kind's share in the variance."""
    domains: dict[str, float] = {}
    """What the widths in a domain are multiplied by."""
    errors: tuple[float, ...] = ()
    """The quantiles of held-out errors at `LOG_ODDS`, in widths."""

    def widths(self, doubts: Array, domains: np.ndarray) -> Array:
        """Return each case's width below and above its point. A sign that a case lacks follows the regression's."""
        relative = doubts / self.usual
        relative = np.where(np.isnan(relative), relative[..., :1], relative)
        names, domain = np.unique(domains, return_inverse=True)
        factor = np.array([self.domains.get(name, 1.0) for name in names])[domain]
        return np.asarray(np.sqrt(relative**2 @ self.mix).clip(TINY) * factor[:, None])


class Blend(Record):
    """All that was learnt about one quantity."""

    scale: Scale
    sources: Sources
    regression: float
    """The regression's share in the point. The rest is the pool's."""
    spread: Spread
    is_never_negative: bool = False
    cases: int

    def knows(self, source: str) -> bool:
        return source in self.sources.overall.sources

    def forecast(self, answers: Answers) -> "Forecasts":
        found = self.sources.middles(answers.on(self.scale))
        middle, shares = (
            self.regression * regressed + (1 - self.regression) * pooled
            for regressed, pooled in (
                (found.regression, found.pool),
                (found.regression_shares, found.pool_shares),
            )
        )
        has_a_floor = self.is_never_negative & (medians(answers.point) >= 0)
        widths = self.spread.widths(found.doubts, answers.domains)
        return Forecasts(self, middle, widths, np.where(has_a_floor, 0, -np.inf), shares, found)


class Forecasts:
    """A distribution for each of some cases, with each source's `shares` in its point."""

    def __init__(
        self,
        blend: Blend,
        middle: Array,
        widths: Array,
        floor: Array,
        shares: Array,
        middles: Middles,
    ) -> None:
        self._scale, self._errors = blend.scale, np.array(blend.spread.errors)
        self._middle, self._widths, self._floor = middle[:, None], widths, floor[:, None]
        self.shares, self.outliers, self._expected = shares, middles.outliers, middles.expected

    @cached_property
    def biases(self) -> Array:
        """How far above a truth at the point each source usually answers."""
        return self._scale.back(self._expected(self._middle[:, 0])) - self._scale.back(self._middle)

    @cached_property
    def point(self) -> Array:
        return self._values(np.zeros(1))[:, 0]

    def quantiles(self, levels: Array) -> Array:
        return self._values(np.interp(np.log(levels / (1 - levels)), LOG_ODDS, self._errors))

    def within(self, tolerance: Tolerance) -> Array:
        """Return the probability that the truth is within tolerance of the point."""
        low, high = tolerance.around(self.point)
        away = self._scale.of(np.c_[low, high]) - self._middle
        log_odds = np.interp(away / self._width_on(away), self._errors, LOG_ODDS)
        under = 1 / (1 + np.exp(-log_odds))
        return np.asarray(under[:, 1] - np.where(low <= self._floor[:, 0], 0, under[:, 0]))

    def _width_on(self, side: Array) -> Array:
        return np.where(side < 0, self._widths[:, :1], self._widths[:, 1:])

    def _values(self, errors: Array) -> Array:
        """Return the values so many widths from the middle. They are rounded to well under a width, so they replay."""
        values = self._scale.back(self._middle + errors * self._width_on(errors))
        width = np.diff(self._scale.back(self._middle + self._widths * [-1, 1]))
        unit = np.abs(self._errors[np.abs(LOG_ODDS) == 1]).mean()
        finest = np.maximum(width * unit / 1e4, np.abs(values) / 1e11).clip(1e-200)
        digits = -np.floor(np.log10(finest))
        up, down = 10 ** digits.clip(0), 10 ** (-digits).clip(0)
        return np.asarray(np.maximum(np.round(values * up / down) * down / up, self._floor) + 0.0)


def outliers_among(points: Array, usual: Array, reach: Array) -> Mask:
    """Flag the points that lie out of reach of the rest. Between two sources, the `usual` truth takes a side."""
    is_a_pair = (~np.isnan(points)).sum(axis=1) == 2
    voices = np.c_[points, np.where(is_a_pair, usual, np.nan)]
    away = np.abs(voices - medians(voices)[:, None])
    return np.asarray(away[:, :-1] > np.fmax(reach, _OUTLYING * medians(away)[:, None]))


def _table(fit: DomainFit, sources: tuple[str, ...]) -> Array:
    rows = [
        (own.bias, own.scale, own.noise, own.weight, own.widening, own.reach)
        if (own := fit.sources.get(name))
        else (None,) * 6
        for name in sources
    ]
    return np.array(rows, dtype=float)
