"""The history table: each signal with its decision and outcome, ready to filter."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_

import polars as pl
from lancedb.expr import Expr, col
from pydantic import NonNegativeInt

from trackrecord.errors import StoreError
from trackrecord.memory.database import BITMAP, BTREE, Table, select, to_frame
from trackrecord.memory.derive import SCHEMA, derive
from trackrecord.memory.derived import Derived
from trackrecord.memory.log import Log
from trackrecord.outcomes.grading import Comparisons
from trackrecord.record import Record, Time

_INDEXES = {"source": BITMAP, "correct": BITMAP, "domain": BITMAP, "case_id": BTREE}


class Selection(Record):
    """Which rows of history to read. What is left unset selects everything."""

    sources: tuple[str, ...] | None = None
    others_than: str | None = None
    correct: bool | None = None
    domains: tuple[str, ...] | None = None
    schema_id: str | None = None
    case_ids: tuple[str, ...] | None = None
    case_span: tuple[str, str] | None = None
    since: Time | None = None
    until: Time | None = None
    version: NonNegativeInt | None = None
    decided: bool | None = None
    action: str | None = None
    pending: bool | None = None
    resolved_after: int | None = None
    """A store version. 0 selects every resolved case."""
    resolved_by: int | None = None
    known_by: Time | None = None
    """Leaves out outcomes dated later."""
    from_position: int | None = None
    before_position: int | None = None
    except_case: str | None = None
    touched_after: int | None = None
    visible_to: str | None = None
    """A source, which may see others' signals only once their case is resolved."""
    rows: str = "current"
    """`current`: each source's last word. `training`: its last before the outcome. Or `all`."""

    def but(self, **changes: object) -> "Selection":
        return self.model_copy(update=changes)

    def where(self) -> Expr | None:
        tests: dict[str, Callable[..., Expr | None]] = {
            "sources": lambda names: col("source").isin(list(names)),
            "others_than": lambda name: col("source") != name,
            "correct": lambda grade: col("correct") == grade,
            "domains": lambda names: col("domain").isin(list(names)),
            "schema_id": lambda name: col("schema_id") == name,
            "case_ids": lambda ids: col("case_id").isin(list(ids)),
            "case_span": lambda ends: (col("case_id") >= ends[0]) & (col("case_id") <= ends[1]),
            "since": lambda moment: col("at") >= moment,
            "until": lambda moment: col("at") < moment,
            "decided": lambda flag: (col("action") != "") if flag else None,
            "action": lambda name: col("action") == name,
            "pending": lambda flag: (col("resolved_in") == 0) if flag else None,
            "resolved_after": lambda version: col("resolved_in") > version,
            "from_position": lambda position: col("position") >= position,
            "before_position": lambda position: col("position") < position,
            "resolved_by": lambda version: col("resolved_in") <= version,
            "known_by": lambda moment: col("resolved_at_or_epoch") <= moment,
            "except_case": lambda case_id: col("case_id") != case_id,
            "touched_after": lambda version: col("touched_in") > version,
            "visible_to": lambda name: (col("source") == name) | (col("resolved_in") > 0),
            "rows": {"current": ~col("superseded"), "training": col("trains")}.get,
        }
        chosen = (test(v) for name, test in tests.items() if (v := getattr(self, name)) is not None)
        clauses = [clause for clause in chosen if clause is not None]
        return reduce(and_, clauses) if clauses else None


class History:
    def __init__(self, log: Log, comparisons: Callable[[int], Comparisons]) -> None:
        """`comparisons` gives the resolvers in force at a version."""
        self.derived = Derived(
            log, "history", SCHEMA, lambda rows, v: derive(rows, comparisons(v)), _INDEXES
        )
        self._read = log.database.read

    def frame(self, selection: Selection, columns: Sequence[str]) -> pl.DataFrame:
        """In no order."""
        return to_frame(
            self._read(
                lambda: select(self._table(selection), selection.where(), columns).to_arrow()
            )
        )

    def page(
        self,
        selection: Selection,
        columns: Sequence[str],
        limit: int | None,
        offset: int = 0,
        oldest_first: bool = False,
    ) -> pl.DataFrame:
        """In the order stored. Orders row ids first: sorting whole rows is ten times slower."""
        if limit is None:
            rows = self.frame(selection, ["row", *columns])
            return rows.sort("row", descending=not oldest_first).slice(offset).select(columns)

        def chosen(table: Table) -> pl.DataFrame:
            query = select(table, selection.where(), ["row"]).with_row_id(True)
            query = query.order_by([("row", "asc" if oldest_first else "desc")])
            return to_frame(query.limit(offset + limit + 1).to_arrow()).slice(offset, limit)

        return self._take(selection, columns, chosen)

    def pick(
        self,
        selection: Selection,
        columns: Sequence[str],
        by: Sequence[str],
        choose: Callable[[pl.DataFrame], pl.DataFrame],
    ) -> pl.DataFrame:
        """The rows that `choose` keeps and orders, having seen only their columns `by`."""

        def chosen(table: Table) -> pl.DataFrame:
            query = select(table, selection.where(), ["row", *by]).with_row_id(True)
            return choose(to_frame(query.to_arrow()))

        return self._take(selection, columns, chosen)

    def _take(
        self, selection: Selection, columns: Sequence[str], chosen: Callable[[Table], pl.DataFrame]
    ) -> pl.DataFrame:
        def read() -> pl.DataFrame:
            table = self._table(selection)
            if (order := chosen(table).select("row", "_rowid")).is_empty():
                return to_frame(SCHEMA.empty_table()).select(columns)
            taken = table.take_row_ids(order["_rowid"].to_list()).select(["row", *columns])
            rows = order.join(to_frame(taken.to_arrow()), on="row", maintain_order="left")
            if len(rows) != len(order):
                raise StoreError("history was rewritten during the read; try again")
            return rows.select(columns)

        return self._read(read)

    def _table(self, selection: Selection) -> Table:
        return self.derived.table(selection.version)


def sources_by_arrival(rows: pl.DataFrame) -> list[str]:
    """From history's `row` and `source`. In this order, a new source moves no other."""
    return rows.group_by("source").agg(pl.min("row")).sort("row")["source"].to_list()
