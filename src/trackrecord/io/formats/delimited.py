"""Reads text whose cells are set apart by commas, semicolons, tabs or bars."""

import csv
import re
from functools import partial

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.formats.headers import (
    HEADER_WITHIN,
    below_header,
    column_names,
    header_row,
    likeness,
)
from trackrecord.io.formats.packing import Content
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import SPILL, Sheet, check_size, most_cells

_GOES_ON = re.compile(rb'(?m)(?:^|\t)"(?:[^"\t\n]|"")++"[^"\t\n]')
_SEPARATORS = ",;\t|"


def read_delimited(content: Content, options: ReadOptions) -> Sheet:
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
    # A short row is filled out to the header's width, so it may take far more memory than its bytes.
    data = data.rstrip(b"\n") + b"\n"
    check_size(content.name, data.count(b"\n"), len(names), most_cells(content.size))
    read = partial(
        pl.read_csv,
        data,
        has_header=False,
        separator=separator,
        skip_lines=at,
        schema=dict.fromkeys([*names, SPILL], pl.String),
        truncate_ragged_lines=True,
        missing_columns="insert",
    )
    # Many writers of tab-separated files never quote, which shows where a cell goes on after its quote marks.
    is_unquoted = separator == "\t" and _GOES_ON.search(data)
    rows = read(quote_char=None if is_unquoted else '"')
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
