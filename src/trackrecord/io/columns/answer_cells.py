"""Reads what a cell of an answer or a truth may hide: a decimal comma, or a list of accepted answers."""

import polars as pl

from trackrecord.io.ambiguity import Ambiguous
from trackrecord.io.columns import cells
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import ALSO_RIGHT, Sheet, as_texts

ACCEPTED = "accepted"
"""A column: every answer that the row's truth accepts, where it lists them."""
_TRIED = 5000


def _number(group: str, point: str) -> str:
    return rf"^-?([1-9]\d{{0,2}}([\{group}\xa0\u202f]\d{{3}})+|\d+)(\{point}\d+)?([eE][+-]?\d+)?$"


_WITH_A_POINT, _WITH_A_COMMA = _number("x2c", "x2e"), _number("x2e", "x2c")


def read_decimal_commas(table: InputTable, sheet: Sheet, options: ReadOptions) -> None:
    """Respell answers and truths with points if the file has decimal commas, so `1,250` is not taken for 1250."""
    roles = list(filter(table.has, ("answer", "truth")))
    if (
        roles
        and (options.decimal or decimal_mark(pl.concat(table.rows.select(roles)), sheet)) == ","
    ):
        table.set(**{role: with_points(table.rows[role], ",") for role in roles})


def with_points(texts: pl.Series, mark: str) -> pl.Series:
    """Respell the numbers that have this decimal mark with a point, and with nothing between thousands."""
    pattern, changes = (
        (_WITH_A_COMMA, {".": "", ",": "."}) if mark == "," else (_WITH_A_POINT, {",": ""})
    )
    changes |= dict.fromkeys("\xa0\u202f", "")
    return texts.str.replace_many(changes).zip_with(
        texts.str.contains(pattern).fill_null(False), texts
    )


def read_accepted(table: InputTable) -> None:
    """Read a list in `truth` as accepted answers, the first being the truth, unless the answers are lists too."""
    if table.has(ALSO_RIGHT) and table.has("truth"):
        others = pl.col(ALSO_RIGHT).str.json_decode(pl.List(pl.String))
        table.set(**{ACCEPTED: pl.concat_list("truth", others)})
        return
    is_a_list = pl.col("truth").str.starts_with("[")
    if not table.has("truth") or (lists := table.rows.filter(is_a_list)).is_empty():
        return
    if lists.select(table.column("answer").str.contains(r"(?s)^\[.*\]$").mean() > 0.5).item():
        return
    found = ((cell, cells.listed_values(cell)) for cell in lists["truth"].unique())
    read = [
        (cell, cells.text(as_texts(values)).drop_nulls().to_list())
        for cell, values in found
        if values is not None
    ]
    known = pl.DataFrame(read, {"truth": pl.String, ACCEPTED: pl.List(pl.String)}, orient="row")
    table.rows = table.rows.join(known, "truth", "left", maintain_order="left")
    table.set(
        truth=pl.when(pl.col(ACCEPTED).is_null())
        .then("truth")
        .otherwise(pl.col(ACCEPTED).list.first())
    )


def decimal_mark(answers: pl.Series, sheet: Sheet) -> str:
    """Infer some cells' decimal mark from the unambiguous numbers of any column. A comma-separated file has points."""
    if sheet.separator in (None, ","):
        return "."
    top = sheet.rows.head(_TRIED)
    texts = pl.concat([top[name].str.strip_chars("% ") for name in sheet.columns] + [answers])
    by_point, by_comma = texts.str.contains(_WITH_A_POINT), texts.str.contains(_WITH_A_COMMA)
    points, commas = (by_point & ~by_comma).any(), (by_comma & ~by_point).any()
    if points != commas:
        return "." if points else ","
    unclear = answers.filter(answers.str.contains(r"^-?[1-9]\d{0,2},\d{3}$"))
    if len(unclear) and (points or sheet.separator == ";"):
        raise Ambiguous(
            f"{sheet.name} does not show whether the comma in {unclear[0]} is a decimal one",
            "decimal",
            {"--decimal ,": "if it is", "--decimal .": "if it sets thousands apart"},
        )
    unclear = answers.filter(answers.str.contains(r"^-?[1-9]\d{0,2}\.\d{3}$"))
    if len(unclear) and (commas or sheet.separator == ";"):
        raise Ambiguous(
            f"{sheet.name} does not show whether the point in {unclear[0]} is a decimal one",
            "decimal",
            {"--decimal .": "if it is", "--decimal ,": "if it sets thousands apart"},
        )
    return "."
