"""The cases whose labels were asked for, as the store has them at one version."""

from functools import lru_cache

import polars as pl

from trackrecord.calibration.sampling import design
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.labels import asked_for, draws
from trackrecord.store.store import Store

UNIT = ["case_id", "subject"]


def units_at(store: Store, version: int) -> pl.DataFrame:
    """Return every case and subject at a version, with the columns of `sampling.with_progress`."""
    return _units(store, version, store.log.head().erasures)


def with_sample(store: Store, version: int, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of `sampling.sample`. They do not depend on which rows were selected."""
    made = draws(store.catalog(version))
    if not made or (found := design.sample(units_at(store, version), made)) is None:
        return rows.with_columns(**design.OUTSIDE)
    rows = rows.join(found, on=UNIT, how="left", nulls_equal=True, maintain_order="left")
    return rows.with_columns(pl.coalesce(name, none) for name, none in design.OUTSIDE.items())


def progress(store: Store, version: int) -> pl.DataFrame:
    """Count for each draw the labels that were `asked` for, and those `labelled`, `skipped` or `waiting`."""
    if not draws(store.catalog(version)):
        return pl.DataFrame(
            schema=dict.fromkeys(("draw", "asked", "labelled", "skipped", "waiting"), pl.Int64)
        )
    is_labelled = pl.col("labelled_in").is_not_null()
    counts = (
        units_at(store, version)
        .drop_nulls("draw")
        .group_by("draw")
        .agg(
            asked=pl.len(),
            labelled=is_labelled.sum(),
            skipped=(pl.col("reached") & ~is_labelled).sum(),
            waiting=(~pl.col("reached") & ~is_labelled).sum(),
        )
    )
    return counts.cast(pl.Int64).sort("draw")


@lru_cache(maxsize=1)
def _units(store: Store, version: int, _erasures: int) -> pl.DataFrame:
    rows = store.history.frame(Selection(version=version), design.COLUMNS)
    units = rows.unique(UNIT).sort("position", "subject")
    return design.with_progress(units, asked_for(store.log, version))
