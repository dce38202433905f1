"""The rows that a write sees and adds, before it is committed."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from operator import attrgetter

import polars as pl

from trackrecord.store.log.bulk import Bulk, Run
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.log.head import Head
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import CATALOG, Row, as_frame, as_rows, completed
from trackrecord.store.log.wanted import Keys

_MOST_IN_MEMORY = 1_200_000


class Staging:
    """The store at one version, plus the rows staged on top of it. Unused, it is a snapshot.

    Every read gives both, and only the rows that were asked for.
    """

    def __init__(self, log: Log, head: Head, now: datetime) -> None:
        self.log, self.head, self.now = log, head, now
        self.version = head.version
        self.catalog: Catalog = head.catalog
        self.staged: list[Row | Bulk] = []
        self.size = 0
        self.sees_undone = False
        """Whether `frame` gives the rows that were taken back, as an erasure needs."""
        self._bulk: list[Bulk] = []
        self._by_key: dict[str, list[Row]] = {}
        self._unread: dict[str, list[Row]] = {}
        """The staged rows of keys that have not been fetched."""

    def rows(self, key: str, *kinds: str) -> list[Row]:
        self.fetch([key])
        return [row for row in self._by_key[key] if row.kind in kinds]

    def fetch(self, keys: Iterable[str]) -> None:
        """Read the rows of many keys in one query."""
        missing = [key for key in dict.fromkeys(keys) if key not in self._by_key]
        if not missing:
            return
        found = self.log.lookup(self.version, "key", missing)
        found += [row for key in missing for row in self._unread.pop(key, ())]
        for bulk in self._bulk:
            found += as_rows(bulk.rows().filter(pl.col("key").is_in(missing)))
        self._by_key.update({key: [] for key in missing})
        for row in sorted(found, key=attrgetter("seq", "pos")) if self._bulk else found:
            self._by_key[row.key].append(row)

    def about(self, subject: str, kind: str) -> list[Row]:
        """Return the rows of one kind with this subject, whatever their key."""
        rows = self.log.lookup(self.version, "subject", [subject])
        for part in self.staged:
            rows += (
                [part]
                if isinstance(part, Row)
                else as_rows(part.rows([kind]).filter(subject=subject))
            )
        return [row for row in rows if row.kind == kind and row.subject == subject]

    def frame(
        self, kinds: Collection[str], columns: Sequence[str], *, after: int = 0, **one_of: Keys
    ) -> pl.DataFrame:
        """Return the rows that `Log.frame` selects, followed by the staged ones that match."""
        if self.sees_undone:
            stored = self.log.frame_with_undone(self.version, kinds, columns, after, None, one_of)
        else:
            stored = self.log.frame(
                self.version, kinds, columns, after=after, between=None, **one_of
            )
        wanted = [
            pl.col(name).is_in(pl.Series(values, dtype=pl.String).implode())
            for name, values in (one_of | {"kind": list(kinds)}).items()
        ]
        if not (self.staged and all(map(len, one_of.values()))):
            return stored
        read = list(dict.fromkeys([*columns, *one_of, "kind"]))
        staged = (
            as_frame(run, read) if isinstance(run, list) else run.rows(kinds, read)
            for run in self._runs()
        )
        return pl.concat([stored, *(rows.filter(wanted).select(columns) for rows in staged)])

    def has_erased_since(self, version: int) -> bool:
        """Whether an erasure began after `version`, so that what was read then must not be written back."""
        return any(row.seq > version for row in self.catalog.rows("erasure_begun"))

    def add(self, row: Row) -> Row:
        row = row._replace(seq=self.version + 1, pos=self.size, recorded_at=self.now)
        if row.key == CATALOG:
            self.catalog = self.catalog.plus([row])
        elif row.key in self._by_key:
            self._by_key[row.key].append(row)
        else:
            self._unread.setdefault(row.key, []).append(row)
        self.staged.append(row)
        self.size += 1
        return row

    def add_frame(self, frame: pl.DataFrame) -> None:
        """Stage many rows at once, outside the catalog. Missing columns are null."""
        if frame.is_empty():
            return
        frame = completed(frame).with_columns(
            seq=pl.lit(self.version + 1, pl.Int64),
            pos=pl.int_range(self.size, self.size + len(frame)),
            recorded_at=pl.lit(self.now),
        )
        if self._by_key:
            for row in as_rows(frame.filter(pl.col("key").is_in(list(self._by_key)))):
                self._by_key[row.key].append(row)
        self.staged.append(bulk := Bulk(frame))
        self._bulk.append(bulk)
        if self.size + len(frame) > _MOST_IN_MEMORY:
            database = self.log.database
            with database.errors("write to"):
                bulk.set_aside(database.folder if database.is_local else None)
        self.size += len(frame)

    def roll_back(self, kept: int) -> None:
        """Unstage all but the first `kept` additions."""
        if kept == len(self.staged):
            return
        dropped, self.staged = self.staged[kept:], self.staged[:kept]
        self.size -= sum(1 if isinstance(part, Row) else len(part) for part in dropped)
        self._bulk = [part for part in self.staged if isinstance(part, Bulk)]
        for rows in (*self._by_key.values(), *self._unread.values()):
            rows[:] = [row for row in rows if row.seq <= self.version or row.pos < self.size]
        self.catalog = self.catalog.before(((self.version + 1) << 32) + self.size)

    def commit(self) -> bool:
        """Make what is staged durable. Return False if another writer got there first."""
        return not self.staged or self.log.append(self._runs(), self.catalog, self.head, self.now)

    def _runs(self) -> list[Run]:
        """Return all that is staged, in order."""
        runs: list[Run] = []
        for part in self.staged:
            if isinstance(part, Row) and runs and isinstance(runs[-1], list):
                runs[-1].append(part)
            else:
                runs.append([part] if isinstance(part, Row) else part)
        return runs
