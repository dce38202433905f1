"""Finds the table in a workbook, with each cell's exact value."""

import io
import json
import re
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.io.formats.headers import (
    HEADER_WITHIN,
    below_header,
    column_names,
    header_row,
    likeness,
)
from trackrecord.io.formats.packing import Content, archive
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import MAX_CELLS, Sheet, as_texts, check_size

Grid = Iterable[Sequence[Any]]
_CONTROL = re.compile("_x(00[01][0-9A-F])_")
_CAPPED_READER = """
import io, json, resource, sys, python_calamine
resource.setrlimit(resource.RLIMIT_DATA, (1_000_000_000,) * 2)
book = python_calamine.load_workbook(io.BytesIO(sys.stdin.buffer.read()))
grids = {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in book.sheet_names}
json.dump(grids, sys.stdout, default=lambda cell: str(cell).removesuffix(" 00:00:00"))
"""
"""Calamine lays out every cell up to the furthest, and aborts its process if it cannot."""


def read_workbook(content: Content, options: ReadOptions) -> Sheet:
    if content.suffix != ".xls":
        with archive(content):  # Opening it checks its size.
            pass
    sheets = (_excel if content.suffix in (".xlsx", ".xlsm") else _older)(content, options.sheet)
    tops = {name: rows.head(HEADER_WITHIN).fill_null("").rows() for name, rows in sheets.items()}
    filled = [name for name, top in tops.items() if top]
    tables = [n for n in filled if likeness(tops[n][header_row(tops[n], options)], options)[0] > 1]
    if len(found := tables or filled) != 1:
        problem = f"has tables in {shown(found)}; choose with --sheet" if found else "is empty"
        raise Invalid(f"{content.path} {problem}", "sheet")
    at = header_row(top := tops[found[0]], options)
    rows = sheets[found[0]].slice(at)
    rows = rows.rename(dict(zip(rows.columns, column_names(top[at], content.name), strict=True)))
    rows = rows.select(c for c in rows.columns if rows[c].null_count() < len(rows))
    described = f"sheet {found[0]!r}, header in row {at + 1}"
    notes = tuple(_uncalculated(content)) if content.suffix in (".xlsx", ".xlsm") else ()
    return Sheet(content.name, below_header(rows, at, content.name), described, notes=notes)


def _uncalculated(content: Content) -> Iterator[str]:
    """Yield a note if formulas were never calculated, as when a script wrote them and left that to a spreadsheet."""
    with archive(content) as packed:
        names = packed.namelist()
        is_asked = "xl/workbook.xml" in names and b'fullCalcOnLoad="1"' in packed.read(
            "xl/workbook.xml"
        )
        if is_asked and any(b"<f>" in packed.read(name) for name in names if "worksheets/" in name):
            yield (
                f"{content.name} has formulas that were never calculated, which read as blank or 0; "
                "open it in a spreadsheet and save it"
            )


def _excel(content: Content, wanted: str | None) -> dict[str, pl.DataFrame]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            book = openpyxl.load_workbook(io.BytesIO(content.data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state them wrongly.
            return _frames(
                {s.title: s.iter_rows(values_only=True) for s in book.worksheets}, wanted, content
            )
    except Invalid:
        raise
    except Exception as error:  # openpyxl raises errors of many unrelated types.
        raise Invalid(f"cannot read {content.path} as a workbook: {error}", "file") from None


def _older(content: Content, wanted: str | None) -> dict[str, pl.DataFrame]:
    done = subprocess.run(
        [sys.executable, "-P", "-c", _CAPPED_READER],
        input=content.data,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if done.returncode < 0 or "MemoryError" in cause:
            cause = "it needs more than the limit of 1 GB; clear any cells far from the table, or save it as CSV"
        raise Invalid(f"cannot read {content.path}: {cause}", "file")
    return _frames(json.loads(done.stdout), wanted, content)


def _frames(grids: dict[str, Any], wanted: str | None, content: Content) -> dict[str, pl.DataFrame]:
    if wanted is not None and wanted not in grids:
        raise Invalid(
            f"{content.path} has no sheet {shown(wanted)} among {shown(list(grids))}", "sheet"
        )
    return {
        name: _frame(grid, f"sheet {name!r} of {content.name}")
        for name, grid in grids.items()
        if wanted in (None, name)
    }


def _frame(grid: Grid, name: str) -> pl.DataFrame:
    """Return a grid as a frame of texts. Cells that are only formatted do not count toward its size."""
    rows: list[list[Any]] = []
    width = length = 0
    for number, cells in enumerate(grid, 1):
        rows.append(row := [_value(cell) for cell in cells])
        while row and row[-1] is None:
            row.pop()
        width, length = max(width, len(row)), number if row else length
        check_size(name, length, width, MAX_CELLS)
        check_size(name, number, 0)
    return pl.DataFrame(
        {str(n): as_texts(column) for n, column in enumerate(zip_longest(*rows[:length]))}
    )


def _value(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return _CONTROL.sub(lambda found: chr(int(found[1], 16)), cell) or None
