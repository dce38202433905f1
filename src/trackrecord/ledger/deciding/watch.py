"""Looks for a broken bound before a single decision."""

import threading
import time

from trackrecord.learning.breaches import record_breaches
from trackrecord.store.records.outcomes import resolved_since
from trackrecord.store.store import Store
from trackrecord.store.writing.transaction import Transaction

_REST = 10
"""After a look, so many times its length pass before the next."""
_MANY = 20
"""So many new outcomes are looked at whatever the time."""


class Watch:
    def __init__(self, store: Store) -> None:
        self._store, self._looking = store, threading.Lock()
        self._seen, self._due = 0, 0.0

    def look(self, has_own_bound: bool = False) -> None:
        """Record new breaches, if there is a bound and new outcomes. While one thread looks, others keep deciding."""
        if self._store.writer.in_batch:
            return
        view = self._store.writer.view()
        is_bounded = has_own_bound or any(
            policy.is_bounded for policy in view.catalog.stated_policies()
        )
        if is_bounded and view.version > self._seen and self._looking.acquire(False):
            try:
                self._look_at(view)
            finally:
                self._looking.release()

    def _look_at(self, view: Transaction) -> None:
        news, began = len(resolved_since(view, self._seen)), time.monotonic()
        if news and news < _MANY and began < self._due:
            return
        if news:
            record_breaches(self._store)
            self._due = time.monotonic() + _REST * (time.monotonic() - began)
        self._seen = view.version
