"""Finds the columns that hold a probability for each class, and reads distributions from cells."""

import json
import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.columns import cells
from trackrecord.io.columns.cells import cell_label
from trackrecord.io.input_table import InputTable
from trackrecord.record import to_json
from trackrecord.signals.distribution import distribution
from trackrecord.signals.values.canonical import Answers
from trackrecord.signals.values.labels import as_whole_number

CLASS = "#"
"""Starts the name of a class's column in an `InputTable`."""
_WORD = "(?:p|prob|probs|proba|probability|probabilities)"
_SPELLINGS = (
    re.compile(rf"{_WORD}[ _.:]+class[ _.:]*(.+)", re.IGNORECASE),
    re.compile(rf"{_WORD}(?:[ _.:]+(.+)|\((.+)\))", re.IGNORECASE),
    re.compile(rf"(.+?)[ _.:]+{_WORD}", re.IGNORECASE),
)
_IS_A_P_VALUE = re.compile(r"p[ _.]val(ue)?", re.IGNORECASE)
_READ = {"listed": pl.String, "likeliest": pl.String, "chance": pl.Float64, "fault": pl.String}


def class_columns(
    rows: pl.DataFrame, rest: Sequence[str], labelled: Sequence[str], has_answers: bool
) -> dict[str, str]:
    """Map each class to its column, named like `p_cat` or after a value of the `labelled` columns.

    Beside an answer, they count only where they name most of the answers.
    """
    labels = {
        cell_label(value)
        for name in labelled
        for value in cells.text(rows[name].unique()).drop_nulls().unique()
    }
    named = [
        {
            m[1] or m[2]: c
            for c in rest
            if (m := form.fullmatch(c)) and not _IS_A_P_VALUE.fullmatch(c)
        }
        for form in _SPELLINGS
    ]
    bare = {c: c for c in rest if cell_label(c) in labels and _holds_shares(rows[c])}
    found = [own for own in (*named, bare if _sum_to_one(rows, bare) else {}) if len(own) > 1]
    fitting = [
        own
        for own in found
        if 2 * len(labels & set(map(cell_label, own))) >= min(len(labels), len(own)) > 0
    ]
    return next(iter(fitting if has_answers else fitting + found), {})


def read_distributions(table: InputTable, scale: float, answers: Answers | None = None) -> None:
    """Check `probabilities`, or build them from the classes' columns, and fill in blank answers and confidences."""
    if classes := [name for name in table.rows.columns if name.startswith(CLASS)]:
        _join_classes(table, classes, scale)
    keys = table.rows.select("probabilities", table.column("answer"))
    distinct = keys.drop_nulls("probabilities").unique()
    read = [
        _read(cell, answer, 1 if classes else scale, answers)
        for cell, answer in distinct.iter_rows()
    ]
    distinct = distinct.hstack(pl.DataFrame(read, _READ, orient="row"))
    table.rows = table.rows.hstack(
        keys.join(distinct, keys.columns, "left", nulls_equal=True, maintain_order="left").select(
            list(_READ)
        )
    )
    table.set(
        answer=pl.coalesce(table.column("answer"), "likeliest"),
        confidence=pl.coalesce(table.column("confidence", pl.Float64), "chance"),
    )
    table.reject(pl.col("fault").is_not_null(), "probabilities", pl.col("fault"), ["answer"])
    table.rows = table.rows.with_columns(probabilities="listed").drop(list(_READ))


def _join_classes(table: InputTable, classes: Sequence[str], scale: float) -> None:
    stated = table.rows.select(classes)
    shares = pl.DataFrame(cells.shares(column, scale).alias(column.name) for column in stated)
    is_bad = pl.DataFrame(
        (cell.is_not_null() & ~cells.is_share(share))
        for cell, share in zip(stated, shares, strict=True)
    )
    for name in (column.name for column in is_bad if column.any()):
        table.set(probability=stated[name])
        remedy = "; for percentages pass --confidence-scale 100" * bool(
            (shares[name] > 1).any() and scale == 1
        )
        table.reject(
            pl.lit(is_bad[name]),
            "probability",
            f"of {name[1:]} is not a number from 0 to 1{remedy}",
            ["answer"],
        )
    names, is_usable = (
        [name[1:] for name in classes],
        ~is_bad.select(pl.any_horizontal(pl.all())).to_series(),
    )
    listed = (
        {name: share for name, share in zip(names, row, strict=True) if share is not None}
        if usable
        else None
        for row, usable in zip(shares.iter_rows(), is_usable, strict=True)
    )
    table.rows = table.rows.drop(*classes, "probability", strict=False)
    table.set(
        probabilities=pl.Series(
            [json.dumps(own) if own else None for own in listed], dtype=pl.String
        )
    )


def _read(cell: str, answer: str | None, scale: float, answers: Answers | None) -> tuple[Any, ...]:
    try:
        offered = _mapping(cell)
        if scale != 1:
            offered = {
                key: round(p / scale, 12) if type(p) in (int, float) else p
                for key, p in offered.items()
            }
        found = distribution(offered, answers)
    except Invalid as error:
        return None, None, None, str(error).removeprefix("probabilities ")
    likeliest = found.likeliest if isinstance(found.likeliest, str) else to_json(found.likeliest)
    return (
        to_json(found.chances),
        likeliest,
        found.of(as_whole_number(answer) if answer else likeliest),
        None,
    )


def _mapping(cell: str) -> dict[Any, Any]:
    if (found := cells.mapping_in(cell)) is not None:
        return {as_whole_number(key): chance for key, chance in found.items()}
    raise Invalid('are not a JSON object of labels and numbers, such as {"cat": 0.7, "dog": 0.3}')


def _holds_shares(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and bool(cells.shares(cells.filled(column), 1).count())


def _sum_to_one(rows: pl.DataFrame, columns: dict[str, str]) -> bool:
    """Whether the columns sum to about 1, or to about 100, in the typical row."""
    if not columns:
        return False
    shares = pl.DataFrame(cells.shares(cells.filled(rows[name]), 1).alias(name) for name in columns)
    total: float = shares.select(pl.sum_horizontal(pl.all()).median()).item()
    return 0.5 < total < 1.1 or 50 < total < 110
