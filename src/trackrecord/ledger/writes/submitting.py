"""The plan that opens a case and takes all of an application's answers to it, or none."""

from datetime import datetime

from trackrecord.constrainer.gate import refusal_of
from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.constrainer.submission import Submission
from trackrecord.errors import Rejected
from trackrecord.ledger.writes import proposing
from trackrecord.ledger.writes.evidence import EvidenceStores
from trackrecord.store.writing.transaction import Transaction


def take(
    txn: Transaction,
    evidence_stores: EvidenceStores,
    submission: Submission,
    at: datetime | None = None,
    rulebook: Rulebook | None = None,
) -> Rejected | None:
    """A refusal is returned, and its record is then all that is staged."""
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
