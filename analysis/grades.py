"""The one table of grades, which scorecards, fits, the error bound, drift and reports all read."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from trackrecord.calibration import maturity
from trackrecord.store.records.horizons import horizon_of
from trackrecord.store.selection import Selection
from trackrecord.store.store import Store


def grades(
    store: Store, selection: Selection, columns: Sequence[str], by_version: bool = False
) -> pl.DataFrame:
    """The answers that sources are scored on, with these columns of history."""
    counted = selection.but(rows="counted_by_version" if by_version else "counted")
    return read_grades(store, [counted], columns)


def read_grades(store: Store, parts: Sequence[Selection], columns: Sequence[str]) -> pl.DataFrame:
    """`graded` is null unless the case has `matured`, and `early` marks a grade that must wait.

    The present is the time of the commit that is read, so that a pinned read never changes.
    """
    columns = list(dict.fromkeys([*columns, *maturity.COLUMNS, "graded"]))
    rows = pl.concat(store.history.frame(part, columns) for part in parts)
    version = store.pin(parts[0].version)
    horizons = partial(horizon_of, store.catalog(version))
    rows = maturity.with_maturity(rows, horizons, store.log.time_at(version))
    return rows.with_columns(
        early=~pl.col("matured") & pl.col("graded").is_not_null(),
        graded=pl.when("matured").then("graded"),
    )
