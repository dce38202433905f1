"""The writes on cases that `Case`, `Access` and `Consensus` share. It is not public."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.routing import Means
from trackrecord.constrainer.submission import Submission
from trackrecord.errors import Rejected
from trackrecord.ledger.deciding import asking, precedents
from trackrecord.ledger.deciding.actions import Actions
from trackrecord.ledger.deciding.decider import Decider
from trackrecord.ledger.deciding.precedents import PrecedentSource
from trackrecord.ledger.deciding.watch import Watch
from trackrecord.ledger.writes import proposing, submitting
from trackrecord.ledger.writes.evidence import EvidenceStores
from trackrecord.outcomes.feedback import Feedback
from trackrecord.outcomes.outcome import Outcome
from trackrecord.signals.signal import CaseDetails, Signal
from trackrecord.store.casefile import CaseFile
from trackrecord.store.store import Store
from trackrecord.store.writing.feedback import record
from trackrecord.store.writing.transaction import Transaction
from trackrecord.store.writing.writer import Plan
from trackrecord.tracing import deciding

T = TypeVar("T")


def given(result: T | Rejected) -> T:
    """Return a plan's result, or raise it if it is a refusal. Plans return those so that they are committed."""
    if isinstance(result, Rejected):
        raise result
    return result


class Cases:
    def __init__(
        self,
        store: Store,
        evidence_stores: EvidenceStores,
        precedent_source: PrecedentSource,
        watch: Watch,
    ) -> None:
        self.precedent_source = precedent_source
        self.writer, self.evidence_stores = store.writer, evidence_stores
        self.decider = Decider(store.fits, store.comparer, evidence_stores)
        self.actions = Actions(store.writer, store.locks, store.comparer)
        self.watch, self.count_signals = watch, store.history.size
        self.is_local = store.folder is not None

    def open(
        self,
        id: str,
        text: str | None = None,
        *,
        domain: str | None = None,
        subject: str | Sequence[str] | None = None,
        schema: str | None = None,
        by: str | None = None,
    ) -> CaseDetails:
        """Check a case's id, and record its details if any are given. `by` names the caller if it is a source."""
        subjects = [subject] if isinstance(subject, str) else subject or ()
        details = CaseDetails.of(
            id=id, text=text, domain=domain, subjects=subjects, schema_id=schema
        )
        if details != CaseDetails(id=details.id):
            self.writer.write(lambda txn: proposing.open_case(txn, details, by), [details.id])
        return details

    def file(self, case_id: str) -> CaseFile:
        return self.writer.view().case(case_id)

    def propose(
        self, case_id: str, answer: Any, offer: dict[str, Any], sender: proposing.Sender
    ) -> Signal:
        """Store a source's answer. `offer` has the other arguments of `Case.propose`."""
        signal: Signal = given(self.writer.write(*self.proposal(case_id, answer, offer, sender)))
        return signal

    def proposal(
        self, case_id: str, answer: Any, offer: dict[str, Any], sender: proposing.Sender
    ) -> Plan:
        stores = self.evidence_stores
        return Plan(
            lambda txn: proposing.propose(txn, stores, case_id, answer, offer, sender), [case_id]
        )

    def record(self, case_id: str, feedback: Feedback) -> Outcome:
        comparer = self.decider.comparer
        return self.writer.write(lambda txn: record(txn, comparer, case_id, feedback), [case_id])

    def record_failure(self, case_id: str, source: str, cause: str) -> None:
        """Record why a source that was asked gave no answer. It is listed with the refusals."""
        offer, refusal = (
            {"source": source, "confidence": None, "subject": None},
            Rejected(cause[:2000], "proposer"),
        )

        def plan(txn: Transaction) -> None:
            if not (file := txn.case(case_id)).is_closed(None):
                proposing.refuse(txn, file, None, offer, refusal)

        self.writer.write(plan, [case_id])

    def decide_all(
        self, case_id: str, max_error: float | None = None, acting: bool = True
    ) -> list[Decision]:
        """Decide each of a case's subjects. If `acting` is false, the caller must run the actions."""
        with deciding(case_id) as span:
            terms: dict[str, Any] = {"max_error": max_error, "trace_id": span.trace_id}
            plan = self.prepared(
                case_id, partial(self.decider.decide_all, case_id=case_id, **terms), max_error
            )
            decisions = self.writer.write(plan, [case_id], self.actions.follow if acting else None)
            return list(map(span.ending_in, decisions))

    def submit(self, submission: Submission) -> Decision:
        """Open a case, take its answers and decide, in one commit. If one is refused, only that is recorded."""
        self.watch.look()
        found = self.precedent_source.find(submission.case_id, submission.details)

        def plan(txn: Transaction) -> Decision | Rejected:
            if refusal := submitting.take(txn, self.evidence_stores, submission):
                return refusal
            precedents.stage(txn, found)
            subject = txn.case(submission.case_id).subject(submission.subject)
            return self.decider.decide(
                txn, submission.case_id, subject, trace_id=submission.trace_id
            )

        decision = given(self.writer.write(plan, [submission.case_id]))
        self.actions.follow([decision])
        return decision

    def prepared(
        self, case_id: str, decide: Callable[[Transaction], T], max_error: float | None
    ) -> Callable[[Transaction], T]:
        """Do a decision's slow work now, outside the write lock. Return a plan that commits it with its precedent."""
        self.watch.look(has_own_bound=max_error is not None)
        found = self.precedent_source.find(case_id)

        def plan(txn: Transaction) -> T:
            precedents.stage(txn, found)
            return decide(txn)

        return plan

    def next_sources(self, case_id: str, means: Means) -> list[str]:
        """Return whom to ask now. Only the first call on a case, and one that changes its route, writes."""
        if (file := (view := self.writer.view()).case(case_id)).route:
            changed, names = asking.advance(view, self.decider, file, means)
            if not changed:
                return names
        self.watch.look()
        found = self.precedent_source.find(case_id)
        return self.writer.write(
            lambda txn: asking.next_sources(txn, self.decider, case_id, means, found), [case_id]
        )

    def inquire(self, inquiry: Submission, means: Means) -> list[str]:
        """Open a case, take its answers so far and return whom to ask next, in one commit."""
        self.watch.look()
        found = self.precedent_source.find(inquiry.case_id, inquiry.details)

        def plan(txn: Transaction) -> list[str] | Rejected:
            refusal = submitting.take(txn, self.evidence_stores, inquiry)
            return refusal or asking.next_sources(txn, self.decider, inquiry.case_id, means, found)

        return given(self.writer.write(plan, [inquiry.case_id]))

    def preview(self, case_id: str) -> list[Decision]:
        found, view = self.precedent_source.find(case_id), self.writer.view()
        kept = len(view.staged)
        try:
            precedents.stage(view, found)
            file = view.case(case_id)
            drafts = [self.decider.draft(view, file, subject) for subject in file.groups]
        finally:
            view.roll_back(kept)  # In a batch, the view is the batch's own.
        return [d.decision.model_copy(update={"stored": not d.is_new}) for d in drafts]
