"""Before any route runs: who is calling, how often, and with how much."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from functools import partial

import anyio
from anyio import to_thread
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trackrecord.client.connection import MAX_BODY
from trackrecord.errors import StoreError
from trackrecord.ledger.ledger import Ledger
from trackrecord.record import Record
from trackrecord.server.rates import RateLimit

AT_ONCE = 64
"""Reads, and writes, that one caller may have under way. More wait for a turn."""
_TURN_SECONDS, _THREADS = 10, 1024


class Problem(Record):
    code: str
    message: str
    field: str | None = None


class Failure(Record):
    error: Problem


def failure(
    status: int,
    code: str,
    message: str,
    field: str | None = None,
    headers: dict[str, str] | None = None,
) -> JSONResponse:
    message, field = (text and text.encode(errors="replace").decode() for text in (message, field))  # type: ignore[assignment]
    return JSONResponse(
        {"error": {"code": code, "message": message, "field": field}}, status, headers
    )


class Guard:
    """Puts the caller's `Access` in the request's state. Only `open_paths` need no token."""

    def __init__(
        self, app: ASGIApp, ledger: Ledger, rate: int, open_paths: Collection[str] = ()
    ) -> None:
        self._app, self._ledger, self._rate, self._open_paths = app, ledger, rate, open_paths
        self._limit, self._is_local = RateLimit(rate), ledger.cases.is_local
        self._turns: dict[tuple[str, str], anyio.Semaphore] = defaultdict(
            lambda: anyio.Semaphore(AT_ONCE, fast_acquire=True)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in self._open_paths:
            await self._app(scope, receive, send)
        elif refusal := await self._admit(scope):
            await refusal(scope, receive, send)
        elif (body := await _body(scope, receive)) is None:
            await failure(413, "too_large", f"the body is over {MAX_BODY:,} bytes")(
                scope, receive, send
            )
        else:
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await self._in_turn(scope, replay, send)

    async def _in_turn(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Requests that wait take few threads, so reads and other callers always find one."""
        to_thread.current_default_thread_limiter().total_tokens = _THREADS
        turns = self._turns[scope["state"]["access"].identity.name, scope["method"]]
        is_stream = scope["path"].endswith("/events")  # It lasts, but holds no thread.
        if not await _acquired(turns):
            busy = f"{AT_ONCE} of this caller's requests are waiting already"
            await failure(503, "unavailable", busy, None, {"Retry-After": "5"})(
                scope, receive, send
            )
            return
        with ExitStack() as turn:
            turn.callback(turns.release)
            if is_stream:
                turn.close()
            await self._app(scope, receive, send)

    async def _admit(self, scope: Scope) -> JSONResponse | None:
        scheme, _, secret = Headers(scope=scope).get("authorization", "").partition(" ")
        identify = partial(self._ledger.as_token, secret.strip())
        try:
            if scheme.lower() != "bearer":
                access = None
            elif self._is_local:  # A look at the store takes less than a thread does.
                access = identify()
            else:
                access = await to_thread.run_sync(identify)
        except StoreError:
            return failure(
                503, "store_unavailable", "the store is unavailable", headers={"Retry-After": "5"}
            )
        # Strangers share one allowance, so that they cannot use up a known caller's.
        if not self._limit.allows(access.identity.name if access else ""):
            return failure(
                429,
                "too_many_requests",
                f"the limit is {self._rate} a second",
                headers={"Retry-After": "1"},
            )
        if not access:
            remedy = (
                "send Authorization: Bearer TOKEN, with a token from `trackrecord tokens create`"
            )
            return failure(401, "unauthorised", remedy, headers={"WWW-Authenticate": "Bearer"})
        scope["state"] = scope.get("state", {}) | {
            "access": access,
            "still_valid": identify,
        }
        return None


async def _acquired(turns: anyio.Semaphore) -> bool:
    if turns.value:
        turns.acquire_nowait()
        return True
    with anyio.move_on_after(_TURN_SECONDS) as waiting:
        await turns.acquire()
    return not waiting.cancelled_caught


async def _body(scope: Scope, receive: Receive) -> bytes | None:
    if int(Headers(scope=scope).get("content-length") or 0) > MAX_BODY:
        return None
    body, more = bytearray(), True
    while more and len(body) <= MAX_BODY:
        message = await receive()
        body += message.get("body", b"")
        more = message.get("more_body", False)
    return None if len(body) > MAX_BODY else bytes(body)
