"""The plan that opens a case and takes all of an application's answers to it, or none."""

from collections.abc import Collection
from datetime import datetime

from trackrecord.constrainer.gate import refusal_of
from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.constrainer.submission import Submission
from trackrecord.errors import Forbidden, Rejected, shown
from trackrecord.ledger.writes import proposing
from trackrecord.ledger.writes.evidence import EvidenceStores
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.casefile import CaseFile
from trackrecord.store.writing.transaction import Transaction


def take(
    txn: Transaction,
    evidence_stores: EvidenceStores,
    submission: Submission,
    at: datetime | None = None,
    rulebook: Rulebook | None = None,
) -> Rejected | None:
    """Stage a case with all its answers. If one is refused, stage only that refusal, and return it."""
    kept, case_id, details = len(txn.staged), submission.case_id, submission.details
    file = txn.case(case_id)
    if submission.subject in file.details.subjects and not file.was_opened_by_a_source:
        details = details.model_copy(update={"subjects": ()})
    proposing.open_case(txn, details)
    sender = proposing.Sender(is_remote=True, rulebook=rulebook)
    for answer, offer in submission.offers():
        result = proposing.propose(
            txn, evidence_stores, case_id, answer, offer | {"at": at}, sender
        )
        if isinstance(result, Rejected):
            txn.roll_back(kept)
            proposing.refuse(txn, txn.case(case_id), answer, offer, result)
            return refusal_of(offer["source"], result)
    return None


def check_has_a_part(file: CaseFile, sources: Collection[str] | None, text: str | None) -> None:
    """Raise `Forbidden` if a token is limited to `sources`, and only other sources have answered the case.

    Knowing the case's text shows that the case is its own after all.
    """
    if sources is None or any(map(file.words_of, sources)) or (text and text == file.details.text):
        return
    if (
        any(signal.source != PRECEDENT for signal in file.signals)
        and not file.was_opened_by_a_source
    ):
        raise Forbidden(
            f"only other sources than this token's have answered case {shown(file.id)}; "
            "to add to it, send the text with which it was opened",
            "case_id",
        )
