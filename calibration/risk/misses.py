"""The chance of a class under which another answer may be accepted, so that few of its cases are missed.

It is an order statistic of the class's own held-out cases, as in Neyman-Pearson classification
(Tong, Feng and Li, 2018).
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import polars as pl

from trackrecord.calibration.risk.bounds import are_fields, least_cases, passes, running_totals


class MissBound(NamedTuple):
    """The miss bound of the class at `place` among the scored ones. If it has no `threshold`, `reason` says why."""

    place: int
    threshold: float | None = None
    reason: str | None = None
    note: str | None = None

    def allows(self) -> pl.Expr:
        """Whether a scored case's leading answer may be accepted."""
        return _at_risk(self.place).fill_null(-1) < (self.threshold or 0)


def certify_misses(cases: pl.DataFrame, place: int, max_miss: float, risk: float) -> MissBound:
    """Find the threshold that keeps one class's misses within `max_miss`, from `testable` cases.

    A miss is often the last to be found out, so a case whose truth is not known counts as one of
    the class.
    """
    may_be = pl.col("true_class").is_null() & (pl.col("weight") > 0)
    is_member = (pl.col("true_class") == place) | (may_be & (pl.col("led_class") != place))
    members = cases.filter(is_member, pl.col("weight") > 0).with_columns(
        chance=_at_risk(place).fill_null(1), error=True
    )
    if are_fields(
        members
    ):  # The subjects of a case may be missed together, so its worst stands for it.
        members = members.sort("chance").unique("field_of", keep="first")
    members = members.sort("chance").with_columns(sparsity=0.0).drop("stratum", strict=False)
    weight, chance = members["weight"].to_numpy(), members["chance"].to_numpy()
    worth = running_totals(members)["worth"][-1] if len(members) else 0
    doubtful = cases.select((is_member & may_be).sum()).item()
    if (least := least_cases(0, max_miss, risk)) > worth + 1e-9:
        return MissBound(
            place,
            reason=f"{worth:,.0f} matured cases are of that class, and at least {least:,} are needed",
        )
    missed = (np.cumsum(weight) - weight) * worth / weight.sum()
    first_failing = bisect_left(
        missed, True, key=lambda count: not passes(count, worth, max_miss, risk)
    )
    remedy = "record their truths, label a sample, or set a longer horizon"
    note = (
        f"{doubtful:,} matured cases lack a truth, so count as of that class; {remedy}"
        if doubtful
        else None
    )
    return MissBound(place, threshold=float(chance[max(first_failing, 1) - 1]), note=note)


def _at_risk(place: int) -> pl.Expr:
    """The class's chance, or null where it is the leading answer and so cannot be missed."""
    return pl.when(pl.col("led_class") != place).then(
        pl.col("chances").list.get(place).cast(pl.Float64)
    )
