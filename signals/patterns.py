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


class TooSlow(Exception):
    """A pattern that no linear-time engine can run did not finish."""


@contextmanager
def in_linear_time() -> Iterator[None]:
    _stand_in()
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
    except regex.error:
        return False


class _Re:
    def search(self, pattern: str, text: str) -> object:
        return re.search(pattern, text) if _seconds_left.get() is None else _matcher(pattern)(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(re, name)


@cache
def _stand_in() -> None:
    for name in ("_keywords", "_legacy_keywords", "_utils"):
        vars(import_module(f"jsonschema.{name}"))["re"] = _Re()


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], bool]:
    try:
        rust = core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
        return SchemaValidator(rust).isinstance_python
    except SchemaError:
        return lambda text: _search_with_deadline(pattern, text)


def _search_with_deadline(pattern: str, text: str) -> bool:
    import regex

    seconds, began = _seconds_left.get() or 0, time.thread_time()
    try:
        return bool(regex.search(pattern, text, timeout=max(seconds, 0), concurrent=True))
    except TimeoutError:
        remedy = "write it without look-arounds and back-references"
        raise TooSlow(f"the pattern {shown(pattern)} takes too long on it; {remedy}") from None
    finally:
        _seconds_left.set(seconds - (time.thread_time() - began))
