"""The plan that records an outcome."""

from typing import Any

from trackrecord.errors import Invalid
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import fingerprint, to_json
from trackrecord.signals.resolvers import label
from trackrecord.signals.signal import PLAIN
from trackrecord.store.casefile import CaseFile
from trackrecord.store.records.cases import case_row
from trackrecord.store.records.outcomes import outcome_row
from trackrecord.store.transaction import Transaction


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
