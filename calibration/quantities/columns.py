"""Numbers and quantiles out of whole columns of stored text."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.signals.quantiles import from_stored, spans, value_at
from trackrecord.signals.values.amounts import DROPPED, LARGEST, SPELLING
from trackrecord.signals.values.resolvers import Tolerance

UNSET = Tolerance().model_dump_json()
IS_QUANTITY = pl.col("tolerance").is_not_null()
CAN_BE_RIGHT = pl.col("tolerance").ne_missing(UNSET)
"""A quantity with no tolerance is never right or wrong, so it has no part in an accuracy."""
_VALUE = r":[^,}]+"


def amounts(text: pl.Expr) -> pl.Expr:
    """The columnar twin of `amount_in`."""
    number = text.str.replace_all(DROPPED, "").cast(pl.Float64, strict=False)
    return pl.when(text.str.contains(SPELLING), number.abs() <= LARGEST).then(number)


def amount_of(facts: str) -> pl.Expr:
    """Return the number in a column of plain answers' JSON."""
    return amounts(pl.col(facts).str.extract(r'^\{"answer":"?([^"]*)"?\}$'))


def by_levels(quantiles: pl.Series) -> Iterator[tuple[np.ndarray, list[float], Array]]:
    """Yield the rows that have the same levels, those levels, and the rows' values as a matrix."""
    rows = quantiles.to_frame("text").with_row_index("row").drop_nulls()
    rows = rows.with_columns(
        shape=pl.col("text").str.replace_all(_VALUE, ":0"),
        values=pl.col("text").str.extract_all(_VALUE),
    )
    for (shape,), own in rows.group_by("shape"):
        values = own["values"].explode().str.slice(1).cast(pl.Float64).to_numpy()
        yield own["row"].to_numpy(), list(from_stored(shape)), values.reshape(len(own), -1)


def values_at(quantiles: pl.Series, levels: Sequence[float], beyond: bool = True) -> Array:
    """Apply `value_at` to each row and level. It gives NaN for no quantiles, and unless asked `beyond` them."""
    found = np.full((len(quantiles), len(levels)), np.nan)
    for rows, given, values in by_levels(quantiles):
        if len(given) > 1:
            # The result is linear in the values, so one pass with unit vectors gives its weights.
            units = dict(zip(given, np.eye(len(given)), strict=True))
            for place, level in enumerate(levels):
                if beyond or spans(units, level):
                    found[rows, place] = values @ value_at(units, level)
    return found
