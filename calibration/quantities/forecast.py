"""The forecast that a decision gives of one quantity."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from statistics import median

from trackrecord.calibration.quantities.blend import Blend
from trackrecord.calibration.quantities.one_case import Distribution, Said
from trackrecord.record import Record
from trackrecord.signals.quantiles import Quantiles, as_stored, ends, spans, value_at
from trackrecord.signals.values.resolvers import Tolerance

USUAL_LEVELS = 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975
OTHERS = ""
_LEAST_LEVELS, _DIGITS = 3, 4


class Part(Record):
    """One source's part in a forecast."""

    weight: float | None = None
    """The share of the point that follows this source. What is left of 1 follows the domain's usual truth."""
    bias: float | None = None
    """How far above such a truth it has usually answered."""
    left_out: str | None = None


class Forecast(Record):
    """A `point`, its `quantiles` by level, and an interval from `low` to `high`."""

    point: float
    quantiles: dict[str, float] = {}
    low: float | None = None
    high: float | None = None
    coverage: float | None = None
    """How often such intervals have held the truth. None where they are only the median of the sources' own."""
    parts: dict[str, Part] = {}

    def known_to(self, sources: Set[str]) -> "Forecast":
        """Return a copy in which the other sources have one part, under the name `OTHERS`."""
        parts = {name: own for name, own in self.parts.items() if name in sources}
        if hidden := sum(
            own.weight or 0 for name, own in self.parts.items() if name not in sources
        ):
            parts[OTHERS] = Part(weight=round(hidden, _DIGITS))
        return self.model_copy(update={"parts": parts})


def median_forecast(answers: Mapping[str, Said], coverage: float) -> Forecast:
    """Return the median of the sources' points, and of their quantiles as far as they give any."""
    given = [own.quantiles for own in answers.values() if own.quantiles]

    def at(level: float) -> float | None:
        known = [value_at(own, level) for own in given if spans(own, level)]
        return _tidy(median(known)) if 2 * len(known) > len(given) else None

    levels = sorted({level for own in given for level in own})
    found = {level: at(level) for level in shared_levels(given) or levels}
    found = {level: value for level, value in found.items() if value is not None}
    low, high = map(at, ends(coverage))
    is_whole = low is not None and high is not None
    return Forecast(
        point=_tidy(median(own.point for own in answers.values())),
        quantiles=as_stored(dict(zip(found, sorted(found.values()), strict=True))),  # type: ignore[type-var,arg-type]
        low=low if is_whole else None,
        high=high if is_whole else None,
    )


def blended_forecast(
    blend: Blend,
    answers: Mapping[str, Said],
    domain: str | None,
    coverage: float,
    tolerance: Tolerance,
) -> tuple[Forecast, float | None]:
    """Return a blend's forecast, and the probability that the truth is within tolerance of its point.

    The blend must know one of the sources.
    """
    found = Distribution(blend, answers.values(), domain)
    levels = (
        shared_levels([own.quantiles for own in answers.values() if own.quantiles]) or USUAL_LEVELS
    )

    def part(member: str) -> Part:
        if not blend.knows(member):
            return Part(left_out="the calibration has no outcome of this source and version")
        if member in found.outliers:
            return Part(left_out="it lies far from all the others")
        bias = float(f"{found.bias(member):.{_DIGITS}g}")
        return Part(weight=round(found.shares[member], _DIGITS) + 0.0, bias=bias)

    low, high = map(found.quantile, ends(coverage))
    forecast = Forecast(
        point=found.point,
        quantiles=as_stored({level: found.quantile(level) for level in levels}),
        low=low,
        high=high,
        coverage=coverage,
        parts={source: part(own.member) for source, own in answers.items()},
    )
    return forecast, found.between(*tolerance.around(found.point)) if tolerance.is_set else None


def shared_levels(given: Sequence[Quantiles]) -> tuple[float, ...]:
    """Return the median and the levels that half or more of these forecasts have, or none if those are too few."""
    counts = Counter(level for own in given for level in own)
    levels = {0.5, *(level for level, count in counts.items() if 2 * count >= len(given))}
    return tuple(sorted(levels)) if len(levels) >= _LEAST_LEVELS else ()


def _tidy(value: float) -> float:
    """Drop the float's rounding that the mean of two middle values brings."""
    return float(f"{value:.15g}")
