"""Records feedback. Calls, reviews, measurers and imports all come through `record`."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from operator import attrgetter

from trackrecord.errors import Invalid
from trackrecord.outcomes.feedback import SUCCESS, Feedback, Grade, Judged, Score, Thumb
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import fingerprint, to_json
from trackrecord.store.casefile import CaseFile
from trackrecord.store.log.catalog import Comparer
from trackrecord.store.records.cases import case_row
from trackrecord.store.records.outcomes import outcome_of, outcome_row
from trackrecord.store.records.scores import score_row
from trackrecord.store.writing.recognising import recognise_beside
from trackrecord.store.writing.transaction import Transaction
from trackrecord.tasks.task import Task


def record(
    txn: Transaction, comparer: Comparer, case_id: str, feedback: Feedback, dated_now: bool = True
) -> Outcome:
    """Stage an outcome and return it, or return the one that it repeats.

    A repeat with a time of its own is staged too, as a different outcome from between the two may
    yet arrive. Feedback with no time gets the present one, unless `dated_now` is false.
    """
    file = txn.case(case_id)
    if isinstance(feedback, Thumb) and _is_of_several_subjects(file, feedback):
        scores = {**feedback.metrics, SUCCESS: float(feedback.success)}
        feedback = _as_score(feedback, scores)
    is_of_all = isinstance(feedback, Score) and _is_of_several_subjects(file, feedback)
    if is_of_all:
        file.check_open()
    judged = _judged(txn, comparer, file, None if is_of_all else file.subject(feedback.subject))
    outcome = feedback.outcome(judged)
    if any(signal.source == outcome.measurer for signal in file.signals):
        raise Invalid(f"{outcome.measurer} answered this case, so cannot grade it", "measurer")
    if isinstance(feedback, Score):
        return _record_scores(txn, file, outcome, feedback.is_day, dated_now)
    alike = [other for other in judged.outcomes if _topic(other) == _topic(outcome)]
    repeated = _repeated(outcome, alike, judged.task)
    if repeated and (outcome.at is None or _times(outcome) == _times(repeated)):
        if outcome.metrics:
            record(txn, comparer, case_id, _as_score(feedback, outcome.metrics), dated_now)
        return repeated
    finding = _finding(outcome, judged.task)
    stamp = {
        "id": fingerprint(file.id, outcome.subject, finding, len(judged.outcomes)),
        "at": outcome.at or (txn.now if dated_now else None),
        "corrects": None if repeated else _corrected(outcome, alike, judged),
    }
    outcome = outcome.model_copy(update=stamp)
    if not file.exists:
        txn.add(case_row(file.details))
    follows = feedback.follows if isinstance(feedback, Grade) else None
    txn.add(outcome_row(outcome, feedback.is_day, follows))
    if outcome.truth:
        recognise_beside(txn, case_id, outcome.truth)
    listed = (own for own in txn.case(file.id).outcomes if own.id == outcome.id)
    return next(listed, repeated or outcome)


def _is_of_several_subjects(file: CaseFile, feedback: Feedback) -> bool:
    """Whether feedback is on the whole of a case that has several subjects, such as the steps of a run."""
    names_one = feedback.subject or getattr(feedback, "source", None)
    return not names_one and len(file.groups) > 1 and None not in file.groups


def _as_score(feedback: Feedback, scores: Mapping[str, float]) -> Score:
    common = {field.name: getattr(feedback, field.name) for field in fields(Feedback)}
    return replace(Score(**common), metrics=scores)


def _record_scores(
    txn: Transaction, file: CaseFile, new: Outcome, is_day: bool, dated_now: bool
) -> Outcome:
    """Stage scores and return them, unless each is the last on its topic already, or was given at that very time."""
    about = attrgetter("subject", "source", "signal_id")
    earlier = [own for own in file.scores if about(own) == about(new)]
    given = [own for own in earlier if own.at == new.at] if new.at else earlier
    if (
        new.metrics.items()
        <= {name: value for own in given for name, value in own.metrics.items()}.items()
    ):
        return next(own for own in reversed(given) if own.metrics.keys() & new.metrics.keys())
    corrected = [own.id for own in earlier if own.metrics.keys() & new.metrics.keys()]
    stamp = {
        "id": fingerprint(file.id, *about(new), to_json(new.metrics), len(file.scores)),
        "at": new.at or (txn.now if dated_now else None),
        "corrects": next(reversed(corrected), None),
    }
    if not file.exists:
        txn.add(case_row(file.details))
    return outcome_of(txn.add(score_row(new.model_copy(update=stamp), is_day)), file.opened_at)


def _judged(txn: Transaction, comparer: Comparer, file: CaseFile, subject: str | None) -> Judged:
    return Judged(
        case_id=file.id,
        subject=subject,
        task=txn.catalog.task(file.schema_id, file.details.domain).about(file.details.text),
        comparison=comparer(txn.catalog, file.schema_id),
        signals=file.groups.get(subject, ()),
        outcomes=file.outcomes_with_repeats(subject),
        shown=partial(file.shown, subject),
        now=txn.now,
    )


def _topic(outcome: Outcome) -> tuple[object, ...]:
    """Return what an outcome is about. Only outcomes with the same topic correct each other."""
    return outcome.truth is None, outcome.source, outcome.signal_id


def _times(outcome: Outcome) -> tuple[object, ...]:
    return outcome.at, outcome.field_times


def _finding(outcome: Outcome, task: Task) -> str:
    if outcome.truth:
        return "\n".join([task.name_of(outcome.truth), *outcome.also_right])
    return to_json(outcome.success if outcome.correct is None else outcome.correct)


def _repeated(outcome: Outcome, alike: list[Outcome], task: Task) -> Outcome | None:
    """Return the outcome that said the same at the same time, or else the latest if it says the same."""
    simultaneous = [other for other in reversed(alike) if outcome.at and other.at == outcome.at]
    # A repeat may bring metrics that the first lacked, or correct them.
    new_metrics = outcome.metrics if outcome.truth is None else {}
    # A measurer that runs again on one observation must not blame a later decision for it.
    is_of_any_answer = outcome.measurer_version is not None
    for other in simultaneous + alike[-1:]:
        is_same_answer = is_of_any_answer or other.decided in (None, outcome.decided)
        says_the_same = _finding(other, task) == _finding(outcome, task)
        if is_same_answer and says_the_same and new_metrics.items() <= other.metrics.items():
            return other
    return None


def _corrected(outcome: Outcome, alike: list[Outcome], judged: Judged) -> str | None:
    """Return the id of the outcome that this one replaces, never a later one. A truth also replaces a thumb."""
    if not alike:
        thumbs = [other.id for other in judged.outcomes if other.success is not None]
        return thumbs[-1] if thumbs and outcome.truth else None
    last = alike[-1]
    return None if outcome.at and last.at and outcome.at < min(last.at, judged.now) else last.id
