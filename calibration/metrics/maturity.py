"""Which cases are old enough that their outcome would be in, whichever way it went.

Bad news often comes sooner than good. So the outcomes of young cases are not a fair sample, and
every figure leaves them out.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

Horizons = Callable[[str, str | None], timedelta]
"""How long outcomes take, for a schema and a domain. 0 where nobody has said."""
COLUMNS = (
    "position",
    "schema_id",
    "domain",
    "opened_at",
    "known_at",
    "resolved_at",
    "correct",
    "automated",
)

_NO_WAIT = timedelta(0)
_NEIGHBOURS, _MOST_CASES = 20, 20_000
_BEYOND_CHANCE = 3.5
"""In standard deviations."""
_NEARLY_ALL = 0.995


def with_maturity(rows: pl.DataFrame, horizons: Horizons, now: datetime) -> pl.DataFrame:
    """Add each row's `horizon`, and whether its case has `matured`. An undated case counts as matured.

    A pending case is awaited if its horizon had not passed when the latest outcome became known.
    The cases before the first that is awaited have matured: all their news is in, good or bad.
    """
    opened, horizon = pl.col("opened_at"), pl.col("horizon")
    rows = rows.with_columns(horizon=_declared(rows, horizons))
    if rows["opened_at"].is_null().all():
        return rows.with_columns(matured=True)
    if seen := _observed_horizon(rows.filter(horizon == _NO_WAIT)):
        rows = rows.with_columns(horizon.replace(_NO_WAIT, seen))
    is_pending = pl.col("known_at").is_null()
    heard_until = pl.col("known_at").max().clip(upper_bound=now)
    is_awaited = is_pending & (heard_until - opened < horizon).fill_null(True)
    first_awaited = opened.filter(is_awaited).min().over("horizon")
    needs_no_wait = ~is_pending & (horizon == _NO_WAIT)
    return rows.with_columns(matured=needs_no_wait | (opened < first_awaited).fill_null(True))


def left_out(count: int, horizon: Any) -> str:
    young = f"their cases are within the horizon of {_in_words(horizon)}"
    return f"{count:,} early outcomes are left out, as {young}"


def _in_words(horizon: timedelta) -> str:
    for unit, seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if horizon.total_seconds() >= 2 * seconds:
            return f"{horizon.total_seconds() / seconds:.3g} {unit}"
    return f"{horizon.total_seconds():.3g} seconds"


def _declared(rows: pl.DataFrame, horizons: Horizons) -> pl.Expr:
    scopes = rows.select("schema_id", "domain").unique()
    waits = pl.Series([horizons(*scope) for scope in scopes.iter_rows()], dtype=pl.Duration("us"))
    if waits.n_unique() <= 1:
        return pl.lit(waits[0] if len(waits) else _NO_WAIT, waits.dtype)
    scoped = rows.select(scopes.columns).join(
        scopes.with_columns(wait=waits), scopes.columns, nulls_equal=True, maintain_order="left"
    )
    return pl.lit(scoped["wait"])


def _observed_horizon(rows: pl.DataFrame) -> timedelta | None:
    """Estimate a horizon if right and wrong answers plainly take different times to be known, else return None."""
    dated = rows.drop_nulls("opened_at")
    if not dated["known_at"].has_nulls():
        return None
    cases = (
        dated.drop_nulls(["resolved_at", "correct"])
        .group_by("position")
        .agg(
            pl.first("opened_at", "automated"),
            pl.mean("correct"),
            wait=(pl.col("known_at") - pl.col("opened_at")).max(),
        )
        .sort("opened_at", "wait", "correct")
        .tail(_MOST_CASES)
    )
    if (
        len(cases) < _NEIGHBOURS
        or abs(_association(cases.sample(fraction=1, shuffle=True, seed=0))) < _BEYOND_CHANCE
    ):
        return None
    longest: timedelta = cases.select(pl.col("wait").quantile(_NEARLY_ALL, "higher")).item()
    return longest if longest > _NO_WAIT else None


def _association(cases: pl.DataFrame) -> float:
    """Return the z-score of a rank test of the wait against the grade, among cases of about the same age.

    Across ages, a model that changed before one round of labelling would pass it too. So would people
    who label escalations before audits, if those were ranked together.
    """
    block = pl.int_range(pl.len()).over("automated") // _NEIGHBOURS
    wait, right = (column - column.mean() for column in (pl.col("wait").rank(), pl.col("correct")))
    blocks = (
        cases.sort("opened_at", maintain_order=True)
        .group_by("automated", block.alias("block"))
        .agg(
            together=(wait * right).sum(),
            variance=(wait**2).sum() * (right**2).sum() / (pl.len().cast(pl.Float64) - 1).clip(1),
        )
    )
    together, variance = blocks.select(pl.sum("together", "variance")).row(0)
    return float(together / np.sqrt(variance)) if variance else 0.0
