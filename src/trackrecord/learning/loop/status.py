"""How the loop is doing, in figures and in words."""

import shlex
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import polars as pl

from trackrecord.calibration.metrics import scorecard
from trackrecord.constrainer.audits import labels_needed
from trackrecord.errors import several
from trackrecord.learning.breaches import with_new_breaches
from trackrecord.learning.loop.alerts import Alert, alerts
from trackrecord.learning.loop.bound_status import Automation, BoundStatus, automation
from trackrecord.learning.loop.recent import Recent
from trackrecord.memory.precedents.fading import new_labels, replacements
from trackrecord.record import Time
from trackrecord.signals.signal import PLAIN
from trackrecord.store.history.columns import display
from trackrecord.store.records.calibrations import is_pinned
from trackrecord.store.records.changes import changes
from trackrecord.store.records.routes import are_followed
from trackrecord.store.samples import waiting_for_people

_MOST_NAMED = 10
_NEWS = 0.25
"""A label is new if it first appeared in this last part of the truths."""


class Status(Automation):
    """What is automated, at what error, on what evidence, and what a person should do."""

    bounds: tuple[BoundStatus, ...] = ()
    """The same for each policy and schema. Where bounds differ, only these have an error."""
    audits_waiting: int = 0
    escalations_waiting: int = 0
    labels_needed: int | None = None
    """In a week, for escalations and audits."""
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
    notes: tuple[str, ...] = ()
    """What the errors are counted by, where that is not people's word."""
    advice: tuple[str, ...] = ()
    version: int


def status(recent: Recent) -> Status:
    recent = copy(recent)
    recent.catalog = with_new_breaches(recent.store, recent.catalog, recent.version)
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
        if catalog.has("quantity"):
            notes = (
                "Quantities are refitted as their truths arrive; `trackrecord backtest` shows how often intervals hold",
            )
            advice = (
                "to escalate the unsure ones, set a `tolerance` and a `max_error` in the policy"
            )
            return Status(state="no_bound", notes=notes, advice=(advice,), **figures)
        if are_followed(catalog):
            figures["notes"] = ("Cases follow a plan, which is learnt again as outcomes arrive",)
        return Status(state="no_bound", advice=(advice,), **figures)
    units = pl.concat([recent.units.clear(), *parts.values()])
    scopes = list(recent.by_policy())
    policies = [catalog.policy(*scope) for scope, _ in scopes] or bounded
    bounds = [
        BoundStatus(
            policy=catalog.policy_for(*scope),
            schema_id=scope[0],
            domain=scope[1],
            **automation(recent, own, [policy]),
        )
        for (scope, own), policy in zip(scopes, policies, strict=False)
    ]
    if len(bounds) == 1:
        figures |= bounds[0].model_dump(include=set(Automation.model_fields))
    else:
        figures |= automation(recent, units, policies)
    if any(own.state == "automating" for own in bounds):
        figures |= {"state": "automating", "not_certified": None}
    noticed = sorted(
        (own for name in parts for own in changes(catalog, name)), key=lambda own: -own.version
    )
    waiting = waiting_for_people(recent.store, recent.version)
    found = Status(
        bounds=bounds,
        audits_waiting=len(waiting.filter(why="audit")),
        escalations_waiting=len(waiting.filter(why="escalation")),
        labels_needed=labels_needed(policies[0], catalog.workload),
        changes=[f"{own.found_at:%Y-%m-%d}: {own.cause}" for own in noticed[:3]],
        alerts=alerts(recent),
        notes=(*scorecard.by_scores(recent.signals), *scorecard.unmatched(recent.signals)),
        **figures | _labels(units),
    )
    return found.model_copy(update={"advice": tuple(dict.fromkeys(_advice(found)))})


def _labels(units: pl.DataFrame) -> dict[str, Any]:
    """Name the labels that are new among the plain truths, and those that they have replaced."""
    truths = units.filter(
        pl.col("question").is_null(),
        pl.col("tolerance").is_null(),
        outcome="truth",
        schema_id=PLAIN,
    ).sort("known_at", "position")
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
    if waiting := found.audits_waiting + found.escalations_waiting:
        yield (
            f"label the {several(waiting, 'case')} of "
            "`trackrecord labels pending --out queue.csv`, and import the file"
        )
    yield from settings_to_check(found)


def settings_to_check(found: Status) -> Iterator[str]:
    if found.pinned:
        yield f"calibration {found.calibration} is pinned, so nothing is refitted; `trackrecord calibrate` lifts that"
    for old, new in list(found.replaced_labels.items())[:_MOST_NAMED]:
        names = shlex.quote(f"{old}={new}")
        yield f"if {old} is now called {new}, run `trackrecord labels rename {names} --since DATE`"
