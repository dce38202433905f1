"""Records what a person at a shared queue answers. Whoever comes second is told, and a slip can be undone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.explanation import value
from trackrecord.errors import Conflict
from trackrecord.ledger.cases import Cases
from trackrecord.ledger.reviewing import Reviewed, review
from trackrecord.outcomes.feedback import Grade, Truth
from trackrecord.record import Facts
from trackrecord.signals.signal import PLAIN, PRECEDENT, bare
from trackrecord.signals.values.labels import label, value_named
from trackrecord.store.casefile import CaseFile
from trackrecord.store.records import undoing
from trackrecord.store.records.cases import changed_since
from trackrecord.store.samples import UNIT
from trackrecord.store.writing.feedback import record
from trackrecord.store.writing.transaction import Transaction


class Answered(NamedTuple):
    """What one press of a key stored."""

    case_id: str
    subject: str | None
    by: str
    said: str
    numbers: tuple[int, ...]
    """Those of its rows in the log. A repeat has none."""


class Sentence(NamedTuple):
    """One answer of free text, the sources that gave it, and the grade that it has."""

    text: str
    sources: tuple[str, ...]
    is_right: bool | None


def answer(cases: Cases, case_id: str, given: Reviewed, overruling: bool = False) -> Answered:
    """Record an answer: as a review if the case was sent to people, and otherwise as its truth.

    Raises:
        Conflict: Someone else has given another answer, unless `overruling` is set.
    """
    given = given._replace(answer=_typed_as_the_sources(cases.file(case_id), given.answer))

    def plan(txn: Transaction) -> Decision | None:
        file = txn.case(case_id)
        task = txn.catalog.task(file.schema_id, file.details.domain)
        who, held = standing_answer(file, given.subject) or (given.reviewer, {})
        if who != given.reviewer and not overruling:
            new = task.read(given.answer, "review")
            if any(held.get(fact, own) != own for fact, own in new.items()):
                said = value(bare(held, file.schema_id))
                raise Conflict(
                    f"{who} answered {case_id} first, with {said}, so yours was not recorded"
                )
        if _takes_a_review(file, given.subject):
            return review(txn, cases.decider, case_id, given)
        truth = Truth(given.answer, subject=given.subject, measurer=given.reviewer)
        record(txn, cases.decider.comparer, case_id, truth)
        return None

    return _answered(cases, case_id, given, value(given.answer), plan)


def grade(cases: Cases, case_id: str, given: Reviewed, is_right: bool) -> Answered:
    """Mark a sentence right or wrong. Once all are, a case that was escalated takes a right one as its answer."""

    def plan(txn: Transaction) -> Decision | None:
        for sentence in sentences(txn.case(case_id), given.subject):
            if sentence.text == given.answer:
                _grade(txn, cases, case_id, given, sentence, is_right)
        marked = sentences(file := txn.case(case_id), given.subject)
        right = [own.text for own in marked if own.is_right]
        is_done = all(own.is_right is not None for own in marked)
        if is_done and right and _is_escalated(file, given.subject):
            return review(
                txn, cases.decider, case_id, given._replace(answer=right[0], as_truth=False)
            )
        return None

    said = f"{value(given.answer)} as {'right' if is_right else 'wrong'}"
    return _answered(cases, case_id, given, said, plan)


def undo(cases: Cases, answered: Answered) -> None:
    """Take an answer back, or raise `Conflict` if something has been built on it."""

    def plan(txn: Transaction) -> None:
        own = undoing.numbers_about(txn, answered.case_id, answered.subject)
        if own and max(own) > max(answered.numbers):
            raise Conflict(
                f"{answered.case_id} has been answered, decided or acted on since, so that cannot "
                "be undone; open the case, and give the right answer"
            )
        if max(answered.numbers) in own:
            undoing.undo(txn, answered.case_id, answered.numbers, answered.by)

    cases.writer.write(plan, [answered.case_id])


def still_waiting(cases: Cases, queue: pl.DataFrame, version: int) -> pl.DataFrame:
    """Return the rows of a queue from an earlier version that nobody has answered since."""
    view = cases.writer.view()
    changed = queue.filter(pl.col("case_id").is_in(changed_since(view, version).implode()))
    view.fetch(changed["case_id"])
    is_done = [is_answered(view, *unit) for unit in changed.select(UNIT).rows()]
    done = changed.filter(pl.Series(is_done, dtype=pl.Boolean))
    return queue.join(done, UNIT, "anti", nulls_equal=True, maintain_order="left")


def is_answered(txn: Transaction, case_id: str, subject: str | None) -> bool:
    file = txn.case(case_id)
    own, decision = file.review(subject), file.decision(subject)
    is_accepted = decision is not None and decision.action == "accept"
    whole = own is not None and (is_accepted or not own.is_partial)
    return (
        whole
        or file.is_closed(subject)
        or file.is_settled(subject, txn.catalog.schema(file.schema_id))
    )


def standing_answer(file: CaseFile, subject: str | None) -> tuple[str, Facts] | None:
    """Return who gave the review that stands, or else the truth, and what they said."""
    if own := file.review(subject):
        return own.reviewer, own.facts
    held = file.outcome(subject)
    return (held.measurer, held.truth) if held and held.truth else None


def sentences(file: CaseFile, subject: str | None) -> list[Sentence]:
    """Return the sources' last answers, each distinct one once, in an order that tells nothing of who gave it."""
    last = {own.source: own for own in file.groups.get(subject, ()) if own.source != PRECEDENT}
    grades = {own.source: own.correct for own in file.outcomes_as_known(subject) if own.source}
    found = []
    for text in sorted({str(own.answer) for own in last.values()}):
        sources = tuple(name for name, own in last.items() if str(own.answer) == text)
        marks = {grades.get(name) for name in sources}
        found.append(Sentence(text, sources, marks.pop() if len(marks) == 1 else None))
    return found


