"""Which stated times may bear on other records.

A signal keeps the time that it was given. But windows, retention and the weights of a fit go by
the time of its case, which neither a source nor one mistyped date can move.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

import polars as pl

from trackrecord.store.rows import CLAIMED, Row

AHEAD = timedelta(days=1)
"""A time may lie this far after it was stored, as local times without an offset do."""
STRAY = timedelta(days=7)
"""Of signals stored together, one dated this long before the middle one is taken for a slip."""


def believed_time() -> pl.Expr:
    """A row's time, or null if it is in the future or only a source's word."""
    is_believed = pl.col("status").ne_missing(CLAIMED) & (
        pl.col("at") <= pl.col("recorded_at") + AHEAD
    )
    return pl.when(is_believed).then("at")


def opening(signals: Sequence[Row]) -> datetime | None:
    """When a case opened, by the first commit with a dated signal. Later ones never move it."""
    if not (dated := [row for row in signals if row.at]):
        return None
    first = [row for row in dated if row.seq == dated[0].seq]
    times = sorted(row.at for row in first if row.at and _is_believed(row))
    if not times:
        return first[0].recorded_at
    return next(at for at in times if times[len(times) // 2] - at <= STRAY)


def _is_believed(row: Row) -> bool:
    return row.status != CLAIMED and bool(
        row.at and row.recorded_at and row.at <= row.recorded_at + AHEAD
    )
