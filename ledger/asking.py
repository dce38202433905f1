"""Turns a caller's filters into reads of history."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

import polars as pl
from pydantic import Field

from trackrecord.memory.recalling import Recaller
from trackrecord.record import Record
from trackrecord.store.history_rows import PUBLIC
from trackrecord.store.selection import Selection
from trackrecord.store.store import Workspace

Names = str | Sequence[str] | None
Count = Annotated[int, Field(ge=0, lt=2**31)]
_RECALLED, _MOST_RECALLED = 10, 10_000


class Page(Record):
    limit: Count | None = None
    offset: Count = 0
    oldest_first: bool = False


def selection(
    *,
    source: Names = None,
    others_than: str | None = None,
    correct: bool | None = None,
    domain: Names = None,
    schema: str | None = None,
    case_id: Names = None,
    since: datetime | None = None,
    until: datetime | None = None,
    version: int | None = None,
) -> Selection:
    lists = {"sources": source, "domains": domain, "case_ids": case_id}
    return Selection.of(
        **{name: [value] if isinstance(value, str) else value for name, value in lists.items()},
        others_than=others_than,
        correct=correct,
        schema_id=schema,
        since=since,
        until=until,
        version=version,
    )


def history(
    workspace: Workspace, recaller: Recaller, chosen: Selection, like: Any, page: Page
) -> pl.DataFrame:
    if like is None:
        return workspace.history.page(
            chosen, list(PUBLIC), page.limit, page.offset, page.oldest_first
        )
    limit = _RECALLED if page.limit is None else page.limit
    cases = min(max(page.offset + limit, 1), _MOST_RECALLED)
    return recaller.recall(like, chosen, list(PUBLIC), cases).slice(page.offset, limit)


def query(workspace: Workspace, text: str, page: Page, chosen: Selection) -> pl.DataFrame:
    from trackrecord.store.query import parse

    parsed = parse(text, page.limit)
    return workspace.history.pick(chosen, list(PUBLIC), parsed.columns, parsed.choose)
