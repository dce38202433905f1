"""Tells which cells of plain answers are numbers, where their spelling could change a grade.

Two texts agree only if they are the same, and a number agrees with every text that spells it. A
file does not say which its cells are: `3.10` may be a price, or a version that is not `3.1`.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.columns.cells import as_whole_number
from trackrecord.io.input_table import InputTable
from trackrecord.record import to_json
from trackrecord.signals.values.labels import number_spelt, plain_numeral

AS_GIVEN = "as_given"
"""A column: whether the row has plain answers, and nothing says how to read them."""
_ROLES = "answer", "truth"
_MAY_BE_A_NUMERAL = r"^-?[\d.][\d.,eE+-]*$"


def read_numerals(tables: Sequence[InputTable], stored: Sequence[pl.DataFrame]) -> None:
    """Store a cell as a number if it is a padded one, or meets another spelling of itself.

    `stored` holds the signals and the outcomes that the same cases have already. Raises `Invalid` where a column shows
    that its spellings may be meant to differ.
    """
    columns = [
        (table, role, _cells(table, role)) for table in tables for role in _ROLES if table.has(role)
    ]
    held = [_stored_cells(rows) for rows in stored]
    spellings: dict[str | None, set[str]] = {}
    for cells in (*(cells for *_, cells in columns), *held):
        for cell in cells["cell"]:
            spellings.setdefault(plain_numeral(cell), set()).add(cell)
    spellings.pop(None, None)
    if all(own == {plain} for plain, own in spellings.items()):
        return
    numbers = {
        cell: to_json({"answer": number_spelt(cell)})
        for own in spellings.values()
        for cell in own
        if len(own) > 1 or as_whole_number(cell) != cell
    }
    given = {cell for *_, cells in columns for cell in cells["cell"]}
    for cells in held:
        _check_one_reading(
            "the store has", cells, {plain: own & given for plain, own in spellings.items()}
        )
    for table, role, cells in columns:
        _check_one_reading(f"{table.name} has the {role}", cells, spellings)
        as_number = pl.col(role).replace_strict(numbers, default=pl.col(f"{role}_facts"))
        table.set(
            **{
                f"{role}_facts": pl.when(pl.col(AS_GIVEN))
                .then(as_number)
                .otherwise(f"{role}_facts")
            }
        )


def _cells(table: InputTable, role: str) -> pl.DataFrame:
    """Each distinct `cell` that may be a numeral, with the `writer` of its column."""
    writer = table.column("source") if role == "answer" else pl.lit("")
    numerals = table.rows.filter(pl.col(AS_GIVEN), pl.col(role).str.contains(_MAY_BE_A_NUMERAL))
    return numerals.select(cell=role, writer=writer).unique().sort("cell")


def _stored_cells(rows: pl.DataFrame) -> pl.DataFrame:
    texts = rows.select("facts", writer=pl.col("source").fill_null("")).unique()
    cells = texts.select("writer", cell=pl.col("facts").str.extract(r'^\{"answer":"(.*)"\}$'))
    return cells.filter(pl.col("cell").str.contains(_MAY_BE_A_NUMERAL)).sort("cell")


def _check_one_reading(
    holder: str, cells: pl.DataFrame, spellings: Mapping[str | None, set[str]]
) -> None:
    """A program that writes numbers gives them all as many decimals, or pads none: never 3.10 beside 3.9."""
    decimals = pl.col("cell").str.extract(r"\.(\d*[1-9]\d*)$").str.len_chars()
    is_odd = pl.col("cell").str.ends_with("0") & (decimals > decimals.min().over("writer"))
    for cell in cells.filter(is_odd)["cell"]:
        if others := spellings.get(plain_numeral(cell), set()) - {cell}:
            raise Invalid(
                f"{holder} {cell}, and nothing shows whether that is {min(others)}, as "
                "a number would be, or differs, as a version would; pass --answers number or --answers text",
                "answers",
            )
