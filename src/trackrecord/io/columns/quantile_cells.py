"""Reads a forecast's quantiles from a cell."""

from typing import Any

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.columns.cells import mapping_in
from trackrecord.io.input_table import InputTable
from trackrecord.record import to_json
from trackrecord.signals.quantiles import as_stored, median_of, read_quantiles

_READ = dict.fromkeys(("stored", "median", "fault"), pl.String)


def read_quantile_cells(table: InputTable) -> None:
    """Check `quantiles`, and give a row that has no answer their median."""
    keys = table.rows.select("quantiles", needs_a_median=table.column("answer").is_null())
    distinct = keys.drop_nulls().unique()
    read = pl.DataFrame([_read(*own) for own in distinct.iter_rows()], _READ, orient="row")
    found = keys.join(distinct.hstack(read), keys.columns, "left", maintain_order="left")
    table.set(answer=pl.coalesce(table.column("answer"), found["median"]), fault=found["fault"])
    table.reject(pl.col("fault").is_not_null(), "quantiles", pl.col("fault"), ["answer"])
    table.rows = table.rows.with_columns(quantiles=found["stored"]).drop("fault")


def _read(cell: str, needs_a_median: bool) -> tuple[Any, ...]:
    try:
        given = mapping_in(cell)
        quantiles = read_quantiles(cell if given is None else given)
        median = to_json(median_of(quantiles)).removesuffix(".0") if needs_a_median else None
    except Invalid as error:
        return None, None, str(error).removeprefix("quantiles ")
    return to_json(as_stored(quantiles)), median, None
