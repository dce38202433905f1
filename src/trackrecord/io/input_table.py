"""Rows on their way in, and the problems found in them."""

from collections.abc import Sequence
from copy import copy

import polars as pl

from trackrecord.io.sheet import LINE, Fault

PROBLEM_COLUMNS = dict.fromkeys(
    ("file", "case_id", "source", "field", "reason", "offered"), pl.String
)


class InputTable:
    def __init__(self, name: str, rows: pl.DataFrame) -> None:
        self.name, self.rows = name, rows
        self.notes: list[str] = []
        self.is_of_a_tool = False
        self.scores_answers = False
        """Whether its scores are each of a row's answer, and not of the whole case."""
        self.is_numbered = False
        """Whether its ids only count its rows."""
        self.marks_gaps_with: set[str] = set()
        """The words, such as NA, that it has among numbers or times."""
        self.unread = 0
        """The cells that were to be read as numbers, and hold none."""
        self._problems: list[pl.DataFrame] = []

    def has(self, column: str) -> bool:
        return column in self.rows.columns

    def copy(self) -> "InputTable":
        twin = copy(self)
        twin.notes, twin._problems = list(self.notes), list(self._problems)  # noqa: SLF001
        return twin

    def part(self, where: pl.Series) -> "InputTable":
        """Return some of the rows. Their notes and problems are this table's."""
        part = copy(self)
        part.rows = self.rows.filter(where)
        return part

    def set(self, **columns: pl.Expr | pl.Series) -> None:
        self.rows = self.rows.with_columns(**columns)

    def column(self, name: str, kind: pl.DataType | type[pl.DataType] = pl.String) -> pl.Expr:
        """Return the column, or nulls if the table lacks it."""
        return pl.col(name) if self.has(name) else pl.repeat(None, pl.len(), dtype=kind).alias(name)

    def reject(
        self, where: pl.Expr, field: str, fault: str | pl.Expr, costs: Sequence[str] = ()
    ) -> None:
        """Record a problem in each matching row, and blank the columns it `costs`, or drop the row."""
        bad = self.rows.select(where.fill_null(False).alias("bad")).to_series()
        if not bad.any():
            return
        value = self.column(field).cast(pl.String).str.head(60).fill_null("")
        of = pl.format(" ({})", self.column("source")) if self.has("__wide__") else pl.lit("")
        place = pl.concat_str(pl.lit(" in row "), LINE, of, pl.lit(f" of {self.name} "))
        fault = pl.lit(fault) if isinstance(fault, str) else fault
        offered = [self.column(name) for name in dict.fromkeys(("answer", "confidence", field))]
        self._problems.append(
            self.rows.filter(bad).select(
                LINE,
                file=pl.lit(self.name),
                case_id=pl.col("case_id"),
                source=self.column("source"),
                field=pl.lit(field),
                reason=pl.concat_str(
                    pl.format(f"{field} {{}}", value).str.strip_chars_end(), place, fault
                ),
                offered=pl.struct(offered).struct.json_encode().str.head(2000),
            )
        )
        if costs:
            kept = (pl.when(~bad).then(name) for name in costs if self.has(name))
            self.rows = self.rows.with_columns(kept)
        else:
            self.rows = self.rows.filter(~bad)

    def add_faults(self, faults: Sequence[Fault]) -> None:
        """Record the problems that a reader found before there were rows."""
        if faults:
            found = pl.DataFrame(faults, ["field", "reason"], orient="row").with_columns(
                file=pl.lit(self.name)
            )
            nothing = (
                self.rows.select(LINE)
                .clear()
                .with_columns(
                    **{name: pl.lit(None, kind) for name, kind in PROBLEM_COLUMNS.items()}
                )
            )
            self._problems.append(pl.concat([nothing, found], how="diagonal"))

    @property
    def problems(self) -> pl.DataFrame:
        if not self._problems:
            return pl.DataFrame(schema=PROBLEM_COLUMNS)
        return (
            pl.concat(self._problems)
            .sort(LINE, maintain_order=True)
            .drop(LINE)
            .unique(maintain_order=True)
        )
