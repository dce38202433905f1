"""Lets a caller that stops waiting be sure that its writes will never be made."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from trackrecord.errors import StoreError

T = TypeVar("T")


class Ticket:
    """It is either withdrawn by the caller or claimed by a commit, whichever comes first."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._withdrawn = self._claimed = False

    def cover(self, work: Callable[[], T]) -> T:
        """Do some work whose writes all depend on this ticket."""
        token = current_ticket.set(self)
        try:
            return work()
        finally:
            current_ticket.reset(token)

    def withdraw(self) -> bool:
        """False if it is too late, as a write is being committed."""
        with self._mutex:
            self._withdrawn = not self._claimed
            return self._withdrawn

    def claim(self) -> None:
        with self._mutex:
            if self._withdrawn:
                raise StoreError("the caller stopped waiting, so nothing was written")
            self._claimed = True


current_ticket: ContextVar[Ticket | None] = ContextVar("ticket", default=None)
