"""Which cases are old enough that their outcome would be in, whichever way it went.

Bad news often comes sooner than good. So the outcomes of young cases are not a fair sample, and
every figure leaves them out.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from trackrecord.errors import several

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


@dataclass(frozen=True)
class Maturity:
    """Which cases have matured, as found from all of them. An undated case counts as matured.

    A pending case is awaited if its horizon had not passed when the latest outcome became known.
    The cases before the first that is awaited have matured: all their news is in, good or bad.
    """

    horizons: Horizons | None
    """None where nobody has stated any."""
    observed: timedelta = _NO_WAIT
    """The horizon where nobody has stated one."""
    first_awaited: Mapping[timedelta, datetime] = field(default_factory=dict)
    """By horizon, when that case opened."""

    @classmethod
    def of(
        cls, parts: Iterable[pl.DataFrame], horizons: Horizons | None, now: datetime
    ) -> "Maturity":
        """Find it from rows with `COLUMNS`, a part at a time."""
        opened, horizon = pl.col("opened_at"), pl.col("horizon")
        pending, resolved, heard = [], [], []
        for part in parts:
            heard += part["known_at"].drop_nulls().top_k(1).to_list()
            if part["opened_at"].count():
                dated = part.select(COLUMNS).drop_nulls("opened_at")
                dated = dated.with_columns(horizon=_declared(dated, horizons))
                pending.append(
                    dated.filter(pl.col("known_at").is_null())["opened_at", "horizon"].unique()
                )
                resolved.append(_waits(dated.filter(horizon == _NO_WAIT)))
        if not any(map(len, pending)):
            return cls(horizons)
        waiting, observed = pl.concat(pending), _NO_WAIT
        if (waiting["horizon"] == _NO_WAIT).any():
            observed = _observed_horizon(pl.concat(resolved))
        waiting = waiting.with_columns(horizon.replace(_NO_WAIT, observed))
        awaited = waiting.filter(min(max(heard), now) - opened < horizon) if heard else waiting
        return cls(horizons, observed, dict(awaited.group_by("horizon").agg(opened.min()).rows()))

    @property
    def columns(self) -> list[str]:
        """What `applied` reads."""
        return ["opened_at", "known_at", *["schema_id", "domain"] * bool(self.horizons)]

    def applied(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add each row's `horizon`, and whether its case has `matured`."""
        horizon = pl.col("horizon")
        rows = rows.with_columns(horizon=_declared(rows, self.horizons))
        if self.observed:
            rows = rows.with_columns(horizon.replace(_NO_WAIT, self.observed))
        if not self.first_awaited:
            return rows.with_columns(matured=True)
        first = horizon.replace_strict(
            self.first_awaited, default=None, return_dtype=rows["opened_at"].dtype
        )
        needs_no_wait = pl.col("known_at").is_not_null() & (horizon == _NO_WAIT)
        return rows.with_columns(
            matured=needs_no_wait | (pl.col("opened_at") < first).fill_null(True)
        )


def with_maturity(rows: pl.DataFrame, horizons: Horizons | None, now: datetime) -> pl.DataFrame:
    return Maturity.of([rows], horizons, now).applied(rows)


def left_out(count: int, horizon: Any) -> str:
    left = several(
        count,
        "early outcome is left out, as its case is",
        "early outcomes are left out, as their cases are",
    )
    return f"{left} within the horizon of {_in_words(horizon)}"


def _in_words(horizon: timedelta) -> str:
    for unit, seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if horizon.total_seconds() >= 2 * seconds:
            return f"{horizon.total_seconds() / seconds:.3g} {unit}"
    return f"{horizon.total_seconds():.3g} seconds"


def _declared(rows: pl.DataFrame, horizons: Horizons | None) -> pl.Expr:
    if horizons is None:
        return pl.lit(_NO_WAIT, pl.Duration("us"))
    scopes = rows.select("schema_id", "domain").unique()
    waits = pl.Series([horizons(*scope) for scope in scopes.iter_rows()], dtype=pl.Duration("us"))
    if waits.n_unique() <= 1:
        return pl.lit(waits[0] if len(waits) else _NO_WAIT, waits.dtype)
    scoped = rows.select(scopes.columns).join(
        scopes.with_columns(wait=waits), scopes.columns, nulls_equal=True, maintain_order="left"
    )
    return pl.lit(scoped["wait"])


def _waits(dated: pl.DataFrame) -> pl.DataFrame:
    """Return the latest graded cases, each with how long it waited, and its answers that are `right` and `graded`."""
    opened = pl.col("opened_at")
    cases = (
        dated.drop_nulls(["resolved_at", "correct"])
        .group_by("position")
        .agg(
            pl.first("opened_at", "automated"),
            right=pl.sum("correct"),
            graded=pl.len(),
            wait=(pl.col("known_at") - opened).max(),
        )
    )
    return cases.filter(opened >= opened.top_k(_MOST_CASES).min())


def _observed_horizon(waits: pl.DataFrame) -> timedelta:
    """Estimate a horizon if right and wrong answers plainly take different times to be known, else return 0."""
    cases = (
        waits.group_by("position")
        .agg(
            pl.first("opened_at", "automated"),
            pl.max("wait"),
            correct=pl.sum("right") / pl.sum("graded"),
        )
        .sort("opened_at", "wait", "correct")
        .tail(_MOST_CASES)
    )
    if (
        len(cases) < _NEIGHBOURS
        or abs(_association(cases.sample(fraction=1, shuffle=True, seed=0))) < _BEYOND_CHANCE
    ):
        return _NO_WAIT
    longest: timedelta = cases.select(pl.col("wait").quantile(_NEARLY_ALL, "higher")).item()
    return max(longest, _NO_WAIT)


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
