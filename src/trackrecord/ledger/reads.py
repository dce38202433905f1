"""Turns a caller's filters into reads of history, for `Ledger` and `Access` alike."""

from datetime import datetime
from inspect import signature
from typing import Annotated, Any

import polars as pl
from pydantic import Field

from trackrecord.calibration.metrics.contrast import Contrast
from trackrecord.errors import Invalid
from trackrecord.filters import Names
from trackrecord.learning.loop.recent import Recent
from trackrecord.learning.loop.status import Status, status
from trackrecord.memory.briefings.briefing import Strategy
from trackrecord.memory.briefings.loop import Loop
from trackrecord.memory.precedents.index import PrecedentIndex
from trackrecord.memory.precedents.similarity import only_similar
from trackrecord.memory.search.recaller import Recaller
from trackrecord.record import Record
from trackrecord.reports import breakdowns, score_figures
from trackrecord.reports.comparison import compare
from trackrecord.reports.estimates import estimate
from trackrecord.store.grades import WaitingCases
from trackrecord.store.history.columns import PUBLIC
from trackrecord.store.history.scores import value_of
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.events import events
from trackrecord.store.scores import check_name
from trackrecord.store.store import Store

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
    **unknown: object,
) -> Selection:
    if unknown:
        known = ", ".join(list(signature(selection).parameters)[:-1])
        raise Invalid(f"{min(unknown)} is not one of the filters: {known}", min(unknown))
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


class Reads:
    def __init__(self, store: Store, recaller: Recaller, precedent_index: PrecedentIndex) -> None:
        self._precedent_index, self._waiting = precedent_index, WaitingCases(store)
        self._store, self._history, self._recaller = store, store.history, recaller

    def history(
        self, chosen: Selection, like: Any, page: Page, score: str | None = None
    ) -> pl.DataFrame:
        chosen = chosen.but(rows="shown")
        if score:
            check_name(self._store, score, chosen.version)
            return self.history(chosen, like, page).with_columns(score=value_of(score))
        if like is None:
            return self._history.page(
                chosen, list(PUBLIC), page.limit, page.offset, page.oldest_first
            )
        limit = _RECALLED if page.limit is None else page.limit
        cases = min(max(page.offset + limit, 1), _MOST_RECALLED)
        return self._recaller.recall(like, chosen, list(PUBLIC), cases).slice(page.offset, limit)

    def only_similar(self, rows: pl.DataFrame, text: str) -> pl.DataFrame:
        return only_similar(rows, text, self._recaller, self._store.vectors) if len(rows) else rows

    def query(self, text: str, page: Page, chosen: Selection) -> pl.DataFrame:
        from trackrecord.store.history.query import parse

        parsed = parse(text, page.limit)
        for name in parsed.scores:
            check_name(self._store, name, chosen.version)
        return self._history.pick(
            chosen.but(rows="shown"), list(PUBLIC), parsed.columns, parsed.choose
        )

    def scorecard(
        self,
        chosen: Selection,
        bins: int = 15,
        by_version: bool = False,
        by_class: bool = False,
        by_field: bool = False,
        score: str | None = None,
    ) -> pl.DataFrame:
        if by_class + by_field + bool(score) > 1:
            raise Invalid(
                "a scorecard goes by class, by field or by a score, and not by two", "by_class"
            )
        if score:
            return score_figures.card(self._store, chosen, score, by_version)
        if by_class or by_field:
            return (breakdowns.by_class if by_class else breakdowns.by_field)(
                self._store, chosen, by_version
            )
        if bins < 1:
            raise Invalid(f"bins {bins} must be at least 1", "bins")
        return breakdowns.by_source(self._store, chosen, bins, by_version)

    def status(self) -> Status:
        return status(Recent(self._store))

    def estimate(self, chosen: Selection, width: float) -> pl.DataFrame:
        return estimate(self._store, chosen, width)

    def compare(
        self,
        chosen: Selection,
        a: str,
        b: str,
        score: str | None,
        lower_is_better: bool | None = None,
    ) -> Contrast:
        return compare(self._store, chosen, a, b, score, lower_is_better)

    def loop(
        self, source: str, strategy: Strategy | str = "nearest", score: str | None = None
    ) -> Loop:
        return Loop(
            self._store,
            self._recaller,
            self._precedent_index,
            self._waiting,
            source,
            strategy,
            score,
        )

    def events(self, after: int, versions: int) -> tuple[pl.DataFrame, int]:
        return events(self._store.log, after, versions)