def still_stored(cases: Cases, answered: Answered) -> bool:
    """Whether no erasure has taken any of an answer."""
    return undoing.are_unerased(cases.writer.view(), answered.case_id, answered.numbers)


def _typed_as_the_sources(file: CaseFile, answer: Any) -> Any:
    """Return a label that came as text as a number or a boolean, if the case's sources answer with those."""
    said = (own.answer for group in file.groups.values() for own in group)
    like = next((own for own in said if isinstance(own, int | float)), "")
    is_label = isinstance(answer, str) and file.schema_id == PLAIN and like != ""
    return value_named(label(answer), like) if is_label else answer


def _grade(
    txn: Transaction,
    cases: Cases,
    case_id: str,
    given: Reviewed,
    sentence: Sentence,
    is_right: bool,
) -> None:
    for source in sentence.sources:
        mark = Grade(source, is_right, subject=given.subject, measurer=given.reviewer)
        record(txn, cases.decider.comparer, case_id, mark)


def _is_escalated(file: CaseFile, subject: str | None) -> bool:
    return (decision := file.decision(subject)) is not None and decision.action == "escalate"


def _takes_a_review(file: CaseFile, subject: str | None) -> bool:
    decision = file.decision(subject)
    return _is_escalated(file, subject) or bool(decision and (decision.audit or decision.review))


def _answered(
    cases: Cases,
    case_id: str,
    given: Reviewed,
    said: str,
    plan: Callable[[Transaction], Decision | None],
) -> Answered:
    def noting(txn: Transaction) -> tuple[Decision | None, list[int]]:
        size, made = txn.size, plan(txn)
        return made, undoing.staged_since(txn, case_id, size)

    made, numbers = cases.writer.write(noting, [case_id])
    cases.actions.follow([made] if made else [])
    return Answered(case_id, given.subject, given.reviewer, said, tuple(numbers))
