"""Reads rows of formats 1 and 2 as they were meant, where format 3 would read them otherwise."""

import json

import polars as pl

from trackrecord.record import to_json
from trackrecord.signals.values.labels import number_spelt, plain_numeral


def with_numerals_as_numbers(rows: pl.DataFrame, last_old: int) -> pl.DataFrame:
    """Keep each row's facts as they were `spelt`, and turn a plain answer such as `"2.50"` into its number.

    Up to version `last_old`, the cells of a file were stored as texts, and agreed by their value.
    """
    rows, facts = rows.with_columns(spelt="facts"), pl.col("facts")
    is_old = pl.col("seq") <= last_old
    found = (
        rows.filter(is_old, facts.str.contains(r'^\{"answer":"[-.\d][^"]*"\}$'))["facts"].unique()
        if last_old
        else ()
    )
    texts = {own: json.loads(own)["answer"] for own in found}
    numbers = {
        own: to_json({"answer": number_spelt(text)})
        for own, text in texts.items()
        if plain_numeral(text) not in (None, text)
    }
    return (
        rows.with_columns(pl.when(is_old).then(facts.replace(numbers)).otherwise(facts))
        if numbers
        else rows
    )
