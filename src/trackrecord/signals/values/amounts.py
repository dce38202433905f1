"""Reads the number that an answer or a truth of a quantity holds. A file gives it as text."""

import re
from numbers import Real
from typing import Any

LARGEST = 1e100
"""Past this size, the square of an error would overflow."""
_SIGNED = r"[+-]?[$€£¥]?(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
SPELLING = rf"^{_SIGNED}(?:[ \u00a0]?[$€£¥])?$"
DROPPED = r"[$€£¥, \u00a0]"
NOT_FINITE = r"(?i)^[+-]?(?:nan|inf|infinity|∞)$"


def amount_in(value: Any) -> float | None:
    """Return a number, or a text such as `$1,250.5`, as a float. None if it is neither, or is NaN or infinite."""
    if isinstance(value, str) and re.fullmatch(SPELLING, value):
        value = float(re.sub(DROPPED, "", value))
    is_a_number = isinstance(value, Real) and not isinstance(value, bool)
    return float(value) if is_a_number and abs(value) <= LARGEST else None


def is_not_finite(value: Any) -> bool:
    """Whether a value that `amount_in` does not read is meant as a number all the same."""
    text = str(value)
    return bool(re.fullmatch(NOT_FINITE, text) or re.fullmatch(SPELLING, text))
