"""Lets a caller that stops waiting be sure that its writes will never be made."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from trackrecord.errors import StoreError

T = TypeVar("T")


class Ticket:
    """A permit to write, which the caller withdraws or a commit claims, whichever comes first."""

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
        """Withdraw the ticket. Return False if it is too late, as a write is being committed."""
        with self._mutex:
            self._withdrawn = not self._claimed
            return self._withdrawn

    def claim(self) -> None:
        with self._mutex:
            if self._withdrawn:
                raise StoreError("the caller stopped waiting, so nothing was written")
            self._claimed = True


current_ticket: ContextVar[Ticket | None] = ContextVar("ticket", default=None)
