"""Resolvers say whether two canonical values of one fact agree."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, Protocol

from pydantic import Field, NonNegativeFloat

from trackrecord.outside import outside_the_lock
from trackrecord.record import Name, Probability, Record, to_json

RELATIVE_TOLERANCE = 0.001
_EARTH_RADIUS_METRES = 6_371_008.8
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*))(?:\.0+)?", re.ASCII)

_REAL_NUMBER = re.compile(
    r"-?(?:(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII
)
_LONGEST_NUMBER = 100


class Resolver(Protocol):
    """Must be deterministic and symmetric. It need not be transitive."""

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


class Money(Record):
    """Equal to the minor unit."""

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
    """Great-circle distance by the haversine formula."""

    rule: Literal["distance"] = "distance"
    metres: NonNegativeFloat

    def agree(self, a: dict[str, float], b: dict[str, float]) -> bool:
        lat_a, lat_b, east = map(math.radians, (a["lat"], b["lat"], b["lon"] - a["lon"]))
        chord = math.sin((lat_b - lat_a) / 2) ** 2
        chord += math.cos(lat_a) * math.cos(lat_b) * math.sin(east / 2) ** 2
        return 2 * _EARTH_RADIUS_METRES * math.asin(min(1, math.sqrt(chord))) <= self.metres


class Overlap(Record):
    """Two lists as sets, by their Jaccard index."""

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
    Exact | Number | Money | Moment | Distance | Overlap | Colour | Custom,
    Field(discriminator="rule"),
]
REAL = Number(relative=RELATIVE_TOLERANCE)


class Untyped:
    """The default where a schema gives no type: exact, unless one value is a real number."""

    def agree(self, a: Any, b: Any) -> bool:
        return (REAL if float in (type(a), type(b)) else Exact()).agree(a, b)


class PlainAnswer(NamedTuple):
    """Plain answers agree by their names, and real numbers within 0.1%."""

    name: Callable[[Any], str]

    def agree(self, a: Any, b: Any) -> bool:
        if float in (type(a), type(b)) and _is_number(a) and _is_number(b):
            return REAL.agree(a, b)
        return self.name(a) == self.name(b)


def label(value: Any) -> str:
    """The name that a value goes by among candidates.

    Files lose types and spreadsheets respell them, so `"3.0"`, `"2.50"`, `"1e-05"`, `"30,000"` and `"TRUE"`
    are named `3`, `2.5`, `0.00001`, `30000` and `true`. Other text, such as `"007"`, is its own name.
    """
    return _with_one_spelling(label_under_rules_1(value))


def label_under_rules_1(value: Any) -> str:
    """It knows the spellings of whole numbers only."""
    return _respelt(value if isinstance(value, str) else to_json(value))


@lru_cache(maxsize=4096)
def _with_one_spelling(text: str) -> str:
    if len(text) > _LONGEST_NUMBER or not _REAL_NUMBER.fullmatch(text):
        return text
    number = Decimal(text.replace(",", ""))
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def value_named(name: str, like: Any) -> Any:
    """The value that has this label, as a number or a boolean if `like` is one."""
    if not isinstance(like, str):
        with suppress(ValueError):
            if isinstance(value := json.loads(name), int | float) and math.isfinite(value):
                return value
    return name


@lru_cache(maxsize=4096)
def _respelt(text: str) -> str:
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1].replace(",", "")
    return text.lower() if text.lower() in ("true", "false") else text


@lru_cache(maxsize=4096)
def colour_difference(a: str, b: str) -> float:
    """CIEDE2000 between two CSS colours."""
    from coloraide import Color

    return Color(a).delta_e(b, method="2000")


def _is_number(value: Any) -> bool:
    # An integer too large for a float can only be compared exactly.
    return type(value) is float or (type(value) is int and value.bit_length() < 1000)
