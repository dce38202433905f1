"""Gathers a case's docket from the store, and records what the constrainer makes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import cast

from trackrecord.analysis.error_bound import limit_for
from trackrecord.constrainer import constrainer
from trackrecord.constrainer.constrainer import Docket
from trackrecord.constrainer.decision import Decision, Review
from trackrecord.ledger.definitions import policy_number
from trackrecord.record import Facts
from trackrecord.signals.gate import first_fault
from trackrecord.signals.signal import Signal, latest_per_source
from trackrecord.store.casefile import CaseFile, case_row, decision_row
from trackrecord.store.catalog import Catalog
from trackrecord.store.records.evidence import finder
from trackrecord.store.rows import Row
from trackrecord.store.staging import Transaction
from trackrecord.store.store import Workspace


def decide(
    workspace: Workspace,
    txn: Transaction,
    case_id: str,
    subject: str | None,
    max_error: float | None = None,
    review: Review | None = None,
) -> Decision:
    """The decision in force, which is a new one only if something that it depends on changed."""
    file = txn.case(case_id)
    if max_error is not None:
        _add_bounded(txn, txn.catalog.policy_for(file.schema_id, file.details.domain), max_error)
    decision, row = draft(workspace, txn, file, subject, max_error, review)
    if row and not file.exists:
        txn.add(case_row(file.details))
    if row:
        txn.add(row)
    return decision


def decide_all(
    workspace: Workspace, txn: Transaction, case_id: str, max_error: float | None = None
) -> list[Decision]:
    (file := txn.case(case_id)).check_open()
    return [decide(workspace, txn, case_id, subject, max_error) for subject in file.groups]


def add_bounded_policies(txn: Transaction, max_error: float) -> None:
    """Number each policy in force as it would be with this bound, without putting that in force."""
    for number in list(txn.catalog.policies_in_force.values()):
        _add_bounded(txn, number, max_error)


def _add_bounded(txn: Transaction, number: int, max_error: float) -> None:
    policy_number(txn, txn.catalog.policies[number].but(max_error=max_error))


def draft(
    workspace: Workspace,
    txn: Transaction,
    file: CaseFile,
    subject: str | None,
    max_error: float | None = None,
    review: Review | None = None,
) -> tuple[Decision, Row | None]:
    """A decision, and its row if it is new. Stages nothing."""
    number = _policy_of(txn.catalog, file.schema_id, file.details.domain, max_error)
    docket = _docket(workspace, txn.catalog, file, subject, number, txn.version, txn.now)
    previous = file.decision(subject)
    looks_back = docket.policy.fallback == "last_accepted"
    docket = replace(
        docket,
        stale=_stale(workspace, txn, docket.signals),
        last_accepted=_last_accepted(txn, file, subject) if looks_back else None,
        review=review or (previous.review if previous else None),
    )
    decision = constrainer.decide(docket, previous)
    return decision, None if decision is previous else decision_row(decision, docket.signals)


def replay(workspace: Workspace, catalog: Catalog, file: CaseFile, row: Row) -> list[str]:
    """The fields in which a stored decision differs from one made again from the records before it.

    What came from outside the case (the state of its evidence, a review, the subject's last
    accepted answer) is taken from the record.
    """
    stored, before = Decision.model_validate_json(row.body or ""), file.before(row)
    catalog, last = catalog.before(row.number), before.last_decision_row(row.subject)
    docket = replace(
        _docket(workspace, catalog, before, row.subject, stored.policy, stored.version, stored.at),
        stale={part.source: part.excluded or "" for part in stored.attribution if part.stale},
        last_accepted=stored.last_accepted,
        review=stored.review,
        erased_before=stored.supersedes if last and last.is_erased else None,
        rules=stored.rules,
    )
    return constrainer.differences(stored, constrainer.decide(docket, before.decision(row.subject)))


@lru_cache(maxsize=1024)
def _policy_of(
    catalog: Catalog, schema_id: str, domain: str | None, max_error: float | None
) -> int:
    number = catalog.policy_for(schema_id, domain)
    if max_error is None:
        return number
    return cast(int, catalog.policy_number(catalog.policies[number].but(max_error=max_error)))


def _docket(
    workspace: Workspace,
    catalog: Catalog,
    file: CaseFile,
    subject: str | None,
    policy: int,
    version: int,
    at: datetime,
) -> Docket:
    return Docket(
        case_id=file.id,
        subject=subject,
        domain=file.details.domain,
        signals=file.groups.get(subject, []),
        comparison=workspace.comparison(catalog, file.schema_id),
        policy=catalog.policies[policy],
        policy_number=policy,
        calibration=workspace.active_calibration(catalog),
        limit=limit_for(workspace, catalog, policy, file.schema_id, file.details.domain),
        is_stray=file.is_stray(subject),
        version=version,
        at=at,
    )


def _stale(workspace: Workspace, txn: Transaction, signals: Sequence[Signal]) -> Mapping[str, str]:
    if not any(signal.evidence for signal in signals):
        return {}
    find = finder(workspace, txn)
    latest = latest_per_source(signals)
    faults = {s.source: first_fault(s.evidence, s.source, find, txn.now) for s in latest}
    return {source: fault for source, fault in faults.items() if fault}


def _last_accepted(txn: Transaction, file: CaseFile, subject: str | None) -> Facts | None:
    rows = file.kept("decision") if subject is None else txn.about(subject, "decision")
    for row in reversed(rows):
        if row.status == "accept" and row.schema_id == file.schema_id and row.body:
            return Decision.model_validate_json(row.body).facts
    return None
