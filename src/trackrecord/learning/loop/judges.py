"""Checks a judge against people. A bound cannot rest on one that passes more wrong answers than the bound allows."""

import polars as pl

from trackrecord.calibration.metrics.intervals import wilson_ends
from trackrecord.constrainer.rulebook import Distrust
from trackrecord.learning.loop.recent import IS_AUTOMATED, Recent

_ENOUGH = 20


def distrust(recent: Recent) -> Distrust | None:
    """Return the evidence against `right_if`, if people's grades show that it is too kind for a bound."""
    if not recent.catalog.grades_by_scores:
        return None
    for (schema_id, domain), units in recent.by_policy():
        signals = recent.signals.join(units, "position", "semi")
        passed = signals.filter("judged").drop_nulls("checked")
        # What matters is the answers that get accepted, once there are enough of them.
        accepted = passed.filter(IS_AUTOMATED, pl.col("agreed"))
        checked = (accepted if len(accepted) >= _ENOUGH else passed).unique(
            "position", keep="first"
        )["checked"]
        wrong, bound = int((~checked).sum()), recent.catalog.policy(schema_id, domain).max_error
        if bound and wrong and wilson_ends(wrong / len(checked), len(checked))[0] > bound:
            return Distrust(limits=recent.catalog.score_limits(), checked=len(checked), wrong=wrong)
    return None
