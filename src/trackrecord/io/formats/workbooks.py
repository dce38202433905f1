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
from trackrecord.io.columns.cells import UNCALCULATED
from trackrecord.io.formats.headers import (
    HEADER_WITHIN,
    below_header,
    column_names,
    header_row,
    likeness,
)
from trackrecord.io.formats.packing import Content, archive
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import Sheet, as_texts, check_size

Grid = Iterable[Sequence[Any]]
Merge = tuple[tuple[int, int], tuple[int, int]]
"""The row and column, from 0, of a range's first cell and of its last."""
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_SPANS_ROWS = re.compile(rb'number-rows-spanned="(?!1")')
_CONTROL = re.compile("_x(00[01][0-9A-F])_")
_CAPPED_READER = """
import contextlib, io, json, resource, sys, python_calamine
resource.setrlimit(resource.RLIMIT_DATA, (1_000_000_000,) * 2)
book = python_calamine.load_workbook(io.BytesIO(sys.stdin.buffer.read()))
grids = {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in book.sheet_names}
merges = dict.fromkeys(grids, [])
with contextlib.suppress(python_calamine.MergedCellsNotSupported):  # Those of OpenDocument.
    merges = {n: book.get_sheet_by_name(n).merged_cell_ranges or [] for n in grids}
json.dump([grids, merges], sys.stdout, default=lambda cell: str(cell).removesuffix(" 00:00:00"))
"""
"""Calamine lays out every cell up to the furthest, and aborts its process if it cannot."""


def read_workbook(content: Content, options: ReadOptions) -> Sheet:
    if content.suffix != ".xls":
        with archive(content) as packed:  # Opening it checks its size.
            is_open_document = "content.xml" in packed.namelist()
            if is_open_document and _SPANS_ROWS.search(packed.read("content.xml")):
                raise Invalid(
                    f"{content.path} has cells merged over rows; save it as .xlsx", "file"
                )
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
    return Sheet(content.name, below_header(rows, at, content.name), described)


def _has_no_results(content: Content) -> bool:
    """Whether formulas were never calculated, as when a script wrote them and left that to a spreadsheet."""
    with archive(content) as packed:
        names = packed.namelist()
        return "xl/workbook.xml" in names and b'fullCalcOnLoad="1"' in packed.read(
            "xl/workbook.xml"
        )


def _excel(content: Content, wanted: str | None) -> dict[str, pl.DataFrame]:
    import openpyxl

    has_results = not _has_no_results(content)
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            book = openpyxl.load_workbook(
                io.BytesIO(content.data), read_only=True, data_only=has_results
            )
            grids = {sheet.title: _grid(sheet) for sheet in book.worksheets}
            merges = {sheet.title: _merges(sheet) for sheet in book.worksheets}
            return _frames(grids, merges, wanted, content)
    except Invalid:
        raise
    except Exception as error:  # openpyxl raises errors of many unrelated types.
        raise Invalid(f"cannot read {content.path} as a workbook: {error}", "file") from None


def _grid(sheet: Any) -> Grid:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    for row in sheet.iter_rows():
        yield [UNCALCULATED if cell.data_type == "f" else cell.value for cell in row]


def _merges(sheet: Any) -> Iterator[Merge]:
    """Yield a sheet's merged ranges, which openpyxl leaves out when it reads row by row."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # noqa: SLF001
        for name in _MERGED.findall(source.read()):
            left, top, right, bottom = range_boundaries(name.decode())
            yield (top - 1, left - 1), (bottom - 1, right - 1)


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
    grids, merges = json.loads(done.stdout)
    return _frames(grids, merges, wanted, content)


def _frames(
    grids: dict[str, Any], merges: dict[str, Any], wanted: str | None, content: Content
) -> dict[str, pl.DataFrame]:
    if wanted is not None and wanted not in grids:
        raise Invalid(
            f"{content.path} has no sheet {shown(wanted)} among {shown(list(grids))}", "sheet"
        )
    return {
        name: _frame(grid, merges[name], f"sheet {name!r} of {content.name}")
        for name, grid in grids.items()
        if wanted in (None, name)
    }


def _frame(grid: Grid, merges: Iterable[Merge], name: str) -> pl.DataFrame:
    """Return a grid as a frame of texts. Cells that are only formatted do not count toward its size."""
    rows: list[list[Any]] = []
    width = length = 0
    for number, cells in enumerate(grid, 1):
        rows.append(row := [_value(cell) for cell in cells])
        while row and row[-1] is None:
            row.pop()
        width, length = max(width, len(row)), number if row else length
        check_size(name, length, width)
        check_size(name, number, 0)
    _fill(rows, merges, width, name)
    return pl.DataFrame(
        {str(n): as_texts(column) for n, column in enumerate(zip_longest(*rows[:length]))}
    )


def _fill(rows: list[list[Any]], merges: Iterable[Merge], width: int, name: str) -> None:
    """Give each cell of a merged range its value. One that spans the table is a heading, and stays in its first."""
    filled = 0
    for (top, left), (bottom, right) in merges:
        right = min(right, width - 1)
        is_a_heading = left == 0 < right == width - 1
        if is_a_heading or top >= len(rows) or left >= len(rows[top]):
            continue
        value, merged = rows[top][left], rows[top : bottom + 1]
        check_size(name, filled := filled + len(merged) * (right + 1 - left), 1)
        for row in merged:
            row += [None] * (right + 1 - len(row))
            row[left : right + 1] = [value] * (right + 1 - left)


def _value(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return _CONTROL.sub(lambda found: chr(int(found[1], 16)), cell) or None
