"""A circuit breaker around the store."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from trackrecord.errors import StoreError
from trackrecord.store.writing.tickets import Ticket

T = TypeVar("T")


class Breaker:
    """A circuit breaker. After a failure it refuses at once for `cooldown` seconds, and then lets a call try."""

    def __init__(self, cooldown: float, timeout: float) -> None:
        self._cooldown, self._timeout = cooldown, timeout
        self._threads = ThreadPoolExecutor(64, "trackrecord-store")
        self._failure: str | None = None
        self._retry_at = 0.0

    @property
    def is_open(self) -> bool:
        return self._failure is not None

    async def call(self, work: Callable[[], T]) -> T:
        if self._failure and time.monotonic() < self._retry_at:
            raise StoreError(self._failure)
        try:
            result = await self._in_time(work)
        except (StoreError, TimeoutError) as error:
            self._failure = str(error) or f"the store did not answer in {self._timeout:g} s"
            self._retry_at = time.monotonic() + self._cooldown
            raise StoreError(self._failure) from error
        self._failure = None
        return result

    async def _in_time(self, work: Callable[[], T]) -> T:
        """Run `work` on a thread. After a timeout nothing is written, but a commit that has begun is waited for."""
        ticket = Ticket()
        running = asyncio.get_running_loop().run_in_executor(self._threads, ticket.cover, work)
        try:
            await asyncio.wait([running], timeout=self._timeout)
        finally:
            if gave_up := not running.done() and ticket.withdraw():
                running.cancel()
        if gave_up:
            raise TimeoutError
        return await running
