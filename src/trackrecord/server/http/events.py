"""A stream of what each version added, as server-sent events."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

import anyio
import polars as pl
from fastapi import APIRouter, Header, Query, Request
from sse_starlette import EventSourceResponse, ServerSentEvent

from trackrecord.server.http.parameters import Caller

router = APIRouter()
_VERSIONS_AT_ONCE, _POLL_SECONDS = 100, 0.25


class EventStream(EventSourceResponse):
    media_type = "text/event-stream"  # For the description of the route.


@router.get("/events", response_class=EventStream)
def events(
    access: Caller,
    request: Request,
    after: Annotated[int, Query(ge=0, le=2**31)] = 0,
    follow: bool = True,
    last_event_id: Annotated[int | None, Header(ge=0, le=2**31)] = None,
) -> EventStream:
    """Events of the versions after `after`. Without `follow`, the stream ends at the newest.

    Only a version's last event carries its id, so resuming from `Last-Event-ID` misses nothing.
    """
    start = after if last_event_id is None else last_event_id
    first = access.events(start, _VERSIONS_AT_ONCE)

    async def stream() -> AsyncIterator[ServerSentEvent]:
        (rows, version), since = first, start
        while True:
            for event in _events(rows):
                yield event
            if version == since:
                if not follow:
                    return
                await anyio.sleep(_POLL_SECONDS)
            if not await anyio.to_thread.run_sync(request.state.still_valid):
                return
            since = version
            rows, version = await anyio.to_thread.run_sync(access.events, since, _VERSIONS_AT_ONCE)

    return EventStream(stream(), sep="\n")


def _events(rows: pl.DataFrame) -> Iterator[ServerSentEvent]:
    ends = rows["version"].is_last_distinct()
    for event, is_last in zip(rows.iter_rows(named=True), ends, strict=True):
        yield ServerSentEvent(
            json.dumps(event), id=str(event["version"]) if is_last else None, sep="\n"
        )
