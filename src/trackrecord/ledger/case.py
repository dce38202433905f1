"""`Case`: the handle on one input."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from trackrecord.arguments import checked
from trackrecord.constrainer.decision import Decision
from trackrecord.errors import Invalid
from trackrecord.ledger.cases import Cases
from trackrecord.ledger.deciding.verifying import check_case
from trackrecord.ledger.reviewing import Reviewed, review
from trackrecord.ledger.writes import proposing, resolving
from trackrecord.ledger.writes.evidence import finder
from trackrecord.outcomes.outcome import Outcome
from trackrecord.signals.evidence import Evidence, Pointer
from trackrecord.signals.signal import CaseDetails, Rejection, Signal
from trackrecord.store.casefile import CaseFile
from trackrecord.store.writing.transaction import Transaction
from trackrecord.tracing import deciding


@checked("propose")
class Case:
    """Get one from `Ledger.case`. It holds no state: every call reads the store as it is now."""

    def __init__(self, cases: Cases, case_id: str) -> None:
        self._cases, self._decider, self.id = cases, cases.decider, case_id

    def __repr__(self) -> str:
        return f"Case({self.id!r})"

    def propose(
        self,
        source: str,
        answer: Any = None,
        confidence: float | None = None,
        *,
        probabilities: Mapping[Any, float] | None = None,
        sample: int | None = None,
        evidence: Sequence[Pointer] = (),
        subject: str | None = None,
        schema: str | None = None,
        source_version: str | None = None,
        embeddings: Mapping[str, Sequence[float]] | None = None,
        at: datetime | None = None,
        id: str | None = None,
        cost: float | None = None,
        tokens: int | None = None,
        latency: float | None = None,
    ) -> Signal:
        """Store a source's answer durably, or record why not and raise `Rejected`.

        `confidence` is the source's probability that this answer is right. Repeating a call
        changes nothing; a different answer replaces the source's earlier one. `probabilities`, by
        label, give the answer and the confidence where those are left out. `sample` numbers one
        of several draws, which together count as one source. `latency` is in seconds.
        """
        offer = {"id": id, "source_version": source_version, "subject": subject, "schema": schema}
        claim = {"confidence": confidence, "evidence": evidence, "embeddings": embeddings, "at": at}
        drawn = {"probabilities": probabilities, "sample": sample, "source": source}
        usage = {"cost": cost, "tokens": tokens, "latency": latency}
        return self._cases.propose(
            self.id, answer, offer | claim | drawn | usage, proposing.Sender()
        )

    def decide(self, subject: str | None = None, *, max_error: float | None = None) -> Decision:
        """Decide, and run the actions if it is accepted. Unless something changed, it is a repeat.

        `max_error` bounds this case alone, now and in its later decisions. It never loosens its policy's.
        """

        def plan(txn: Transaction) -> Decision:
            named = txn.case(self.id).subject(subject)
            return self._decider.decide(txn, self.id, named, max_error, trace_id=span.trace_id)

        with deciding(self.id) as span:
            return span.ending_in(self._decided(self._cases.prepared(self.id, plan, max_error)))

    def decide_all(self, *, max_error: float | None = None) -> list[Decision]:
        """One decision for each subject."""
        return self._cases.decide_all(self.id, max_error)

    def preview(self) -> list[Decision]:
        """What `decide_all` would give now. Nothing is stored, and no action runs."""
        return self._cases.preview(self.id)

    def review(
        self,
        reviewer: str,
        answer: Any,
        *,
        subject: str | None = None,
        note: str | None = None,
        as_truth: bool = False,
    ) -> Decision:
        """Record a person's answer as an accepted decision. It stands until the next review.

        With `as_truth` it is also the outcome, and is known to be of a case chosen for being hard.
        Where the policy goes by field, it may give only some fields, and adds to the last review.
        """
        given = Reviewed(reviewer, answer, subject, note, as_truth)
        return self._decided(lambda txn: review(txn, self._decider, self.id, given))

    def resolve(
        self,
        truth: Any = None,
        *,
        success: bool | None = None,
        subject: str | None = None,
        metrics: Mapping[str, float] | None = None,
        measurer: str = "manual",
        at: datetime | None = None,
    ) -> Outcome:
        """Record the truth, which grades every source, or only whether the decision succeeded.

        A different outcome later is a correction. `at` is when it became known, by default now, and
        `success` is about the decision that was in force then.
        """
        fields = {"success": success, "metrics": metrics or {}, "measurer": measurer, "at": at}
        return self._cases.writer.write(
            lambda txn: resolving.resolve(txn, self.id, truth, subject=subject, **fields), [self.id]
        )

    def grade(
        self,
        source: str,
        *,
        correct: bool,
        by: str = "manual",
        subject: str | None = None,
        source_version: str | None = None,
        at: datetime | None = None,
    ) -> Outcome:
        """Record whether one source's answer was right, with no truth. It says nothing of the others."""
        fields = {"correct": correct, "measurer": by, "subject": subject, "at": at}
        return self._cases.writer.write(
            lambda txn: resolving.grade(
                txn, self._decider.comparer, self.id, source, source_version, **fields
            ),
            [self.id],
        )

    @property
    def details(self) -> CaseDetails:
        return self._file().details

    @property
    def signals(self) -> list[Signal]:
        return self._file().signals

    @property
    def decisions(self) -> list[Decision]:
        """Oldest first. The last of each subject is in force."""
        return self._file().decisions

    @property
    def outcomes(self) -> list[Outcome]:
        return self._file().outcomes

    @property
    def rejections(self) -> list[Rejection]:
        return self._file().rejections

    def evidence(self, pointer: Pointer) -> Evidence | None:
        """What a pointer cites. Null if it is gone, or in a store that the ledger was not given."""
        with suppress(Invalid):
            return finder(self._cases.writer.view(), self._cases.evidence_stores)(pointer)
        return None

    def verify(self) -> list[str]:
        """Replay this case's decisions, and list any differences."""
        view = self._cases.writer.view()
        return list(filter(None, check_case(self._decider, view.catalog, view.case(self.id))))

    def _file(self) -> CaseFile:
        return self._cases.file(self.id)

    def _decided(self, plan: Callable[[Transaction], Decision]) -> Decision:
        return self._cases.writer.write(plan, [self.id], lambda d: self._cases.actions.follow([d]))
