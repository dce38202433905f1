"""The server's side of scorers: it hands out the rules, and stores their decisions once it has made them again."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import polars as pl

from trackrecord.calibration.model import Calibration
from trackrecord.constrainer.comparing import unlike
from trackrecord.constrainer.constrainer import decide
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.in_process import (
    Claim,
    PanelKey,
    Receipt,
    Rules,
    RulesUpdate,
    RulesWanted,
    Scored,
    inputs_in_process,
)
from trackrecord.constrainer.inputs import RULES
from trackrecord.constrainer.parts import Route
from trackrecord.errors import Conflict, Invalid, StoreError, TrackrecordError
from trackrecord.learning.offers import thresholds_for
from trackrecord.ledger.cases import Cases
from trackrecord.ledger.deciding.decider import Decider
from trackrecord.ledger.writes import submitting
from trackrecord.signals.draws import parts
from trackrecord.signals.signal import PLAIN, PRECEDENT
from trackrecord.store.legacy.rules import as_spooled
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.calibrations import Fits
from trackrecord.store.records.decisions import decision_row
from trackrecord.store.records.precedents import without_precedents
from trackrecord.store.records.routes import add_route
from trackrecord.store.records.tokens import store_identity
from trackrecord.store.writing.transaction import Transaction

_MOST_USUAL = 500
"""Thresholds are sent unasked for so many of the calibration's commonest panels."""

Result = tuple[Receipt, Decision | None]
"""A receipt, with the decision if it is new to the store."""


def rules_update(cases: Cases, wanted: RulesWanted, sources: tuple[str, ...] | None) -> RulesUpdate:
    cases.watch.look()
    catalog, fits, rules = without_precedents(cases.writer.view().catalog), cases.decider.fits, None
    voices = [wanted.voices] if wanted.voices else []
    if wanted.version != catalog.changed_in:
        voices += _usual_voices(fits, catalog)
        rules = Rules(
            store=store_identity(catalog),
            schemas={name: schema.document for name, schema in catalog.schemas.items()},
            bridges=catalog.bridges,
            policies=catalog.policies,
            in_force=list(catalog.active_policies.values()),
            workload=catalog.workload,
            renames=catalog.renames,
            recognised=catalog.recognised,
            prices=catalog.prices,
            calibration=fits.active(catalog),
            sources=sources,
        )
    thresholds = [thresholds_for(fits, catalog, own) for own in voices]
    return RulesUpdate(version=catalog.changed_in, rules=rules, thresholds=thresholds)


def store_scored(
    cases: Cases, records: Sequence[Scored], sources: Collection[str] | None
) -> list[Result]:
    """Store scorers' decisions in one commit. Each is stored or refused on its own."""
    results = cases.writer.write(
        lambda txn: [_attempt(txn, cases.decider, record, sources) for record in records],
        [record.submission.case_id for record in records],
    )
    cases.actions.follow(decision for _, decision in results if decision)
    return results


def _attempt(
    txn: Transaction, decider: Decider, record: Scored, sources: Collection[str] | None
) -> Result:
    kept, file = len(txn.staged), txn.case(record.submission.case_id)
    if file.is_closed(record.submission.subject):
        return Receipt(status="erased"), None
    if file.has_decision(record.claim.id):
        return Receipt(status="stored"), None
    try:
        record.submission.check_sources(sources)
        submitting.check_has_a_part(file, sources, record.submission.text)
        return Receipt(status="stored"), _stage(txn, decider, record)
    except StoreError:
        raise
    except TrackrecordError as error:
        txn.roll_back(kept)
        return Receipt(status="refused", reason=str(error)), None


def _stage(txn: Transaction, decider: Decider, record: Scored) -> Decision:
    submission = record.submission
    if record.version > txn.version:
        raise Invalid(
            f"it was decided by version {record.version}, and the store is at {txn.version}"
        )
    grounds = decider.grounds(txn.catalog, record.version, record.without_thresholds)
    if record.rules < RULES and record.version > txn.log.last_of_earlier_formats():
        raise Invalid("it was made by a scorer of an earlier release; upgrade trackrecord-client")
    _check_route(record.route, grounds.calibration, submission.schema_id or PLAIN)
    if refusal := submitting.take(
        txn, decider.evidence_stores, submission, record.at, grounds.rulebook
    ):
        raise refusal
    file = txn.case(submission.case_id)
    subject, signals = file.subject(submission.subject), file.said_at(record.at, submission.answers)
    seen = file.details.model_copy(update={"text": submission.text})
    inputs = inputs_in_process(
        grounds, seen, subject, signals, record.at, submission.trace_id, record.route
    )
    if record.rules < RULES:
        inputs = as_spooled(inputs, record, grounds.rulebook.policies[inputs.policy_number])
    decision = decide(inputs)
    if differing := unlike(dict(record.claim), dict(Claim.made_by(decision))):
        remedy = "give the scorer the domain, schema and subject that the case has"
        raise Conflict(f"made again, the decision differs in {', '.join(differing)}; {remedy}")
    if record.route and file.route is None:
        add_route(txn, file.id, record.route)
    txn.add(decision_row(decision, signals))
    # It may have waited in a spool, and must not displace a review or a later decision.
    if (standing := file.decision(subject)) and (standing.review or standing.at > decision.at):
        decider.decide(txn, file.id, subject, review=standing.review)
    return decision


def _check_route(route: Route | None, calibration: Calibration | None, schema_id: str) -> None:
    if route is None:
        return
    if route.plan is None:
        fits = route.calibration is None and route.why != "plan"
    else:
        plans = (
            calibration.schemas[schema_id].plans
            if calibration and schema_id in calibration.schemas
            else None
        )
        fits = bool(
            calibration
            and plans
            and route.calibration == calibration.number
            and route.plan < len(plans.options)
        )
    if route.with_memory or not fits or not (route.chance or route.why == "plan"):
        raise Invalid("its route is none that a scorer could have taken", "route")


@lru_cache(maxsize=2)
def _usual_voices(fits: Fits, catalog: Catalog) -> list[PanelKey]:
    if not (
        catalog.active_calibration
        and any(policy.is_bounded for policy in catalog.stated_policies())
    ):
        return []
    counts = fits.active_scores(catalog).group_by("schema_id", "domain", "panel").len()
    usual = counts.top_k(_MOST_USUAL, by="len").drop("len")
    of_plans = usual.with_columns(pl.col("panel").list.head(0)).unique(maintain_order=True)
    return [
        PanelKey(schema_id=schema_id, domain=domain, sources=_sources(panel))
        for schema_id, domain, panel in (*usual.rows(), *of_plans.rows())
    ]


def _sources(panel: Sequence[str]) -> tuple[tuple[str, str | None], ...]:
    members = sorted(map(parts, panel))
    return tuple(
        (source, version or None) for source, version in members if source not in ("", PRECEDENT)
    )
