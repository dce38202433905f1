"""Finds the header among the first rows of a text file or a sheet."""

from collections.abc import Sequence

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.io.columns.names import is_known
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import LINE, check_size

HEADER_WITHIN = 30


def likeness(cells: Sequence[str], options: ReadOptions) -> tuple[int, int]:
    """Score how much a row looks like a header: by its known names, then by its distinct cells."""
    known = {cell for cell in cells if len(cell) < 200 and is_known(cell, options)}
    return len(known), len({cell.strip() for cell in cells} - {""})


def header_row(rows: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """Return the index of the first row with a known name that is about as wide as the table, unlike a title."""
    alike = [likeness(row, options) for row in rows]
    alike = [
        (0 if known == 1 and _is_data(row, rows, options) else known, filled)
        for row, (known, filled) in zip(rows, alike, strict=True)
    ]
    widest = max(filled for _, filled in alike)
    most = max(known for known, _ in alike)
    ranks = [
        (2 * known > most, filled > 1 and (known > 1 or 2 * filled > widest))
        for known, filled in alike
    ]
    return ranks.index(max(ranks))


def _is_data(row: Sequence[str], rows: Sequence[Sequence[str]], options: ReadOptions) -> bool:
    """Whether a known name in the row recurs in its column, as a value such as `llm` does and a header does not."""
    known = {(place, cell) for place, cell in enumerate(row) if is_known(cell[:200], options)}
    return any(known.intersection(enumerate(other)) for other in rows if other != row)


def column_names(header: Sequence[str], file: str) -> list[str]:
    check_size(file, 1, len(header))
    names = [cell.strip().strip('"') or f"unnamed {i + 1}" for i, cell in enumerate(header)]
    if repeated := [name for i, name in enumerate(names) if name in names[:i]]:
        raise Invalid(f"{file} has two columns named {shown(repeated[0])}; rename one", "file")
    return names


def below_header(rows: pl.DataFrame, at: int, file: str) -> pl.DataFrame:
    """Number the rows, and drop the header and the repeats of it that joined files leave, byte order mark and all."""
    header, rows = rows.row(0, named=True), rows.with_row_index(LINE, at + 1)
    first = next(iter(header))
    cells = {name: pl.col(name) for name in header} | {
        first: pl.col(first).str.strip_prefix("\ufeff")
    }
    is_the_header = pl.all_horizontal(cells[name].eq_missing(cell) for name, cell in header.items())
    named = {name: cell for name, cell in header.items() if cell}
    rows = rows.filter(~is_the_header)
    if len(named) > 1 and len(
        moved := rows.filter(cells[name].is_in(list(named.values())) for name in named)
    ):
        fault = f"row {moved[LINE][0]} of {file} is its header again, in another order"
        raise Invalid(f"{fault}; import the files that were joined one by one", "file")
    return rows
