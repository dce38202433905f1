"""Tells which cells of plain answers are numbers, where their spelling could change a grade.

Two texts agree only if they are the same, and a number agrees with every text that spells it. A
file does not say which its cells are: `3.10` may be a price, or a version that is not `3.1`.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.ambiguity import Ambiguous
from trackrecord.io.input_table import InputTable
from trackrecord.record import to_json
from trackrecord.signals.values.labels import as_whole_number, number_spelt, plain_numeral

AS_GIVEN = "as_given"
"""A column: whether the row has plain answers, and nothing says how to read them."""
_ROLES = "answer", "truth"
_MAY_BE_A_NUMERAL = r"^-?[\d.][\d.,eE+-]*$"


def read_numerals(
    tables: Sequence[InputTable], stored: Mapping[str, pl.DataFrame], are_amounts: bool
) -> None:
    """Store a cell as a number if it is a padded one, or meets another spelling of itself.

    `stored` holds what the same cases have already: signals under `answer`, outcomes under `truth`.
    Where a column shows that its spellings may be meant to differ, they stay as text. If one of
    them is a truth, a grade hangs on the reading, and this raises `Invalid`, unless they `are_amounts`.
    """
    columns = [
        (table, role, _cells(table, role)) for table in tables for role in _ROLES if table.has(role)
    ]
    given = [(f"{table.name} has the {role}", role, cells) for table, role, cells in columns]
    held = [("the store has", role, _stored_cells(rows)) for role, rows in stored.items()]
    spellings: dict[str | None, set[str]] = {}
    for cell in (cell for *_, cells in given + held for cell in cells["cell"]):
        spellings.setdefault(plain_numeral(cell), set()).add(cell)
    spellings.pop(None, None)
    if all(own == {plain} for plain, own in spellings.items()):
        return
    truths = {cell for _, role, cells in given + held if role == "truth" for cell in cells["cell"]}
    new = {cell for *_, cells in given for cell in cells["cell"]}
    in_doubt: set[str] = set()
    for holder, _, cells in held + given:
        for cell in _unlike_numbers(cells):
            own = spellings.get(plain_numeral(cell), set())
            if others := (own if cell in new else own & new) - {cell}:
                if own & truths and not are_amounts:
                    raise _has_two_readings(holder, cell, min(others))
                in_doubt |= own
    numbers = {
        cell: to_json({"answer": number_spelt(cell)})
        for own in spellings.values()
        for cell in own - in_doubt
        if len(own) > 1 or as_whole_number(cell) != cell
    }
    for table, role, _ in columns:
        facts = f"{role}_facts"
        as_number = pl.col(role).replace_strict(numbers, default=pl.col(facts))
        table.set(**{facts: pl.when(pl.col(AS_GIVEN)).then(as_number).otherwise(facts)})


def _cells(table: InputTable, role: str) -> pl.DataFrame:
    """Return each distinct `cell` that may be a numeral, with the `writer` of its column."""
    writer = table.column("source") if role == "answer" else pl.lit("")
    cells = table.rows.lazy().select(AS_GIVEN, cell=role, writer=writer).unique().collect()
    numerals = cells.filter(pl.col(AS_GIVEN), pl.col("cell").str.contains(_MAY_BE_A_NUMERAL))
    return numerals.drop(AS_GIVEN).sort("cell")


def _stored_cells(rows: pl.DataFrame) -> pl.DataFrame:
    texts = rows.select("facts", writer=pl.col("source").fill_null("")).unique()
    cells = texts.select("writer", cell=pl.col("facts").str.extract(r'^\{"answer":"(.*)"\}$'))
    return cells.filter(pl.col("cell").str.contains(_MAY_BE_A_NUMERAL)).sort("cell")


def _unlike_numbers(cells: pl.DataFrame) -> pl.Series:
    """Return the cells that no program would write as numbers: it pads all or none, so never 3.10 beside 3.9."""
    decimals = pl.col("cell").str.extract(r"\.(\d*[1-9]\d*)$").str.len_chars()
    is_odd = pl.col("cell").str.ends_with("0") & (decimals > decimals.min().over("writer"))
    return cells.filter(is_odd)["cell"]


def _has_two_readings(holder: str, cell: str, other: str) -> Invalid:
    return Ambiguous(
        f"{holder} {cell}, and nothing shows whether that is {other}, as a number would be, "
        "or differs, as a version would",
        "answers",
        {"--answers number": "", "--answers text": ""},
    )
