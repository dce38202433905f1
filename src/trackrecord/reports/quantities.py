"""Reads the history of plain quantities, for the figures that judge their forecasts."""

from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from trackrecord.calibration.backtest import quantities
from trackrecord.calibration.backtest.baselines import OURS
from trackrecord.calibration.quantities.columns import amounts
from trackrecord.learning.scoring import graded_votes
from trackrecord.signals.signal import PLAIN, PRECEDENT
from trackrecord.store.history.selection import Selection
from trackrecord.store.store import Store

_WIDE = 10


@dataclass(frozen=True)
class Forecasting:
    """How the blend would have done, had it been refitted on the truths known at each time."""

    methods: pl.DataFrame
    """The errors and coverage of trackrecord, the best source so far, the median and the mean."""
    coverage: pl.DataFrame
    """For each method and `stated` coverage, the `real` one."""
    cases: pl.DataFrame
    """trackrecord's `point`, `low` and `high` for each case, with its `truth`."""


def coverage_of(store: Store, selection: Selection) -> float:
    """Return the coverage that the policy asks of the selected cases' intervals."""
    domain = selection.domains[0] if selection.domains and len(selection.domains) == 1 else None
    return store.catalog(selection.version).policy(PLAIN, domain).coverage


def error_to_watch(answers: pl.DataFrame) -> str | None:
    """Return the error by which these answers are compared over time: relative, if their truths differ much in size."""
    if (known := answers.drop_nulls("off_by")).is_empty():
        return None
    truth = amounts(pl.col("truth"))
    is_wide = (truth.min() >= 0) & (truth.quantile(0.9) > _WIDE * truth.quantile(0.1))
    return "relative_error" if known.select(is_wide).item() else "absolute_error"


def forecasting(
    store: Store, selection: Selection, most: int, half_life: timedelta | None = None
) -> Forecasting | None:
    """Replay the quantities, or return None if too few have truths. Precedents may have read ahead, so play no part."""
    if not store.catalog(selection.version).has("quantity"):
        return None
    parts = [
        part
        for _, votes in graded_votes(
            store, selection.but(others_than=PRECEDENT), most, quantities=True
        )
        for part in quantities.replay(votes, coverage_of(store, selection), half_life)
    ]
    if not parts:
        return None
    rows = pl.concat(parts)
    return Forecasting(
        quantities.compare(rows),
        quantities.stated_against_real(rows),
        rows.filter(method=OURS).select(
            "case_id", "domain", "at", "point", "low", "high", "covered", truth="true_value"
        ),
    )
