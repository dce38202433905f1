"""`Case`: the handle on one input."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from trackrecord.arguments import checked
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.routing import EXPLORE, Means
from trackrecord.errors import Invalid
from trackrecord.ledger.cases import Cases
from trackrecord.ledger.deciding.verifying import check_case
from trackrecord.ledger.reviewing import Reviewed, review
from trackrecord.ledger.writes import proposing
from trackrecord.ledger.writes.evidence import finder
from trackrecord.outcomes.feedback import Grade, Score, truth_or_thumb
from trackrecord.outcomes.outcome import Outcome
from trackrecord.signals.evidence import Evidence, Pointer
from trackrecord.signals.signal import CaseDetails, Rejection, Signal
from trackrecord.store.casefile import CaseFile
from trackrecord.store.writing.transaction import Transaction
from trackrecord.tracing import deciding


@checked("propose")
class Case:
    """A handle on one input, from `Ledger.case`. It holds no state: every call reads the store as it is now."""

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
        quantiles: Mapping[Any, float] | None = None,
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
        """Store a source's answer durably, and return it as a signal.

        Repeating a call changes nothing. A different answer replaces the source's earlier one.

        Args:
            source: The name of the model, rule or person that answers.
            answer: A text, number or boolean, or a mapping that fits the case's schema.
            confidence: The source's own probability, from 0 to 1, that this answer is right.
            probabilities: A probability for each label. They give the answer and the confidence
                where those are left out.
            quantiles: A forecast of a quantity, as in `{0.1: 3, 0.5: 4, 0.9: 6}`. Their median is the
                answer where that is left out.
            sample: The number of one of several draws, which together count as one source.
            evidence: Pointers to what the answer rests on.
            subject: Which of the case's subjects, where it has several.
            schema: The id of the answer's schema, if it is not the case's.
            source_version: The source's version. Each version earns its own record.
            embeddings: The source's own vectors of the input, by embedding model.
            at: When the answer was given. By default, now.
            id: The caller's own id for the signal. By default it follows from the content.
            cost: What the answer cost, in a unit that all sources share.
            tokens: How many tokens it took.
            latency: How many seconds it took.

        Raises:
            Rejected: The answer is not valid. The reason is kept in `rejections`.
        """
        offer = {"id": id, "source_version": source_version, "subject": subject, "schema": schema}
        claim = {"confidence": confidence, "evidence": evidence, "embeddings": embeddings, "at": at}
        drawn = {
            "probabilities": probabilities,
            "quantiles": quantiles,
            "sample": sample,
            "source": source,
        }
        usage = {"cost": cost, "tokens": tokens, "latency": latency}
        return self._cases.propose(
            self.id, answer, offer | claim | drawn | usage, proposing.Sender()
        )

    def next_sources(
        self,
        among: Collection[str] | None = None,
        *,
        failed: Collection[str] = (),
        max_calls: int | None = None,
        max_cost: float | None = None,
        explore: float = EXPLORE,
    ) -> list[str]:
        """Return the sources to ask now, or none once it is time to decide.

        Call it before any source has answered, and again after each round of answers. The first call
        asks memory, and records which plan the case follows.

        Args:
            among: The sources that can be asked. By default, those that have answered lately.
            failed: The sources that were asked about this case and gave no answer.
            max_calls: The most sources to ask about the case.
            max_cost: The most to spend on the case.
            explore: The share of cases that ask every source, so that plans stay tested.

        Raises:
            Invalid: There is neither a calibration nor `among`.
        """
        means = Means.of(
            among=among, failed=failed, max_calls=max_calls, max_cost=max_cost, explore=explore
        )
        return self._cases.next_sources(self.id, means)

    def decide(self, subject: str | None = None, *, max_error: float | None = None) -> Decision:
        """Decide the case, and run the actions if the decision is accepted.

        If nothing has changed since the last decision, that one is returned.

        Args:
            subject: Which of the case's subjects, where it has several.
            max_error: An error bound for this case alone, now and in its later decisions. It never
                loosens the policy's.
        """

        def plan(txn: Transaction) -> Decision:
            named = txn.case(self.id).subject(subject)
            return self._decider.decide(txn, self.id, named, max_error, trace_id=span.trace_id)

        with deciding(self.id) as span:
            return span.ending_in(self._decided(self._cases.prepared(self.id, plan, max_error)))

    def decide_all(self, *, max_error: float | None = None) -> list[Decision]:
        """Decide each of the case's subjects, as `decide` does one."""
        return self._cases.decide_all(self.id, max_error)

    def preview(self) -> list[Decision]:
        """Return the decisions that `decide_all` would make now. Nothing is stored, and no action runs."""
        return self._cases.preview(self.id)

    def review(
        self,
        reviewer: str,
        answer: Any,
        *,
        subject: str | None = None,
        note: str | None = None,
        as_truth: bool | None = None,
    ) -> Decision:
        """Record a person's answer as an accepted decision. It stands until the next review.

        Args:
            reviewer: The person's name.
            answer: Their answer. Where the policy goes by field, it may give only some fields, and
                adds to the last review.
            subject: Which of the case's subjects, where it has several.
            note: Why they chose it.
            as_truth: Whether it is also the truth, by which the sources are graded. By default it is,
                unless the case has a truth from elsewhere, or the reviewer is one of its sources.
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
        """Record the truth, or only whether the decision succeeded. A different outcome later corrects it.

        Args:
            truth: The right answer, which grades every source.
            success: In place of a truth, whether the decision in force at `at` was right.
            subject: Which of the case's subjects, where it has several. With none, `success` is of
                them all, and is kept as the score of that name.
            metrics: Scores of the whole case, by name, as `score` records them.
            measurer: Who or what found it out.
            at: When it became known. By default, now.

        Raises:
            Invalid: Both or neither of `truth` and `success` are given, the truth does not fit the
                schema, or the measurer is one of the case's sources.
        """
        common = {"subject": subject, "metrics": metrics or {}, "measurer": measurer, "at": at}
        return self._cases.record(self.id, truth_or_thumb(truth, success, **common))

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
        """Record whether one source's answer was right. It says nothing of the other sources.

        Args:
            source: Whose answer is graded. It is the last that the source had given by `at`.
            correct: Whether that answer was right.
            by: Who or what graded it.
            subject: Which of the case's subjects, where it has several.
            source_version: Grade this version's answer, where several versions answered.
            at: When the grade was given. By default, now.

        Raises:
            NotFound: The source has not answered this case.
        """
        grade = Grade(source, correct, source_version, subject=subject, measurer=by, at=at)
        return self._cases.record(self.id, grade)

    def score(
        self,
        name: str,
        value: float,
        *,
        source: str | None = None,
        by: str = "manual",
        subject: str | None = None,
        source_version: str | None = None,
        at: datetime | None = None,
    ) -> Outcome:
        """Record a number that says how well things went. A later one of the same name corrects it.

        Args:
            name: What it measures, such as `revenue` or `judge`.
            value: A finite number.
            source: Whose answer it is of. With none it is of the whole case, and counts toward
                every source and version that took part.
            by: Who or what gave it.
            subject: Which of the case's subjects, where it has several.
            source_version: Score this version's answer, where several versions answered.
            at: When it became known. By default, now.

        Raises:
            Invalid: The value is NaN or infinite, or `by` is one of the case's sources.
            NotFound: The source has not answered this case.
        """
        given = {"metrics": {name: value}, "subject": subject, "measurer": by, "at": at}
        return self._cases.record(self.id, Score(source, source_version, **given))  # type: ignore[arg-type]

    @property
    def details(self) -> CaseDetails:
        return self._file().details

    @property
    def signals(self) -> list[Signal]:
        return self._file().signals

    @property
    def decisions(self) -> list[Decision]:
        """The case's decisions, oldest first. The last of each subject is in force."""
        return self._file().decisions

    @property
    def outcomes(self) -> list[Outcome]:
        return self._file().outcomes

    @property
    def scores(self) -> list[Outcome]:
        """The records that hold the case's scores in their `metrics`, in the order known."""
        return self._file().scores

    @property
    def rejections(self) -> list[Rejection]:
        return self._file().rejections

    def evidence(self, pointer: Pointer) -> Evidence | None:
        """Return what a pointer cites, or None if it is gone or in a store that the ledger lacks."""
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
