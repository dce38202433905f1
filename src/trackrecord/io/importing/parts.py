"""Splits a large import by case, so that what is worked out for each row is held for only some at a time."""

from collections.abc import Iterator, Sequence

import polars as pl

from trackrecord.io.input_table import InputTable

_ROWS_AT_ONCE = 250_000


def by_case(
    tables: Sequence[InputTable], new_ids: pl.Series
) -> Iterator[tuple[bool, Sequence[InputTable]]]:
    """Yield the tables' rows of some cases at a time, and whether those include all that the store already has."""
    count = -(-sum(len(table.rows) for table in tables) // _ROWS_AT_ONCE)
    if count <= 1 or new_ids.is_empty():
        yield True, tables
        return
    place = pl.col("case_id").cast(pl.Enum(new_ids), strict=False).to_physical().fill_null(0)
    part = (place // -(-len(new_ids) // count)).cast(pl.UInt16)
    parts = [table.rows.select(part).to_series() for table in tables]
    for number in range(count):
        yield number == 0, [t.part(own == number) for t, own in zip(tables, parts, strict=True)]
