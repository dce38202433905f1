"""Applies a blend to the answers on one case."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from trackrecord.calibration.quantities.blend import (
    LARGEST_LOG,
    LEVELS,
    LOG_ODDS,
    MOST_SPANS,
    NARROWEST,
    OUTLYING,
    SHARPNESS,
    STRANGE,
    TINY,
    Blend,
    DomainFit,
    Scale,
)
from trackrecord.signals.quantiles import Quantiles, value_at


class Said(NamedTuple):
    """One source's answer. `member` names the source with its version."""

    member: str
    point: float
    quantiles: Quantiles | None = None


class Distribution:
    """What a blend makes of some answers, of which it must know one's source. Sources go by their `member`."""

    def __init__(self, blend: Blend, answers: Iterable[Said], domain: str | None) -> None:
        self._blend, self._errors = blend, blend.spread.errors
        self._fit = fit = blend.sources.domains.get(domain or "", blend.sources.overall)
        known = {own.member: own for own in answers if blend.knows(own.member)}
        points = {name: _onto(blend.scale, own.point) for name, own in known.items()}
        has_a_floor = blend.is_never_negative and median(points.values()) >= 0
        self._floor = 0.0 if has_a_floor else -math.inf
        self.outliers = _outliers(points, fit)
        points = {name: own for name, own in points.items() if name not in self.outliers}

        total = math.fsum(fit.sources[name].weight for name in points)
        pooled = {name: fit.sources[name].weight / total for name in points}
        pool = math.fsum(pooled[name] * own for name, own in points.items())
        regression, regressed, error = self._regress(points) or (pool, pooled, fit.deviation)
        beyond = pool - min(max(pool, fit.span[0]), fit.span[1])
        regression += beyond * (1 - math.fsum(regressed.values()))
        self._middle = pool + blend.regression * (regression - pool)
        spans = min(abs(beyond) / max(fit.span[1] - fit.span[0], TINY), MOST_SPANS)
        self.shares = {
            name: own + blend.regression * (regressed.get(name, 0) - own)
            for name, own in pooled.items()
        }
        """Each source's share in the point."""

        # By the pool's own weights, one good source would hide all disagreement.
        apart = fmean(
            [abs(own - pool) for own in points.values()],
            [pooled[name] ** (1 / SHARPNESS) for name in points],
        )
        self._widths = [
            (1 + blend.scale.power * spans)
            * self._width(
                (
                    error,
                    self._own_width([known[name] for name in points], level),
                    apart if len(points) > 1 else None,
                ),
                domain,
            )
            for level in LEVELS[::2]
        ]
        self.point = self._value(0)

    def quantile(self, level: float) -> float:
        return self._value(_interpolated(math.log(level / (1 - level)), LOG_ODDS, self._errors))

    def between(self, low: float, high: float) -> float:
        """Return the probability that the truth lies between two values."""

        def under(value: float) -> float:
            away = _onto(self._blend.scale, value) - self._middle
            return 1 / (
                1 + math.exp(-_interpolated(away / self._widths[away >= 0], self._errors, LOG_ODDS))
            )

        return under(high) - (under(low) if low > self._floor else 0)

    def bias(self, member: str) -> float:
        """Return how far above a truth at the point a source usually answers."""
        own, mean, scale = self._fit.sources[member], self._fit.mean, self._blend.scale
        return _back(scale, mean + own.bias + own.scale * (self._middle - mean)) - _back(
            scale, self._middle
        )

    def _regress(self, points: Mapping[str, float]) -> tuple[float, dict[str, float], float] | None:
        """Return the regression's estimate, each source's share in it, and its standard error."""
        fit, gains, seen = self._fit, {}, {}
        for name, point in points.items():
            if (own := fit.sources[name]).noise is not None:
                gains[name], seen[name] = (
                    own.scale / own.noise,
                    (point - fit.mean - own.bias) / own.noise,
                )
        if not gains:
            return None
        pulls = _decorrelated(gains, self._blend.sources.shared)
        precision = math.fsum(pulls[name] * gains[name] for name in gains) + fit.deviation**-2
        estimate = fit.mean + math.fsum(pulls[name] * seen[name] for name in gains) / precision
        return (
            estimate,
            {name: pulls[name] * gains[name] / precision for name in gains},
            precision**-0.5,
        )

    def _own_width(self, answers: Sequence[Said], level: float) -> float | None:
        """Return how far the sources put this quantile from their points, once each is corrected by its record."""
        widths, weights, scale = [], [], self._blend.scale
        for member, point, quantiles in answers:
            if (own := self._fit.sources[member]).widening and quantiles and len(quantiles) > 1:
                end = value_at(quantiles, level)
                widths.append(own.widening * abs(_onto(scale, point) - _onto(scale, end)))
                weights.append(own.weight)
        return fmean(widths, weights) if widths else None

    def _width(self, doubts: tuple[float, float | None, float | None], domain: str | None) -> float:
        spread = self._blend.spread
        relative = (
            doubts[0] / spread.usual[0] if own is None else own / usual
            for own, usual in zip(doubts, spread.usual, strict=True)
        )
        variance = math.fsum(
            share * own * own for share, own in zip(spread.mix, relative, strict=True)
        )
        return max(
            math.sqrt(variance), NARROWEST * doubts[0] / spread.usual[0], TINY
        ) * spread.domains.get(domain or "", 1)

    def _value(self, error: float) -> float:
        """Return the value so many widths from the middle. It is rounded to well under a width, so that it replays."""
        scale, usual = self._blend.scale, _interpolated(1, LOG_ODDS, self._errors)
        value, below, above = (
            _back(scale, self._middle + own * self._widths[own >= 0])
            for own in (error, -usual, usual)
        )
        finest = max(
            min(above - below, max(abs(value), scale.unit)) / 1e4, abs(value) / 1e11, 1e-200
        )
        return max(round(value, -math.floor(math.log10(finest))), self._floor) + 0.0


