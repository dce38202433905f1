"""Lets many small requests share a commit without a thread each, as threads would fight over the GIL."""

import asyncio
from typing import Any

from anyio import to_thread

from trackrecord.outside import Postponed
from trackrecord.store.writing.writer import Plan, Writer

_MOST_AT_ONCE, _GATHER_SECONDS = 256, 0.001


class SharedCommits:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._waiting: list[tuple[Plan, asyncio.Future[Any]]] = []
        self._committing: asyncio.Task[None] | None = None
        self._callers = 0

    async def write(self, plan: Plan) -> Any:
        """Write a plan as `Writer.write` does, in a commit shared with other requests."""
        self._waiting.append((plan, done := asyncio.get_running_loop().create_future()))
        if self._committing is None or self._committing.done():
            self._committing = asyncio.create_task(self._commit_all())
        result = await done
        if isinstance(result, Postponed):  # Its slow part must hold up nobody else.
            return await to_thread.run_sync(self._writer.write, *plan)
        if isinstance(result, BaseException):
            raise result
        return result

    async def _commit_all(self) -> None:
        while self._waiting:
            await self._gather()
            group = self._waiting[:_MOST_AT_ONCE]
            del self._waiting[:_MOST_AT_ONCE]
            try:
                results = await to_thread.run_sync(
                    self._writer.write_together, [plan for plan, _ in group]
                )
            except Exception as error:
                results = [error] * len(group)
            for (_, done), result in zip(group, results, strict=True):
                if not done.cancelled():
                    done.set_result(result)
            self._callers = len(group) + len(self._waiting)

    async def _gather(self) -> None:
        """Give the last commit's callers a moment to come back, as long as they keep coming."""
        count = 0
        while count < (count := len(self._waiting)) < self._callers:
            await asyncio.sleep(_GATHER_SECONDS)
