"""The log: one append-only LanceDB table, and the truth of a store."""

import json
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, lru_cache, partial
from typing import cast

import polars as pl
import pyarrow as pa
from lancedb.expr import Expr, col

from trackrecord.errors import NotFound, StoreError
from trackrecord.store.legacy.rows import upgraded
from trackrecord.store.log import formats
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.log.chain import COMMIT, Link, seal
from trackrecord.store.log.key_filter import KeyFilter
from trackrecord.store.log.recent import RecentCases
from trackrecord.store.log.rows import (
    ADDED,
    CATALOG,
    CONTENT,
    LISTED,
    SCHEMA,
    TYPES,
    Row,
    Run,
    as_rows,
    number,
)
from trackrecord.store.storage.database import BITMAP, BTREE, LOG, Database, select, to_frame
from trackrecord.store.storage.forks import refuse_if_forked

INDEXES = {"seq": BTREE, "key": BTREE, "subject": BTREE, "kind": BITMAP}
_SLICE = 250_000
_STREAMED_FROM = 50_000
_MOST_LISTED = 20_000
_ERASED = (*CONTENT, "salt")

Keys = Sequence[str] | pl.Series


@dataclass(frozen=True)
class Head:
    """The newest commit, and the catalog as of it."""

    version: int = 0
    hash: str = ""
    catalog: Catalog = field(default_factory=Catalog)

    @property
    def erasures(self) -> int:
        return len(self.catalog.rows("erasure_begun"))

    def erasing(self, until: str) -> range:
        """Return the versions whose erasures have not yet reached the step `until`."""
        begun, reached = (self.catalog.rows(kind) for kind in ("erasure_begun", until))
        done = int(str(reached[-1].id)) if reached else 0
        return range(done + 1, begun[-1].seq + 1 if begun else 0)


