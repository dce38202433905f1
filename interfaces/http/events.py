"""A stream of what each version added, as server-sent events."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

import anyio
import polars as pl
from fastapi import APIRouter, Header, Query, Request
from fastapi.responses import StreamingResponse

from trackrecord.interfaces.http.routes import Caller

router = APIRouter()
_VERSIONS_AT_ONCE, _EVENTS_AT_ONCE, _POLL_SECONDS, _POLLS_PER_PING = 100, 5000, 0.25, 60


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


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

    async def stream() -> AsyncIterator[str]:
        (rows, version), since, idle = first, start, 0
        while True:
            for text in _frames(rows):
                yield text
            if version == since:
                if not follow:
                    return
                await anyio.sleep(_POLL_SECONDS)
                if (idle := idle + 1) % _POLLS_PER_PING == 0:
                    yield ": ping\n\n"
            if not await anyio.to_thread.run_sync(request.state.still_valid):
                return
            since = version
            rows, version = await anyio.to_thread.run_sync(access.events, since, _VERSIONS_AT_ONCE)

    return EventStream(stream(), headers={"Cache-Control": "no-store"})


def _frames(rows: pl.DataFrame) -> Iterator[str]:
    for part in rows.with_columns(last=pl.col("version").is_last_distinct()).iter_slices(
        _EVENTS_AT_ONCE
    ):
        yield "".join(
            (f"id: {event['version']}\n" if event.pop("last") else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in part.to_dicts()
        )
