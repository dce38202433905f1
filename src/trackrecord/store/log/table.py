"""The log's LanceDB table, which has every commit but those of the tail."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, cast

import polars as pl
import pyarrow as pa
from lancedb.expr import Expr, col

from trackrecord.store.legacy.rows import upgraded
from trackrecord.store.log import formats
from trackrecord.store.log.chain import COMMIT
from trackrecord.store.log.key_filter import KeyFilter
from trackrecord.store.log.rows import (
    ADDED,
    CATALOG,
    CONTENT,
    LISTED,
    SCHEMA,
    TYPES,
    Row,
    as_rows,
    number,
)
from trackrecord.store.log.wanted import Wanted
from trackrecord.store.storage.database import BITMAP, BTREE, LOG, Database, select, to_frame

INDEXES = {"seq": BTREE, "key": BTREE, "subject": BTREE, "kind": BITMAP}
_SLICE = 250_000
_MOST_LISTED = 20_000
_IS_A_COMMIT = f"kind = '{COMMIT}'"
_ERASED = (*CONTENT, "salt")


class Stamp(NamedTuple):
    """Tells one version of the table from any other. On S3 only the number is known."""

    version: int = -1
    manifest: tuple[int, int] | None = None
    folder: int | None = None


class LogTable:
    """Each read of content is given `erasing`: the versions whose erasures are not on disk yet."""

    def __init__(self, database: Database, create: bool, unfinished: bool) -> None:
        self.database = database
        self._table = formats.open_log(database, create, unfinished)
        self.is_current = unfinished or formats.is_current(database, self._table)
        self._last_earlier: int | None = None
        self._keys = KeyFilter(database, self._table)
        self._unnulled = lru_cache(maxsize=1)(self.listed)
        self._recent = lru_cache(maxsize=64)(self._lookup)

    def __len__(self) -> int:
        return int(self.database.read(self._table.count_rows))

    def stamp(self, version: int | None = None) -> Stamp:
        """Return the stamp of a version that was just written, or else of the newest."""
        folder = self.database.versions_stamp(LOG)
        if version is None:
            version = self.database.read(lambda: self._table.version)
        return Stamp(version, self.database.manifest_stamp(LOG, version), folder)

    def is_still(self, stamp: Stamp) -> bool:
        """Whether three looks at a local folder show that the table has not changed.

        A folder's time is too coarse to show a new version, and the next version's manifest may
        have been cleaned up already, so it takes both.
        """
        return (
            stamp.manifest is not None
            and not self.database.manifest_stamp(LOG, stamp.version + 1)
            and self.stamp(stamp.version) == stamp
        )

    def commits_and_catalog(self, since: int | None) -> list[Row]:
        """Return the commits' and the catalog's rows from a version on. With None, the catalog and the last commit."""
        self.is_current = self.is_current or formats.is_current(self.database, self._table)
        if since is not None:
            wanted = (col("seq") >= since) & col("key").isin([COMMIT, CATALOG])
            return as_rows(self._stored(wanted, Row._fields))
        commits = select(self._table, col("kind") == COMMIT, ["seq", "status"])
        if not (newest := self.database.read(commits.order_by([("seq", "desc")]).limit(1).to_list)):
            return []
        last = Row(COMMIT, COMMIT, None, **newest[0])
        catalog = as_rows(self._stored(col("key") == CATALOG, Row._fields))
        return [*(row for row in catalog if row.seq <= last.seq), last]

    def commit(self, version: int, column: str) -> pl.Series:
        """Return a column of a commit's own row, which is empty if there is no such commit."""
        seq = col("seq")
        if self.database.read(partial(self._table.count_rows, _IS_A_COMMIT)) < _MOST_LISTED:
            seq += 0  # This keeps Lance off the index of `seq`, which lists every row of an import.
        return self._stored((col("kind") == COMMIT) & (seq == version), [column])[column]

    def last_of_earlier_formats(self, version: int) -> int:
        """Return the last version that a format before 3 wrote, known by a commit row that names no format."""
        if not self._began_earlier:
            return 0
        if self._last_earlier is None:
            marked = (col("kind") == COMMIT) & (col("source_version") != "")
            if (found := self._stored(marked, ["seq"])).is_empty():
                return version
            self._last_earlier = cast(int, found["seq"].min()) - 1
        return self._last_earlier

    def frame(self, wanted: Wanted, columns: Sequence[str], erasing: range) -> pl.DataFrame:
        # A long list is quicker to apply after reading, and old rows get some columns only then.
        later = [
            name
            for name, values in wanted.one_of.items()
            if len(values) > _MOST_LISTED or (name in ADDED and self._began_earlier)
        ]
        found = self._read(wanted.where(later), list(dict.fromkeys([*columns, *later])), erasing)
        kept = [pl.col(name).is_in(pl.Series(wanted.one_of[name]).implode()) for name in later]
        return found.filter(kept).select(columns) if later else found

    def lookup(
        self, version: int, column: str, values: Sequence[str], erasing: range
    ) -> Sequence[Row]:
        """Return the rows with one of a few values in an indexed column. The table must have reached `version`."""
        if column == "key" and not (values := self._keys.maybe_present(values, version)):
            return ()
        # A case is read again for each of its writes.
        read = self._recent if len(values) == 1 and not erasing else self._lookup
        return read(version, column, tuple(values), erasing)

    def forget_lookups(self) -> None:
        self._recent.cache_clear()

    def listed(self, versions: range) -> pl.Series:
        """Return the numbers of the rows that the erasures of these versions take."""
        within = (col("seq") >= versions.start) & (col("seq") < versions.stop)
        lists = self._stored((col("kind") == LISTED) & within, ["body"])["body"].drop_nulls()
        return pl.Series([n for body in lists for n in json.loads(body)], dtype=pl.Int64)

    def slices(self, after: int, until: int) -> Iterator[Expr]:
        """Yield filters that take the rows of these commits in order, some at a time."""
        sizes = self._stored(Wanted(after, until, {}).where(), ["seq"])["seq"].value_counts()
        for run in _runs_of_commits(sizes.sort("seq")):
            commits = (col("seq") >= run["seq"][0]) & (col("seq") <= run["seq"][-1])
            yield from (commits & places for places in _slices_of(run["count"][0]))

    def whole(self, where: Expr, erasing: range) -> pl.DataFrame:
        """Return every stored column of some rows, in order."""
        return self._unerased(where, SCHEMA.names, erasing).sort("seq", "pos")

    def has_rows_after(self, version: int) -> bool:
        return not self._stored(col("seq") > version, ["seq"]).is_empty()

    def add(self, rows: pa.Table | pa.RecordBatchReader) -> int | None:
        """Write whole commits. Return the table's new version, or None if a commit's number was taken."""
        with self.database.errors("write to"):
            self._upgrade()
            if not self.database.is_local:
                return self._add_if_first(rows)
            # Locally, the write lock has kept the head still.
            if isinstance(rows, pa.Table):
                return int(self._table.add(rows, write_parallelism=1).version)
            return self.database.stream(self._table, rows)

    def erase(self, numbers: pl.Series) -> None:
        """Null the content of these rows, and delete every file that held it."""
        numbers = numbers.unique().sort()
        with self.database.errors("erase from"):
            self._upgrade()
            for start in range(0, len(numbers), _MOST_LISTED):
                part = numbers[start : start + _MOST_LISTED].to_list()
                listed = (col("seq") * 2**32 + col("pos")).isin(part)
                self._table.update(where=listed, values=dict.fromkeys(_ERASED))
            self.database.purge(self._table)

    def tidy(self) -> None:
        self.database.tidy(self._table, INDEXES)

    def _add_if_first(self, rows: pa.Table | pa.RecordBatchReader) -> int | None:
        # Only the unindexed plan records the inserted key, by which Lance sees a race.
        merge = self._table.merge_insert("seq").use_index(False)
        try:
            result = merge.when_not_matched_insert_all().execute(rows)
        except RuntimeError as error:
            if "Too many concurrent writers" in str(error):  # Lance gave up; the writer goes on.
                return None
            raise
        return int(result.version) if result.num_inserted_rows else None

    def _upgrade(self) -> None:
        if not self.is_current:
            formats.upgrade(self._table)
            self.is_current = True

    @cached_property
    def _began_earlier(self) -> bool:
        """Whether the log may have rows of format 1 or 2, whose commits name no format."""
        return not self.is_current or self.commit(1, "source_version").has_nulls()

    def _lookup(
        self, version: int, column: str, values: Sequence[str], erasing: range
    ) -> list[Row]:
        """Apply the version after reading: intersecting two indexes costs more than it saves."""
        where = col(column) == values[0] if len(values) == 1 else col(column).isin(list(values))
        return [r for r in as_rows(self._read(where, Row._fields, erasing)) if r.seq <= version]

    def _read(self, where: Expr, columns: Sequence[str], erasing: range) -> pl.DataFrame:
        """Return rows as format 3 has them, whichever format wrote them."""
        read = partial(self._unerased, where, erasing=erasing)
        return upgraded(read, columns) if self._began_earlier else read(columns)

    def _unerased(self, where: Expr, columns: Sequence[str], erasing: range) -> pl.DataFrame:
        """Read rows, hiding the content of those listed for erasure even while it is still on disk."""
        if not (erasing and (hidden := [name for name in columns if name in _ERASED])):
            return self._stored(where, columns)
        rows = self._stored(where, list(dict.fromkeys([*columns, "seq", "pos"])))
        stays = ~number().is_in(self._unnulled(erasing).implode())
        return rows.with_columns(pl.when(stays).then(name) for name in hidden).select(columns)

    def _stored(self, where: Expr, columns: Sequence[str]) -> pl.DataFrame:
        """Read rows as stored. The columns that an earlier format's log lacks until its first write are null."""
        lacking = [] if self.is_current else [name for name in columns if name in ADDED]
        present = [name for name in columns if name not in lacking]
        rows = to_frame(self.database.read(select(self._table, where, present).to_arrow))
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
