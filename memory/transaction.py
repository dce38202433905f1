"""What a write sees and adds, before it is committed."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

import polars as pl

from trackrecord.memory.casefile import CaseFile
from trackrecord.memory.catalog import Catalog, catalog_of
from trackrecord.memory.log import Head, Keys, Log
from trackrecord.memory.rows import CATALOG, Row, Run, as_frame, as_rows, completed


class Transaction:
    """The store at one version, plus the rows staged on top of it. Unused, it is a snapshot."""

    def __init__(self, log: Log, head: Head, now: datetime) -> None:
        self.log, self.head, self.now = log, head, now
        self.version = head.version
        self.staged: list[Row | pl.DataFrame] = []
        self.size = 0
        self._bulk: list[pl.DataFrame] = []
        self._by_key: dict[str, list[Row]] = {CATALOG: list(head.catalog)}
        self._catalog: Catalog | None = None

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None:
            self._catalog = catalog_of(tuple(self._by_key[CATALOG]))
        return self._catalog

    def rows(self, key: str, *kinds: str) -> list[Row]:
        self.fetch([key])
        return [row for row in self._by_key[key] if row.kind in kinds]

    def case(self, case_id: str) -> CaseFile:
        self.fetch([case_id])
        return CaseFile(case_id, self._by_key[case_id])

    def fetch(self, keys: Iterable[str]) -> None:
        """Read the rows of many keys in one query."""
        missing = [key for key in dict.fromkeys(keys) if key not in self._by_key]
        if not missing:
            return
        found = self.log.lookup(self.version, "key", missing)
        for frame in self._bulk:
            found += as_rows(frame.filter(pl.col("key").is_in(missing)))
        self._by_key.update({key: [] for key in missing})
        for row in found:
            self._by_key[row.key].append(row)

    def about(self, subject: str, kind: str) -> list[Row]:
        """The rows of one kind with this subject, whatever their key."""
        staged = (row for row in self.staged if isinstance(row, Row) and row.subject == subject)
        rows = [*self.log.lookup(self.version, "subject", [subject]), *staged]
        return [row for row in rows if row.kind == kind]

    def frame(
        self, kinds: Collection[str], columns: Sequence[str], keys: Keys | None = None
    ) -> pl.DataFrame:
        """The stored and the staged rows of these kinds, under `keys` or under any key."""
        listed = {} if keys is None else {"key": keys}
        stored = self.log.frame(self.version, kinds, columns, after=0, between=None, **listed)
        frames = (as_frame(run) if isinstance(run, list) else run for run in self._runs())
        wanted = pl.col("kind").is_in(list(kinds))
        if keys is not None:
            wanted &= pl.col("key").is_in(pl.Series(keys, dtype=pl.String).implode())
        return pl.concat([stored, *(f.filter(wanted).select(columns) for f in frames)])

    def add(self, row: Row) -> Row:
        self.fetch([row.key])
        row = row._replace(seq=self.version + 1, pos=self.size, recorded_at=self.now)
        self._by_key[row.key].append(row)
        self.staged.append(row)
        self.size += 1
        if row.key == CATALOG:
            self._catalog = None
        return row

    def add_frame(self, frame: pl.DataFrame) -> None:
        """Stage many rows at once, outside the catalog. Missing columns are null."""
        if frame.is_empty():
            return
        place = pl.int_range(self.size, self.size + len(frame))
        frame = completed(frame).with_columns(seq=pl.lit(self.version + 1, pl.Int64), pos=place)
        if fetched := [key for key in self._by_key if key != CATALOG]:
            for row in as_rows(frame.filter(pl.col("key").is_in(fetched))):
                self._by_key[row.key].append(row)
        self.staged.append(frame)
        self._bulk.append(frame)
        self.size += len(frame)

    def roll_back(self, kept: int) -> None:
        """Unstage all but the first `kept` additions."""
        if kept == len(self.staged):
            return
        dropped, self.staged = self.staged[kept:], self.staged[:kept]
        self.size -= sum(1 if isinstance(part, Row) else len(part) for part in dropped)
        self._bulk = [part for part in self.staged if isinstance(part, pl.DataFrame)]
        for rows in self._by_key.values():
            rows[:] = [row for row in rows if row.seq <= self.version or row.pos < self.size]
        self._catalog = None

    def commit(self) -> bool:
        catalog = self._by_key[CATALOG][len(self.head.catalog) :]
        return not self.staged or self.log.append(self._runs(), catalog, self.head, self.now)

    def _runs(self) -> list[Run]:
        """All that is staged, in order."""
        runs: list[Run] = []
        for part in self.staged:
            if isinstance(part, Row) and runs and isinstance(runs[-1], list):
                runs[-1].append(part)
            else:
                runs.append([part] if isinstance(part, Row) else part)
        return runs
