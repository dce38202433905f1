"""Which stated times may bear on other records.

A signal keeps the time that it was given. But windows, retention and the weights of a fit go by
the time of its case, which neither a source nor one mistyped date can move.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from operator import itemgetter

import polars as pl

from trackrecord.outcomes.feedback import REST_OF_THE_DAY
from trackrecord.store.log.rows import CLAIMED, DAY, Row, number

AHEAD = timedelta(days=1)
"""A time may lie this far after it was stored, as local times without an offset do."""
STRAY = timedelta(days=7)
"""Of signals stored together, one dated this long before the middle one is taken for a slip."""
_NEVER = datetime.min.replace(tzinfo=UTC)


def believed_time() -> pl.Expr:
    """Return a row's time, or null if it is in the future or only a source's word."""
    is_believed = pl.col("time_basis").ne_missing(CLAIMED) & (
        pl.col("at") <= pl.col("recorded_at") + AHEAD
    )
    return pl.when(is_believed).then("at")


def known_at() -> pl.Expr:
    """Return when each outcome was known. One that gives only its date was known by the end of that day."""
    slack = pl.when(time_basis=DAY).then(REST_OF_THE_DAY).otherwise(timedelta(0))
    return pl.coalesce(pl.col("at") + slack, "recorded_at")


def known_by(outcome: Row) -> datetime | None:
    """Return when one outcome was known, as `known_at` does for a column."""
    if outcome.at and outcome.time_basis == DAY:
        return outcome.at + REST_OF_THE_DAY
    return outcome.at or outcome.recorded_at


def opening(signals: Sequence[Row]) -> datetime | None:
    """Return when a case opened, by the first commit with a dated signal. Later ones never move it."""
    if not (dated := [row for row in signals if row.at]):
        return None
    first = [row for row in dated if row.seq == dated[0].seq]
    times = sorted(row.at for row in first if row.at and _is_believed(row))
    if not times:
        return first[0].recorded_at
    return next(at for at in times if times[len(times) // 2] - at <= STRAY)


def _is_believed(row: Row) -> bool:
    return row.time_basis != CLAIMED and bool(
        row.at and row.recorded_at and row.at <= row.recorded_at + AHEAD
    )


def in_stated_order(outcomes: Sequence[Row]) -> list[Row]:
    """Sort the outcomes of one case and subject from the order stored into the order in which they were known.

    A stated time beats the order of arrival. An undated outcome follows all that came before it.
    """
    moments, latest = [], _NEVER
    for row in outcomes:
        moments.append(
            min(known, row.recorded_at or known) if row.at and (known := known_by(row)) else latest
        )
        latest = max(latest, moments[-1])
    return [row for _, row in sorted(zip(moments, outcomes, strict=True), key=itemgetter(0))]


def sorted_as_stated(outcomes: pl.DataFrame, unit: Sequence[str]) -> pl.DataFrame:
    """Sort the outcomes of many cases, as `in_stated_order` does those of one."""
    outcomes = outcomes.sort(number())
    if outcomes["at"].is_null().all():
        return outcomes
    stated = pl.when(pl.col("at").is_not_null()).then(known_at().clip(upper_bound="recorded_at"))
    latest = stated.cum_max().forward_fill().over(unit)
    return outcomes.sort(pl.coalesce(stated, latest), maintain_order=True)
