"""The log, which is the truth of a store: a LanceDB table, and a short tail of the newest commits.

A commit to LanceDB takes twenty times as long as one to SQLite. So in a local store, small commits
gather in the tail, and move to the table together. Every read gives both.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from operator import attrgetter
from typing import Any, cast

import polars as pl
import pyarrow as pa

from trackrecord.errors import NotFound, StoreError
from trackrecord.store.log.bulk import Run
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.log.chain import Link, as_table, seal, seal_rows
from trackrecord.store.log.head import Follower, Head, Known
from trackrecord.store.log.rows import SCHEMA, Row, as_frame, as_rows, number
from trackrecord.store.log.table import LogTable
from trackrecord.store.log.tail import decoded, encoded
from trackrecord.store.log.tail_file import Entry, TailFile
from trackrecord.store.log.wanted import Keys, Wanted
from trackrecord.store.storage.database import Database, to_frame

logger = logging.getLogger("trackrecord")

_STREAMED_FROM = 50_000
_CAN_BE_UNDONE = frozenset(("outcome", "decision"))
_TIDY_EVERY, _TIDY_ROWS = 25, 20_000
"""The table is compacted and indexed after so many of its versions, or so many rows."""


class Log:
    def __init__(self, database: Database, create: bool = True, unfinished: bool = False) -> None:
        """Open the log. With `unfinished`, open a copy that is still being made."""
        self.database = database
        self._table, self._file = LogTable(database, create, unfinished), TailFile(database)
        self._follower = Follower(self._table, self._file)
        self._has_tail = database.is_local and not unfinished
        self._untidy = 0
        self.listed = self._table.listed

    def head(self) -> Head:
        """Return the head as of now, whichever process wrote last."""
        return self._follower.now().head

    def size(self) -> int:
        """Return about how many rows the log has."""
        return len(self._table) + len(self._follower.known.tail)

    def hash_at(self, version: int) -> str | None:
        """Return a commit's hash, or None if there is no such commit."""
        return self._of_commit(version, "status") if version else ""

    def time_at(self, version: int) -> datetime:
        """Return when a commit was made."""
        return self._of_commit(version, "recorded_at") or datetime.now(UTC)

    def last_of_earlier_formats(self) -> int:
        """Return the last version that a format before 3 wrote, or 0."""
        return self._table.last_of_earlier_formats(self._follower.now().tail.after)

    def pin(self, version: int | None) -> int:
        """Return the version to read at: the one asked for, which must exist, or else the newest."""
        head = self.head().version
        if version is not None and not 0 <= version <= head:
            raise NotFound(f"version {version} does not exist; the store is at {head}", "version")
        return head if version is None else version

    def frame(
        self,
        version: int,
        kinds: Collection[str] | None = None,
        columns: Sequence[str] = Row._fields,
        *,
        after: int = 0,
        between: tuple[str, str] | None = None,
        **one_of: Keys,
    ) -> pl.DataFrame:
        """Return rows up to `version`, in no order. `between` bounds the key, and `key=[...]` lists it."""
        may_be_undone = kinds is None or not _CAN_BE_UNDONE.isdisjoint(kinds)
        if not (may_be_undone and (undone := self.head().catalog.undone_by(version))):
            return self.frame_with_undone(version, kinds, columns, after, between, one_of)
        read = list(dict.fromkeys([*columns, "seq", "pos"]))
        rows = self.frame_with_undone(version, kinds, read, after, between, one_of)
        return rows.filter(~number().is_in(list(undone))).select(columns)

    def frame_with_undone(
        self,
        version: int,
        kinds: Collection[str] | None,
        columns: Sequence[str],
        after: int,
        between: tuple[str, str] | None,
        one_of: Mapping[str, Keys],
    ) -> pl.DataFrame:
        """Return those rows, and any that were taken back. Only an erasure wants them."""
        lists = one_of if kinds is None else {"kind": list(kinds), **one_of}
        if not all(map(len, lists.values())):
            return as_frame([], columns)
        head, tail, *_ = self._follower.now()
        wanted = Wanted(after, min(version, tail.after), lists, between)
        newest = wanted.among(row for row, *_ in tail.sealed(after, version))
        if after >= wanted.until:
            return as_frame(newest, columns)
        older = self._table.frame(wanted, columns, head.erasing("erasure"))
        return pl.concat([older, as_frame(newest, columns)]) if newest else older

    def rows(
        self,
        version: int,
        kinds: Collection[str] | None = None,
        *,
        after: int = 0,
        **one_of: Keys,
    ) -> list[Row]:
        """Return the rows that `frame` selects, in the order written."""
        return as_rows(self.frame(version, kinds, Row._fields, after=after, between=None, **one_of))

    def lookup(self, version: int, column: str, values: Sequence[str]) -> list[Row]:
        """Return the rows with one of a few keys or subjects, in the order written."""
        head, tail, *_ = self._follower.now()
        rows = tail.lookup(version, column, values)
        if tail.after:
            older = self._table.lookup(tail.after, column, values, head.erasing("erasure"))
            rows += [row for row in older if row.seq <= version]
        if rows and (undone := head.catalog.undone_by(version)):
            rows = [row for row in rows if row.number not in undone]
        return sorted(rows, key=attrgetter("seq", "pos"))

    def last(self, version: int, key: str, kind: str) -> Row | None:
        """Return the newest row of a kind under a key, without reading the bodies of the others."""
        if not (seq := self.frame(version, [kind], ["seq"], key=[key])["seq"].max()):
            return None
        return self.rows(version, [kind], after=cast(int, seq) - 1, key=[key])[-1]

    def in_order(self, version: int, after: int = 0) -> Iterator[pl.DataFrame]:
        """Yield every stored column of every row up to `version`, a slice at a time."""
        # The tail may move to the table, and be erased there, while the caller takes its time.
        while after < (until := min(version, (tail := self._follower.now().tail).after)):
            for where in self._table.slices(after, until):
                yield self._table.whole(where, self._follower.known.head.erasing("erasure"))
            after = until
        if newest := tail.sealed(after, version):
            yield to_frame(as_table(newest))

    def has_stray_rows(self) -> bool:
        """Whether the table has rows after its last whole commit."""
        reached = self._follower.now().tail.after
        return self._table.has_rows_after(reached) and self._follower.now().tail.after == reached

    def append(self, runs: Sequence[Run], catalog: Catalog, head: Head, now: datetime) -> bool:
        """Commit after `head`, durably, under the write lock. Return False if another writer got there first.

        Rows that are staged as frames always go to the table. An erasure's list is among those, so
        the tail never holds a row that is listed for erasure.
        """
        known, seq = self._follower.known, head.version + 1
        if known.head.version != head.version:
            return False
        if self._fits_in_tail(runs, known):
            with self.database.errors("write to"):
                link = Link(head.hash)
                rows = encoded(seal_rows(cast(list[Row], runs[0]), seq, now, link))
                commit = decoded(rows)  # As other processes will read it.
            if known.tail.has_room(0, len(rows)):
                self._file.add(Entry(seq, head.hash, rows))
                self._follower.wrote_to_tail(
                    known, Head(seq, link.hash, catalog), commit, len(rows)
                )
                return True
        sealed, size = seal(runs, seq, now, link := Link(head.hash)), sum(map(len, runs))
        if (written := self._table.add(_after_tail(known, sealed, size))) is None:
            return False
        self._moved(known, Head(seq, link.hash, catalog), written, size)
        return True

    def close(self) -> None:
        """Move the tail to the table, and let go of its file. The log can still be used."""
        if len(self._follower.now().tail):
            with self.database.lock("write"):
                self._empty_tail()
            self.tidy_if_due()
        self._file.close()

    def erase(self, numbers: pl.Series) -> None:
        """Null the content of these rows, and delete every file that held it."""
        with self.database.lock("tidy"), self.database.lock("write"):
            self._empty_tail()
            self._table.erase(numbers)

    def tidy_if_due(self) -> None:
        if self._untidy >= _TIDY_ROWS:
            self.tidy()

    def tidy(self) -> None:
        """Compact and index the table, unless another process is doing so."""
        self._untidy = 0
        try:
            with self.database.lock("tidy", wait=False) as held:
                if held:
                    self._table.tidy()
        except StoreError as error:  # Every commit is durable, and the next time makes up for this.
            logger.warning("compaction was put off: %s", error)

    def _of_commit(self, version: int, column: str) -> Any:
        if version <= (tail := self._follower.now().tail).after:
            return next(iter(self._table.commit(version, column)), None)
        return (
            getattr(rows[-1].row, column) if (rows := tail.sealed(version - 1, version)) else None
        )

    def _fits_in_tail(self, runs: Sequence[Run], known: Known) -> bool:
        """The first write to an earlier format goes to the table, to mark it for releases that know no tail."""
        is_small = (
            len(runs) == 1 and isinstance(runs[0], list) and known.tail.has_room(len(runs[0]))
        )
        return is_small and self._has_tail and self._table.is_current

    def _empty_tail(self) -> None:
        if len((known := self._follower.now()).tail):
            self._moved(known, known.head, cast(int, self._table.add(_after_tail(known))), 0)
        self._file.forget(known.head.version)
        self._file.scrub()

    def _moved(self, before: Known, head: Head, table_version: int, more_rows: int) -> None:
        """Drop the commits that the table now has from the tail. If a crash leaves them there, they are ignored."""
        self._follower.wrote_to_table(before, head, table_version)
        is_its_turn = table_version % _TIDY_EVERY == 0
        self._untidy += _TIDY_ROWS if is_its_turn else len(before.tail) + more_rows
        try:
            if len(before.tail):
                self._file.forget(head.version)
        except StoreError as error:  # The commit is durable, so it must not seem to have failed.
            logger.warning("emptying the tail was put off: %s", error)


def _after_tail(
    known: Known, sealed: Iterable[pa.Table] = (), size: int = 0
) -> pa.Table | pa.RecordBatchReader:
    """Return the tail's rows followed by `size` more, as a stream if they are many."""
    parts = chain([as_table(known.tail.sealed(0, known.head.version))], sealed)
    if size < _STREAMED_FROM:
        return pa.concat_tables(parts).combine_chunks()
    batches = (batch for part in parts for batch in part.to_batches())
    return pa.RecordBatchReader.from_batches(SCHEMA, batches)