class Log:
    def __init__(self, database: Database, create: bool = True, unfinished: bool = False) -> None:
        """Open the log. With `unfinished`, open a copy that is still being made."""
        self.database = database
        self.table = formats.open_log(database, create, unfinished)
        self._last_earlier: int | None = None
        self._is_current = unfinished or formats.is_current(database, self.table)
        self._head, self._seen = Head(), -1
        self._stamp: tuple[int, int] | None = None
        self._confirmed: tuple[Head, int, tuple[int, int] | None, int | None] = (
            Head(),
            -1,
            None,
            None,
        )
        self._was_replaced = False
        self._looks = self._answered = 0
        self._following = threading.Lock()
        self.recent = RecentCases()
        self._keys = KeyFilter(self.database, self.table)
        self._unnulled = lru_cache(maxsize=1)(self.listed)

    def head(self) -> Head:
        """Return the head as of now, whichever process wrote last."""
        if head := self.head_at_hand():
            return head
        asked_after = self._looks
        with self._following:
            # A look that began after this call did serves it as well.
            if self._answered <= asked_after:
                self._looks += 1
                self._look()
                self._answered = self._looks
            return self._head

    def head_at_hand(self) -> Head | None:
        """Return the head if three looks at a local folder show that it has not moved, or else None. Never wait.

        A folder's time is too coarse to show a new version, and the next version's manifest may
        have been cleaned up already, so it takes both.
        """
        refuse_if_forked()
        head, seen, stamp, listed_at = self._confirmed
        database = self.database
        if not stamp or self._was_replaced or database.manifest_stamp(LOG, seen + 1):
            return None
        is_still = (
            database.manifest_stamp(LOG, seen) == stamp
            and database.versions_stamp(LOG) == listed_at
        )
        return head if is_still else None

    def hash_at(self, version: int) -> str | None:
        """Return a commit's hash, or None if there is no such commit."""
        if not version:
            return ""
        commit = (col("seq") == version) & (col("kind") == COMMIT)
        return next(iter(self._stored(commit, ["status"])["status"]), None)

    def last_of_earlier_formats(self) -> int:
        """Return the last version that a format before 3 wrote, known by a commit row that names no format."""
        if not self._began_earlier:
            return 0
        if self._last_earlier is None:
            version = self.head().version
            marked = (col("kind") == COMMIT) & (col("source_version") != "")
            found = to_frame(self.database.read(select(self.table, marked, ["seq"]).to_arrow))
            if found.is_empty():
                return version
            self._last_earlier = cast(int, found["seq"].min()) - 1
        return self._last_earlier

    def time_at(self, version: int) -> datetime:
        """Return when a commit was made."""
        commit = (col("seq") == version) & (col("kind") == COMMIT)
        return next(iter(self._stored(commit, ["recorded_at"])["recorded_at"]), datetime.now(UTC))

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
        if not all(map(len, one_of.values())):
            return to_frame(SCHEMA.empty_table()).select(columns)
        where = col("seq") <= version
        if after:
            where &= col("seq") > after
        if between:
            where &= (col("key") >= between[0]) & (col("key") <= between[1])
        if kinds is not None:
            where &= col("kind").isin(list(kinds))
        # A long list is quicker to apply after reading, and old rows get some columns only then.
        later = [
            name
            for name, values in one_of.items()
            if len(values) > _MOST_LISTED or (name in ADDED and self._began_earlier)
        ]
        for name in one_of.keys() - later:
            where &= col(name).isin(list(one_of[name]))
        found = self._read(where, list(dict.fromkeys([*columns, *later])))
        wanted = [pl.col(name).is_in(pl.Series(one_of[name]).implode()) for name in later]
        return found.filter(wanted).select(columns) if later else found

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
        """Return the rows with one of a few values in an indexed column, in the order written.

        The version is applied afterwards: intersecting two indexes costs more than it saves.
        """
        if column == "key" and not (values := self._keys.maybe_present(values, version)):
            return []
        where = col(column) == values[0] if len(values) == 1 else col(column).isin(list(values))
        return [row for row in as_rows(self._read(where, Row._fields)) if row.seq <= version]

    def last(self, version: int, key: str, kind: str) -> Row | None:
        """Return the newest row of a kind under a key, without reading the bodies of the others."""
        if not (seq := self.frame(version, [kind], ["seq"], key=[key])["seq"].max()):
            return None
        return self.rows(version, [kind], after=cast(int, seq) - 1, key=[key])[-1]

    def listed(self, versions: range) -> pl.Series:
        """Return the numbers of the rows that the erasures of these versions take."""
        within = (col("seq") >= versions.start) & (col("seq") < versions.stop)
        lists = self._stored((col("kind") == LISTED) & within, ["body"])["body"].drop_nulls()
        return pl.Series([n for body in lists for n in json.loads(body)], dtype=pl.Int64)

    def erase(self, numbers: pl.Series) -> None:
        """Null the content of these rows, and delete every file that held it."""
        numbers = numbers.unique().sort()
        with (
            self.database.lock("tidy"),
            self.database.lock("write"),
            self.database.errors("erase from"),
        ):
            self._upgrade()
            for start in range(0, len(numbers), _MOST_LISTED):
                part = numbers[start : start + _MOST_LISTED].to_list()
                listed = (col("seq") * 2**32 + col("pos")).isin(part)
                self.table.update(where=listed, values=dict.fromkeys(_ERASED))
            self.database.purge(self.table)

    def in_order(self, version: int) -> Iterator[pl.DataFrame]:
        """Yield every stored column of every row up to `version`, a slice at a time."""
        return self.in_order_after(0, version)

    def in_order_after(self, after: int, version: int) -> Iterator[pl.DataFrame]:
        sizes = self.frame(version, None, ["seq"], after=after)["seq"].value_counts().sort("seq")
        for run in _runs_of_commits(sizes):
            commits = (col("seq") >= run["seq"][0]) & (col("seq") <= run["seq"][-1])
            for places in _slices_of(run["count"][0]):
                yield self._unerased(commits & places, SCHEMA.names).sort("seq", "pos")

    def append(self, runs: Sequence[Run], catalog: Catalog, head: Head, now: datetime) -> bool:
        """Commit after `head`, durably. Return False if another writer got there first."""
        seq, link = head.version + 1, Link(head.hash)
        sealed = seal(runs, seq, now, link)
        if is_small := sum(map(len, runs)) < _STREAMED_FROM:
            data = pa.concat_tables(sealed).combine_chunks()
        else:
            data = pa.RecordBatchReader.from_batches(
                SCHEMA, (batch for part in sealed for batch in part.to_batches())
            )
        with self.database.errors("write to"):
            self._upgrade()
            if (written := self._write(data)) is None:
                return False
        with self._following:
            if written == self._seen + 1 and self._head is head:
                self._head, self._seen = Head(seq, link.hash, catalog), written
                self._stamp = self.database.manifest_stamp(LOG, self._seen)
                self._confirmed = (
                    self._head,
                    written,
                    self._stamp,
                    self.database.versions_stamp(LOG),
                )
        if is_small:
            self._keys.committed(data["key"], seq)
        return True

    def _write(self, data: pa.Table | pa.RecordBatchReader) -> int | None:
        """Write a commit, and return the table's new version, or None if the commit's number was taken."""
        if not self.database.is_local:
            # Only the unindexed plan records the inserted key, by which Lance sees a race.
            merge = self.table.merge_insert("seq").use_index(False)
            try:
                result = merge.when_not_matched_insert_all().execute(data)
            except RuntimeError as error:
                if "Too many concurrent writers" in str(
                    error
                ):  # Lance gave up; the writer goes on.
                    return None
                raise
            return int(result.version) if result.num_inserted_rows else None
        # Locally, the write lock has kept the head still.
        if isinstance(data, pa.Table):
            return int(self.table.add(data, write_parallelism=1).version)
        return self.database.stream(self.table, data)

    def _look(self) -> None:
        listed_at = self.database.versions_stamp(LOG)
        seen = self.database.read(lambda: self.table.version)
        stamp = self.database.manifest_stamp(LOG, seen)
        is_another = seen == self._seen and stamp and self._stamp and stamp != self._stamp
        if self._was_replaced or is_another or seen < self._seen:
            raise self._replaced()
        if seen != self._seen:
            self._is_current = self._is_current or formats.is_current(self.database, self.table)
            self._head, self._seen, self._stamp = self._follow(self._head), seen, stamp
        self._confirmed = self._head, seen, stamp, listed_at

    def _follow(self, known: Head) -> Head:
        if not known.version:
            return self._first_head()
        wanted = (col("seq") >= known.version) & col("key").isin([COMMIT, CATALOG])
        rows = as_rows(self._stored(wanted, Row._fields))
        commits = [row for row in rows if row.kind == COMMIT]
        if not commits or (commits[0].seq, commits[0].status) != (known.version, known.hash):
            raise self._replaced()
        if len(commits) == 1:
            return known
        catalog = (row for row in rows if row.key == CATALOG and row.seq > known.version)
        return Head(commits[-1].seq, commits[-1].status or "", known.catalog.plus(catalog))

    def _first_head(self) -> Head:
        commits = select(self.table, col("kind") == COMMIT, ["seq", "status"])
        if not (newest := self.database.read(commits.order_by([("seq", "desc")]).limit(1).to_list)):
            return self._head
        version = newest[0]["seq"]
        catalog = as_rows(self._stored(col("key") == CATALOG, Row._fields))
        known = Catalog().plus(row for row in catalog if row.seq <= version)
        return Head(version, newest[0]["status"], known)

    def _replaced(self) -> StoreError:
        """Mark the store as replaced and return the error, as all that this process remembers may be untrue."""
        self._was_replaced = True
        return StoreError(
            f"the store {self.database.address} was restored, repaired or replaced after it was "
            "opened here; open it again, or restart this process. Nothing was written"
        )

    def _upgrade(self) -> None:
        if not self._is_current:
            formats.upgrade(self.table)
            self._is_current = True

    @cached_property
    def _began_earlier(self) -> bool:
        """Whether the log may have rows of format 1 or 2, whose commits name no format."""
        first = self._stored((col("seq") == 1) & (col("kind") == COMMIT), ["source_version"])
        return not self._is_current or first["source_version"].has_nulls()

    def _read(self, where: Expr, columns: Sequence[str]) -> pl.DataFrame:
        """Return rows as format 3 has them, whichever format wrote them."""
        if self._began_earlier:
            return upgraded(partial(self._unerased, where), columns)
        return self._unerased(where, columns)

    def _unerased(self, where: Expr, columns: Sequence[str]) -> pl.DataFrame:
        """Read rows, hiding the content of those listed for erasure even while it is still on disk."""
        hidden = [name for name in columns if name in _ERASED]
        if not (hidden and (erasing := self._head.erasing("erasure"))):
            return self._stored(where, columns)
        rows = self._stored(where, list(dict.fromkeys([*columns, "seq", "pos"])))
        stays = ~number().is_in(self._unnulled(erasing).implode())
        return rows.with_columns(pl.when(stays).then(name) for name in hidden).select(columns)

    def _stored(self, where: Expr, columns: Sequence[str]) -> pl.DataFrame:
        """Read rows as stored. The columns that an earlier format's log lacks until its first write are null."""
        lacking = [] if self._is_current else [name for name in columns if name in ADDED]
        present = [name for name in columns if name not in lacking]
        rows = to_frame(self.database.read(select(self.table, where, present).to_arrow))
        nulls = (pl.lit(None, TYPES[name]).alias(name) for name in lacking)
        return rows.with_columns(nulls).select(columns) if lacking else rows


def _runs_of_commits(sizes: pl.DataFrame) -> list[pl.DataFrame]:
    """Group small commits together, about a slice's worth, and leave each large one alone."""
    slice_number = pl.col("count").cum_sum() // _SLICE
    if_large = pl.when(pl.col("count") > _SLICE).then("seq")
    return sizes.with_columns(run=pl.struct(slice_number, if_large).rle_id()).partition_by("run")


def _slices_of(rows: int) -> Iterator[Expr]:
    """Yield a filter for each slice of a commit's rows. The last is open-ended, so it misses no stray row."""
    *starts, last = range(0, rows, _SLICE)
    for start in starts:
        yield (col("pos") >= start) & (col("pos") < start + _SLICE)
    yield col("pos") >= last
