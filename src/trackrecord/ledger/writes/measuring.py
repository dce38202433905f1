"""Applies a measurer to cases, outside the write lock, and records what it finds in one commit."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import NamedTuple

from trackrecord.errors import Invalid, shown
from trackrecord.ledger.writes.evidence import EvidenceStores, finder
from trackrecord.outcomes import measurers
from trackrecord.outcomes.feedback import Score, truth_or_thumb
from trackrecord.outcomes.measurers import (
    Measurement,
    Measurer,
    Observation,
    Situation,
    Threshold,
    Truth,
)
from trackrecord.progress import Progress
from trackrecord.record import Record
from trackrecord.signals.evidence import Pointer, fault
from trackrecord.store.casefile import CaseFile
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.catalog import Comparer
from trackrecord.store.records.horizons import Horizon, declare
from trackrecord.store.store import Store
from trackrecord.store.writing.feedback import record
from trackrecord.store.writing.transaction import Transaction
from trackrecord.store.writing.writer import Writer

_CASES_AT_ONCE = 2000
_ROUNDS = 5
"""A case that is decided anew while it is measured is measured again, and at last left pending."""


class Measured(Record):
    """What one run of a measurer came to."""

    recorded: int = 0
    unchanged: int = 0
    pending: int = 0


class _Finding(NamedTuple):
    case_id: str
    subject: str | None
    basis: object
    measurement: Measurement | None


class _Stamp(NamedTuple):
    measurer: str
    measurer_version: str


def measure(
    store: Store,
    evidence_stores: EvidenceStores,
    progress: Progress,
    measurer: Measurer,
    observations: Sequence[Observation],
    scope: Selection,
) -> Measured:
    """Apply a measurer to the cases in `scope` that were observed or are pending."""
    _check(measurer, observations)
    seen: dict[str, list[Observation]] = {}
    for observation in sorted(observations, key=lambda o: (o.at is not None, o.at)):
        seen.setdefault(observation.case_id, []).append(observation)
    rows = store.history.frame(scope, ["case_id", "outcome", "settled"])
    cases = sorted(
        {*rows.filter(~rows["settled"] | (rows["outcome"] == "grade"))["case_id"], *seen}
    )

    def measure_one(view: Transaction, file: CaseFile, subject: str | None) -> Measurement | None:
        own = [o for o in seen.get(file.id, ()) if o.subject in (None, subject)]
        return measurer.measure(
            _situation(view, store.comparer, evidence_stores, file, subject, own)
        )

    counts: Counter[str] = Counter()
    horizons = _horizons(measurer, scope)
    for _ in range(_ROUNDS):
        findings = list(_findings(store.writer, progress, cases, scope, measure_one))
        plan = partial(
            _record,
            comparer=store.comparer,
            findings=findings,
            by=_Stamp(measurer.name, measurer.version),
            horizons=horizons,
        )
        done, overtaken = store.writer.write(plan)
        counts += done
        if not (cases := sorted({finding.case_id for finding in overtaken})):
            break
    return Measured(**counts + Counter(pending=len(overtaken)))


def _check(measurer: Measurer, observations: Sequence[Observation]) -> None:
    if isinstance(measurer, type) or not hasattr(measurer, "measure"):
        raise Invalid(f"{shown(measurer)} is not a measurer, such as Truth()", "measurer")
    known = list(observations[0].values) if observations else []
    if (
        known
        and isinstance(measurer, Truth | Threshold | measurers.Score)
        and measurer.column not in known
    ):
        problem = f"there is no column {shown(measurer.column)} among {shown(known, 400)}"
        raise Invalid(problem, "column")


def _horizons(measurer: Measurer, scope: Selection) -> list[Horizon]:
    if (wait := getattr(measurer, "horizon", None)) is None:
        return []
    terms = {"measurer": measurer.name, "schema_id": scope.schema_id, "wait": wait}
    return [Horizon.of(**terms, domain=domain) for domain in scope.domains or [None]]


def _is_within(file: CaseFile, scope: Selection) -> bool:
    in_domain = scope.domains is None or file.details.domain in scope.domains
    return in_domain and scope.schema_id in (None, file.schema_id)


def _findings(
    writer: Writer,
    progress: Progress,
    cases: Sequence[str],
    scope: Selection,
    measure_one: Callable[[Transaction, CaseFile, str | None], Measurement | None],
) -> Iterator[_Finding]:
    for start in range(0, len(cases), _CASES_AT_ONCE):
        progress("Measuring", start, len(cases))
        (view := writer.view()).fetch(part := cases[start : start + _CASES_AT_ONCE])
        files = (file for file in map(view.case, part) if _is_within(file, scope))
        units = [(each, subject) for each in files for subject in each.groups]
        for file, subject in units:
            if not file.is_closed(subject):
                with _naming(file.id):
                    found = measure_one(view, file, subject)
                yield _Finding(file.id, subject, _basis(file, subject), found)


def _record(
    txn: Transaction,
    comparer: Comparer,
    findings: Sequence[_Finding],
    by: _Stamp,
    horizons: Sequence[Horizon],
) -> tuple[Counter[str], list[_Finding]]:
    """Record the findings. Return the counts, and the findings left out as their cases changed meanwhile."""
    for horizon in horizons:
        declare(txn, horizon)
    made = [finding for finding in findings if finding.measurement]
    txn.fetch(finding.case_id for finding in made)
    changed = {f.case_id for f in made if _basis(txn.case(f.case_id), f.subject) != f.basis}
    counts = Counter(
        _record_one(txn, comparer, f, by, waits=bool(horizons))
        for f in findings
        if f.case_id not in changed
    )
    return counts, [finding for finding in findings if finding.case_id in changed]


def _record_one(
    txn: Transaction, comparer: Comparer, finding: _Finding, by: _Stamp, waits: bool
) -> str:
    case_id, subject, _, found = finding
    if found is None:
        return "pending"
    if found.metrics and found.truth is found.success is None:
        return _record_scores(txn, comparer, finding, found, by)
    before = len(txn.case(case_id).outcomes)
    if not _measured_before(file := txn.case(case_id), subject, by, found.at):
        last = file.outcome(subject)
        if (
            waits
            and last
            and last.measurer == by.measurer
            and last.at
            and found.at
            and found.at < last.at
        ):
            # An event that is reported after its window closed became known now.
            found = found.model_copy(update={"at": None})
        with _naming(case_id):
            feedback = truth_or_thumb(**dict(found), subject=subject, **by._asdict())
            record(txn, comparer, case_id, feedback)
    return "recorded" if len(txn.case(case_id).outcomes) > before else "unchanged"


def _record_scores(
    txn: Transaction, comparer: Comparer, finding: _Finding, found: Measurement, by: _Stamp
) -> str:
    """Record scores, unless this measurer last found the same: they may have been corrected since."""
    before = txn.case(finding.case_id).scores
    own = [
        each.metrics
        for each in before
        if (each.measurer, each.measurer_version) == by
        and each.subject == finding.subject
        and each.metrics.keys() == found.metrics.keys()
    ]
    if found.at or own[-1:] != [found.metrics]:
        with _naming(finding.case_id):
            scores = Score(
                metrics=found.metrics, at=found.at, subject=finding.subject, **by._asdict()
            )
            record(txn, comparer, finding.case_id, scores)
    return "recorded" if len(txn.case(finding.case_id).scores) > len(before) else "unchanged"


def _basis(file: CaseFile, subject: str | None) -> object:
    """What a measurer is shown of a case that a later record can change."""
    return file.opened_at, file.schema_id, file.is_closed(subject), file.decision_id(subject)


@contextmanager
def _naming(case_id: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Invalid(f"case {shown(case_id)}: {error}", error.field) from None


def _measured_before(file: CaseFile, subject: str | None, by: _Stamp, at: datetime | None) -> bool:
    """Whether this finding was recorded and then corrected, which a scheduled run must not undo."""
    outcomes = [
        outcome for outcome in file.outcomes if outcome.subject == subject and not outcome.source
    ]
    own = [o for o in outcomes if (o.measurer, o.measurer_version) == by]
    if not own or outcomes[-1] == own[-1]:
        return False
    return at is None or any(outcome.at == at for outcome in own)


def _situation(
    txn: Transaction,
    comparer: Comparer,
    evidence_stores: EvidenceStores,
    file: CaseFile,
    subject: str | None,
    observations: Sequence[Observation],
) -> Situation:
    decision, find = file.decision(subject), finder(txn, evidence_stores)
    parts = decision.attribution if decision else ()
    backing = {(part.source, part.signal_id) for part in parts if part.agreed}
    backers = (signal for signal in file.signals if (signal.source, signal.id) in backing)
    cited = [(pointer, signal.source) for signal in backers for pointer in signal.evidence]

    def is_valid(pointer: Pointer) -> bool:
        citers = (source for other, source in cited if other == pointer)
        return not any(fault(pointer, find(pointer), source, txn.now) for source in citers)

    return Situation(
        observations=observations,
        decided=(decision.facts or decision.leading_facts) if decision else None,
        opened_at=file.opened_at,
        citations=[pointer for pointer, _ in cited],
        is_valid=is_valid,
        comparison=comparer(txn.catalog, file.schema_id),
        read=txn.catalog.task(file.schema_id, file.details.domain).read,
        now=txn.now,
    )
