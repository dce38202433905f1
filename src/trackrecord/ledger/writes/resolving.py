"""The plans that record an outcome."""

from datetime import datetime
from typing import Any

from trackrecord.constrainer.parts import Review
from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import fingerprint, to_json
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.draws import last_words
from trackrecord.signals.signal import EPOCH, Signal, in_force_at, recency
from trackrecord.store.casefile import CaseFile
from trackrecord.store.records.cases import case_row
from trackrecord.store.records.outcomes import outcome_row
from trackrecord.store.store import Comparer
from trackrecord.store.writing.transaction import Transaction
from trackrecord.tasks.task import Task


def resolve(txn: Transaction, case_id: str, truth: Any, **fields: Any) -> Outcome:
    """Record the truth, or a thumb on the decision that was in force at its time."""
    file = txn.case(case_id)
    subject = file.subject(fields.pop("subject"))
    task = txn.catalog.task(file.schema_id, file.details.domain)
    facts = None if truth is None else task.read(truth, "truth")
    outcome = Outcome.of(id="new", case_id=case_id, subject=subject, truth=facts, **fields)
    if truth is None:
        outcome = outcome.model_copy(update={"decided": file.shown(subject, outcome.at)})
    elif task.by_field and (
        held := [own for own in file.outcomes_with_repeats(subject) if own.truth]
    ):
        outcome = _added_to(held[-1], outcome, txn.now)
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
    by_time = "version" if source_version else "source"
    return _record(
        txn,
        file,
        outcome.model_copy(update={"signal_id": signal.id}),
        by_time if outcome.at else None,
    )


def review(
    txn: Transaction, file: CaseFile, subject: str | None, answer: Any, **fields: Any
) -> Review:
    task = txn.catalog.task(file.schema_id, file.details.domain)
    facts = task.read(answer, "review" if task.by_field else "answer")
    if task.by_field:
        facts = (last.facts if (last := file.review(subject)) else {}) | facts
        fields["is_partial"] = not facts.keys() >= set(task.schema.required)
    return Review.of(facts=facts, at=txn.now, **fields)


def _added_to(held: Outcome, new: Outcome, now: datetime) -> Outcome:
    """Each field has the value that was known last, whichever came first."""
    truth, at = dict(held.truth or {}), new.at or now
    times = {fact: held.field_times.get(fact, held.at or EPOCH) for fact in truth}
    for fact, value in (new.truth or {}).items():
        if at >= min(times.get(fact, at), now):
            truth[fact], times[fact] = value, at
    last = max(times.values())
    earlier = {fact: known for fact, known in times.items() if known < last}
    return new.model_copy(update={"truth": truth, "at": new.at and last, "field_times": earlier})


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


def _record(
    txn: Transaction, file: CaseFile, outcome: Outcome, by_time: str | None = None
) -> Outcome:
    """A repeat adds no outcome. If it has a time of its own it is still kept, since a different
    outcome from between the two may yet arrive."""
    if any(signal.source == outcome.measurer for signal in file.signals):
        raise Invalid(f"{outcome.measurer} answered this case, so cannot grade it", "measurer")
    task = txn.catalog.task(file.schema_id, file.details.domain)
    known = file.outcomes_with_repeats(outcome.subject)
    alike = [other for other in known if _topic(other) == _topic(outcome)]
    repeated = _repeated(outcome, alike, task)
    if repeated and not _is_said_anew(outcome, repeated):
        return repeated
    stamp = {
        "id": fingerprint(file.id, outcome.subject, _finding(outcome, task), len(known)),
        "at": outcome.at or txn.now,
        "corrects": None if repeated else _corrected(outcome, known, alike, txn.now),
    }
    if not file.exists:
        txn.add(case_row(file.details))
    txn.add(outcome_row(outcome.model_copy(update=stamp), by_time))
    listed = (own for own in txn.case(file.id).outcomes if own.id == stamp["id"])
    return next(listed, repeated or outcome.model_copy(update=stamp))


def _is_said_anew(outcome: Outcome, repeated: Outcome) -> bool:
    return outcome.at is not None and (outcome.at, outcome.field_times) != (
        repeated.at,
        repeated.field_times,
    )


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


def _repeated(outcome: Outcome, alike: list[Outcome], task: Task) -> Outcome | None:
    """One that said the same at the same time, or else the latest if it says the same."""
    rivals = [other for other in reversed(alike) if outcome.at and other.at == outcome.at] + alike[
        -1:
    ]
    # A repeat may bring metrics that the first lacked, or correct them.
    new_metrics = outcome.metrics if outcome.truth is None else {}
    # A measurer that runs again on one observation must not blame a later decision for it.
    is_of_any_answer = outcome.measurer_version is not None
    for other in rivals:
        is_same_answer = is_of_any_answer or other.decided in (None, outcome.decided)
        says_the_same = _finding(other, task) == _finding(outcome, task)
        if is_same_answer and says_the_same and new_metrics.items() <= other.metrics.items():
            return other
    return None


def _finding(outcome: Outcome, task: Task) -> str:
    if outcome.truth:
        return task.name_of(outcome.truth)
    return to_json(outcome.success if outcome.correct is None else outcome.correct)
