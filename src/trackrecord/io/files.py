"""Opens a file by its ending and, for JSON, by the tool that wrote it."""

import csv
import io
from pathlib import Path
from typing import Any

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.formats import json_files, workbooks
from trackrecord.io.formats.headers import (
    HEADER_WITHIN,
    below_header,
    column_names,
    header_row,
    likeness,
)
from trackrecord.io.formats.packing import Content, content_of
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import SPILL, Sheet, check_size, of_frame
from trackrecord.io.tools import harness, inspect_logs, traces

_SEPARATORS = ",;\t|"


def open_file(path: Path, options: ReadOptions) -> Sheet:
    if not path.is_file():
        raise Invalid(
            f"{path} is {'a folder; name its files' if path.is_dir() else 'not a file'}", "file"
        )
    content = content_of(path)
    try:
        match content.suffix:
            case ".parquet" | ".pq":
                return _parquet(content)
            case ".json" | ".jsonl" | ".ndjson":
                return _json(content, options)
            case ".eval":
                return inspect_logs.read_archive(content, options)
            case ".xlsx" | ".xlsm" | ".xls" | ".ods":
                return workbooks.read_workbook(content, options)
        return _delimited(content, options)
    except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        if any(sign in cause for sign in ("malformed", "escaped", "could not parse")):
            cause = 'a quote mark is unpaired; write a cell that holds one as "5"" disk"'
        raise Invalid(f"cannot read {path}: {cause}", "file") from None


def _parquet(content: Content) -> Sheet:
    rows = pl.scan_parquet(io.BytesIO(content.data))
    check_size(content.name, rows.select(pl.len()).collect().item(), len(rows.collect_schema()))
    return of_frame(rows.collect(), content.name, "Parquet")


def _json(content: Content, options: ReadOptions) -> Sheet:
    values = json_files.values_of(content, options)
    first: Any = next(iter(values), None)
    if harness.is_sample(first):
        return harness.read_samples(values, content, options)
    if traces.is_trace(first):
        return traces.read_traces(values, content.name, options)
    if inspect_logs.is_log(first):
        return inspect_logs.read_log(first, first.get("samples") or (), content.name, options)
    return json_files.read_table(values, content, options)


def _delimited(content: Content, options: ReadOptions) -> Sheet:
    data = content.utf8(options.encoding)
    lines = data[:1_000_000].decode(errors="ignore").split("\n")[:HEADER_WITHIN]
    cells = {
        s: [next(csv.reader([line[:100_000]], delimiter=s), []) for line in lines]
        for s in _SEPARATORS
    }
    headers = {separator: header_row(rows, options) for separator, rows in cells.items()}
    separator = max(headers, key=lambda s: likeness(cells[s][headers[s]], options))
    header = cells[separator][at := headers[separator]]
    if not any(header):
        raise Invalid(f"{content.path} is empty", "file")
    names = column_names(header, content.name)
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
    if separator == "\t":
        _check_quotes(rows, content)
    described = f"text separated by {separator!r}, header in row {at + 1}"
    return Sheet(content.name, below_header(rows, at, content.name), described, separator)


def _check_quotes(rows: pl.DataFrame, content: Content) -> None:
    """Refuse a tab-separated file in which two stray quote marks swallowed rows, as many writers never quote."""
    cell, tabs = pl.all(), rows.width - 2
    swallows = cell.str.contains("\n", literal=True) & (
        cell.str.count_matches("\t", literal=True) >= max(tabs, 1)
    )
    if len(
        found := rows.with_row_index().filter(rows.select(pl.any_horizontal(swallows)).to_series())
    ):
        raise Invalid(
            f"{content.path} has a quoted cell in row {found['index'][0] + 1} that seems to hold whole rows; if its "
            'quote mark is text, write the cell as "5"" disk"',
            "file",
        )
