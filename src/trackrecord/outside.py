"""Keeps users' code and patterns out of the store's write lock.

Such a call may be slow or never end, and under the lock it would stop every writer. So a write
that reaches one there is postponed: its own thread rehearses it without the lock, and when it runs
again it is given the answers of the rehearsal.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")


class Postponed(BaseException):
    """Defers a write that reached an outside call under the lock. It is no `Exception`, so handlers let it pass."""


class Answers:
    """What the outside calls of one write returned or raised."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Any, Exception | None]] = {}
        self._locked = False

    @contextmanager
    def given(self, locked: bool) -> Iterator[None]:
        self._locked = locked
        with _in_use(self):
            yield

    def to(self, question: Hashable, call: Callable[[], T]) -> T:
        if question not in self._known:
            if self._locked:
                raise Postponed
            self._known[question] = _attempt(call)
        result, error = self._known[question]
        if error:
            raise error
        return result  # type: ignore[no-any-return]


_answers: ContextVar[Answers | None] = ContextVar("answers", default=None)


def outside_the_lock(question: Hashable, call: Callable[[], T]) -> T:
    """The result of `call`, which must depend on `question` alone."""
    answers = _answers.get()
    return call() if answers is None else answers.to(question, call)


@contextmanager
def _in_use(answers: Answers | None) -> Iterator[None]:
    token = _answers.set(answers)
    try:
        yield
    finally:
        _answers.reset(token)


def _attempt(call: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        with _in_use(None):
            return call(), None
    except Exception as error:
        return None, error
