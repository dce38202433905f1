"""How the loop is doing, in figures and in words."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, Literal

import polars as pl

from trackrecord.calibration.metrics import ppi
from trackrecord.calibration.panels import members
from trackrecord.calibration.risk import sequential_test
from trackrecord.constrainer.audits import audit_rate, labels_needed
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.policy import Policy
from trackrecord.learning.error_bound import thresholds_of_panel
from trackrecord.learning.loop.alerts import Alert, alerts
from trackrecord.learning.loop.recent import IS_AUTOMATED, IS_LABELLED, Recent
from trackrecord.memory.precedents.fading import new_labels, replacements
from trackrecord.record import Record, Time
from trackrecord.signals.signal import PLAIN, PRECEDENT
from trackrecord.store.history.build import display
from trackrecord.store.records.breaches import breaches
from trackrecord.store.records.calibrations import is_pinned
from trackrecord.store.records.changes import changes, last_change
from trackrecord.store.records.precedents import are_withdrawn
from trackrecord.store.samples import UNIT, waiting_for_people

State = Literal["no_bound", "learning", "automating", "stopped"]
_LATEST_CASES, _MOST_NAMED = 200, 10
_NEWS = 0.25
"""A label is new if it first appeared in this last part of the truths."""


class Obstacle(Record):
    """One reason for which cases were not automated."""

    reason_code: str
    share: float
    example: str


class Status(Record):
    """What is automated, at what error, on what evidence, and what a person should do."""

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
    audits_waiting: int = 0
    escalations_waiting: int = 0
    labels_needed: int | None = None
    """In a week, for escalations and audits."""
    days_to_notice: float | None = None
    """About how long the audits take to show that errors are twice the bound."""
    calibration: int | None = None
    fitted_at: Time | None = None
    pinned: bool = False
    shadow: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    """The last few that were noticed, the newest first."""
    new_labels: tuple[str, ...] = ()
    replaced_labels: dict[str, str] = {}
    """By a label that has stopped being the truth, the one that such cases get now."""
    alerts: tuple[Alert, ...] = ()
    advice: tuple[str, ...] = ()
    version: int


def status(recent: Recent) -> Status:
    catalog, parts = recent.catalog, dict(recent.under_bounds())
    calibration = recent.store.fits.active(catalog)
    figures: dict[str, Any] = {"version": recent.version, "pinned": is_pinned(catalog)}
    if calibration:
        figures |= {"calibration": calibration.number, "fitted_at": calibration.fitted_at}
        figures["shadow"] = sorted(
            {name for fit in calibration.schemas.values() for name in fit.shadow}
        )
    bounded = [policy for policy in catalog.stated_policies() if policy.is_bounded]
    if not bounded:
        advice = (
            "set a bound with `trackrecord decide --max-error 0.05`, and the loop runs by itself"
        )
        return Status(state="no_bound", advice=(advice,), **figures)
    units = pl.concat([recent.units.clear(), *parts.values()])
    policy = (
        catalog.policy(*units.select("schema_id", "domain").row(-1)) if len(units) else bounded[0]
    )
    decisions = _latest_decisions(recent, units)
    noticed = sorted(
        (own for name in parts for own in changes(catalog, name)), key=lambda own: -own.version
    )
    found = Status(
        state="learning",
        max_error=policy.max_error,
        not_certified=_why_not_certified(recent, units),
        changes=[f"{own.found_at:%Y-%m-%d}: {own.cause}" for own in noticed[:3]],
        alerts=alerts(recent),
        **figures
        | _automation(decisions)
        | _error(recent, units)
        | _work(recent, policy, decisions)
        | _labels(units),
    )
    was_automating = len(units.filter(IS_AUTOMATED)) > 0
    state = "automating" if not found.not_certified else "stopped" if was_automating else "learning"
    return found.model_copy(update={"state": state, "advice": tuple(dict.fromkeys(_advice(found)))})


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


def _automation(decisions: Sequence[Decision]) -> dict[str, Any]:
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
    """Estimate the error from the audits, with the decisions' own probabilities as a control variate."""
    versions = [own.version for own in breaches(recent.catalog)]
    versions += [
        own.version for name in recent.catalog.schemas if (own := last_change(recent.catalog, name))
    ]
    automated = units.filter(
        IS_AUTOMATED, "matured", pl.col("unaided_in") > max(versions, default=0)
    )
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


def _work(recent: Recent, policy: Policy, decisions: Sequence[Decision]) -> dict[str, Any]:
    workload, waiting = recent.catalog.workload, waiting_for_people(recent.store, recent.version)
    chances = [
        own.label_probability
        for own in decisions
        if own.action == "accept" and own.label_probability
    ]
    rate = fmean(chances) if chances else audit_rate(policy, workload)
    audits = rate * (workload.cases_per_week or 0) * (1 - workload.escalated)
    needed = policy.max_error and sequential_test.labels_to_notice(policy.max_error)
    return {
        "audit_rate": rate,
        "audits_waiting": len(waiting.filter(why="audit")),
        "escalations_waiting": len(waiting.filter(why="escalation")),
        "labels_needed": labels_needed(policy, workload),
        "days_to_notice": round(7 * needed / audits, 1) if audits and needed else None,
    }


def _labels(units: pl.DataFrame) -> dict[str, Any]:
    """Name the labels that are new among the plain truths, and those that they have replaced."""
    truths = units.filter(outcome="truth", schema_id=PLAIN).sort("known_at", "position")
    truths = truths.select(label=display("outcome_facts"), said=display("unaided_facts"))

    def called_before(_: int, places: Sequence[int]) -> list[str]:
        return truths[list(places)].filter(pl.col("said") != pl.col("label"))["said"].to_list()

    firsts = new_labels(truths).filter(pl.col("cases") > 1)
    replaced = (
        replacements(truths, called_before)
        .filter(pl.col("cases") > 2)
        .sort("cases", "old", descending=[True, False])
    )
    return {
        "new_labels": firsts.filter(pl.col("first") >= (1 - _NEWS) * len(truths))[
            "label"
        ].to_list(),
        "replaced_labels": dict(replaced.select("old", "new").iter_rows()),
    }


def _advice(found: Status) -> Iterator[str]:
    yield from (alert.advice for alert in found.alerts if alert.code != "not_automating")
    if found.pinned:
        yield f"calibration {found.calibration} is pinned, so nothing is refitted; `trackrecord calibrate` lifts that"
    if waiting := found.audits_waiting + found.escalations_waiting:
        yield f"label the {waiting:,} cases of `trackrecord labels pending --out queue.csv`, and import the file"
    for old, new in list(found.replaced_labels.items())[:_MOST_NAMED]:
        names = shlex.quote(f"{old}={new}")
        yield f"if {old} is now called {new}, run `trackrecord labels rename {names} --since DATE`"
