"""Applies a blend to whole arrays of answers. It is the twin of `one_case`, and a test holds the two equal."""

from typing import Any, NamedTuple

import numpy as np

from trackrecord.calibration.array_types import Array, Mask
from trackrecord.calibration.quantities.arrays import Answers, back_from, medians, onto, row_means
from trackrecord.calibration.quantities.blend import (
    LOG_ODDS,
    MOST_SPANS,
    NARROWEST,
    OUTLYING,
    SHARPNESS,
    STRANGE,
    TINY,
    Blend,
    DomainFit,
    Sources,
    Spread,
)
from trackrecord.signals.values.resolvers import Tolerance


class Middles(NamedTuple):
    """Each case's two estimates, and its `doubts` by side and kind."""

    pool: Array
    regression: Array
    doubts: Array
    spans: Array
    """How far it lies beyond the answers seen, in their span."""


class Forecasts:
    """A distribution for each of some cases. Each needs an answer from a source that the blend knows."""

    def __init__(self, blend: Blend, answers: Answers) -> None:
        self._scale, self._errors = blend.scale, np.array(blend.spread.errors)
        found = middles(blend.sources, answers.on(blend.scale))
        self._middle = (found.pool + blend.regression * (found.regression - found.pool))[:, None]
        self._widths = widths(blend.spread, found.doubts, answers.domains) * (
            1 + blend.scale.power * found.spans[:, None]
        )
        is_known = np.array([blend.knows(name) for name in answers.sources])
        has_a_floor = blend.is_never_negative & (medians(answers.point[:, is_known]) >= 0)
        self._floor = np.where(has_a_floor, 0, -np.inf)[:, None]
        self.point = self._values(np.zeros(1))[:, 0]

    def quantiles(self, levels: Array) -> Array:
        return self._values(np.interp(np.log(levels / (1 - levels)), LOG_ODDS, self._errors))

    def within(self, tolerance: Tolerance) -> Array:
        """Return the probability that the truth is within tolerance of the point."""
        ends = np.array([tolerance.around(own) for own in self.point.tolist()])
        away = onto(self._scale, ends) - self._middle
        under = 1 / (1 + np.exp(-np.interp(away / self._width_on(away), self._errors, LOG_ODDS)))
        return np.asarray(under[:, 1] - np.where(ends[:, 0] > self._floor[:, 0], under[:, 0], 0))

    def _width_on(self, side: Array) -> Array:
        return np.where(side < 0, self._widths[:, :1], self._widths[:, 1:])

    def _values(self, errors: Array) -> Array:
        return np.maximum(
            back_from(self._scale, self._middle + errors * self._width_on(errors)), self._floor
        )


def middles(sources: Sources, answers: Answers) -> Middles:
    """Weigh answers that are on the blend's scale."""
    names, domain = np.unique(answers.domains, return_inverse=True)
    fits = [sources.domains.get(name, sources.overall) for name in names]
    table = np.array([_table(fit, answers.sources) for fit in fits])[domain]
    bias, scale, noise, weight, widening, reach = np.moveaxis(table, 2, 0)
    mean, deviation, least, most = np.array([(fit.mean, fit.deviation, *fit.span) for fit in fits])[
        domain
    ].T

    answers = answers.only(~np.isnan(weight))
    answers = answers.only(~outliers_among(answers.point, reach, mean, deviation))
    pool = row_means(point := answers.point, weight)

    is_regressed = ~np.isnan(point + noise)
    gain, seen = (
        np.where(is_regressed, own / noise, 0) for own in (scale, point - mean[:, None] - bias)
    )
    none = [0.0 for _ in next(iter(sources.shared.values()))]
    pull = _decorrelated(
        gain, is_regressed, np.array([sources.shared.get(name, none) for name in answers.sources])
    )
    precision = (pull * gain).sum(axis=1) + deviation**-2
    beyond = pool - pool.clip(least, most)
    regression = mean + ((pull * seen).sum(axis=1) + beyond * deviation**-2) / precision
    regression = np.where(is_regressed.any(axis=1), regression, pool)

    own_widths = (
        row_means(widening * np.abs(point - end), weight) for end in (answers.low, answers.high)
    )
    apart = row_means(np.abs(point - pool[:, None]), weight ** (1 / SHARPNESS))
    apart = np.where((~np.isnan(point)).sum(axis=1) > 1, apart, np.nan)
    doubts = np.stack([np.c_[precision**-0.5, own, apart] for own in own_widths], axis=1)
    return Middles(
        pool, regression, doubts, (np.abs(beyond) / (most - least).clip(TINY)).clip(max=MOST_SPANS)
    )


def widths(spread: Spread, doubts: Array, domains: np.ndarray) -> Array:
    """Return each case's width below and above its point."""
    relative = doubts / spread.usual
    relative = np.where(np.isnan(relative), relative[..., :1], relative)
    names, domain = np.unique(domains, return_inverse=True)
    factor = np.array([spread.domains.get(name, 1.0) for name in names])[domain]
    return np.asarray(
        np.maximum(np.sqrt(relative**2 @ spread.mix), NARROWEST * relative[..., 0]).clip(TINY)
        * factor[:, None]
    )


def outliers_among(points: Array, reach: Array, mean: Any, deviation: Any) -> Mask:
    """Flag the points that lie out of reach of the rest. Of two, it is one that lies far from any usual truth."""
    away = np.abs(points - medians(points)[:, None])
    is_strange = np.reshape(STRANGE * deviation, (-1, 1)) < np.abs(points.T - mean).T
    is_an_odd_pair = ((~np.isnan(points)).sum(axis=1) == 2) & (is_strange.sum(axis=1) == 1)
    is_far = (away > OUTLYING * medians(away)[:, None]) | (is_an_odd_pair[:, None] & is_strange)
    return np.asarray(is_far & (away > reach))


def _decorrelated(values: Array, present: Mask, loadings: Array) -> Array:
    own, factors = present / (1 - (loadings**2).sum(axis=1)), loadings.shape[1]
    pairs = (loadings[:, :, None] * loadings[:, None, :]).reshape(len(loadings), -1)
    inner = np.eye(factors) + (own @ pairs).reshape(len(own), factors, factors)
    common = np.linalg.solve(inner, ((own * values) @ loadings)[..., None])[..., 0]
    return np.asarray(own * (values - common @ loadings.T))


def _table(fit: DomainFit, members: tuple[str, ...]) -> Array:
    rows = [
        (own.bias, own.scale, own.noise, own.weight, own.widening, own.reach)
        if (own := fit.sources.get(name))
        else (None,) * 6
        for name in members
    ]
    return np.array(rows, dtype=float)
