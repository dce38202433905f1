"""What is automated under one policy's bound, and at what error."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from statistics import fmean
from typing import Any, Literal

import polars as pl

from trackrecord.calibration.metrics import ppi
from trackrecord.calibration.panels import members
from trackrecord.calibration.risk import sequential_test
from trackrecord.constrainer.audits import audit_rate
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.policy import Policy
from trackrecord.constrainer.routing import Means
from trackrecord.learning.error_bound import thresholds_of_panel
from trackrecord.learning.loop.recent import IS_AUTOMATED, IS_LABELLED, Recent
from trackrecord.learning.offers import router_for
from trackrecord.record import Record, Time
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.records.breaches import breaches
from trackrecord.store.records.changes import last_change
from trackrecord.store.records.precedents import are_withdrawn
from trackrecord.store.samples import UNIT

State = Literal["no_bound", "learning", "automating", "stopped"]
_LATEST_CASES = 200
_AT_FIRST_SIGHT = pl.col("unaided_at") - pl.col("first_decided_at") < timedelta(hours=1)
"""A case accepted on a later look has had no news meanwhile. Where bad news comes first, it is seldom wrong."""


class Obstacle(Record):
    """One reason for which cases were not automated."""

    reason_code: str
    share: float
    example: str


class Automation(Record):
    """How much of some cases is automated, at what error, and on what evidence."""

    state: State
    max_error: float | None = None
    cases: int = 0
    """The latest decided ones, of which `automated` and `held_back` are shares."""
    automated: float | None = None
    held_back: tuple[Obstacle, ...] = ()
    not_certified: str | None = None
    """Why the sources that answer now have no threshold."""
    error: float | None = None
    """Among the automated cases since the last change, with its 95% interval."""
    error_low: float | None = None
    error_high: float | None = None
    labels: int = 0
    """Of automated cases, on which `error` rests."""
    last_label_at: Time | None = None
    audit_rate: float = 0.0
    days_to_notice: float | None = None
    """About how long the audits take to show that errors are twice the bound."""


class BoundStatus(Automation):
    """The automation of one schema's cases under one policy."""

    policy: int
    schema_id: str
    domain: str | None
    """The domain that the policy is for, or None for all that have no policy of their own."""


def automation(recent: Recent, units: pl.DataFrame, policies: Sequence[Policy]) -> dict[str, Any]:
    """Return the fields of `Automation` for the units that these policies govern.

    Under several bounds there is no one error to hold against them, so none is given.
    """
    decisions, reason = _latest_decisions(recent, units), _why_not_certified(recent, units)
    idle = "stopped" if len(units.filter(IS_AUTOMATED)) else "learning"
    figures: dict[str, Any] = {"state": idle if reason else "automating", "not_certified": reason}
    if len({policy.max_error for policy in policies}) == 1:
        figures |= {"max_error": policies[0].max_error} | _error(recent, units)
    bound = figures.get("max_error")
    return figures | _shares(decisions) | _audits(recent, units, policies[0], decisions, bound)


def _latest_decisions(recent: Recent, units: pl.DataFrame) -> list[Decision]:
    """Return the last that were made with no person's help, oldest first."""
    latest = units.drop_nulls("unaided_in").sort("unaided_in", "position").tail(_LATEST_CASES)
    (view := recent.store.writer.view()).fetch(latest["case_id"])
    return [
        unaided[-1]
        for case_id, subject, version in latest.select(
            "case_id", "subject", "unaided_in"
        ).iter_rows()
        if (
            unaided := [
                d
                for d in view.case(case_id).at(version).decisions
                if d.subject == subject and not d.review
            ]
        )
    ]


def _shares(decisions: Sequence[Decision]) -> dict[str, Any]:
    if not decisions:
        return {}
    others = [decision for decision in decisions if decision.action != "accept"]
    examples = {decision.reason_code: decision.reason for decision in others}
    held_back = [
        Obstacle(reason_code=str(code), share=count / len(decisions), example=examples[code])
        for code, count in Counter(decision.reason_code for decision in others).most_common()
    ]
    return {
        "cases": len(decisions),
        "automated": 1 - len(others) / len(decisions),
        "held_back": held_back,
    }


