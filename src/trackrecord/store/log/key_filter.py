"""Tells without a query that the log's table has no rows under a key, as is so of every new case.

The query would take longer than all the rest of a write.
"""

import threading
from collections.abc import Sequence

import numpy as np
from lancedb.expr import col

from trackrecord.store.storage.database import Database, Table, select

_SLOTS = 2**24
_FEW_QUERIES = 10
_ROWS_PER_QUERY = 20_000
"""One query by key takes about as long as scanning so many keys."""


class KeyFilter:
    """A Bloom filter with one hash. It may take an absent key for present, never the reverse.

    It is filled once this process has spent as long on queries as filling it would take.
    """

    def __init__(self, database: Database, log: Table) -> None:
        self._database, self._log = database, log
        self._marked = np.zeros(_SLOTS, bool)
        self._version = self._queries = 0
        self._mutex = threading.Lock()

    def maybe_present(self, keys: Sequence[str], version: int) -> Sequence[str]:
        """Return those of the keys that may have rows up to `version`."""
        with self._mutex:
            if not (self._version or self._is_worth_filling()):
                return keys
            if version > self._version:
                self._database.read(self._mark_newer)
                self._version = version
            return [key for key in keys if self._marked[hash(key) % _SLOTS]]

    def _is_worth_filling(self) -> bool:
        self._queries += 1
        if self._queries % _FEW_QUERIES:
            return False
        return bool(self._queries * _ROWS_PER_QUERY >= self._database.read(self._log.count_rows))

    def _mark_newer(self) -> None:
        for batch in select(self._log, col("seq") > self._version, ["key"]).to_batches():
            keys = batch["key"].unique().to_numpy(zero_copy_only=False)
            self._marked[np.fromiter(map(hash, keys), np.int64) % _SLOTS] = True
