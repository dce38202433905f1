"""Matches the patterns of a JSON Schema without the backtracking of Python's `re`.

`re` can take years over one sentence, and stops every thread meanwhile.
"""

import re
import time
from collections.abc import Callable
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from trackrecord.errors import shown

MOST_SECONDS = 0.25
"""The time that one validation may spend on patterns with look-arounds or back-references."""

_PIECE = re.compile(r"(?s)\\.|\[(?:\\.|[^]\\])*\]|[$.]")
"""An escape, a whole class, or a sign whose meaning differs between the dialects."""
_WORD = "0-9A-Za-z_"
_IN_A_CLASS = {r"\d": "0-9", r"\w": _WORD, r"\D": r"\x00-/:-\U0010ffff"}
_IN_A_CLASS[r"\W"] = r"\x00-/:-@\[-\^`{-\U0010ffff"
_IN_ASCII = {r"\d": "[0-9]", r"\D": "[^0-9]", r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}
_IN_ASCII["."] = r"[^\n\r\u2028\u2029]"
_IN_RUST = _IN_ASCII | {r"\b": r"(?-u:\b)", r"\B": r"(?-u:\B)"}
_IN_REGEX = _IN_ASCII | {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", "$": r"\Z"}


class TooSlow(Exception):
    """Raised when a pattern that no linear-time engine can run does not finish in time."""


class Patterns:
    """Matches the patterns of one validation, in linear time or else under one deadline."""

    def __init__(self, as_python: bool) -> None:
        """Read patterns by ECMA-262, as JSON Schema asks, unless `as_python`."""
        self._as_python, self._seconds_left = as_python, MOST_SECONDS

    def matches(self, pattern: str, text: str) -> bool:
        if linear := _linear_matcher(self._translated(pattern, _IN_RUST)):
            return linear(text)
        return self._matches_by_deadline(self._translated(pattern, _IN_REGEX), text)

    def _translated(self, pattern: str, spellings: dict[str, str]) -> str:
        """Respell a pattern by ECMA-262, where digits and word characters are ASCII and `$` is only the very end."""

        def respelt(piece: re.Match[str]) -> str:
            if piece[0].startswith("["):
                return re.sub(
                    r"(?s)\\.", lambda escape: _IN_A_CLASS.get(escape[0], escape[0]), piece[0]
                )
            return spellings.get(piece[0], piece[0])

        return pattern if self._as_python else _PIECE.sub(respelt, pattern)

    def _matches_by_deadline(self, pattern: str, text: str) -> bool:
        import regex

        began = time.thread_time()
        try:
            return bool(
                regex.search(pattern, text, timeout=max(self._seconds_left, 0), concurrent=True)
            )
        except TimeoutError:
            remedy = "write it without look-arounds and back-references"
            raise TooSlow(f"the pattern {shown(pattern)} takes too long on it; {remedy}") from None
        finally:
            self._seconds_left -= time.thread_time() - began


def is_a_pattern(pattern: object) -> bool:
    """Whether a pattern compiles, even with `\\p{...}`, which `re` lacks. What is not a string passes."""
    import regex

    try:
        return not isinstance(pattern, str) or bool(regex.compile(pattern))
    except regex.error:
        return False


@lru_cache(maxsize=256)
def _linear_matcher(pattern: str) -> Callable[[str], bool] | None:
    """Return a matcher that runs in linear time, or None for a pattern with look-arounds or back-references."""
    try:
        rust = core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
        return SchemaValidator(rust).isinstance_python
    except SchemaError:
        return None
