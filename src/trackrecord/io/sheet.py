"""A table as it was read, before any column has a role."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any, NamedTuple

import polars as pl

from trackrecord.errors import Invalid

LINE = "__line__"
"""The number that a spreadsheet or editor shows for the row."""
SPILL = "__spill__"
"""What a row has beyond the header's last cell."""
MAX_COLUMNS = 2000
MAX_ROWS = 30_000_000
MAX_CELLS = 20_000_000
"""The limit for a workbook or JSON, which are read a cell at a time."""


class Run(NamedTuple):
    """One evaluation by a tool."""

    source: str
    task: str
    when: str


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: pl.DataFrame
    description: str
    separator: str | None = None
    notes: tuple[str, ...] = ()
    is_of_a_tool: bool = False
    """Whether a reader named its columns, so that their roles are not in doubt."""
    run: Run | None = None

    @property
    def columns(self) -> list[str]:
        return [column for column in self.rows.columns if column not in (LINE, SPILL)]


def of_frame(frame: pl.DataFrame, name: str, description: str = "a frame", **more: Any) -> Sheet:
    return Sheet(name, frame.with_row_index(LINE, 1), description, **more)


def of_records(
    records: Sequence[Mapping[str, Any]], name: str, description: str, **more: Any
) -> Sheet:
    names = dict.fromkeys(key for record in records for key in record)
    check_size(name, len(records), len(names), MAX_CELLS)
    columns = {str(key): as_texts([record.get(key) for record in records]) for key in names}
    return of_frame(pl.DataFrame(columns), name, description, **more)


def check_size(name: str, rows: int, columns: int, most_cells: int = 20 * MAX_ROWS) -> None:
    sizes = (
        ("columns", columns, MAX_COLUMNS),
        ("rows", rows, MAX_ROWS),
        ("cells", rows * columns, most_cells),
    )
    for what, size, most in sizes:
        if size > most:
            raise Invalid(f"{name} has {size:,} {what} or more; the limit is {most:,}", "file")


def as_texts(values: Sequence[Any]) -> pl.Series:
    """Return values of any mix of types as texts, each spelt as it would be in a column of its own type."""
    reals = pl.Series([value for value in values if type(value) is float], dtype=pl.Float64)
    spelt = iter(reals_as_text(reals))
    texts = [
        v if type(v) is str else next(spelt) if type(v) is float else _spelt(v) for v in values
    ]
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeError as error:
        raise Invalid(f"a value is not valid Unicode: {error}", "file") from None


def reals_as_text(reals: pl.Series) -> pl.Series:
    return reals.fill_nan(None).cast(pl.String).str.strip_suffix(".0")


def _spelt(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return str(value)
