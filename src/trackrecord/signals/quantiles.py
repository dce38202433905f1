"""A forecast's quantiles: for each level, the value that the truth stays under with that probability."""

import json
import math
from bisect import bisect
from collections.abc import Mapping
from itertools import pairwise
from statistics import NormalDist
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.signals.values.amounts import amount_in

Quantiles = dict[float, float]
"""In order of level."""

MAX_LEVELS = 201
_LEVEL_DIGITS = 6
_ROUNDING = 1e-9
"""Two quantiles that cross by less than this share of their size do so by a float's rounding."""

normal_score = NormalDist().inv_cdf


def read_quantiles(offered: Any) -> Quantiles:
    """Return valid quantiles, from a mapping of levels to values, or raise `Invalid`."""
    if not isinstance(offered, Mapping) or not 0 < len(offered) <= MAX_LEVELS:
        raise _refusal(
            f"{shown(offered)} must map 1 to {MAX_LEVELS} levels to values, as in {{0.1: 3, 0.5: 4, 0.9: 6}}"
        )
    found: Quantiles = {}
    for key, given in offered.items():
        level, value = round(amount_in(key) or 0, _LEVEL_DIGITS), amount_in(given)
        if not 0 < level < 1:
            raise _refusal(f"has the level {shown(key)}, which is not above 0 and below 1")
        if value is None:
            raise _refusal(f"has {shown(given)} at the level {level:g}, which is no finite number")
        if found.setdefault(level, value) != value:
            raise _refusal(f"has two values at the level {level:g}")
    ordered = sorted(found.items())
    for (lower, low), (higher, high) in pairwise(ordered):
        if high < low and not math.isclose(low, high, rel_tol=_ROUNDING):
            raise _refusal(
                f"cross: {low:.10g} at the level {lower:g} is above {high:.10g} at {higher:g}"
            )
    return dict(ordered)


def value_at(quantiles: Mapping[float, Any], level: float) -> Any:
    """Return the quantile at any level, on the normal curve through the nearest two that were given."""
    if level in quantiles or len(quantiles) == 1:
        return quantiles.get(level, next(iter(quantiles.values())))
    levels = list(quantiles)
    place = min(max(bisect(levels, level), 1), len(levels) - 1)
    a, b = levels[place - 1], levels[place]
    share = (normal_score(level) - normal_score(a)) / (normal_score(b) - normal_score(a))
    return quantiles[a] + share * (quantiles[b] - quantiles[a])


def spans(quantiles: Mapping[float, Any], level: float) -> bool:
    return min(quantiles) <= level <= max(quantiles)


def median_of(quantiles: Quantiles) -> float:
    if not spans(quantiles, 0.5):
        raise _refusal(
            "lie all on one side of the median; add the level 0.5, or give an answer too"
        )
    return float(f"{value_at(quantiles, 0.5):.15g}")


def ends(coverage: float) -> tuple[float, float]:
    """Return the levels of the central interval that holds this share."""
    return round(0.5 - coverage / 2, _LEVEL_DIGITS), round(0.5 + coverage / 2, _LEVEL_DIGITS)


def as_stored(quantiles: Quantiles) -> dict[str, float]:
    return {f"{level:.6f}".rstrip("0"): value for level, value in quantiles.items()}


def from_stored(stored: str | Mapping[str, float]) -> Quantiles:
    values = json.loads(stored) if isinstance(stored, str) else stored
    return dict(sorted((float(level), value) for level, value in values.items()))


def _refusal(problem: str) -> Invalid:
    return Invalid(f"quantiles {problem}", "quantiles")
