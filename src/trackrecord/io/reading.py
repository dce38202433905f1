"""The way in for files, frames and traces."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.columns import cells
from trackrecord.io.columns.layouts import layout
from trackrecord.io.columns.mapping import mapped
from trackrecord.io.columns.roles import roles_of
from trackrecord.io.columns.score_cells import with_scores
from trackrecord.io.columns.shapes import shaped
from trackrecord.io.files import open_file
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions, Role
from trackrecord.io.sheet import LINE, SCORES, SPILL, Sheet, of_frame, of_records
from trackrecord.io.tools.traces import read_traces
from trackrecord.outcomes.measurers import Observation
from trackrecord.record import Record
from trackrecord.store.records.scores import one_by_one

_SHOWN, _NAMED_FROM = 3, 10_000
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
    scores: tuple[str, ...] = ()
    """The names of its scores."""
    first_rows: tuple[dict[str, str | None], ...] = ()
    """By role, as they were read."""


def read_tables(tables: Sequence[Table], options: ReadOptions) -> list[tuple[Layout, InputTable]]:
    sheets = [_open(table, number, options) for number, table in enumerate(tables, 1)]
    sheets = _with_distinct_names(sheets, tables)
    if not any(sheet.columns for sheet in sheets) and sheets[0].notes:
        raise Invalid(sheets[0].notes[0], "file")
    sheets = with_scores(mapped(sheets, options), options)
    if missing := [
        name for name in options.sources if all(name not in sheet.columns for sheet in sheets)
    ]:
        raise Invalid(f"--sources {missing[0]}: no such column", "sources")
    return [_read(sheet, options) for sheet in sheets]


def columns_of(tables: Sequence[Table], options: ReadOptions) -> list[str]:
    """Return the distinct column names of those tables that can be opened."""
    names: list[str] = []
    for number, table in enumerate(tables, 1):
        with suppress(Invalid):
            names += _open(table, number, options).columns
    return list(dict.fromkeys(names))


def read_observations(table: Table, options: ReadOptions) -> list[Observation]:
    """Read each row as an observation, whose values go both by their column's name and by their role's."""
    if not (sheet := _open(table, 1, options)).columns:
        return []
    (sheet,) = mapped([sheet], options)
    roles = roles_of(sheet, options)
    if "subject" in sheet.columns:
        roles.setdefault("subject", "subject")
    rows = InputTable(
        sheet.name, sheet.rows.with_columns(**{r: pl.col(c) for r, c in roles.items()})
    )
    rows.add_faults(sheet.faults)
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
    name = f"table {number}"
    if isinstance(table, str | Path):
        return open_file(Path(table), options)
    if isinstance(table, list) and table and hasattr(table[0], "to_dict"):
        return read_traces([trace.to_dict() for trace in table], "the traces", options)
    if isinstance(table, list) and table and all(isinstance(row, dict) for row in table):
        return of_records(table, name, "a frame")
    try:
        return of_frame(table if isinstance(table, pl.DataFrame) else pl.DataFrame(table), name)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise Invalid(f"{name} is neither a path nor a frame: {error}", "table") from None


def _with_distinct_names(sheets: list[Sheet], tables: Sequence[Table]) -> list[Sheet]:
    """Put their folders' names before those of files that share one."""
    counts = Counter(sheet.name for sheet in sheets)
    return [
        replace(sheet, name=f"{Path(table).resolve().parent.name}/{sheet.name}")
        if counts[sheet.name] > 1 and isinstance(table, str | Path)
        else sheet
        for sheet, table in zip(sheets, tables, strict=True)
    ]


def _read(sheet: Sheet, options: ReadOptions) -> tuple[Layout, InputTable]:
    if sheet.is_of_a_tool and not sheet.columns:
        sheet = replace(
            sheet, rows=sheet.rows.clear().with_columns(case_id=pl.lit(None, pl.String))
        )
    found = layout(sheet, options)
    table = shaped(sheet, found, options)
    answered = table.rows.select(
        table.column("source").filter(table.column("answer").is_not_null()).unique()
    )
    reading = Layout(
        name=sheet.name,
        format=sheet.description,
        shape=found.shape,
        rows=table.rows[LINE].n_unique() if found.sources else len(table.rows),
        columns=found.roles,
        sources=tuple(answered["source"].unique().sort()) if len(answered) else (),
        ignored=tuple(found.ignored),
        scores=tuple(
            one_by_one(table.rows.head(_NAMED_FROM).select(scores=table.column(SCORES)))["name"]
            .unique()
            .sort()
        ),
        first_rows=tuple(
            table.rows.head(_SHOWN)
            .select(
                pl.col(name).cast(pl.String).str.head(200)
                for name in get_args(Role)
                if table.has(name)
            )
            .to_dicts()
        ),
    )
    return reading, table
