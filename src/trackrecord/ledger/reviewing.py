"""The plans that record a person's answer. At a shared queue, whoever comes second is told."""

from typing import Any, NamedTuple

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.explanation import value
from trackrecord.constrainer.parts import Review
from trackrecord.errors import Conflict, NotFound, shown
from trackrecord.ledger.cases import Cases
from trackrecord.ledger.deciding.decider import Decider
from trackrecord.outcomes.feedback import Truth
from trackrecord.outcomes.outcome import Outcome
from trackrecord.signals.signal import bare
from trackrecord.store.casefile import CaseFile
from trackrecord.store.writing.feedback import record
from trackrecord.store.writing.transaction import Transaction


class Reviewed(NamedTuple):
    reviewer: str
    answer: Any
    subject: str | None = None
    note: str | None = None
    as_truth: bool | None = None


def review(txn: Transaction, decider: Decider, case_id: str, given: Reviewed) -> Decision:
    if not (file := txn.case(case_id)).exists:
        raise NotFound(f"there is no case {shown(case_id)} to review", "case_id")
    last = file.decision(subject := file.subject(given.subject))
    task = txn.catalog.task(file.schema_id, file.details.domain)
    facts = task.reviewed(given.answer, held.facts if (held := file.review(subject)) else None)
    is_partial = not facts.keys() >= set(task.schema.required)
    new = Review.of(
        reviewer=given.reviewer, facts=facts, note=given.note, at=txn.now, is_partial=is_partial
    )
    if _is_the_truth(file, subject, given):
        truth = Truth(given.answer, from_review=True, subject=subject, measurer=given.reviewer)
        record(txn, decider.comparer, case_id, truth)
    if last and last.review and last.review.model_copy(update={"at": txn.now}) == new:
        return last
    return decider.decide(txn, case_id, subject, review=new)


def _is_the_truth(file: CaseFile, subject: str | None, given: Reviewed) -> bool:
    """Unless it says so, a review overrules no truth from elsewhere, and no source grades itself by one."""
    if given.as_truth is not None:
        return given.as_truth
    held = file.outcome(subject)
    return not (file.words_of(given.reviewer) or (held and held.truth and not held.from_review))


def review_if_first(
    cases: Cases, case_id: str, given: Reviewed, replacing: Review | None
) -> Decision:
    """Record a review, unless it would overwrite one other than `replacing`. By field, it may add to any."""

    def plan(txn: Transaction) -> Decision:
        file = txn.case(case_id)
        standing = file.review(given.subject)
        only_adds = (
            standing and standing.is_partial and standing.facts.keys().isdisjoint(given.answer)
        )
        if standing and standing != replacing and not only_adds:
            answer = value(bare(standing.facts, file.schema_id))
            raise Conflict(
                f"{standing.reviewer} reviewed {case_id} first, with {answer}, so yours was not recorded"
            )
        return review(txn, cases.decider, case_id, given)

    return cases.writer.write(plan, [case_id], lambda made: cases.actions.follow([made]))


def label_if_first(cases: Cases, case_id: str, given: Reviewed) -> Outcome:
    """Record a truth, or raise `Conflict` if that would correct an earlier one."""

    def plan(txn: Transaction) -> Outcome:
        held = txn.case(case_id).outcome(given.subject)
        truth = Truth(given.answer, subject=given.subject, measurer=given.reviewer)
        new = record(txn, cases.decider.comparer, case_id, truth)
        if held and held.truth and not held.truth.items() <= (new.truth or {}).items():
            raise Conflict(
                f"{held.measurer} labelled {case_id} first, saying that {held.describe()}, so yours was not recorded"
            )
        return new

    return cases.writer.write(plan, [case_id])
