"""Calls OpenAI-compatible endpoints through OpenAI's own client, which retries and reads errors."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl


class Patience(NamedTuple):
    seconds: float | None
    retries: int


def post(
    url: str,
    key: str | None,
    path: str,
    body: dict[str, Any],
    patience: Patience,
    is_final: Callable[[Any], bool],
) -> Any:
    """Post `body` to an endpoint and return the reply's JSON. A failure that `is_final` is not retried."""
    from openai import DefaultHttpxClient, OpenAI

    def mark(reply: Any) -> None:
        if reply.is_error and reply.read() and is_final(reply):
            reply.headers["x-should-retry"] = "false"

    http = DefaultHttpxClient(event_hooks={"response": [mark]})
    with OpenAI(**_settings(url, patience), http_client=http) as client:
        return json.loads(
            client.post(path, cast_to=bytes, body=body, options=_options(client, key))
        )


async def post_async(url: str, key: str | None, path: str, body: dict[str, Any]) -> Any:
    """Post `body` to an endpoint and return the reply's JSON. It sets no time-out, so the caller's applies."""
    from openai import AsyncOpenAI

    async with AsyncOpenAI(**_settings(url, Patience(None, retries=3))) as client:
        return json.loads(
            await client.post(path, cast_to=bytes, body=body, options=_options(client, key))
        )


def _settings(url: str, patience: Patience) -> dict[str, Any]:
    base, _, query = url.partition("?")  # Azure's addresses end in ?api-version=.
    given = {"base_url": base, "default_query": dict(parse_qsl(query))}
    return given | {
        "api_key": "set for each request",
        "timeout": patience.seconds,
        "max_retries": patience.retries,
    }


def _options(client: Any, key: str | None) -> Any:
    """Return request options that leave out every header that the client would add.

    It takes headers such as keys from the environment's OpenAI account, and the endpoint may be
    someone else's.
    """
    from openai import omit

    sent = {
        "Accept": "application/json",
        "Content-Type": "application/json",
        "User-Agent": "trackrecord",
    }
    sent |= {"Authorization": f"Bearer {key}"} if key else {}
    names = {name.title() for name in (*client.default_headers, "Authorization")}
    return {"headers": dict.fromkeys(names, omit) | sent}
