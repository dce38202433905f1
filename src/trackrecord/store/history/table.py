"""The history table: each signal with its decision and outcome, ready to filter.

The table holds the present. A pinned read takes from it the cases that have not changed since,
and derives the others again from the log.
"""

from collections.abc import Callable, Iterator, Sequence

import polars as pl
from lancedb.expr import Expr, col

from trackrecord.outcomes.grading import Comparisons
from trackrecord.store.history.build import history_rows
from trackrecord.store.history.columns import SCHEMA
from trackrecord.store.history.derived_table import DerivedTable
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.log import Log
from trackrecord.store.storage.database import (
    BITMAP,
    BTREE,
    Table,
    read_frame,
    read_parts,
    select,
    to_frame,
)

_INDEXES = {"source": BITMAP, "correct": BITMAP, "domain": BITMAP, "case_id": BTREE}
_FEW_CASES = 200
_NO_ROWS = to_frame(SCHEMA.empty_table())


class History:
    def __init__(self, log: Log, comparisons: Callable[[int | None], Comparisons]) -> None:
        """Set up the table. `comparisons` gives the resolvers that were active at a version."""
        self.table = DerivedTable(
            log,
            "history",
            SCHEMA,
            lambda rows, v: history_rows(
                rows,
                comparisons(v),
                log.last_of_earlier_formats(),
                log.head().catalog.at(v),
            ),
            _INDEXES,
        )
        self.comparisons, self.pin = comparisons, log.pin
        self._log = log
        self.reading = log.database.read
        """Runs a read again if upkeep takes files away under it. Whatever takes `parts` needs that."""

    def size(self) -> int:
        return int(self.reading(lambda: self.table.table().count_rows()))

    def frame(self, selection: Selection, columns: Sequence[str]) -> pl.DataFrame:
        """Return the selected rows, in no order."""

        def read() -> pl.DataFrame:
            reading = _Reading(self.table, selection, frozen=False)
            return reading.scan(_with_keys_of_text(columns))

        return self._with_texts(self.reading(read)).select(columns)

    def parts(self, selection: Selection, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield the rows of `frame`, in at least one part. They cannot have the column `text`."""
        with self._log.database.errors("read"):
            yield from _Reading(self.table, selection, frozen=True).parts(columns)

    def page(
        self,
        selection: Selection,
        columns: Sequence[str],
        limit: int | None,
        offset: int = 0,
        oldest_first: bool = False,
    ) -> pl.DataFrame:
        """Return a page of rows, by the order stored. It sorts row ids first: whole rows are ten times slower."""
        if limit is None:
            rows = self.frame(selection, ["row", *columns])
            return rows.sort("row", descending=not oldest_first).slice(offset).select(columns)
        return self._take(
            selection, columns, lambda it: it.first(offset + limit, oldest_first).slice(offset)
        )

    def pick(
        self,
        selection: Selection,
        columns: Sequence[str],
        by: Sequence[str],
        choose: Callable[[pl.DataFrame], pl.DataFrame],
    ) -> pl.DataFrame:
        """Return the rows that `choose` keeps and orders, having seen only their columns `by`."""

        def chosen(reading: _Reading) -> pl.DataFrame:
            rows = reading.scan(_with_keys_of_text(["row", *by]), with_ids=True)
            return choose(self._with_texts(rows))

        return self._take(selection, columns, chosen)

    def from_the_log(self, version: int, cases: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """Yield every row of these cases, or of all, a part at a time and at least one part."""
        yield _NO_ROWS
        for rows in self.table.from_the_log(version, cases):
            yield self._with_texts(to_frame(rows))

    def _take(
        self,
        selection: Selection,
        columns: Sequence[str],
        chosen: Callable[["_Reading"], pl.DataFrame],
    ) -> pl.DataFrame:
        def read() -> pl.DataFrame:
            reading = _Reading(self.table, selection, frozen=True)
            return reading.take(chosen(reading), _with_keys_of_text(columns))

        return self._with_texts(self.reading(read)).select(columns)

    def _with_texts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Fill in long texts. The rows of a case share one copy."""
        if "text" not in rows.columns or not rows["long_text"].any():
            return rows
        ids = rows.filter("long_text")["case_id"].unique()
        cases = self._log.frame(
            self._log.head().version, ["case"], ["seq", "pos", "key", "text"], key=ids
        )
        texts = (
            cases.drop_nulls()
            .sort("seq", "pos")
            .unique("key", keep="last")
            .select(case_id="key", whole="text")
        )
        rows = rows.join(texts, on="case_id", how="left", maintain_order="left")
        return rows.with_columns(text=pl.when("long_text").then("whole").otherwise("text")).drop(
            "whole"
        )


class _Reading:
    """One read of the selected rows. Those that come from the table have a `_rowid`."""

    def __init__(self, derived: DerivedTable, selection: Selection, frozen: bool) -> None:
        self._derived, self._selection = derived, selection
        self._table, self._pinned = _table_for(derived, selection.version, frozen)
        self._again = _NO_ROWS

    def scan(self, columns: Sequence[str], with_ids: bool = False) -> pl.DataFrame:
        if self._pinned is None:
            return self._scan(self._selection.where(), columns, with_ids)
        kept = self._scan(self._unchanged(), columns, with_ids)
        self._derive_again(self._scan(self._changed(), ["case_id"])["case_id"])
        return pl.concat([kept, self._again.select(columns)], how="diagonal")

    def parts(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        where = self._selection.where() if self._pinned is None else self._unchanged()
        yield from read_parts(select(self._table, where, columns))
        if self._pinned is not None:
            self._derive_again(self._scan(self._changed(), ["case_id"])["case_id"])
            yield self._again.select(columns)

    def first(self, count: int, oldest_first: bool) -> pl.DataFrame:
        """Return the `row` and `_rowid` of the first `count` rows, in order."""
        if self._pinned is None:
            return _first(self._scan(self._selection.where(), ["row"], True), count, oldest_first)
        rows = self._scan(self._unchanged() | self._changed(), ["row", "touched_in"], True)
        is_changed, reach = pl.col("touched_in") > self._pinned, count
        while True:
            near = _first(rows, reach, oldest_first)
            self._derive_again(self._by_id(near.filter(is_changed), ["case_id"])["case_id"])
            again = self._again.join(near, on="row", how="semi").select("row")
            found = pl.concat([near.filter(~is_changed), again], how="diagonal")
            if len(found) >= count or reach >= len(rows):
                return _first(found, count, oldest_first)
            reach *= 8

    def take(self, order: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        wanted = list(dict.fromkeys(["row", *columns]))
        stored = self._by_id(order.drop_nulls("_rowid"), wanted)
        rows = pl.concat([stored, self._again.select(wanted)])
        return order.select("row").join(rows, on="row", maintain_order="left")

    def _unchanged(self) -> Expr:
        return self._selection.where() & (col("touched_in") <= self._pinned)

    def _changed(self) -> Expr:
        existed = self._selection.lasting().where() & (col("version") <= self._pinned)
        return existed & (col("touched_in") > self._pinned)

    def _derive_again(self, cases: pl.Series) -> None:
        if len(cases) and self._pinned is not None:
            table = self._derived.in_memory(self._pinned, tuple(cases.unique().sort()))
            self._again = to_frame(select(table, self._selection.where()).to_arrow())

    def _scan(self, where: Expr, columns: Sequence[str], with_ids: bool = False) -> pl.DataFrame:
        query = select(self._table, where, columns).with_row_id(with_ids)
        is_few = (
            self._selection.case_ids is not None and len(self._selection.case_ids) <= _FEW_CASES
        )
        return to_frame(query.to_arrow()) if is_few else read_frame(query)

    def _by_id(self, rows: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
        if rows.is_empty():
            return _NO_ROWS.select(columns)
        taken = self._table.take_row_ids(rows["_rowid"].to_list()).select(columns)
        return to_frame(taken.to_arrow()).select(columns)


def _table_for(
    derived: DerivedTable, version: int | None, frozen: bool
) -> tuple[Table, int | None]:
    """Return a table to read, and the version to go back to if it may hold later ones."""
    if version is None:
        return derived.table(frozen), None
    derived.log.pin(version)
    table, head = derived.table(frozen=True), derived.log.head()
    if head.catalog.regrades_after(version):
        return derived.in_memory(version), None
    return table, None if head.version == version else version


def _first(rows: pl.DataFrame, count: int, oldest_first: bool) -> pl.DataFrame:
    return rows.top_k(count, by="row", reverse=oldest_first).sort(
        "row", descending=not oldest_first
    )


def _with_keys_of_text(columns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*columns, *(("case_id", "long_text") if "text" in columns else ())]))


def sources_by_arrival(rows: pl.DataFrame) -> list[str]:
    """Return the sources in order of their first `row` in history, so that a new source moves no other."""
    return rows.group_by("source").agg(pl.min("row")).sort("row")["source"].to_list()
