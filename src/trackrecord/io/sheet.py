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
ORIGIN = DIGEST, SETTINGS, RUN, RUN_AT, TRUTH_AT = (
    "__digest__",
    "__settings__",
    "__run__",
    "__run_at__",
    "__truth_at__",
)
"""What a tool knows of a row: a hash of its case; one of its run's settings; a name, where several runs of a
source count side by side; and when that run and the row's truth were made, in ISO 8601."""
OF_AN_EXPORT = EXPORTED_AS, REPLACED_AFTER, ALSO_RIGHT = (
    "__signal_id__",
    "__replaced_after__",
    "__also_right__",
)
"""What an export knows of a row: its answer's id; the version that stored it, if it is undated and was replaced;
and as JSON the other answers that its truth accepts."""
SCORES = "__scores__"
"""The scores of a row, as a JSON object."""
PART_OF_AN_ID = "__part_of_an_id__"
"""Marks a hub's target data, whose `case_id` has only some of the task columns of the cases that it is about."""
HIDDEN = LINE, SPILL, SCORES, PART_OF_AN_ID, *ORIGIN, *OF_AN_EXPORT
"""The columns that no role or flag can name."""
MAX_COLUMNS = 2000
MAX_ROWS = 30_000_000
MAX_CELLS = 20_000_000
"""The limit for a workbook or JSON, which are read a cell at a time. Any file may have so many."""
_CELLS_PER_BYTE = 20
"""A larger table must take up room on disk, so that no small file exhausts the memory."""


class Fault(NamedTuple):
    field: str
    reason: str


class Padded(float):
    """A number of a JSON file that a float would spell otherwise, such as the id 1.10."""

    spelling: str


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: pl.DataFrame
    description: str
    separator: str | None = None
    notes: tuple[str, ...] = ()
    is_of_a_tool: bool = False
    """Whether a reader named its columns, so that their roles are not in doubt."""
    faults: tuple[Fault, ...] = ()
    """The rows and cells that could not be read."""

    @property
    def columns(self) -> list[str]:
        return [column for column in self.rows.columns if column not in HIDDEN]


def of_frame(frame: pl.DataFrame, name: str, description: str = "a frame", **more: Any) -> Sheet:
    return Sheet(name, frame.with_row_index(LINE, 1), description, **more)


def of_records(
    records: Sequence[Mapping[str, Any]], name: str, description: str, **more: Any
) -> Sheet:
    names = dict.fromkeys(key for record in records for key in record)
    check_size(name, len(records), len(names))
    columns = {
        _whole_characters(str(key)): as_texts([record.get(key) for record in records])
        for key in names
    }
    return of_frame(pl.DataFrame(columns), name, description, **more)


def check_size(name: str, rows: int, columns: int, cells: int = MAX_CELLS) -> None:
    sizes = (
        ("columns", columns, MAX_COLUMNS),
        ("rows", rows, MAX_ROWS),
        ("cells", rows * columns, cells),
    )
    for what, size, most in sizes:
        if size > most:
            raise Invalid(f"{name} has {size:,} {what} or more; the limit is {most:,}", "file")


def most_cells(size: int) -> int:
    """Return how many cells a text or Parquet file of so many bytes on disk may hold."""
    return min(max(MAX_CELLS, _CELLS_PER_BYTE * size), 20 * MAX_ROWS)


def as_texts(values: Sequence[Any]) -> pl.Series:
    """Return values of any mix of types as texts, each spelt as it would be in a column of its own type."""
    reals = pl.Series([value for value in values if type(value) is float], dtype=pl.Float64)
    spelt = iter(reals_as_text(reals))
    texts = [
        v if type(v) is str else next(spelt) if type(v) is float else _spelt(v) for v in values
    ]
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeError:
        return pl.Series([text and _whole_characters(text) for text in texts], dtype=pl.String)


def _whole_characters(text: str) -> str:
    """Replace any half of a character, as is left where a program cut a text inside an emoji."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def reals_as_text(reals: pl.Series) -> pl.Series:
    return reals.fill_nan(None).cast(pl.String).str.strip_suffix(".0")


def _spelt(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, Padded):
        return value.spelling
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return str(value)
