"""The plans that record an outcome."""

from datetime import datetime
from typing import Any

from trackrecord.constrainer.parts import Review
from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.outcomes.outcome import Outcome, together
from trackrecord.record import fingerprint, to_json
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.draws import last_words
from trackrecord.signals.resolvers import label
from trackrecord.signals.signal import PLAIN, Signal, in_force_at, recency
from trackrecord.store.casefile import CaseFile
from trackrecord.store.records.cases import case_row
from trackrecord.store.records.outcomes import outcome_row
from trackrecord.store.store import Comparer
from trackrecord.store.transaction import Transaction


def resolve(txn: Transaction, case_id: str, truth: Any, **fields: Any) -> Outcome:
    """Record the truth, or a thumb on the decision that was in force at its time."""
    file = txn.case(case_id)
    subject = file.subject(fields.pop("subject"))
    schema = txn.catalog.gate(file.schema_id, file.details.domain)
    facts = None if truth is None else schema.admit(truth, "truth")
    outcome = Outcome.of(id="new", case_id=case_id, subject=subject, truth=facts, **fields)
    if truth is None:
        outcome = outcome.model_copy(update={"decided": file.shown(subject, outcome.at)})
    elif schema.by_field and (held := file.outcome(subject)):
        outcome = _added_to(held, outcome)
    return _record(txn, file, outcome)


def grade(
    txn: Transaction,
    comparer: Comparer,
    case_id: str,
    source: str,
    source_version: str | None,
    **fields: Any,
) -> Outcome:
    """Record a grade of the answer that a source had given by the grade's time."""
    file = txn.case(case_id)
    subject = file.subject(fields.pop("subject"))
    if not isinstance(fields["correct"], bool):
        raise Invalid(f"correct {shown(fields['correct'])} is neither True nor False", "correct")
    outcome = Outcome.of(id="new", case_id=case_id, subject=subject, source=source, **fields)
    signal = _graded_signal(file, outcome, source_version, comparer(txn.catalog, file.schema_id))
    return _record(txn, file, outcome.model_copy(update={"signal_id": signal.id}))


def review(
    txn: Transaction, file: CaseFile, subject: str | None, answer: Any, **fields: Any
) -> Review:
    schema = txn.catalog.gate(file.schema_id, file.details.domain)
    facts = schema.admit(answer, "review" if schema.by_field else "answer")
    if schema.by_field:
        facts = (last.facts if (last := file.review(subject)) else {}) | facts
        fields["is_partial"] = not facts.keys() >= set(schema.required)
    return Review.of(facts=facts, at=txn.now, **fields)


def _added_to(held: Outcome, new: Outcome) -> Outcome:
    if not (held.truth and new.truth):
        return new
    truth, at = together((held.truth, held.at), (new.truth, new.at))
    return new.model_copy(update={"truth": truth, "at": at})


def _graded_signal(
    file: CaseFile, grade: Outcome, version: str | None, comparison: Comparison
) -> Signal:
    """Of several draws, their commonest."""
    own = [
        signal
        for signal in file.groups.get(grade.subject, ())
        if signal.source == grade.source and version in (None, signal.source_version)
    ]
    if not own:
        who = f"{shown(grade.source)}" + (f" version {shown(version)}" if version else "")
        raise NotFound(
            f"{who} has not answered case {shown(file.id)}; propose its answer first", "source"
        )
    last = recency(in_force_at(own, grade.at))
    return last_words((signal for signal in own if recency(signal) <= last), comparison)[0][0]


def _record(txn: Transaction, file: CaseFile, outcome: Outcome) -> Outcome:
    """Unless it only repeats one that the case has."""
    if any(signal.source == outcome.measurer for signal in file.signals):
        raise Invalid(f"{outcome.measurer} answered this case, so cannot grade it", "measurer")
    known = file.outcomes_as_known(outcome.subject)
    alike = [other for other in known if _topic(other) == _topic(outcome)]
    if repeated := _repeated(outcome, alike, file):
        return repeated
    stamp = {
        "id": fingerprint(file.id, outcome.subject, _finding(outcome, file), len(file.outcomes)),
        "at": outcome.at or txn.now,
        "corrects": _corrected(outcome, known, alike, txn.now),
    }
    if not file.exists:
        txn.add(case_row(file.details))
    txn.add(outcome_row(outcome.model_copy(update=stamp)))
    return txn.case(file.id).outcomes[-1]


def _corrected(
    outcome: Outcome, known: list[Outcome], alike: list[Outcome], now: datetime
) -> str | None:
    """The id of the outcome that it replaces. A truth replaces a thumb, and none a later one."""
    if not alike:
        thumbs = [other.id for other in known if other.success is not None]
        return thumbs[-1] if thumbs and outcome.truth else None
    last = alike[-1]
    return None if outcome.at and last.at and outcome.at < min(last.at, now) else last.id


def _topic(outcome: Outcome) -> tuple[object, ...]:
    """Outcomes correct each other only if they are about the same thing."""
    return outcome.truth is None, outcome.source, outcome.signal_id


def _repeated(outcome: Outcome, alike: list[Outcome], file: CaseFile) -> Outcome | None:
    """The latest if it says the same, or an earlier one that said so at the same time."""
    rivals = alike[-1:] + [other for other in alike if outcome.at and other.at == outcome.at]
    # A measurer that runs again on one observation must not blame a later decision for it.
    is_of_any_answer = outcome.measurer_version is not None
    # A repeat may bring metrics that the first lacked, or correct them.
    new_metrics = outcome.metrics if outcome.truth is None else {}
    for other in rivals:
        is_same_answer = is_of_any_answer or other.decided in (None, outcome.decided)
        says_the_same = _finding(other, file) == _finding(outcome, file)
        if is_same_answer and says_the_same and new_metrics.items() <= other.metrics.items():
            return other
    return None


def _finding(outcome: Outcome, file: CaseFile) -> str:
    if outcome.truth and file.schema_id == PLAIN:
        return label(outcome.truth["answer"])
    return to_json(
        outcome.truth or (outcome.success if outcome.correct is None else outcome.correct)
    )
