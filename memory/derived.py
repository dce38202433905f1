"""A table derived from the log: it carries a watermark, catches up on demand, and can be dropped."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

import polars as pl
import pyarrow as pa

from trackrecord.errors import StoreError
from trackrecord.memory.database import Indexes, Table, in_memory, to_arrow
from trackrecord.memory.derive import LOG_COLUMNS
from trackrecord.memory.log import Log
from trackrecord.memory.rows import CASE_KINDS

logger = logging.getLogger("trackrecord")

_WATERMARK = "trackrecord:watermark"
_ROWS_AT_ONCE = 400_000
_MOST_UPDATED = 20_000
"""Where more cases than this have changed, and a tenth of the table, it is written anew."""
_TIDY_AT_FRAGMENTS, _TIDY_AT_CASES = 24, 1000


class Derived:
    """Rows come from `derive`, given all the log's rows of some cases and the version read.

    The schema's first field is the primary key, and `touched_in` is the case's last version.
    """

    def __init__(
        self,
        log: Log,
        name: str,
        schema: pa.Schema,
        derive: Callable[[pl.DataFrame, int], pl.DataFrame],
        indexes: Indexes,
    ) -> None:
        self.log, self.name, self.schema = log, name, schema
        self._derive, self._indexes = derive, indexes
        self._table: Table | None = None
        self._pinned = lru_cache(maxsize=2)(self._derive_in_memory)

    def table(self, version: int | None = None) -> Table:
        """Up to date, or as it stood at `version`. A past version is derived in memory."""
        head = self.log.head()
        erasures = sum(row.kind == "erasure" for row in head.catalog)
        if version is not None and self.log.pin(version) < head.version:
            return self._pinned(version, erasures)
        try:
            return self._current(head.version)
        except StoreError as error:
            logger.info("reading %s from the log, as it cannot be updated: %s", self.name, error)
            return self._pinned(head.version, erasures)

    def purge(self) -> None:
        """After an erasure: derive the table anew, and delete the files of its earlier versions."""
        self._pinned.cache_clear()
        if self.log.database.open(self.name) is not None:
            table = self._current(self.log.head().version)
            with self.log.database.lock(self.name):
                self.log.database.purge(table)

    def rebuild(self) -> None:
        with self.log.database.lock(self.name):
            self.log.database.drop(self.name)
            self._table = None
        self._current(self.log.head().version)

    def derived(self, version: int, cases: list[str] | None = None) -> Iterator[pa.Table]:
        """The rows of these cases, or of all, straight from the log and a part at a time."""
        if cases is not None:
            parts = (cases[i : i + _MOST_UPDATED] for i in range(0, len(cases), _MOST_UPDATED))
            reads = (self.log.frame(version, CASE_KINDS, LOG_COLUMNS, key=part) for part in parts)
        else:
            reads = (
                self.log.frame(version, CASE_KINDS, LOG_COLUMNS, between=span)
                for span in key_spans(self.log, version, _ROWS_AT_ONCE)
            )
        for rows in reads:
            yield to_arrow(self._derive(rows, version), self.schema)

    def _current(self, version: int) -> Table:
        with suppress(StoreError):  # Another process may have dropped the table that is open here.
            if self._table is not None and self._watermark() >= version:
                return self._table
        database = self.log.database
        self._table = database.create(self.name, self.schema)
        if self._watermark() < version:
            with database.lock(self.name), database.errors("update"):
                self._table = database.create(self.name, self.schema)
                self._catch_up(self._table, self._watermark())
        return self._table

    def _watermark(self) -> int:
        with self.log.database.errors("read"):
            notes = None if self._table is None else self._table.schema.field(0).metadata
        return int((notes or {}).get(_WATERMARK.encode(), -1))

    def _catch_up(self, table: Table, since: int) -> None:
        head = self.log.head()
        if since >= head.version:
            return
        anew = since < 0 or any(
            row.seq > since and row.kind in ("bridge", "erasure") for row in head.catalog
        )
        changed = pl.Series()
        if not anew:
            changed = self.log.frame(head.version, CASE_KINDS, ["key"], after=since)["key"].unique()
            anew = len(changed) > max(_MOST_UPDATED, table.count_rows() / 10)
        if anew:
            self._rewrite(table, head.version)
        for rows in () if anew else self.derived(head.version, changed.to_list()):
            # Without a lock, as on S3, a slower process must not put older rows back.
            newer = "target.touched_in < source.touched_in"
            merge = table.merge_insert(self.schema.names[0]).when_matched_update_all(where=newer)
            merge.when_not_matched_insert_all().use_index(False).execute(rows)
        notes = {_WATERMARK: str(head.version)}
        table.update_field_metadata({"path": self.schema.names[0], "metadata": notes})
        small = table.stats()["fragment_stats"]["num_small_fragments"]
        if anew or small >= _TIDY_AT_FRAGMENTS or len(changed) >= _TIDY_AT_CASES:
            self.log.database.tidy(table, self._indexes)

    def _rewrite(self, table: Table, version: int) -> None:
        failures: list[Exception] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from (b for rows in self.derived(version) for b in rows.to_batches())
            except Exception as error:
                failures.append(error)  # LanceDB would pass it on as text only.
                raise

        try:
            stream = pa.RecordBatchReader.from_batches(self.schema, batches())
            table.add(stream, mode="overwrite", write_parallelism=1)
        finally:
            if failures:
                raise failures[0]

    def _derive_in_memory(self, version: int, erasures: int) -> Table:
        return in_memory(pa.concat_tables([self.schema.empty_table(), *self.derived(version)]))


def key_spans(log: Log, version: int, rows: int) -> list[tuple[str, str]]:
    """Ranges of case ids, first to last inclusive, that each hold about this many rows."""
    cases = log.frame(version, ["case"], ["key"])["key"].unique().sort()
    size = max(1, len(cases) * rows // max(log.database.read(log.table.count_rows), 1))
    return [(cases[i], cases[min(i + size, len(cases)) - 1]) for i in range(0, len(cases), size)]
