"""Matches the patterns of a JSON Schema without the backtracking of Python's `re`.

`re` can take years over one sentence, and stops every thread meanwhile. jsonschema calls it from
five keywords and has no setting for another engine, so its modules are given a stand-in. Outside
`in_linear_time` the stand-in is `re` itself, and other users of jsonschema see no change.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from trackrecord.errors import shown

MOST_SECONDS = 0.25
"""For all that one value is matched against with look-arounds or back-references."""

_seconds_left: ContextVar[float | None] = ContextVar("seconds_left", default=None)
_as_python = ContextVar("as_python", default=False)
_PIECE = re.compile(r"(?s)\\.|\[(?:\\.|[^]\\])*\]|[$.]")
"""An escape, a whole class, or a sign whose meaning differs between the dialects."""
_IN_CLASS = re.compile(r"(?s)\\.|[&~[]|(?<=\\[dDwWsS])-|-(?=\\[dDwWsS])|(?<=-)-")
"""In a class: an escape, or a sign that is plain in ECMA-262 and would not be in the other dialects."""
_WORD = "0-9A-Za-z_"
_IN_A_CLASS = {r"\d": "0-9", r"\w": _WORD, r"\D": r"\x00-/:-\U0010ffff"}
_IN_A_CLASS[r"\W"] = r"\x00-/:-@\[-\^`{-\U0010ffff"
_IN_ASCII = {r"\d": "[0-9]", r"\D": "[^0-9]", r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}
_IN_ASCII["."] = r"[^\n\r\u2028\u2029]"
_IN_RUST = _IN_ASCII | {r"\<": "<", r"\>": ">", r"\b": r"(?-u:\b)", r"\B": r"(?-u:\B)"}
_IN_REGEX = _IN_ASCII | {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", "$": r"\Z"}


class Unmatchable(Exception):
    """A pattern is not valid, or no linear-time engine can run it and it did not finish."""


@contextmanager
def in_linear_time(as_python: bool) -> Iterator[None]:
    """Patterns are read as ECMA-262 has them, which JSON Schema asks for, or else `as_python`."""
    _stand_in()
    _as_python.set(as_python)
    token = _seconds_left.set(MOST_SECONDS)
    try:
        yield
    finally:
        _seconds_left.reset(token)


def is_a_pattern(pattern: object) -> bool:
    """Also one with `\\p{...}`, which `re` lacks."""
    import regex

    try:
        return not isinstance(pattern, str) or bool(regex.compile(pattern))
    except (regex.error, OverflowError):
        return False


class _Re:
    def search(self, pattern: str, text: str) -> object:
        if _seconds_left.get() is None:
            return re.search(pattern, text)
        return _matcher(pattern, _as_python.get())(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(re, name)


@cache
def _stand_in() -> None:
    for name in ("_keywords", "_legacy_keywords", "_utils"):
        vars(import_module(f"jsonschema.{name}"))["re"] = _Re()


@lru_cache(maxsize=256)
def _matcher(pattern: str, as_python: bool) -> Callable[[str], bool]:
    for_rust, for_regex = (
        pattern if as_python else _translated(pattern, own) for own in (_IN_RUST, _IN_REGEX)
    )
    try:
        rust = core_schema.str_schema(pattern=for_rust, regex_engine="rust-regex")
        return SchemaValidator(rust).isinstance_python
    except SchemaError:
        return lambda text: _search_with_deadline(for_regex, text)


def _translated(pattern: str, spellings: dict[str, str]) -> str:
    """In ECMA-262, digits and word characters are ASCII, and `$` is only the very end."""

    def in_class(part: re.Match[str]) -> str:
        return _IN_A_CLASS.get(part[0], part[0]) if len(part[0]) > 1 else f"\\{part[0]}"

    def respelt(piece: re.Match[str]) -> str:
        if piece[0].startswith("["):
            return f"[{_IN_CLASS.sub(in_class, piece[0][1:])}"
        return spellings.get(piece[0], piece[0])

    return _PIECE.sub(respelt, pattern)


def _search_with_deadline(pattern: str, text: str) -> bool:
    import regex

    seconds, began = _seconds_left.get() or 0, time.thread_time()
    try:
        return bool(regex.search(pattern, text, timeout=max(seconds, 0), concurrent=True))
    except regex.error as error:
        raise Unmatchable(f"the pattern {shown(pattern)} is not valid: {error}") from None
    except TimeoutError:
        remedy = "write it without look-arounds and back-references"
        raise Unmatchable(f"the pattern {shown(pattern)} takes too long on it; {remedy}") from None
    finally:
        _seconds_left.set(seconds - (time.thread_time() - began))
