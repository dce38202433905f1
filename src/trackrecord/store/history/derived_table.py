"""A table derived from the log: it carries a watermark, catches up on demand, and can be dropped."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import polars as pl
import pyarrow as pa
from lancedb.expr import col

from trackrecord.errors import StoreError
from trackrecord.store.history.columns import LOG_COLUMNS
from trackrecord.store.log.head import Head
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import CASE_KINDS
from trackrecord.store.storage.database import Indexes, Table, in_memory, select, to_arrow

logger = logging.getLogger("trackrecord")

_WATERMARK = "trackrecord:reached"
_ROWS_AT_ONCE = 250_000
_MOST_UPDATED = 20_000
"""Where more cases than this have changed, and a tenth of the table, it is written anew."""
_TIDY_AT_FRAGMENTS, _TIDY_AT_CASES = 24, 1000


class _Watermark(NamedTuple):
    """The commit that a table has reached."""

    version: int = -1
    hash: str = ""


class DerivedTable:
    """A table whose rows come from `build`, given all the log's rows of some cases and the version read.

    The schema's first field is the primary key, and `touched_in` is the case's last version.
    """

    def __init__(
        self,
        log: Log,
        name: str,
        schema: pa.Schema,
        build: Callable[[pl.DataFrame, int], pl.DataFrame],
        indexes: Indexes,
    ) -> None:
        self.log, self.name, self.schema = log, name, schema
        self._build, self._indexes = build, indexes
        self._table: Table | None = None
        self._in_the_log = _Watermark()
        self._in_memory = lru_cache(maxsize=2)(self._derive_in_memory)

    def table(self, frozen: bool = False) -> Table:
        """Return the table, brought up to date. With `frozen`, later commits do not show in it."""
        head = self.log.head()
        try:
            table = self._current(head)
            return self._frozen() if frozen else table
        except StoreError as error:
            logger.info("reading %s from the log, as it cannot be updated: %s", self.name, error)
            return self.in_memory(head.version)

    def in_memory(self, version: int, cases: tuple[str, ...] | None = None) -> Table:
        """Return the rows of these cases, or of all, as they stood at a version."""
        return self._in_memory(version, cases, self.log.head().erasures)

    def check(self) -> None:
        """Raise `StoreError` if the table has seen commits that the log lacks."""
        with suppress(StoreError):
            self._table = self.log.database.open(self.name)
        self._reached()

    def purge(self) -> None:
        """Catch up after an erasure, and delete the files of the table's earlier versions."""
        database = self.log.database
        self._in_memory.cache_clear()
        try:
            if database.open(self.name) is not None:
                table = self._current(self.log.head())
                with database.lock(self.name), database.errors("purge"):
                    self._drop_indexes_of_content(table)
                    database.purge(table)
        except StoreError:
            self.drop()

    def index(self, table: Table) -> None:
        """Build the indexes that an erasure dropped, unless another process is at the table."""
        with suppress(StoreError), self.log.database.lock(self.name, wait=False) as held:
            if held and table is self._table:
                self.log.database.tidy(table, self._indexes)

    def drop(self) -> None:
        with self.log.database.lock(self.name):
            self.log.database.drop(self.name)
            self._table = None

    def rebuild(self) -> None:
        self.drop()
        self._current(self.log.head())

    def from_the_log(self, version: int, cases: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield the rows of these cases, or of all, straight from the log and a part at a time."""
        if cases is not None:
            parts = (cases[i : i + _MOST_UPDATED] for i in range(0, len(cases), _MOST_UPDATED))
            reads = (self.log.frame(version, CASE_KINDS, LOG_COLUMNS, key=part) for part in parts)
        else:
            reads = (
                self.log.frame(version, CASE_KINDS, LOG_COLUMNS, between=span)
                for span in key_spans(self.log, version, _ROWS_AT_ONCE)
            )
        for rows in reads:
            yield to_arrow(self._build(rows, version), self.schema)

    def _current(self, head: Head) -> Table:
        with suppress(StoreError):  # Another process may have dropped the table that is open here.
            if (table := self._table) is not None and self._reached() >= head.version:
                return table
        database = self.log.database
        self._table = table = database.create(self.name, self.schema)
        if self._reached() < head.version:
            with database.lock(self.name), database.errors("update"):
                self._table = table = database.create(self.name, self.schema)
                self._catch_up(table, self._reached())
        return table

    def _frozen(self) -> Table:
        with self.log.database.errors("read"):
            if (table := self.log.database.open(self.name)) is not None:
                table.checkout(table.version)
            if table is None or _watermark(table, self.schema).version < 0:
                raise StoreError(f"{self.name} is being rebuilt")
        return table

    def _reached(self) -> int:
        """Return the version that the table has reached, which is -1 for a new or outdated one."""
        with self.log.database.errors("read"):
            mark = (
                _Watermark() if (table := self._table) is None else _watermark(table, self.schema)
            )
        if mark.version > 0 and mark != self._in_the_log:
            head = self.log.head()
            found = head.hash if mark.version == head.version else self.log.hash_at(mark.version)
            if found != mark.hash:
                raise StoreError(
                    f"the table {self.name} has seen commit {mark.version}, which the log no longer "
                    "has, so the store is damaged; restore a backup, or run `trackrecord repair` "
                    "to go on without the lost commits"
                )
            self._in_the_log = mark
        return mark.version

    def _catch_up(self, table: Table, since: int) -> None:
        head = self.log.head()
        if since >= head.version:
            return
        anew = since < 0 or head.catalog.regrades_after(since)
        if not anew:
            touched = self.log.frame(head.version, CASE_KINDS, ["key", "kind"], after=since)
            changed = touched["key"].unique()
            anew = len(changed) > max(_MOST_UPDATED, table.count_rows() / 10)
        if anew:
            self._rewrite(table, head.version)
        else:
            erased = touched.filter(pl.col("kind").is_in(["erased", "redacted"]))["key"].unique()
            self._delete_erased(table, head.version, erased)
            self._update(table, head.version, changed)
        notes = {_WATERMARK: f"{head.version}:{head.hash}"}
        table.update_field_metadata({"path": self.schema.names[0], "metadata": notes})
        self._in_the_log = _Watermark(head.version, head.hash)
        small = table.stats()["fragment_stats"]["num_small_fragments"]
        if anew or small >= _TIDY_AT_FRAGMENTS or len(changed) >= _TIDY_AT_CASES:
            self.log.database.tidy(table, self._indexes)

    def _update(self, table: Table, version: int, cases: pl.Series) -> None:
        for rows in filter(len, self.from_the_log(version, cases.to_list())):
            # Without a lock, as on S3, a slower process must not put older rows back.
            newer = "target.touched_in < source.touched_in"
            merge = table.merge_insert(self.schema.names[0]).when_matched_update_all(where=newer)
            merge.when_not_matched_insert_all().use_index(False).execute(rows)

    def _delete_erased(self, table: Table, version: int, cases: pl.Series) -> None:
        key = self.schema.names[0]
        for start in range(0, len(cases), _MOST_UPDATED):
            part = cases[start : start + _MOST_UPDATED].to_list()
            held = select(table, col("case_id").isin(part), [key]).to_arrow()[key].to_pylist()
            kept = {k for rows in self.from_the_log(version, part) for k in rows[key].to_pylist()}
            if gone := [k for k in held if k not in kept]:
                table.delete(col("case_id").isin(part) & col(key).isin(gone))

    def _drop_indexes_of_content(self, table: Table) -> None:
        for index in table.list_indices():
            if index.columns[0] == "text":
                table.drop_index(index.name)

    def _rewrite(self, table: Table, version: int) -> None:
        failures: list[Exception] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from (b for rows in self.from_the_log(version) for b in rows.to_batches())
            except Exception as error:
                failures.append(error)  # LanceDB would pass it on as text only.
                raise

        try:
            stream = pa.RecordBatchReader.from_batches(self.schema, batches())
            self.log.database.stream(table, stream, "overwrite")
        finally:
            if failures:
                raise failures[0]

    def _derive_in_memory(
        self, version: int, cases: tuple[str, ...] | None, erasures: int
    ) -> Table:
        parts = self.from_the_log(version, None if cases is None else list(cases))
        return in_memory(pa.concat_tables([self.schema.empty_table(), *parts]))


def _watermark(table: Table, schema: pa.Schema) -> _Watermark:
    if (stored := table.schema).names != schema.names:  # Another release derived it.
        return _Watermark()
    notes = stored.field(0).metadata or {}
    version, _, commit = notes.get(_WATERMARK.encode(), b"-1").decode().partition(":")
    return _Watermark(int(version), commit)


def key_spans(log: Log, version: int, rows: int) -> list[tuple[str, str]]:
    """Return ranges of case ids, first to last inclusive, that each hold about `rows` rows."""
    cases = log.frame(version, ["case"], ["key"])["key"].unique().sort()
    size = max(1, len(cases) * rows // max(log.size(), 1))
    return [(cases[i], cases[min(i + size, len(cases)) - 1]) for i in range(0, len(cases), size)]
