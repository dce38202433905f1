"""Opens a file as a frame, finding its separator and its header."""

import csv
import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.tables.names import is_known
from trackrecord.tables.options import ReadOptions
from trackrecord.tables.sheet import LINE, SPILL, Sheet, of_frame

JSON_SUFFIXES = ".json", ".jsonl", ".ndjson"
MAX_COLUMNS = 2000
_HEADER_WITHIN = 30
_SEPARATORS = ",;\t|"


def open_file(path: Path, options: ReadOptions) -> Sheet:
    try:
        match path.suffix.lower():
            case ".parquet" | ".pq":
                return of_frame(pl.read_parquet(path, glob=False), path.name, "Parquet")
            case ".jsonl" | ".ndjson":
                frame = pl.read_ndjson(_text(path, options), infer_schema_length=None)
                return of_frame(frame, path.name, "JSON Lines")
            case ".json":
                frame = pl.read_json(_text(path, options), infer_schema_length=None)
                return of_frame(frame, path.name, "JSON")
            case ".xlsx" | ".xlsm" | ".xls" | ".ods":
                return _workbook(path, options)
        return _delimited(path, options)
    except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        if "malformed" in cause or "escaped" in cause:
            cause = 'a quote mark is unpaired; write a cell that holds one as "5"" disk"'
        elif path.suffix.lower() in JSON_SUFFIXES and "at character" in cause:
            json_records(path, options)  # Names the line at fault, unless Python can read it.
            cause = "it holds NaN or Infinity, which JSON lacks; write null for a missing number"
        raise Invalid(f"cannot read {path}: {cause}", "file") from None


def json_records(path: Path, options: ReadOptions, most: int | None = None) -> list[Any]:
    """The values of a JSON Lines file, or the items of a JSON one."""
    number = 1
    try:
        data = _text(path, options)
        if path.suffix.lower() == ".json":
            whole = json.loads(data)
            return whole if isinstance(whole, list) else [whole]
        lines = ((n, line) for n, line in enumerate(data.split(b"\n"), 1) if line.strip())
        records = []
        for number, line in islice(lines, most):  # noqa: B007  The error below names it.
            records.append(json.loads(line))
        return records
    except json.JSONDecodeError as error:
        place = f"line {number + error.lineno - 1}, column {error.colno}"
        raise Invalid(f"{path} is not JSON at {place}: {error.msg}", "file") from None
    except (OSError, RecursionError) as error:
        raise Invalid(f"cannot read {path} as JSON: {error}", "file") from None


def _text(path: Path, options: ReadOptions) -> bytes:
    """The file as UTF-8 with plain line ends."""
    encoding = "utf-8-sig" if options.encoding == "utf-8" else options.encoding
    try:
        return path.read_text(encoding).encode()
    except UnicodeError:
        remedy = "name its encoding with --encoding, such as cp1252 or utf-16 for Excel's"
        raise Invalid(f"{path} is not {options.encoding} text; {remedy}", "encoding") from None


def _delimited(path: Path, options: ReadOptions) -> Sheet:
    data = _text(path, options)
    lines = data[:1_000_000].decode(errors="ignore").split("\n")[:_HEADER_WITHIN]
    cells = {
        s: [next(csv.reader([line[:100_000]], delimiter=s), []) for line in lines]
        for s in _SEPARATORS
    }
    headers = {separator: _header(rows, options) for separator, rows in cells.items()}
    separator = max(headers, key=lambda s: _likeness(cells[s][headers[s]], options))
    header = cells[separator][at := headers[separator]]
    if not any(header):
        raise Invalid(f"{path} is empty", "file")
    names = _names(header, path.name)
    rows = pl.read_csv(
        data,
        has_header=False,
        separator=separator,
        skip_lines=at,
        schema=dict.fromkeys([*names, SPILL], pl.String),
        truncate_ragged_lines=True,
        missing_columns="insert",
    )
    if f'{separator} "'.encode() in data:  # Polars takes a quote after padding for text.
        rows = rows.select(pl.all().str.replace(r'(?s)^ +"(.*)" *$', "$1"))
    described = f"text separated by {separator!r}, header in row {at + 1}"
    return Sheet(path.name, _below_header(rows, at), described)


def _workbook(path: Path, options: ReadOptions) -> Sheet:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in ([options.sheet] if options.sheet else book.sheet_names)
        }
    except fastexcel.FastExcelError as error:
        raise Invalid(f"cannot read {path}: {str(error).splitlines()[0]}", "file") from None
    tops = {name: rows.head(_HEADER_WITHIN).fill_null("").rows() for name, rows in sheets.items()}
    filled = [name for name, top in tops.items() if top]
    tables = [n for n in filled if _likeness(tops[n][_header(tops[n], options)], options)[0] > 1]
    if len(found := tables or filled) != 1:
        problem = f"has tables in {shown(found)}; choose with --sheet" if found else "is empty"
        raise Invalid(f"{path} {problem}", "sheet")
    at = _header(top := tops[found[0]], options)
    rows = sheets[found[0]].slice(at)
    rows = rows.rename(dict(zip(rows.columns, _names(top[at], path.name), strict=True)))
    rows = rows.select(c for c in rows.columns if rows[c].null_count() < len(rows))
    return Sheet(path.name, _below_header(rows, at), f"sheet {found[0]!r}, header in row {at + 1}")


def _likeness(cells: Sequence[str], options: ReadOptions) -> tuple[int, int]:
    """How much a row looks like a header: its known names, then its filled cells."""
    known = {cell for cell in cells if len(cell) < 200 and is_known(cell, options)}
    return len(known), sum(bool(cell.strip()) for cell in cells)


def _header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """The first row with a known name that is about as wide as the table. Titles are narrower."""
    likeness = [_likeness(row, options) for row in rows]
    widest = max(filled for _, filled in likeness)
    most = max(known for known, _ in likeness)
    ranks = [
        (2 * known > most, filled > 1 and (known > 1 or 2 * filled > widest))
        for known, filled in likeness
    ]
    return ranks.index(max(ranks))


def _names(header: Sequence[str], file: str) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise Invalid(f"{file} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}", "file")
    names = [cell.strip().strip('"') or f"unnamed {i + 1}" for i, cell in enumerate(header)]
    if repeated := [name for i, name in enumerate(names) if name in names[:i]]:
        raise Invalid(f"{file} has two columns named {shown(repeated[0])}; rename one", "file")
    return names


def _below_header(rows: pl.DataFrame, at: int) -> pl.DataFrame:
    """Also drops repeats of the header, which joining files leaves behind."""
    same = (pl.col(name).eq_missing(cell) for name, cell in rows.row(0, named=True).items())
    return rows.with_row_index(LINE, at + 1).filter(~pl.all_horizontal(same))