def _onto(scale: Scale, value: float) -> float:
    if scale.power == 1:
        return value / scale.unit
    size = math.log1p(abs(value) / scale.unit)
    return math.copysign(
        math.expm1(scale.power * size) / scale.power if scale.power else size, value
    )


def _back(scale: Scale, value: float) -> float:
    if scale.power == 1:
        return value * scale.unit
    size = math.log1p(scale.power * abs(value)) / scale.power if scale.power else abs(value)
    return math.copysign(math.expm1(min(size, LARGEST_LOG)) * scale.unit, value)


def _outliers(points: Mapping[str, float], fit: DomainFit) -> set[str]:
    middle = median(points.values())
    away = {name: abs(own - middle) for name, own in points.items()}
    usual = median(away.values())
    strange = {
        name for name, own in points.items() if abs(own - fit.mean) > STRANGE * fit.deviation
    }
    odd = strange if (len(points), len(strange)) == (2, 1) else set()
    return {
        name
        for name, own in away.items()
        if own > fit.sources[name].reach and (own > OUTLYING * usual or name in odd)
    }


def _decorrelated(
    values: Mapping[str, float], shared: Mapping[str, Sequence[float]]
) -> dict[str, float]:
    """Multiply by the inverse correlation of these sources' noise, by Woodbury's identity."""
    own = {name: 1 / (1 - sum(x * x for x in shared[name])) for name in values}
    factors = range(len(shared[next(iter(values))]))
    rows = [[float(i == j) for j in factors] + [0.0] for i in factors]
    for name, value in values.items():
        for row, loading in zip(rows, shared[name], strict=True):
            step = own[name] * loading
            row[:] = (cell + step * x for cell, x in zip(row, (*shared[name], value), strict=True))
    for i in factors:  # Gauss and Jordan. The matrix is positive definite, so it needs no pivoting.
        pivot = rows[i] = [cell / rows[i][i] for cell in rows[i]]
        rows = [
            row if row is pivot else [a - row[i] * b for a, b in zip(row, pivot, strict=True)]
            for row in rows
        ]
    return {
        name: own[name]
        * (value - sum(x * row[-1] for x, row in zip(shared[name], rows, strict=True)))
        for name, value in values.items()
    }


def _interpolated(x: float, xs: Sequence[float], ys: Sequence[float]) -> float:
    if (place := bisect_right(xs, x)) in (0, len(xs)):
        return ys[max(place - 1, 0)]
    return ys[place - 1] + (ys[place] - ys[place - 1]) * (x - xs[place - 1]) / (
        xs[place] - xs[place - 1]
    )
