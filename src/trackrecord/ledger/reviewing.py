"""The plan that records a person's answer as a decision."""

from typing import Any, NamedTuple

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.parts import Review
from trackrecord.errors import NotFound, shown
from trackrecord.ledger.deciding.decider import Decider
from trackrecord.outcomes.feedback import Truth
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
