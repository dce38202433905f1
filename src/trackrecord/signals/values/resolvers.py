"""Resolvers say whether two canonical values of one fact agree."""

import math
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, NonNegativeFloat

from trackrecord.outside import outside_the_lock
from trackrecord.record import Name, Probability, Record, to_json
from trackrecord.signals.values.amounts import amount_in
from trackrecord.signals.values.labels import PERCENT, in_digits, label, number_spelt, without_unit

_ROUNDING = 5e-15
"""How far apart, relative to their size, arithmetic may leave two floats that stand for one number."""
_EARTH_RADIUS_METRES = 6_371_008.8


class Resolver(Protocol):
    """Says whether two values agree. It must be deterministic and symmetric, but need not be transitive."""

    def agree(self, a: Any, b: Any) -> bool: ...


class Exact(Record):
    rule: Literal["exact"] = "exact"

    def agree(self, a: Any, b: Any) -> bool:
        return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


class Number(Record):
    rule: Literal["number"] = "number"
    relative: NonNegativeFloat = 0
    absolute: NonNegativeFloat = 0

    def agree(self, a: Any, b: Any) -> bool:
        if not (_is_number(a) and _is_number(b)):
            return Exact().agree(a, b)
        return math.isclose(a, b, rel_tol=self.relative, abs_tol=self.absolute)


class Tolerance(Record):
    """Declares a quantity, whose values are blended. Two agree within `absolute`, or `relative` of the larger."""

    rule: Literal["quantity"] = "quantity"
    absolute: NonNegativeFloat | None = None
    relative: float | None = Field(None, ge=0, lt=1)

    @property
    def is_set(self) -> bool:
        return self.absolute is not None or self.relative is not None

    def agree(self, a: Any, b: Any) -> bool:
        first, second = amount_in(a), amount_in(b)
        if first is None or second is None:
            return Exact().agree(a, b)
        return bool(self.holds(first, second))

    def holds(self, a: Any, b: Any) -> Any:
        """Whether two numbers agree, or each pair of two arrays."""
        gap, share = abs(a - b), (self.relative or 0) + _ROUNDING
        is_near = gap <= (self.absolute or 0) + _ROUNDING * abs(b)
        return is_near | (gap <= share * abs(a)) | (gap <= share * abs(b))

    def around(self, value: float) -> tuple[float, float]:
        """Return the least and the greatest number that agree with this one."""
        absolute, kept = (self.absolute or 0) + _ROUNDING * abs(value), 1 - (self.relative or 0)
        ends = value - absolute, value + absolute, value * kept, value / kept
        return min(ends), max(ends)


class Money(Record):
    """Two sums agree if they are equal to the minor unit."""

    rule: Literal["money"] = "money"
    decimals: int = Field(2, ge=0, le=8)

    def agree(self, a: Any, b: Any) -> bool:
        if not (_is_number(a) and _is_number(b)):
            return Exact().agree(a, b)
        return bool(round(a, self.decimals) == round(b, self.decimals))


class Moment(Record):
    rule: Literal["time"] = "time"
    seconds: NonNegativeFloat

    def agree(self, a: str, b: str) -> bool:
        gap = datetime.fromisoformat(a) - datetime.fromisoformat(b)
        return abs(gap.total_seconds()) <= self.seconds


class Distance(Record):
    """Two positions agree within `metres` of great-circle distance, by the haversine formula."""

    rule: Literal["distance"] = "distance"
    metres: NonNegativeFloat

    def agree(self, a: dict[str, float], b: dict[str, float]) -> bool:
        lat_a, lat_b, east = map(math.radians, (a["lat"], b["lat"], b["lon"] - a["lon"]))
        chord = math.sin((lat_b - lat_a) / 2) ** 2
        chord += math.cos(lat_a) * math.cos(lat_b) * math.sin(east / 2) ** 2
        return 2 * _EARTH_RADIUS_METRES * math.asin(min(1, math.sqrt(chord))) <= self.metres


class Overlap(Record):
    """Two lists agree if, as sets, their Jaccard index is at least `overlap`."""

    rule: Literal["set"] = "set"
    overlap: Probability = 1.0

    def agree(self, a: list[Any], b: list[Any]) -> bool:
        left, right = set(map(to_json, a)), set(map(to_json, b))
        return left == right or len(left & right) / len(left | right) >= self.overlap


class Colour(Record):
    rule: Literal["colour"] = "colour"
    delta_e: NonNegativeFloat = 10

    def agree(self, a: str, b: str) -> bool:
        return outside_the_lock(("colour", a, b), lambda: colour_difference(a, b)) <= self.delta_e


class Custom(Record):
    """Stands for the resolver passed under this name to `Ledger(resolvers=...)`."""

    rule: Literal["custom"] = "custom"
    name: Name


Rule = Annotated[
    Exact | Number | Tolerance | Money | Moment | Distance | Overlap | Colour | Custom,
    Field(discriminator="rule"),
]


class Equal:
    """Two values agree if they are equal but for a float's rounding error. It is the default for a schema's facts."""

    def agree(self, a: Any, b: Any) -> bool:
        if _is_number(a) and _is_number(b) and (a % 1 or b % 1):
            return math.isclose(a, b, rel_tol=_ROUNDING)
        return Exact().agree(a, b)


class PlainAnswer:
    """Two texts agree only if they are the same. A number also agrees with any text that spells it.

    An answer that was read as a number with a unit, such as `5 [km]`, agrees with the bare number.
    `60 [%]` agrees with 0.6 as well.
    """

    def agree(self, a: Any, b: Any) -> bool:
        if label(a) == label(b):
            return True
        (a, unit_a), (b, unit_b) = without_unit(a), without_unit(b)
        if {unit_a, unit_b} == {PERCENT, None}:
            percent, bare = (a, b) if unit_a else (b, a)
            if self.agree(in_digits(Decimal(percent).scaleb(-2)), bare):
                return True
        if unit_a and unit_b:
            return False
        if label(a) == label(b):
            return True
        if isinstance(a, str) and isinstance(b, str):
            return False
        a, b = (number_spelt(own) if isinstance(own, str) else own for own in (a, b))
        return _is_number(a) and _is_number(b) and Equal().agree(a, b)


@lru_cache(maxsize=4096)
def colour_difference(a: str, b: str) -> float:
    """Return the CIEDE2000 difference between two CSS colours."""
    from coloraide import Color

    return Color(a).delta_e(b, method="2000")


def _is_number(value: Any) -> bool:
    # An integer too large for a float can only be compared exactly.
    return type(value) is float or (type(value) is int and value.bit_length() < 1000)
