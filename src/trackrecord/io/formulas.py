"""Keeps a spreadsheet from running users' text as a formula."""

import polars as pl


def for_spreadsheets(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Numbers stay."""
    cell = pl.selectors.string()
    return rows.with_columns(
        pl.when(_is_guarded(cell)).then(cell.str.replace("^", "'")).otherwise(cell)
    )


def from_spreadsheets(rows: pl.DataFrame) -> pl.DataFrame:
    """Undo `for_spreadsheets`."""
    cell = pl.selectors.string()
    bare = cell.str.strip_prefix("'")
    return rows.with_columns(pl.when(_is_guarded(bare)).then(bare).otherwise(cell))


def _is_guarded(cell: pl.Expr) -> pl.Expr:
    """Whether a text gets an apostrophe. So does one that has its own before a formula, so that it can be undone."""
    is_a_number = cell.str.contains(r"^'*[+-]?[\d.,]+([eE][+-]?\d+)?%?$")
    return cell.str.contains(r"^'*(\s*[=+\-@]|[\t\r])") & ~is_a_number
