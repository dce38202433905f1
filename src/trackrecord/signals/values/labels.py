"""The names that plain answers go by among candidates, in a calibration and in a policy."""

import json
import math
import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from trackrecord.record import to_json

_NUMERAL = re.compile(
    r"-?(?:(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII
)
_WITH_A_UNIT = re.compile(r"(-?\d+(?:\.\d+)?) \[([^][]+)\]", re.ASCII)
_LONGEST_NUMERAL = 100
PERCENT = "%"


def label(value: Any) -> str:
    """Return a value's name. A text is its own, but for the letter case of `true` and `false`; 3.0 is `3`."""
    if isinstance(value, str):
        return (
            value.lower()
            if len(value) <= len("false") and value.lower() in ("true", "false")
            else value
        )
    return in_digits(Decimal(repr(value))) if type(value) is float else to_json(value)


def in_digits(number: Decimal) -> str:
    """Spell a number plainly, with no exponent and no needless zero."""
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


@lru_cache(maxsize=4096)
def plain_numeral(text: str) -> str | None:
    """Respell `2.50`, `1e3` and `30,000` as `2.5`, `1000` and `30000`. Return None for other texts, such as `007`."""
    if len(text) > _LONGEST_NUMERAL or not _NUMERAL.fullmatch(text):
        return None
    return in_digits(Decimal(text.replace(",", "")))


def number_spelt(text: str) -> int | float | None:
    if (digits := plain_numeral(text)) is None:
        return None
    return float(digits) if "." in digits else int(digits)


def with_unit(number: str, unit: str | None) -> str:
    return f"{number} [{unit}]" if unit else number


def without_unit(value: Any) -> tuple[Any, str | None]:
    """Undo `with_unit`."""
    found = isinstance(value, str) and _WITH_A_UNIT.fullmatch(value)
    return (found[1], found[2]) if found else (value, None)


def agrees_by_label_alone(value: Any) -> bool:
    """Whether a plain answer can agree only with those that have the same label."""
    if isinstance(value, str):
        return plain_numeral(value) in (None, value) and without_unit(value)[1] is None
    return type(value) is not float


def value_named(name: str, like: Any) -> Any:
    """Return the value that has this label, as a number or a boolean if `like` is one."""
    if not isinstance(like, str):
        with suppress(ValueError):
            if isinstance(value := json.loads(name), int | float) and math.isfinite(value):
                return value
    return name


def as_whole_number(cell: Any) -> Any:
    """Return a padded whole number such as `3.0` or `30,000`, as programs save them, as that number."""
    is_whole = isinstance(cell, str) and re.fullmatch(r"-?[\d,]+(?:\.0+)?", cell)
    return number_spelt(cell) if is_whole and plain_numeral(cell) not in (None, cell) else cell
