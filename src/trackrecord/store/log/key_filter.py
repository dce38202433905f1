"""Tells without a query that the log has no rows under a key, as is so of every new case."""

import threading
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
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
            marks = self._marked[_slots(keys)]
        return [key for key, marked in zip(keys, marks, strict=True) if marked]

    def committed(self, keys: pa.ChunkedArray, version: int) -> None:
        """Mark the keys of a commit that this process made, which spares scanning it."""
        with self._mutex:
            if self._version and version == self._version + 1:
                self._marked[_slots(keys)] = True
                self._version = version

    def _is_worth_filling(self) -> bool:
        self._queries += 1
        if self._queries % _FEW_QUERIES:
            return False
        return bool(self._queries * _ROWS_PER_QUERY >= self._database.read(self._log.count_rows))

    def _mark_newer(self) -> None:
        for batch in select(self._log, col("seq") > self._version, ["key"]).to_batches():
            self._marked[_slots(batch["key"])] = True


def _slots(keys: Sequence[str] | pa.Array) -> np.ndarray:
    return (pl.Series(keys, dtype=pl.String).hash() % _SLOTS).to_numpy()