def _why_not_certified(recent: Recent, units: pl.DataFrame) -> str | None:
    """Ask what a decision would, for the commonest set of sources among the last cases."""
    fits, catalog = recent.store.fits, recent.catalog
    if len(whole := units.filter(~pl.col("planned"))):
        units = whole
    elif len(units) and (last := units.row(-1, named=True)):
        route = router_for(
            fits, catalog, "", last["schema_id"], last["domain"], Means(explore=0)
        ).begin()
        return route.reason if route.plan is None else None
    signals = recent.signals.join(units.tail(_LATEST_CASES // 4), UNIT, "semi", nulls_equal=True)
    if (calibration := fits.active(catalog)) and len(signals):
        shadow = [name for fit in calibration.schemas.values() for name in fit.shadow]
        signals = signals.filter(
            ~pl.col("source").is_in(shadow + [PRECEDENT] * are_withdrawn(catalog))
        )
    if signals.is_empty():
        return "no case has been answered yet"
    panels = signals.group_by(*UNIT, "schema_id", "domain", maintain_order=True).agg(
        panel=members().sort()
    )
    reasons = []
    for schema_id, domain, panel, _ in (
        panels.group_by("schema_id", "domain", "panel", maintain_order=True)
        .len()
        .sort("len", descending=True, maintain_order=True)
        .iter_rows()
    ):
        found = thresholds_of_panel(fits, catalog, schema_id, domain, tuple(panel))
        reasons.append(next((own.reason for own in found if own and own.threshold is None), None))
    return reasons[0] if all(reasons) else None


def _error(recent: Recent, units: pl.DataFrame) -> dict[str, Any]:
    """Estimate the error since the last breach or change."""
    versions = [own.version for own in breaches(recent.catalog)]
    versions += [
        own.version for name in recent.catalog.schemas if (own := last_change(recent.catalog, name))
    ]
    return estimated_error(units.filter(pl.col("unaided_in") > max(versions, default=0)))


def estimated_error(units: pl.DataFrame) -> dict[str, Any]:
    """Estimate the error from the audits, with the decisions' own probabilities as a control variate."""
    automated = units.filter(IS_AUTOMATED, _AT_FIRST_SIGHT, "matured")
    wrong = pl.coalesce(
        (pl.col("fields_wrong") / pl.col("fields_graded")).fill_nan(None),
        ~pl.col("unaided_correct"),
    )
    # Where nearly every case gets an outcome anyway, no probability of a label applies.
    is_whole = pl.col("label_probability").is_null() & (
        IS_LABELLED.filter(pl.col("label_probability").is_null()).mean() > 0.5
    )
    weight = (
        pl.when(is_whole).then(1).when("asked").then(1 / pl.col("label_probability")).fill_null(0)
        * wrong.is_not_null()
    )
    rows = automated.select(
        "known_at",
        wrong=wrong,
        weight=weight,
        expected=(1 - pl.col("unaided_probability")).fill_null(0),
    )
    if (labelled := rows.filter(pl.col("weight") > 0)).is_empty():
        return {}
    found = ppi.powered(
        *(rows[name].cast(pl.Float64).to_numpy() for name in ("wrong", "expected", "weight"))
    )
    ends = {"error": found.estimate, "error_low": found.low, "error_high": found.high}
    return ends | {"labels": len(labelled), "last_label_at": labelled["known_at"].max()}


def _audits(
    recent: Recent,
    units: pl.DataFrame,
    policy: Policy,
    decisions: Sequence[Decision],
    bound: float | None,
) -> dict[str, Any]:
    workload, accepted = recent.catalog.workload, [d for d in decisions if d.action == "accept"]
    chances = [own.label_probability or 0 for own in accepted]
    rate = fmean(chances) if chances else audit_rate(policy, workload)
    everything = sum(len(own) for _, own in recent.under_bounds())
    cases = (workload.cases_per_week or 0) * len(units) / max(everything, 1)
    audits = rate * cases * len(accepted) / max(len(decisions), 1)
    needed = bound and sequential_test.labels_to_notice(bound)
    return {
        "audit_rate": rate,
        "days_to_notice": round(7 * needed / audits, 1) if audits and needed else None,
    }
