"""The log: one append-only LanceDB table, and the truth of a store."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import cast

import polars as pl
import pyarrow as pa
from lancedb.expr import Expr, col

from trackrecord.errors import Conflict, NotFound, StoreError
from trackrecord.memory.chain import COMMIT, Link, seal
from trackrecord.memory.database import BITMAP, BTREE, Database, select, to_arrow, to_frame
from trackrecord.memory.key_filter import KeyFilter
from trackrecord.memory.rows import CATALOG, CONTENT, FORMAT, FORMAT_KEY, SCHEMA, Row, Run, as_rows

NAME = "log"
INDEXES = {"seq": BTREE, "key": BTREE, "subject": BTREE, "kind": BITMAP}
_SLICE = 250_000
_MOST_LISTED = 20_000

Keys = Sequence[str] | pl.Series


@dataclass(frozen=True)
class Head:
    """The newest commit, and the catalog as of it."""

    version: int = 0
    hash: str = ""
    catalog: tuple[Row, ...] = ()


class Log:
    def __init__(self, database: Database, create: bool = True) -> None:
        self.database = database
        table = database.open(NAME)
        if table is None and not create:
            remedy = "make one with `trackrecord import`, or name another with --store"
            raise NotFound(f"there is no store at {database.address}; {remedy}", "store")
        self.table = database.create(NAME, SCHEMA) if table is None else table
        self._check_format()
        self._head, self._seen = Head(), -1
        self._looks = self._answered = 0
        self._following = threading.Lock()
        self._keys = KeyFilter(self.database, self.table)

    def head(self) -> Head:
        """As of now, whichever process wrote last."""
        asked_after = self._looks
        with self._following:
            # A look that began after this call did serves it as well.
            if self._answered <= asked_after:
                self._looks += 1
                seen = self.database.read(lambda: self.table.version)
                if seen != self._seen:
                    self._head, self._seen = self._follow(self._head), seen
                self._answered = self._looks
            return self._head

    def pin(self, version: int | None) -> int:
        """The version to read at: the one asked for, which must exist, or else the newest."""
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
        """Rows up to `version`, in no order. `between` bounds the key, and `key=[...]` lists it."""
        where = col("seq") <= version
        if after:
            where &= col("seq") > after
        if between:
            where &= (col("key") >= between[0]) & (col("key") <= between[1])
        if kinds is not None:
            where &= col("kind").isin(list(kinds))
        # A long list is quicker to apply after reading than as a filter.
        long = {name: values for name, values in one_of.items() if len(values) > _MOST_LISTED}
        for name in one_of.keys() - long.keys():
            where &= col(name).isin(list(one_of[name]))
        found = self._read(where, list(dict.fromkeys([*columns, *long])))
        wanted = [pl.col(name).is_in(pl.Series(long[name]).implode()) for name in long]
        return found.filter(wanted).select(columns) if long else found

    def rows(
        self,
        version: int,
        kinds: Collection[str] | None = None,
        *,
        after: int = 0,
        **one_of: Keys,
    ) -> list[Row]:
        """As `frame`, in the order written."""
        return as_rows(self.frame(version, kinds, Row._fields, after=after, between=None, **one_of))

    def lookup(self, version: int, column: str, values: Sequence[str]) -> list[Row]:
        """The rows with one of a few values in an indexed column, in the order written.

        The version is applied afterwards: intersecting two indexes costs more than it saves.
        """
        if column == "key" and not (values := self._keys.maybe_present(values, version)):
            return []
        where = col(column) == values[0] if len(values) == 1 else col(column).isin(list(values))
        return [row for row in as_rows(self._read(where, Row._fields)) if row.seq <= version]

    def last(self, version: int, key: str, kind: str) -> Row | None:
        """The newest row of a kind under a key, without reading the bodies of the others."""
        if not (seq := self.frame(version, [kind], ["seq"], key=[key])["seq"].max()):
            return None
        return self.rows(version, [kind], after=cast(int, seq) - 1, key=[key])[-1]

    def erase(self, numbers: Sequence[int]) -> None:
        """Null the content of these rows, and delete every file that held it."""
        blank = dict.fromkeys((*CONTENT, "salt"))
        with (
            self.database.lock("tidy"),
            self.database.lock("write"),
            self.database.errors("erase from"),
        ):
            for start in range(0, len(numbers), _MOST_LISTED):
                listed = (col("seq") * 2**32 + col("pos")).isin(
                    list(numbers[start : start + _MOST_LISTED])
                )
                self.table.update(where=listed, values=blank)
            self.database.purge(self.table)

    def copy_to(self, target: Database) -> int:
        """Copy the log as it is now, in one step that others' writes do not disturb."""
        if target.open(NAME) is not None:
            raise Conflict(f"{target.address} already holds a store; name an empty place")
        version = self.head().version
        batches = (
            b for rows in self.in_order(version) for b in to_arrow(rows, SCHEMA).to_batches()
        )
        table = target.create(NAME, SCHEMA)
        with target.lock("write"), target.errors("write to"):
            table.add(pa.RecordBatchReader.from_batches(SCHEMA, batches), write_parallelism=1)
        target.tidy(table, INDEXES)
        return version

    def in_order(self, version: int) -> Iterator[pl.DataFrame]:
        """Every stored column of every row up to `version`, a slice at a time."""
        seqs = self.frame(version, None, ["seq"])["seq"].value_counts().sort("seq")
        large = pl.col("count") > _SLICE
        runs = pl.struct(a=pl.col("count").cum_sum() // _SLICE, b=large * pl.col("seq")).rle_id()
        for _, run in seqs.group_by(runs.alias("run"), maintain_order=True):
            commits = (col("seq") >= run["seq"][0]) & (col("seq") <= run["seq"][-1])
            starts = range(0, run["count"][0], _SLICE)
            for start in starts:
                where = commits & (col("pos") >= start) if start else commits
                where = where if start == starts[-1] else where & (col("pos") < start + _SLICE)
                yield self._read(where, SCHEMA.names).sort("seq", "pos")

    def append(
        self, runs: Sequence[Run], catalog: Iterable[Row], head: Head, now: datetime
    ) -> bool:
        """Commit after `head`, durably. False means that another writer got there first."""
        seq, link = head.version + 1, Link(head.hash)
        sealed = seal(runs, seq, now, link)
        if is_small := sum(map(len, runs)) < _SLICE:
            data = pa.concat_tables(sealed).combine_chunks()
        else:
            data = pa.RecordBatchReader.from_batches(
                SCHEMA, (batch for part in sealed for batch in part.to_batches())
            )
        with self.database.errors("write to"):
            if self.database.is_local:  # The write lock has kept `head` the newest.
                result = self.table.add(data, write_parallelism=1)
            else:
                # Only the unindexed plan records the inserted key, by which Lance sees a race.
                merge = self.table.merge_insert("seq").use_index(False)
                result = merge.when_not_matched_insert_all().execute(data)
                if not result.num_inserted_rows:
                    return False
        with self._following:
            if result.version == self._seen + 1 and self._head == head:
                self._head = Head(seq, link.hash, (*head.catalog, *catalog))
                self._seen = result.version
        if is_small:
            self._keys.committed(data["key"], seq)
        return True

    def _follow(self, known: Head) -> Head:
        commits = col("kind") == COMMIT
        if known.version:  # On opening, this would read the whole index on `seq` to no purpose.
            commits &= col("seq") > known.version
        query = select(self.table, commits, ["seq", "status"]).order_by([("seq", "desc")]).limit(1)
        if not (newest := self.database.read(query.to_list)):
            return known
        version = newest[0]["seq"]
        if known.version:
            catalog = [*known.catalog, *self.rows(version, after=known.version, key=[CATALOG])]
        else:
            catalog = self.lookup(version, "key", [CATALOG])
        return Head(version, newest[0]["status"], tuple(catalog))

    def _read(self, where: Expr, columns: Sequence[str]) -> pl.DataFrame:
        return to_frame(self.database.read(select(self.table, where, columns).to_arrow))

    def _check_format(self) -> None:
        found = (self.database.read(lambda: self.table.schema).metadata or {}).get(FORMAT_KEY)
        if found is None:
            raise StoreError(f"{self.database.address} has a table `log` that is not a store's")
        if int(found) > FORMAT:
            raise StoreError(
                f"the store {self.database.address} has format {int(found)}, and this release "
                f"reads up to {FORMAT}; upgrade trackrecord. The store was not touched"
            )
