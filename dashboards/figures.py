"""Keeps each page's figures, and on a large store works out newer ones in the background.

A page then shows those that are ready, and says of which version they are.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any, NamedTuple

from trackrecord.dashboards.jobs import Jobs
from trackrecord.ledger.ledger import Ledger
from trackrecord.ledger.opening import open_ledger
from trackrecord.reports.reports import Reports

LARGE = 30_000
"""The signals that make a store large. The figures of a smaller store are worked out while the page waits."""
_MOST_KEPT = 16

Filters = tuple[tuple[str, Any], ...]
Prepare = Callable[[Reports], object]
"""Reads what a page will draw, so that it is there at once."""


class Ready(NamedTuple):
    reports: Reports
    version: int


class Figures:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self._mutex = ledger, threading.Lock()
        self._ready: dict[tuple[Prepare, Filters], Ready] = {}
        self._coming: dict[tuple[Prepare, Filters], Future[Ready]] = {}
        self._worker = ThreadPoolExecutor(1, "figures")
        self._is_large = False
        self.jobs = Jobs()
        self.kept: dict[str, Any] = {}
        """The results of work that a visitor asked for, so that they outlast a reload."""
        self._reports = lru_cache(maxsize=4)(self._new_reports)

    @property
    def erasures(self) -> int:
        return self.ledger.cases.writer.view().head.erasures

    def at(self, version: int, filters: Filters) -> Reports:
        return self._reports(version, filters, self.erasures)

    def newest(self, prepare: Prepare, filters: Filters, head: int, may_lag: bool) -> Ready:
        """Return the head's figures, or older ones at hand if they `may_lag`, but never from before an erasure."""
        key = prepare, filters
        with self._mutex:
            finished = None if self.is_working_on(*key) else self._coming.pop(key, None)
        if finished:
            finished.result()  # A failure is shown, and not hidden behind old figures.
        held = self._ready.get(key)
        if not (held and may_lag) or self.ledger.cases.writer.view().has_erased_since(held.version):
            return self._prepared(prepare, filters, head)
        with self._mutex:
            if held.version < head and key not in self._coming:
                self._coming[key] = self._worker.submit(self._prepared, prepare, filters, head)
        return held

    def is_working_on(self, prepare: Prepare, filters: Filters) -> bool:
        return (coming := self._coming.get((prepare, filters))) is not None and not coming.done()

    def is_large(self) -> bool:
        self._is_large = self._is_large or self.ledger.cases.count_signals() >= LARGE
        return self._is_large

    def warm(self, pages: list[Prepare]) -> None:
        """Work out a large store's figures before the first visit."""
        if self.is_large():
            for prepare in pages:
                self._prepared(prepare, (), self.ledger.version)

    def _prepared(self, prepare: Prepare, filters: Filters, version: int) -> Ready:
        prepare(reports := self.at(version, filters))
        with self._mutex:
            ready, held = Ready(reports, version), self._ready.pop((prepare, filters), None)
            self._ready[prepare, filters] = held if held and held.version > version else ready
            if len(self._ready) > _MOST_KEPT:
                del self._ready[next(iter(self._ready))]
        return ready

    def _new_reports(self, version: int, filters: Filters, _erasures: int) -> Reports:
        return self.ledger.reports(version=version, **dict(filters))


_opening = threading.Lock()


def figures_of(store: str, may_write: bool) -> Figures:
    """Return the store's one `Figures`, which all visitors share."""
    with _opening:
        return _opened(store, may_write)


@cache
def _opened(store: str, may_write: bool) -> Figures:
    return Figures(open_ledger(store, create=False, mlflow=may_write))
