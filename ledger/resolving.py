"""Plans that record outcomes, by hand or through a measurer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.ledger.evidence import finder
from trackrecord.ledger.workspace import Workspace
from trackrecord.memory.casefile import CaseFile, case_row, outcome_row
from trackrecord.memory.history import Selection
from trackrecord.memory.transaction import Transaction
from trackrecord.outcomes.measurers import Measurer, Observation, Situation, Threshold, Truth
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import Record, fingerprint, to_json
from trackrecord.signals.evidence import fault
from trackrecord.signals.resolvers import label
from trackrecord.signals.signal import PLAIN

_CASES_AT_ONCE = 2000


class Measured(Record):
    """What one run of a measurer came to."""

    recorded: int = 0
    unchanged: int = 0
    pending: int = 0


def resolve(txn: Transaction, case_id: str, truth: Any, **fields: Any) -> Outcome:
    """Record an outcome, unless it only repeats one that the case has."""
    file = txn.case(case_id)
    subject = file.subject(fields.pop("subject"))
    if any(signal.source == fields["measurer"] for signal in file.signals):
        raise Invalid(f"{fields['measurer']} answered this case, so cannot grade it", "measurer")
    decision, current = file.decision(subject), file.outcome(subject)
    outcome = Outcome.of(
        id="new",
        case_id=case_id,
        subject=subject,
        truth=None if truth is None else txn.catalog.schema(file.schema_id).admit(truth, "truth"),
        decided=(decision.facts or decision.leading_facts) if decision and truth is None else None,
        **fields,
    )
    if repeated := _repeated(outcome, file):
        return repeated
    replaces = current if current and (outcome.truth or not current.truth) else None
    stamp = {
        "id": fingerprint(case_id, subject, _finding(outcome, file), len(file.outcomes)),
        "at": outcome.at or txn.now,
        "corrects": replaces.id if replaces else None,
    }
    if not file.exists:
        txn.add(case_row(file.details))
    txn.add(outcome_row(outcome.model_copy(update=stamp)))
    return txn.case(case_id).outcomes[-1]


def measure(
    workspace: Workspace, measurer: Measurer, observations: Sequence[Observation], scope: Selection
) -> Measured:
    """Apply a measurer to the cases in `scope` that were observed or are pending."""
    _check(measurer, observations)
    seen: dict[str, list[Observation]] = {}
    for observation in sorted(observations, key=lambda o: (o.at is not None, o.at)):
        seen.setdefault(observation.case_id, []).append(observation)
    rows = workspace.history.frame(scope, ["case_id", "outcome"])
    cases = sorted({*rows.filter(rows["outcome"].is_null())["case_id"], *seen})

    def plan(txn: Transaction) -> Measured:
        counts: Counter[str] = Counter()
        for start in range(0, len(cases), _CASES_AT_ONCE):
            workspace.progress("Measuring", start, len(cases))
            txn.fetch(part := cases[start : start + _CASES_AT_ONCE])
            for case_id in (c for c in part if _is_within(txn.case(c), scope)):
                own = seen.get(case_id, [])
                counts.update(_measure_case(workspace, txn, measurer, case_id, own))
        return Measured(**counts)

    return workspace.writer.write(plan)


def _check(measurer: Measurer, observations: Sequence[Observation]) -> None:
    if isinstance(measurer, type) or not hasattr(measurer, "measure"):
        raise Invalid(f"{shown(measurer)} is not a measurer, such as Truth()", "measurer")
    known = list(observations[0].values) if observations else []
    if known and isinstance(measurer, Truth | Threshold) and measurer.column not in known:
        problem = f"there is no column {shown(measurer.column)} among {shown(known, 400)}"
        raise Invalid(problem, "column")


def _is_within(file: CaseFile, scope: Selection) -> bool:
    in_domain = scope.domains is None or file.details.domain in scope.domains
    return in_domain and scope.schema_id in (None, file.schema_id)


def _measure_case(
    workspace: Workspace,
    txn: Transaction,
    measurer: Measurer,
    case_id: str,
    observations: Sequence[Observation],
) -> Iterator[str]:
    file = txn.case(case_id)
    if any(row.subject is None for row in file.kept("erased")):
        return
    for subject in file.groups:
        own = [seen for seen in observations if seen.subject in (None, subject)]
        before = txn.size
        try:
            found = measurer.measure(_situation(workspace, txn, file, subject, own))
            if found and not _measured_before(file, subject, measurer, found.at):
                by = {"measurer": measurer.name, "measurer_version": measurer.version}
                resolve(txn, case_id, subject=subject, **dict(found), **by)
        except Invalid as error:
            raise Invalid(f"case {shown(case_id)}: {error}", error.field) from None
        yield "pending" if not found else "recorded" if txn.size > before else "unchanged"


def _measured_before(
    file: CaseFile, subject: str | None, measurer: Measurer, at: datetime | None
) -> bool:
    """A scheduled run must not undo a correction that someone made after the last one."""
    outcomes = [outcome for outcome in file.outcomes if outcome.subject == subject]
    own = [
        o for o in outcomes if (o.measurer, o.measurer_version) == (measurer.name, measurer.version)
    ]
    if not own or outcomes[-1] == own[-1]:
        return False
    return at is None or any(outcome.at == at for outcome in own)


def _situation(
    workspace: Workspace,
    txn: Transaction,
    file: CaseFile,
    subject: str | None,
    observations: Sequence[Observation],
) -> Situation:
    decision, find = file.decision(subject), finder(workspace, txn)
    backing = (
        {part.signal_id for part in decision.attribution if part.agreed} if decision else set()
    )
    cited = [
        (p, signal.source)
        for signal in file.signals
        if signal.id in backing
        for p in signal.evidence
    ]
    return Situation(
        observations=observations,
        decided=(decision.facts or decision.leading_facts) if decision else None,
        opened_at=file.opened_at,
        citations=[pointer for pointer, _ in cited],
        is_valid=lambda pointer: (
            not any(
                fault(pointer, find(pointer), source, txn.now)
                for p, source in cited
                if p == pointer
            )
        ),
        comparison=workspace.comparison(txn.catalog, file.schema_id),
        now=txn.now,
    )


def _repeated(outcome: Outcome, file: CaseFile) -> Outcome | None:
    """The outcome in force if it says the same, or an earlier one that said so at the same time."""
    alike = [
        other
        for other in file.outcomes
        if other.subject == outcome.subject and (other.truth is None) == (outcome.truth is None)
    ]
    rivals = alike[-1:] + [other for other in alike if outcome.at and other.at == outcome.at]
    same = (other for other in rivals if _finding(other, file) == _finding(outcome, file))
    # A repeat may bring metrics that the first lacked, or correct them.
    new_metrics = outcome.metrics if outcome.truth is None else {}
    return next((other for other in same if new_metrics.items() <= other.metrics.items()), None)


def _finding(outcome: Outcome, file: CaseFile) -> str:
    if outcome.truth and file.schema_id == PLAIN:
        return label(outcome.truth["answer"])
    return to_json(outcome.truth or outcome.success)
