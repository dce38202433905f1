"""What the loop has done over the latest cases: how much was automated, at what error, and what happened when."""

from typing import Any, NamedTuple

import polars as pl

from trackrecord.learning.loop.bound_status import estimated_error
from trackrecord.learning.loop.recent import IS_AUTOMATED, Recent
from trackrecord.store.records.breaches import breaches
from trackrecord.store.records.calibrations import summaries
from trackrecord.store.records.changes import changes

_MOST_PERIODS, _LEAST_CASES, _LEAST_LABELS = 16, 50, 10
_ENOUGH_DAYS = 5
_FIGURES: dict[str, Any] = {
    **dict.fromkeys(("cases", "labels"), pl.Int64),
    **dict.fromkeys(("automated", "error", "error_low", "error_high"), pl.Float64),
}


class Timeline(NamedTuple):
    """Both frames go by `when`: a time, or where many cases were decided at once, their count so far."""

    periods: pl.DataFrame
    """Of equal counts of decided cases. `error` is among the automated, where enough of those have labels."""
    events: pl.DataFrame


def timeline(recent: Recent) -> Timeline:
    units = recent.units.drop_nulls("unaided_in").sort("unaided_in", "position")
    count = min(_MOST_PERIODS, max(1, len(units) // _LEAST_CASES))
    period = pl.int_range(pl.len()) * count // pl.len()
    units = units.with_columns(period=period, when=pl.int_range(1, pl.len() + 1))
    by_day = units.with_columns(
        pl.min("period").over(pl.col("unaided_at").dt.date()), when="unaided_at"
    )
    if by_day["period"].n_unique() >= min(_ENOUGH_DAYS, max(count, 2) // 2 + 1):
        units = by_day
    periods = pl.DataFrame(
        list(map(_figures, units.partition_by("period"))), {"when": units["when"].dtype} | _FIGURES
    )
    return Timeline(periods, _events(recent, units))


def _figures(units: pl.DataFrame) -> dict[str, Any]:
    found = estimated_error(units)
    return {
        "when": units["when"].max(),
        "cases": len(units),
        "automated": units.select(IS_AUTOMATED.mean()).item(),
        **(
            found if found.get("labels", 0) >= _LEAST_LABELS else {"labels": found.get("labels", 0)}
        ),
    }


def _events(recent: Recent, units: pl.DataFrame) -> pl.DataFrame:
    """Place each event at the first decision that followed it. Those before all the decisions are left out."""
    catalog = recent.catalog
    noticed = [own for name in catalog.schemas for own in changes(catalog, name)]
    rows = [
        *((own.version, "refit", f"calibration {own.number}") for own in summaries(catalog)),
        *((own.version, "change", own.cause) for own in noticed),
        *((own.version, "stop", own.in_words().partition("; ")[0]) for own in breaches(catalog)),
    ]
    columns = {"version": pl.Int64, "event": pl.String, "detail": pl.String}
    events = pl.DataFrame(rows, columns, orient="row").sort("version")
    events = events.filter(pl.col("version") >= (units["unaided_in"].min() or recent.version + 1))
    places = units["unaided_in"].search_sorted(events["version"], "right")
    places = places.clip(upper_bound=max(len(units) - 1, 0))
    return events.select(units["when"].gather(places), "event", "detail")
