"""`AsyncClient`: the methods of `Client`, to be awaited."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from trackrecord.client.client import Client

P = ParamSpec("P")
T = TypeVar("T")
_AT_ONCE = 64
"""As many as the server takes from one caller."""


def _awaited(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = partial(method, self._client, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, copy_context().run, work
        )

    return call


class AsyncClient:
    """`Client` for asyncio. Requests run on its own threads, so none blocks the event loop."""

    def __init__(self, url: str, token: str, *, timeout: float = 10.0, retries: int = 2) -> None:
        self._client = Client(url, token, timeout=timeout, retries=retries)
        self._threads = ThreadPoolExecutor(_AT_ONCE, "trackrecord")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    close = _awaited(Client.close)
    decide = _awaited(Client.decide)
    next_sources = _awaited(Client.next_sources)
    scorer = _awaited(Client.scorer)
    propose = _awaited(Client.propose)
    resolve = _awaited(Client.resolve)
    grade = _awaited(Client.grade)
    score = _awaited(Client.score)
    history = _awaited(Client.history)
    briefing = _awaited(Client.briefing)
