"""Runs the loop beside decisions: before a bulk of them, and now and then before a single one."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta

from trackrecord.learning.loop import upkeep
from trackrecord.learning.loop.alerts import Messenger, alerts
from trackrecord.learning.loop.recent import Recent
from trackrecord.ledger.background import Background
from trackrecord.signals.signal import EPOCH
from trackrecord.store.records.outcomes import count_surprises, resolved_since
from trackrecord.store.store import Store
from trackrecord.store.writing.transaction import Transaction

_REST = 10
"""After a look, so many times its length pass before the next."""
_MANY_OUTCOMES, _MANY_SURPRISES, _MANY_COMMITS = 20, 4, 500
_LONGEST_REST = timedelta(hours=1)
"""By the store's clock."""


class Watch:
    def __init__(
        self, store: Store, refit: Callable[[Recent, bool], None], messenger: Messenger, waits: bool
    ) -> None:
        """With `waits`, as in a replay, nothing runs in the background."""
        self._store, self._refit, self._messenger, self._waits = store, refit, messenger, waits
        self._looking = threading.Lock()
        self._later_look = Background("the watch", self._look_in_turn)
        self._later_refit = Background("the refit", lambda: self._follow_up(Recent(store)))
        self._seen, self._due, self._looked_at = 0, 0.0, EPOCH
        self._counted = self._surprises = 0

    def run(self) -> None:
        """Watch, and refit if that is due, if there is a bound, a quantity or a plan."""
        if not self._store.writer.in_batch and upkeep.runs_by_itself(self._store.catalog()):
            self._follow_up(upkeep.watch(self._store), waits=True)

    def tell(self) -> None:
        """Record the workload that a bulk of decisions has made, and send any new alert."""
        if not self._store.writer.in_batch and upkeep.runs_by_itself(self._store.catalog()):
            upkeep.record_workload(recent := Recent(self._store))
            self._messenger.tell(alerts(recent))

    def look(self, has_own_bound: bool = False) -> None:
        """Run a round if enough has happened since the last. While one thread looks, others keep deciding."""
        if self._store.writer.in_batch:
            return
        view = self._store.writer.view()
        if (has_own_bound or upkeep.runs_by_itself(view.catalog)) and self._looking.acquire(False):
            try:
                self._look_if_due(view)
            finally:
                self._looking.release()

    def _look_if_due(self, view: Transaction) -> None:
        """A decision waits for a look only if that may change it. Routine ones run in the background."""
        is_rested, is_busy = (
            time.monotonic() >= self._due,
            view.version >= self._seen + _MANY_COMMITS,
        )
        is_late = abs(view.now - self._looked_at) >= _LONGEST_REST
        if is_late or view.catalog.changed_in > self._seen or (is_busy and self._waits):
            return self._look()
        resolved = resolved_since(view, self._counted)
        has_news = len(resolved) >= (1 if is_rested else _MANY_OUTCOMES)
        if has_news:
            self._counted = view.version
            if self._waits or upkeep.awaits_its_first_fit(view.catalog):
                return self._look()
            self._surprises += count_surprises(view, resolved)
        if self._surprises >= _MANY_SURPRISES:
            return self._look()
        if is_rested and (is_busy or self._counted > self._seen):
            self._later_look.wake()
        return None

    def _look_in_turn(self) -> None:
        with self._looking:
            if time.monotonic() >= self._due:
                self._look()

    def _look(self) -> None:
        view, began = self._store.writer.view(), time.monotonic()
        recent = upkeep.watch(self._store)
        self._seen, self._looked_at = max(view.version, self._store.catalog().changed_in), view.now
        self._counted, self._surprises = view.version, 0
        self._due = time.monotonic() + _REST * (time.monotonic() - began)
        if not upkeep.runs_by_itself(view.catalog):
            return
        if self._waits or upkeep.awaits_its_first_fit(view.catalog):
            self._follow_up(recent)
        else:
            self._later_refit.wake()

    def _follow_up(self, recent: Recent, waits: bool = False) -> None:
        self._messenger.tell(alerts(recent))
        self._refit(recent, waits)
