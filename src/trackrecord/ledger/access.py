"""Authorisation, all of it. HTTP, MCP and `Ledger.as_source` go through `Access` and nothing else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import wraps
from typing import Any, TypeVar, Unpack, cast

import polars as pl

from trackrecord.arguments import checked
from trackrecord.calibration.metrics.contrast import Contrast
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.in_process import RulesUpdate, RulesWanted, Scored
from trackrecord.constrainer.submission import Inquiry, Submission
from trackrecord.errors import Forbidden, NotFound, StoreError, shown
from trackrecord.filters import Filters
from trackrecord.graph.edge import Edge, Reading
from trackrecord.learning.loop.status import Status
from trackrecord.ledger import scorers
from trackrecord.ledger.case import Case
from trackrecord.ledger.cases import Cases, given
from trackrecord.ledger.graph.graph import Graph
from trackrecord.ledger.labels import Labels
from trackrecord.ledger.reads import Page, Reads, selection
from trackrecord.ledger.writes import evidence
from trackrecord.ledger.writes.proposing import Sender
from trackrecord.ledger.writes.submitting import check_has_a_part
from trackrecord.memory.briefings.briefing import Briefing
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import Record, fingerprint
from trackrecord.reports.estimates import WIDTH
from trackrecord.signals.evidence import Evidence
from trackrecord.signals.signal import CaseDetails, Signal
from trackrecord.store.records.tokens import Identity, Role
from trackrecord.store.writing.writer import Plan

Method = TypeVar("Method", bound=Callable[..., Any])

_STAFF: tuple[Role, ...] = "measurer", "reviewer", "analyst"
_OF_THE_DECISION = (
    "action",
    "leading",
    "probability",
    "agreed",
    "decision_id",
    "decided_at",
    "reviewer",
    "audit",
)


class CaseView(Record):
    """A case as the caller may see it."""

    details: CaseDetails
    signals: list[Signal]
    decisions: list[Decision]
    outcomes: list[Outcome]
    scores: list[Outcome] = []


def _allowed(*roles: Role, doing: str | None = None) -> Callable[[Method], Method]:
    """Restrict a method to these roles. An admin may do anything."""

    def guard(method: Method) -> Method:
        @wraps(method)
        def guarded(access: "Access", /, *args: Any, **kwargs: Any) -> Any:
            if access.identity.role not in (*roles, "admin"):
                needed = f"needs the role {' or '.join((*roles, 'admin'))}"
                raise Forbidden(f"{doing or method.__name__} {needed}, not {access.identity.role}")
            return method(access, *args, **kwargs)

        return cast(Method, guarded)

    return guard


@checked("propose", "proposal")
class Access:
    """What one identity may do with a ledger. Whatever it writes goes under its own name.

    Get one from `Ledger.as_source` or `Ledger.as_token`.
    """

    def __init__(
        self, identity: Identity, cases: Cases, reads: Reads, graph: Graph, labels: Labels
    ) -> None:
        self._labels = labels
        self.identity, self._cases, self._reads, self._graph = identity, cases, reads, graph
        self._name, self._is_source = identity.name, identity.role == "source"

    @_allowed("source", "app")
    def open_case(self, case_id: str, text: str | None = None, **details: Any) -> CaseDetails:
        """Open a case. A source can add details only to a case that nobody else has a part in.

        An application, which may not read cases, gets back only the details that it gave.
        """
        given = self._cases.open(
            case_id, text, **details, by=self._name if self._is_source else None
        )
        return given if self.identity.role == "app" else self._cases.file(given.id).details

    @_allowed("source", *_STAFF)
    def case(self, case_id: str) -> CaseView:
        """Return a case. A source sees others' signals, and the decision, only for a subject that is resolved."""
        file = self._cases.file(case_id)
        if not file.exists:
            raise NotFound(f"there is no case {shown(case_id)}", "case_id")
        signals, decisions, scores = file.signals, file.decisions, file.scores
        if self._is_source:
            resolved = {outcome.subject for outcome in file.outcomes}
            signals = [s for s in signals if s.source == self._name or s.subject in resolved]
            own = {self._name, *[None] * any(s.source == self._name for s in signals)}
            scores = [s for s in scores if s.source in own or s.subject in resolved]
            # A reviewer's note is prose, which models never read.
            decisions = [
                d.model_copy(update={"review": None}) for d in decisions if d.subject in resolved
            ]
        return CaseView(
            details=file.details,
            signals=signals,
            decisions=decisions,
            outcomes=file.outcomes,
            scores=scores,
        )

    @_allowed("source")
    def add_evidence(self, content: str | bytes, **terms: Any) -> Evidence:
        """Store evidence. An id or an extent that a source states is its own, and cannot take another's place."""
        if self._is_source and (terms.get("id") or terms.get("extent")):
            stated = terms.get("id") or fingerprint(repr(content), repr(terms))
            terms["id"] = f"{self._name}/{stated}"
        return evidence.add(self._cases.writer, content, **terms)

    @_allowed("source")
    def propose(
        self, case_id: str, answer: Any = None, confidence: float | None = None, **fields: Any
    ) -> Signal:
        """Propose an answer as `Case.propose` does, but never after the outcome, which a source can read."""
        signal: Signal = given(
            self._cases.writer.write(*self.proposal(case_id, answer, confidence, **fields))
        )
        return signal

    @_allowed("source", doing="propose")
    def proposal(
        self, case_id: str, answer: Any = None, confidence: float | None = None, **fields: Any
    ) -> Plan:
        offer = {"confidence": confidence, **fields, "source": self._name}
        sender = Sender(is_source=self._is_source, is_blind=self._is_source)
        return self._cases.proposal(self._cases.open(case_id).id, answer, offer, sender)

    @contextmanager
    def batch(self, case_ids: Iterable[str] = ()) -> Iterator[None]:
        """Group writes as `Ledger.batch` does, after reading these cases in one query."""
        with self._cases.writer.batch():
            self._cases.writer.view().fetch(case_ids)
            yield

    @_allowed("app", doing="deciding on answers")
    def submit(self, submission: Submission) -> Decision:
        """Decide on an application's answers.

        It is shown no reviewer's note, and no answer of a source that its token does not answer
        for.
        """
        submission.check_sources(self.identity.sources)
        check_has_a_part(
            self._cases.file(submission.case_id), self.identity.sources, submission.text
        )
        return self._cases.submit(submission).as_seen_by(self.identity.sources)

    @_allowed("app")
    def next_sources(self, inquiry: Inquiry) -> list[str]:
        """Take an application's answers so far, and return which of its sources to ask next."""
        inquiry.check_sources(allowed := self.identity.sources)
        check_has_a_part(self._cases.file(inquiry.case_id), allowed, inquiry.text)
        names = self._cases.inquire(inquiry, inquiry.means(allowed))
        return [name for name in names if allowed is None or name in allowed]

    @_allowed("app", doing="a scorer")
    def rules_update(self, wanted: RulesWanted) -> RulesUpdate:
        return scorers.rules_update(self._cases, wanted, self.identity.sources)

    @_allowed("app", doing="a scorer")
    def store_scored(self, records: Sequence[Scored]) -> list[scorers.Result]:
        return scorers.store_scored(self._cases, records, self.identity.sources)

    @_allowed("reviewer")
    def decide(self, case_id: str, max_error: float | None = None) -> list[Decision]:
        self.case(case_id)
        return self._case(case_id).decide_all(max_error=max_error)

    @_allowed("reviewer")
    def review(self, case_id: str, answer: Any, **fields: Any) -> Decision:
        return self._case(case_id).review(self._name, answer, **fields)

    @_allowed("measurer", "app")
    def resolve(self, case_id: str, truth: Any = None, **fields: Any) -> Outcome:
        """Record a truth or a thumb. An application may report only thumbs."""
        if truth is not None and self.identity.role == "app":
            raise Forbidden(
                "a truth needs the role measurer or admin; an app reports only success", "truth"
            )
        check_has_a_part(self._cases.file(case_id), self.identity.sources, None)
        return self._case(case_id).resolve(truth, measurer=self._name, **fields)

    @_allowed("measurer", "reviewer")
    def grade(self, case_id: str, source: str, **fields: Any) -> Outcome:
        return self._case(case_id).grade(source, by=self._name, **fields)

    @_allowed("measurer", "reviewer", "app")
    def score(self, case_id: str, name: str, value: float, **fields: Any) -> Outcome:
        """Record a score. An application may report only those of a whole case."""
        if fields.get("source") and self.identity.role == "app":
            raise Forbidden(
                "a score of one answer needs the role measurer, reviewer or admin; an app scores only whole cases",
                "source",
            )
        check_has_a_part(self._cases.file(case_id), self.identity.sources, None)
        return self._case(case_id).score(name, value, by=self._name, **fields)

    @_allowed("source", "reviewer", "analyst")
    def history(
        self,
        *,
        like: Any = None,
        limit: int | None = None,
        offset: int = 0,
        oldest_first: bool = False,
        **filters: Unpack[Filters],
    ) -> pl.DataFrame:
        """Return history. A source sees its own rows, and others' on resolved cases; it recalls only resolved cases."""
        chosen = selection(**filters)
        if self._is_source:
            chosen = chosen.but(visible_to=self._name, resolved_after=None if like is None else 0)
        page = Page.of(limit=limit, offset=offset, oldest_first=oldest_first)
        rows = self._reads.history(chosen, like, page)
        if not self._is_source:
            return rows
        return rows.with_columns(
            pl.when(pl.col("outcome").is_not_null()).then(name) for name in _OF_THE_DECISION
        )

    def similar(
        self, text: str, limit: int | None = None, **filters: Unpack[Filters]
    ) -> pl.DataFrame:
        """Return the rows of `history(like=text)`, without those that are merely the least unlike the text."""
        return self._reads.only_similar(self.history(like=text, limit=limit, **filters), text)

    @_allowed("source", "analyst")
    def briefing(
        self,
        case_id: str,
        *,
        source: str | None = None,
        strategy: str = "nearest",
        examples: int = 4,
        score: str | None = None,
    ) -> Briefing:
        loop = self._reads.loop(self._about(source), strategy, score)
        if self._is_source:
            with suppress(StoreError):  # It is briefed from its last lessons while writes fail.
                loop.step()
        return loop.briefing(case_id, examples)

    @_allowed("source", "analyst")
    def worth(
        self, case_id: str, confidence: float | None = None, *, source: str | None = None
    ) -> float | None:
        return self._reads.loop(self._about(source)).worth(case_id, confidence)

    @_allowed("source", "reviewer", "analyst")
    def scorecard(
        self,
        *,
        source: str | None = None,
        domain: str | None = None,
        by_version: bool = False,
        by_class: bool = False,
        by_field: bool = False,
        score: str | None = None,
    ) -> pl.DataFrame:
        about = self._about(source) if self._is_source else source
        return self._reads.scorecard(
            selection(source=about, domain=domain),
            by_version=by_version,
            by_class=by_class,
            by_field=by_field,
            score=score,
        )

    @_allowed("reviewer", "analyst")
    def estimate(self, *, width: float = WIDTH, **filters: Unpack[Filters]) -> pl.DataFrame:
        return self._reads.estimate(selection(**filters), width)

    @_allowed("reviewer", "analyst")
    def compare(
        self, a: str, b: str, *, score: str | None = None, **filters: Unpack[Filters]
    ) -> Contrast:
        return self._reads.compare(selection(**filters), a, b, score)

    @_allowed(*_STAFF)
    def status(self) -> Status:
        return self._reads.status()

    @_allowed("measurer", "reviewer")
    def queue(self) -> pl.DataFrame:
        """Return the cases that wait for a person, as `Labels.pending` does."""
        return self._labels.pending()

    @_allowed(*_STAFF)
    def events(self, after: int, versions: int) -> tuple[pl.DataFrame, int]:
        """Return what the next `versions` versions after `after` added, without content, and the last version read."""
        return self._reads.events(after, versions)

    @_allowed("source", *_STAFF)
    def read_fact(
        self,
        subject: str,
        edge_type: str,
        *,
        version: int | None = None,
        wait: timedelta = timedelta(0),
    ) -> Reading:
        if version is None:
            return self._graph.read(subject, edge_type, wait=wait)
        return self._graph.snapshot(version).read(subject, edge_type)

    @_allowed("source", *_STAFF)
    def neighbours(self, entity: str, *, version: int | None = None) -> Sequence[Edge]:
        return self._graph.snapshot(version).neighbours(entity)

    @_allowed("source")
    def assert_edge(
        self, subject: str, edge_type: str, object: str, *, task: str, **fields: Any
    ) -> Edge:
        return self._graph.assert_edge(
            subject, edge_type, object, agent=self._name, task=task, **fields
        )

    @_allowed("source")
    def deny_edge(
        self, subject: str, edge_type: str, object: str, *, task: str, **fields: Any
    ) -> Edge:
        return self._graph.deny_edge(
            subject, edge_type, object, agent=self._name, task=task, **fields
        )

    @_allowed("source")
    def retract_edge(self, subject: str, edge_type: str, object: str) -> Edge:
        return self._graph.retract_edge(subject, edge_type, object, agent=self._name)

    @_allowed("source", "measurer", "reviewer")
    def settle(self, subject: str, edge_type: str, object: str, *, holds: bool = True) -> Edge:
        """Rule on a quarantined edge. A source settles only as the arbiter that the schema names."""
        role: Any = {"source": "agent", "measurer": "measurer"}.get(self.identity.role, "person")
        return self._graph.settle(subject, edge_type, object, by=self._name, role=role, holds=holds)

    @_allowed(*_STAFF)
    def quarantine(self) -> Sequence[Edge]:
        return self._graph.snapshot().quarantine()

    def decoded(self, case_id: str, answer: Any) -> Any:
        """Return an answer as its case takes it, where a model has sent an object as JSON text."""
        file, catalog = self._cases.file(case_id), self._cases.writer.view().catalog
        if isinstance(answer, str):
            with suppress(ValueError, RecursionError):
                return catalog.task(file.schema_id, file.details.domain).from_text(answer)
        return answer

    def _case(self, case_id: str) -> Case:
        return Case(self._cases, self._cases.open(case_id).id)

    def _about(self, source: str | None) -> str:
        if self._is_source and source not in (None, self._name):
            raise Forbidden(
                f"{self._name} may ask only about itself, not {shown(source)}", "source"
            )
        return source or self._name
