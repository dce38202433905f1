"""Looks for a broken error bound before a decision, where a policy stops at one."""

import threading
import time

from trackrecord.analysis.watching import record_breaches
from trackrecord.store.records.outcomes import resolved_since
from trackrecord.store.store import Store

_REST = 10
"""After a look, so many times its length pass before the next."""


class Watch:
    def __init__(self, store: Store) -> None:
        self._store, self._looking = store, threading.Lock()
        self._seen, self._due = 0, 0.0

    def look(self) -> None:
        """Only if outcomes have come. While one thread looks, the others go on deciding."""
        if time.monotonic() < self._due or self._store.writer.in_batch:
            return
        view = self._store.writer.view()
        in_force = (view.catalog.policies[n] for n in view.catalog.policies_in_force.values())
        if any(policy.on_breach == "stop" for policy in in_force) and self._looking.acquire(False):
            try:
                if len(resolved_since(view, self._seen)):
                    began = time.monotonic()
                    record_breaches(self._store)
                    self._due = time.monotonic() + _REST * (time.monotonic() - began)
                self._seen = view.version
            finally:
                self._looking.release()
