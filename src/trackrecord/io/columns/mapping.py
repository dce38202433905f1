"""Gives a sheet the columns that `--map` names: paths into JSON, and several columns as one id."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.io.columns import cells
from trackrecord.io.columns.names import find, plain
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import LINE, Fault, Sheet, as_texts

_JOINT = "|"
_FENCED = re.compile(r"(?s)```(?:json)?(.*)```")


def mapped(sheets: Sequence[Sheet], options: ReadOptions) -> list[Sheet]:
    """Give each sheet that has what a role is mapped to a column with exactly the mapped name."""
    sheets = list(sheets)
    for role, wanted in options.columns.items():
        parts = _parts(wanted, sheets)
        found = [
            {part: column for part in parts if (column := column_named(sheet, part)) is not None}
            for sheet in sheets
        ]
        if missing := [part for part in parts if not any(part in own for own in found)]:
            known = shown(sorted({name for sheet in sheets for name in sheet.columns}), 400)
            raise Invalid(f"--map {role}={missing[0]}: no such column among {known}", role)
        sheets = [
            _with(sheet, role, wanted, own, len(parts))
            for sheet, own in zip(sheets, found, strict=True)
        ]
    return sheets


def at_path(value: Any, path: str) -> Any:
    """Return the value at a path such as `choices.0.text`, or None. A key may itself hold dots."""
    if isinstance(value, dict) and path in value:
        return value[path]
    key, _, rest = path.partition(".")
    if (
        isinstance(value, list)
        and key.removeprefix("-").isdecimal()
        and -len(value) <= int(key) < len(value)
    ):
        value = value[int(key)]
    elif isinstance(value, dict) and key in value:
        value = value[key]
    else:
        return None
    return at_path(value, rest) if rest else value


def _parts(wanted: str, sheets: Sequence[Sheet]) -> list[str]:
    is_one = any(wanted in sheet.columns for sheet in sheets)
    return (
        [wanted] if is_one else list(dict.fromkeys(filter(None, map(str.strip, wanted.split(",")))))
    )


def column_named(sheet: Sheet, name: str) -> pl.Series | None:
    if column := name if name in sheet.columns else find(sheet.columns, plain(name)):
        return sheet.rows[column]
    if not (holder := _holder(sheet, name)):
        return None
    inner = as_texts(
        [at_path(_parsed(cell), name[len(holder) + 1 :]) for cell in cells.text(sheet.rows[holder])]
    )
    return inner.alias(name) if inner.count() else None


def _holder(sheet: Sheet, path: str) -> str | None:
    return next((column for column in sheet.columns if path.startswith(f"{column}.")), None)


def _parsed(cell: str | None) -> Any:
    """Parse a cell as JSON or a Python literal, also inside a Markdown fence as models write it, or return None."""
    bare = fenced[1] if cell and (fenced := _FENCED.fullmatch(cell)) else cell
    for parse in (json.loads, ast.literal_eval) if bare else ():
        with suppress(*cells.UNPARSED):
            return parse(bare or "")
    return None


def _unparsed(sheet: Sheet, role: str, path: str) -> Iterator[Fault]:
    """Yield a fault for each cell that a path cannot reach into. Left blank, a garbled answer would count as none."""
    if path not in sheet.columns and (holder := _holder(sheet, path)) and not sheet.is_of_a_tool:
        for line, cell in zip(sheet.rows[LINE], cells.text(sheet.rows[holder]), strict=True):
            if cell and _parsed(cell) is None:
                yield Fault(
                    role, f"{holder} in row {line} of {sheet.name} is not JSON, so it has no {path}"
                )


def _with(sheet: Sheet, role: str, wanted: str, found: dict[str, pl.Series], parts: int) -> Sheet:
    """Add the column that a role is mapped to. For the id several names are joined; otherwise they are alternatives."""
    if not found or (parts == 1 and next(iter(found.values())).name in sheet.columns):
        return sheet
    if role != "case_id" and len(found) > 1:
        remedy = "name one" + ", or make each a source with --wide answers --sources" * (
            role == "answer"
        )
        raise Invalid(
            f"{sheet.name} has {shown(list(found))}, which are all mapped to {role}; {remedy}", role
        )
    if role == "case_id" and len(found) < parts:
        raise Invalid(
            f"{sheet.name} has only {shown(list(found))} of the columns {wanted} that name a case",
            role,
        )
    column = _joined(list(found.values())) if len(found) > 1 else next(iter(found.values()))
    faults = (fault for path in found for fault in _unparsed(sheet, role, path))
    sheet = replace(sheet, faults=(*sheet.faults, *faults))
    used = [own.name for own in found.values() if role != "case_id" and own.name in sheet.columns]
    return replace(sheet, rows=sheet.rows.drop(used).with_columns(column.alias(wanted)))


def _joined(columns: Sequence[pl.Series]) -> pl.Series:
    """Join columns into one id, escaping the separator so that different rows never get the same."""
    escaped = (
        pl.lit(cells.text(c)).str.replace_many({"\\": "\\\\", _JOINT: f"\\{_JOINT}"})
        for c in columns
    )
    return pl.select(pl.concat_str(escaped, separator=_JOINT)).to_series()
