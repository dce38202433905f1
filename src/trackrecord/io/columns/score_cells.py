"""Gathers the columns that `--score` names into one, which holds each row's scores as JSON."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.io.columns import cells
from trackrecord.io.columns.answer_cells import decimal_mark, with_points
from trackrecord.io.columns.mapping import column_named
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import LINE, SCORES, Fault, Sheet
from trackrecord.outcomes.outcome import LARGEST_SCORE
from trackrecord.record import to_json
from trackrecord.signals.signal import USAGE

_MOST_FAULTS = 1000
_VERDICTS = {"true": "1", "false": "0"}


def with_scores(sheets: Sequence[Sheet], options: ReadOptions) -> list[Sheet]:
    found = [
        {
            name: column
            for name in options.scores
            if (column := column_named(sheet, name)) is not None
        }
        for sheet in sheets
    ]
    # A tool's reader has gathered its scores already.
    has_all = any(SCORES in sheet.rows.columns for sheet in sheets)
    if not has_all and (
        missing := [name for name in options.scores if not any(name in own for own in found)]
    ):
        known = shown(sorted({name for sheet in sheets for name in sheet.columns}), 400)
        raise Invalid(f"--score {missing[0]}: no such column among {known}", "scores")
    return [
        gathered(sheet, own, options) if own else sheet
        for sheet, own in zip(sheets, found, strict=True)
    ]


def gathered(sheet: Sheet, columns: dict[str, pl.Series], options: ReadOptions) -> Sheet:
    """Move columns, given by their scores' names, into `SCORES`. A cell that is no finite number is a fault."""
    members, faults = [], list(sheet.faults)
    if SCORES in sheet.rows.columns:
        members.append(pl.col(SCORES).str.strip_chars("{}").replace("", None))
    for name, column in columns.items():
        given = cells.filled(column, options.missing, keep_nan=True)
        values = _numbers(given, sheet, options)
        is_number = values.abs().le(LARGEST_SCORE).fill_null(False)
        bad = (
            pl.DataFrame({"line": sheet.rows[LINE], "cell": given.cast(pl.String)})
            .filter(~is_number)
            .drop_nulls()
        )
        faults += [_fault(name, cell, line, sheet) for line, cell in bad.head(_MOST_FAULTS).rows()]
        members.append(
            pl.when(is_number).then(pl.lit(f"{to_json(name)}:") + pl.lit(values).cast(pl.String))
        )
    joined = pl.concat_str(members, separator=",", ignore_nulls=True).replace("", None)
    used = [own.name for own in columns.values() if own.name not in USAGE]
    rows = sheet.rows.with_columns(pl.format("{{{}}}", joined).alias(SCORES)).drop(
        used, strict=False
    )
    return replace(sheet, rows=rows, faults=tuple(faults))


def _numbers(column: pl.Series, sheet: Sheet, options: ReadOptions) -> pl.Series:
    if column.dtype.is_numeric():
        return cells.shares(column, 1)
    texts = cells.text(column).str.to_lowercase().replace(_VERDICTS)
    texts = texts.str.replace(r"^(-?)[$€£¥] ?", "${1}").str.strip_chars_end("€ ")
    return cells.shares(with_points(texts, options.decimal or decimal_mark(texts, sheet)), 1)


def _fault(name: str, cell: str, line: int, sheet: Sheet) -> Fault:
    remedy = (
        "leave it blank if there is no score" if cell.lower() == "nan" else "write it as 1234.5"
    )
    return Fault(
        "scores",
        f"{name} {shown(cell)} in row {line} of {sheet.name} is not a finite number; {remedy}",
    )
