"""The way in for files, frames and traces."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.outcomes.measurers import Observation
from trackrecord.record import Record
from trackrecord.tables import cells
from trackrecord.tables.files import JSON_SUFFIXES, json_records, open_file
from trackrecord.tables.harness import check_same_documents, is_harness, read_harness
from trackrecord.tables.input_table import InputTable
from trackrecord.tables.names import layout, plain, roles_of
from trackrecord.tables.options import ReadOptions
from trackrecord.tables.shapes import shaped
from trackrecord.tables.sheet import LINE, SPILL, Sheet, of_frame
from trackrecord.tables.traces import is_trace, read_traces

Table = Any
"""A path, a frame of Polars, pandas or Arrow, or a list of MLflow traces."""


class Layout(Record):
    """How one table was understood."""

    name: str
    format: str
    shape: str
    rows: int
    columns: dict[str, str]
    sources: tuple[str, ...]
    ignored: tuple[str, ...]


def read_tables(tables: Sequence[Table], options: ReadOptions) -> list[tuple[Layout, InputTable]]:
    sheets = [_open(table, number, options) for number, table in enumerate(tables, 1)]
    check_same_documents(sheets)
    for role, column in options.columns.items():
        if column and all(plain(column) not in map(plain, sheet.columns) for sheet in sheets):
            known = shown(sorted({name for sheet in sheets for name in sheet.columns}), 400)
            raise Invalid(f"--map {role}={column}: no such column among {known}", role)
    return [_read(sheet, options) for sheet in sheets]


def read_observations(table: Table, options: ReadOptions) -> list[Observation]:
    """Each row as an observation. Its values go by their column's name, and by their role's."""
    sheet = _open(table, 1, options)
    if not sheet.columns:
        return []
    roles = roles_of(sheet.columns, options, sheet.name)
    if "subject" in sheet.columns:
        roles.setdefault("subject", "subject")
    rows = InputTable(
        sheet.name, sheet.rows.with_columns(**{r: pl.col(c) for r, c in roles.items()})
    )
    for name, kind in rows.rows.schema.items():
        if kind == pl.String or name in ("case_id", "subject"):
            rows.set(**{name: cells.text(rows.rows[name], options.missing)})
    rows.rows = rows.rows.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    rows.reject(rows.column(SPILL).is_not_null(), "case_id", "has more cells than the header")
    rows.reject(pl.col("case_id").is_null(), "case_id", "is blank")
    if when := next((role for role in ("resolved_at", "at") if role in roles), None):
        rows.set(at=cells.filled(rows.rows[when]))
        moments = cells.times([rows.rows["at"]], options, sheet.name)[0]
        rows.reject(
            pl.col("at").is_not_null() & pl.lit(moments).is_null(), "at", "is not a time", ["at"]
        )
        rows.set(at=moments)
    if len(problems := rows.problems):
        raise Invalid(problems["reason"][0], problems["field"][0])
    return [
        Observation.of(
            case_id=row["case_id"], subject=row.get("subject"), at=row.get("at"), values=row
        )
        for row in rows.rows.drop(LINE, SPILL, strict=False).iter_rows(named=True)
    ]


def _open(table: Table, number: int, options: ReadOptions) -> Sheet:
    if isinstance(table, str | Path):
        return _open_path(Path(table), options)
    if isinstance(table, list) and table and hasattr(table[0], "to_dict"):
        return read_traces([trace.to_dict() for trace in table], "the traces")
    try:
        return of_frame(table, f"table {number}")
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise Invalid(f"table {number} is neither a path nor a frame: {error}", "table") from None


def _open_path(path: Path, options: ReadOptions) -> Sheet:
    if not path.is_file():
        raise Invalid(
            f"{path} is {'a folder; name its files' if path.is_dir() else 'not a file'}", "file"
        )
    if path.suffix.lower() in JSON_SUFFIXES:
        first = next(iter(json_records(path, options, 1)), None)
        if is_harness(first):
            return read_harness(path, options)
        if is_trace(first):
            return read_traces(json_records(path, options), path.name)
    return open_file(path, options)


def _read(sheet: Sheet, options: ReadOptions) -> tuple[Layout, InputTable]:
    found = layout(sheet.rows, sheet.columns, options, sheet.name)
    table = shaped(sheet, found, options)
    answered = table.rows.filter(table.column("answer").is_not_null())
    reading = Layout(
        name=sheet.name,
        format=sheet.description,
        shape=found.shape,
        rows=table.rows[LINE].n_unique(),
        columns=found.roles,
        sources=tuple(answered["source"].unique().sort()) if len(answered) else (),
        ignored=tuple(found.ignored),
    )
    return reading, table
