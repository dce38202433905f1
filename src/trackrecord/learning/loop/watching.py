"""Looks at the latest cases for changes and for audits that nobody answers, and measures the workload."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.risk import changes as tests
from trackrecord.constrainer.audits import Workload
from trackrecord.learning.loop.recent import IS_AUDIT, IS_LABELLED, Recent
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.breaches import Breach, breaches
from trackrecord.store.records.changes import Change, changes, last_change
from trackrecord.store.records.horizons import horizon_of

PATIENCE = timedelta(days=7)
"""An audit that has waited so long beyond the horizon is overdue. After twice as long it is unanswered."""
_JUDGED_AUDITS, _LEAST_UNANSWERED = 30, 10
_ENOUGH_AUDITS = 40
"""After a change, audits stay frequent until so many are answered."""
_WORKLOAD_SPAN, _WEEK = timedelta(weeks=4), timedelta(weeks=1)
_WORKLOAD_CASES, _NOTICEABLE = 400, 0.25


def new_change(recent: Recent, schema_id: str, units: pl.DataFrame) -> Change | None:
    """Return what has changed since the last change that was recorded."""
    earlier = changes(recent.catalog, schema_id)
    found = _by_labels(units, earlier, last_change(recent.catalog, schema_id))
    start = earlier[-1] if earlier else None
    found = (
        found
        or _new_labels(units, start)
        or _by_signals(recent.signals.filter(schema_id=schema_id), start)
    )
    if found is None:
        return None
    kind, cause, first = found
    return Change(
        kind=kind,
        cause=cause,
        schema_id=schema_id,
        found_at=recent.now,
        version=recent.version,
        from_position=first["position"],
        since=first["opened_at"],
    )


_Found = tuple[Any, str, dict[str, Any]]
"""The kind of change, its cause, and the first case after it."""


def _by_labels(
    units: pl.DataFrame, earlier: Sequence[Change], last: Change | None
) -> _Found | None:
    # Outcomes that nobody asked for may be mere complaints, unless nearly all cases have one.
    is_fair = pl.col("asked") | (pl.col("label_probability").is_null() & (IS_LABELLED.mean() > 0.8))
    labelled = units.filter(
        is_fair, "matured", pl.col("unaided_in") > (last.version if last else 0)
    )
    labelled = labelled.drop_nulls(["unaided_probability", "unaided_correct"])
    # A run that chose its own start must reach the full ratio.
    shifts = [
        own.from_position
        for own in earlier
        if own.kind == "shift" and (not last or own.version > last.version)
    ]
    run = tests.departure(
        (~labelled["unaided_correct"]).to_numpy().astype(float),
        1 - labelled["unaided_probability"].to_numpy(),
        np.searchsorted(labelled["position"].to_numpy(), shifts).tolist(),
        may_heal=last is not None and last.kind == "worse",
    )
    if run is None:
        return None
    since = labelled[run.start :]
    errors, expected = (~since["unaided_correct"]).sum(), (1 - since["unaided_probability"]).sum()
    cause = f"{errors:,} of {len(since):,} labelled decisions were wrong, where {expected:,.0f} were expected"
    if run.is_worse and errors < 1.5 * float(expected):
        cause += ", but too many of them had been very sure"
    if run.is_certain:
        return "worse" if run.is_worse else "better", cause, since.row(0, named=True)
    is_known = earlier and since["unaided_in"][0] <= earlier[-1].version
    return None if is_known else ("suspected", cause, since.row(0, named=True))


def _new_labels(units: pl.DataFrame, last: Change | None) -> _Found | None:
    truths = units.filter(pl.col("tolerance").is_null(), outcome="truth").sort(
        "resolved_in", "position"
    )
    truths = truths.with_columns(is_new=pl.col("outcome_facts").is_first_distinct())
    place = tests.burst(truths["is_new"].to_numpy())
    if place is None or (last and truths["resolved_in"][place] <= last.version):
        return None
    return "shift", "truths have labels that none had before", truths.row(place, named=True)


def _by_signals(signals: pl.DataFrame, last: Change | None) -> _Found | None:
    traits = {
        "confidence": "the confidence of {}",
        "agreement": "the agreement of {} with the others",
    }
    signals = signals.filter(pl.col("version") > (last.version if last else 0))
    signals = signals.drop_nulls("ask_chance").with_columns(
        pl.when(~pl.col("planned")).then("agreement")
    )
    has_precedents = PRECEDENT in signals["source"]
    if (
        has_precedents
    ):  # The newest cases still await theirs, and so have one source fewer to agree with.
        is_recalled = pl.col("position") <= pl.col("position").filter(source=PRECEDENT).max()
        is_recalled &= pl.col("position") >= pl.col("position").filter(source=PRECEDENT).min()
        signals = signals.with_columns(agreement=pl.when(is_recalled).then("agreement"))
    for (source, _), own in signals.group_by("source", "source_version", maintain_order=True):
        for trait, name in traits.items():
            stated = own.drop_nulls(trait)
            # As precedents learn, they grow surer and agree more. Only a fall says that cases have changed.
            learns = source == PRECEDENT or (trait == "agreement" and has_precedents)
            place = tests.shift(stated[trait].to_numpy(), only_falls=learns)
            if place is not None:
                return "shift", f"{name.format(source)} has shifted", stated.row(place, named=True)
    return None


def overdue_audits(
    recent: Recent, schema_id: str, units: pl.DataFrame, wait: timedelta
) -> pl.DataFrame:
    """Return the audits without an answer, if they are most of the last that have waited so long."""
    usual = _usual_delay(units)
    waits = {
        domain: wait + max(horizon_of(recent.catalog, schema_id, domain), usual)
        for domain in units["domain"].unique()
    }
    due_at = pl.col("unaided_at") + pl.col("domain").replace_strict(
        waits, return_dtype=pl.Duration("us")
    )
    audits = units.filter(IS_AUDIT)
    due = audits.filter(due_at <= recent.now)
    # An answer to a newer audit shows as well that someone is at work.
    judged = pl.concat([due.tail(_JUDGED_AUDITS), audits.filter(due_at > recent.now, IS_LABELLED)])
    missing = judged.filter(~IS_LABELLED)
    return missing if 2 * len(missing) > len(judged) else missing.clear()


def _usual_delay(units: pl.DataFrame) -> timedelta:
    """Return the median wait for an outcome if that is so long that every audit would seem overdue, else 0."""
    waits = (pl.col("known_at") - pl.col("first_decided_at")).filter(IS_LABELLED)
    usual: timedelta | None = units.select(waits.median()).item()
    return usual if usual and usual > PATIENCE else timedelta(0)


def lapse(recent: Recent, schema_id: str, units: pl.DataFrame) -> Breach | None:
    """Return the end of a bound that no audit has checked for too long."""
    catalog = recent.catalog
    known = max((own.version for own in breaches(catalog) if own.schema_id == schema_id), default=0)
    units = units.filter(pl.col("unaided_in") > known)
    if (
        units.is_empty()
        or len(missing := overdue_audits(recent, schema_id, units, 2 * PATIENCE))
        < _LEAST_UNANSWERED
    ):
        return None
    domain = missing["domain"][0]
    return Breach(
        policy=catalog.policy_for(schema_id, domain),
        schema_id=schema_id,
        domains=units["domain"].unique().sort().to_list(),
        max_error=catalog.policy(schema_id, domain).max_error or 0,
        labels=0,
        errors=0,
        unanswered=len(missing),
        from_position=missing["position"][0],
        version=recent.version,
        p_value=1,
    )


def workload(recent: Recent) -> Workload:
    """Return the present workload. Its figures stay as recorded until they are noticeably off."""
    held, parts = recent.catalog.workload, dict(recent.under_bounds())
    if not parts:
        return held
    units = pl.concat(parts.values())
    # What was resolved before any decision is history, and no work.
    work = units.filter(pl.col("unaided_at").is_not_null() | ~IS_LABELLED)
    work = work.with_columns(pl.col("unaided_at").fill_null(recent.now))
    work = work.filter(pl.col("unaided_at") > recent.now - _WORKLOAD_SPAN)
    if work.is_empty():
        return held
    weeks = (recent.now - work.select(pl.min("unaided_at")).item()) // _WEEK + 1
    cases, latest = len(work) / weeks, work.drop_nulls("unaided_action").tail(_WORKLOAD_CASES)
    escalated = latest.select((pl.col("unaided_action") == "escalate").mean().fill_null(1)).item()
    is_off = (
        abs(cases - (held.cases_per_week or 0)) > _NOTICEABLE * cases
        or abs(escalated - held.escalated) > _NOTICEABLE / 4
    )
    figures = (
        {"cases_per_week": round(cases, 1), "escalated": round(escalated, 3)} if is_off else {}
    )
    needs_evidence = any(_needs_evidence(recent.catalog, *each) for each in parts.items())
    return held.model_copy(update=figures | {"needs_evidence": needs_evidence})


def _needs_evidence(catalog: Catalog, schema_id: str, units: pl.DataFrame) -> bool:
    versions = [own.version for own in changes(catalog, schema_id)]
    versions += [own.version for own in breaches(catalog) if own.schema_id == schema_id]
    if not (version := max(versions, default=0)):
        return False
    return len(units.filter(IS_AUDIT, IS_LABELLED, pl.col("unaided_in") > version)) < _ENOUGH_AUDITS
