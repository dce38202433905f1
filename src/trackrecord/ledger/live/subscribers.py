"""Hands stored signals to subscribers, each at its own pace."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from trackrecord.signals.signal import Signal

logger = logging.getLogger("trackrecord")
BACKLOG = 1000


class Subscription:
    """A subscriber's queue. If it falls `BACKLOG` signals behind, it loses the oldest and counts them in `dropped`."""

    def __init__(
        self, handler: Callable[[Signal], Awaitable[object]], wanted: dict[str, str]
    ) -> None:
        self._handler, self._wanted, self.dropped = handler, wanted, 0
        self._queue: asyncio.Queue[Signal] = asyncio.Queue(BACKLOG)
        self._task = asyncio.create_task(self._deliver())

    def cancel(self) -> None:
        self._task.cancel()

    def offer(self, signal: Signal) -> None:
        if self._task.done() or any(
            getattr(signal, name) != value for name, value in self._wanted.items()
        ):
            return
        if self._queue.full():
            self._queue.get_nowait()
            self.dropped += 1
        self._queue.put_nowait(signal)

    async def _deliver(self) -> None:
        while True:
            signal = await self._queue.get()
            try:
                await self._handler(signal)
            except Exception:
                logger.exception("a subscriber failed on signal %s", signal.id)
