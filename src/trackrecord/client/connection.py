"""Requests to a server, with retries, and its refusals as the library's errors."""

import json
import os
import random
import time
from collections.abc import Mapping
from typing import Any

import httpx

from trackrecord.errors import STATUSES, Forbidden, Invalid, StoreError, TrackrecordError, shown

MAX_BODY = 8_000_000
_ERRORS: dict[str, type[TrackrecordError]] = {
    code: kind for kind, (_, code) in STATUSES.items()
} | {
    "unauthorised": Forbidden,
    "too_large": Invalid,
}
_PASSING = {408, 429, 502, 503, 504}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0


class Connection:
    """Sends requests to a server. Any may be retried, as every route can be called twice to the same effect."""

    def __init__(self, url: str, token: str, timeout: float, retries: int) -> None:
        if not str(url).startswith(("http://", "https://")):
            raise Invalid(f"url {shown(url)} must start with http:// or https://", "url")
        if not (
            isinstance(token, str)
            and token.isascii()
            and token.strip().isprintable()
            and token.strip()
        ):
            raise Invalid("the token is not one that `trackrecord tokens create` printed", "token")
        self.url, self.token = str(url).rstrip("/").removesuffix("/v1"), token.strip()
        self.timeout, self._retries = timeout, retries
        self._pools = {os.getpid(): self._pool()}

    def get(self, path: str, query: Mapping[str, Any]) -> bytes:
        given = {name: value for name, value in query.items() if value is not None}
        return self._send("GET", path, self._retries, params=given)

    def post(self, path: str, body: bytes, *, once_within: float | None = None) -> bytes:
        """Post a body and return the reply's. With `once_within`, try only once, for that many seconds."""
        retries = self._retries if once_within is None else 0
        return self._send("POST", path, retries, content=body, timeout=once_within or self.timeout)

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _send(self, method: str, path: str, retries: int, **parts: Any) -> bytes:
        # A forked worker must not write to its parent's sockets.
        pool = self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), self._pool())
        for attempt in range(retries + 1):
            pause = random.uniform(0.5, 1) * _FIRST_PAUSE * 2**attempt
            try:
                reply = pool.request(method, path, **parts)
            except httpx.RequestError as cause:
                error: TrackrecordError = StoreError(
                    f"cannot reach {self.url}: {cause or type(cause).__name__}"
                )
            else:
                if reply.is_success:
                    return reply.content
                error = self._error(reply)
                if reply.status_code not in _PASSING:
                    break
                asked = reply.headers.get("retry-after", "")
                pause += int(asked) if asked.isdecimal() else 0
            if attempt < retries:
                time.sleep(min(pause, _LONGEST_PAUSE))
        raise error

    def _error(self, reply: httpx.Response) -> TrackrecordError:
        try:
            problem = reply.json()["error"]
            kind = (
                StoreError
                if reply.status_code in _PASSING
                else _ERRORS.get(problem["code"], StoreError)
            )
            return kind(problem["message"], problem["field"])
        except (ValueError, LookupError, TypeError):  # A proxy, or another service.
            return StoreError(f"{self.url} answered {reply.status_code} {reply.reason_phrase}")

    def _pool(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            return httpx.Client(base_url=f"{self.url}/v1", headers=headers, timeout=self.timeout)
        except httpx.InvalidURL as error:
            raise Invalid(f"url {shown(self.url)}: {error}", "url") from None


def encoded(body: Mapping[str, Any]) -> bytes:
    from trackrecord.record import plain

    try:
        data = json.dumps(body, default=plain, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"this cannot be sent as JSON: {error}") from None
    if len(data) > MAX_BODY // 2:
        raise Invalid(f"this takes {len(data):,} bytes; the limit is {MAX_BODY // 2:,}")
    return data
