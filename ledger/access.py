"""Authorisation, all of it. HTTP, MCP and `Ledger.as_source` go through `Access` and nothing else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import wraps
from typing import Any, TypeVar, cast

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.errors import Forbidden, NotFound, StoreError, shown
from trackrecord.graph.edge import Edge, Reading
from trackrecord.ledger import asking
from trackrecord.ledger.case import opened
from trackrecord.ledger.ledger import Ledger
from trackrecord.ledger.proposing import Sender
from trackrecord.ledger.tokens import Identity, Role
from trackrecord.memory.briefing import Briefing
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import Record, fingerprint
from trackrecord.signals.evidence import Evidence
from trackrecord.signals.signal import CaseDetails, Signal
from trackrecord.store.rows import number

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
)
_EVENTS = "case", "signal", "decision", "outcome", "erased", "edge", "calibration_in_force"


class CaseView(Record):
    """A case as the caller may see it."""

    details: CaseDetails
    signals: list[Signal]
    decisions: list[Decision]
    outcomes: list[Outcome]


def _allowed(*roles: Role) -> Callable[[Method], Method]:
    """An admin may do anything."""

    def guard(method: Method) -> Method:
        @wraps(method)
        def guarded(access: "Access", /, *args: Any, **kwargs: Any) -> Any:
            if access.identity.role not in (*roles, "admin"):
                needed = f"needs the role {' or '.join((*roles, 'admin'))}"
                raise Forbidden(f"{method.__name__} {needed}, not {access.identity.role}")
            return method(access, *args, **kwargs)

        return cast(Method, guarded)

    return guard


class Access:
    """What one identity may do with a ledger. Whatever it writes goes under its own name."""

    def __init__(self, ledger: Ledger, identity: Identity) -> None:
        self._ledger, self.identity = ledger, identity
        self._name, self._is_source = identity.name, identity.role == "source"

    @_allowed("source")
    def open_case(self, case_id: str, text: str | None = None, **details: Any) -> CaseDetails:
        """A source can add details only to a case that nobody else has a part in."""
        by = self._name if self._is_source else None
        opened(self._ledger._workspace, case_id, text, **details, by=by)
        return self._ledger.case(case_id).details

    @_allowed("source", *_STAFF)
    def case(self, case_id: str) -> CaseView:
        """A source sees others' signals, and the decision, only for a subject that is resolved."""
        file = self._ledger._workspace.writer.view().case(case_id)
        if not file.exists:
            raise NotFound(f"there is no case {shown(case_id)}", "case_id")
        signals, decisions = file.signals, file.decisions
        if self._is_source:
            resolved = {outcome.subject for outcome in file.outcomes}
            signals = [s for s in signals if s.source == self._name or s.subject in resolved]
            # A reviewer's note is prose, which models never read.
            decisions = [
                d.model_copy(update={"review": None}) for d in decisions if d.subject in resolved
            ]
        return CaseView(
            details=file.details, signals=signals, decisions=decisions, outcomes=file.outcomes
        )

    @_allowed("source")
    def add_evidence(self, content: str | bytes, **terms: Any) -> Evidence:
        """An id or an extent that a source states is its own, and cannot take another's place."""
        if self._is_source and (terms.get("id") or terms.get("extent")):
            stated = terms.get("id") or fingerprint(repr(content), repr(terms))
            terms["id"] = f"{self._name}/{stated}"
        return self._ledger.add_evidence(content, **terms)

    @_allowed("source")
    def propose(
        self, case_id: str, answer: Any, confidence: float | None = None, **fields: Any
    ) -> Signal:
        """As `Case.propose`, but never after the outcome, which a source can read."""
        offer = {"confidence": confidence, **fields}
        sender = Sender(is_source=self._is_source, is_blind=self._is_source)
        return self._ledger.case(case_id)._propose(self._name, answer, offer, sender)

    @contextmanager
    def batch(self, case_ids: Iterable[str] = ()) -> Iterator[None]:
        """As `Ledger.batch`, having read these cases in one query."""
        with self._ledger.batch():
            self._ledger._workspace.writer.view().fetch(case_ids)
            yield

    @_allowed("reviewer")
    def decide(self, case_id: str, max_error: float | None = None) -> list[Decision]:
        self.case(case_id)
        return self._ledger.case(case_id).decide_all(max_error=max_error)

    @_allowed("reviewer")
    def review(self, case_id: str, answer: Any, **fields: Any) -> Decision:
        return self._ledger.case(case_id).review(self._name, answer, **fields)

    @_allowed("measurer")
    def resolve(self, case_id: str, truth: Any = None, **fields: Any) -> Outcome:
        return self._ledger.case(case_id).resolve(truth, measurer=self._name, **fields)

    @_allowed("source", "reviewer", "analyst")
    def history(
        self,
        *,
        like: Any = None,
        limit: int | None = None,
        offset: int = 0,
        oldest_first: bool = False,
        **filters: Any,
    ) -> pl.DataFrame:
        """A source sees its own rows, and others' on resolved cases. It recalls resolved cases only."""
        chosen, ledger = asking.selection(**filters), self._ledger
        if self._is_source:
            chosen = chosen.but(visible_to=self._name, resolved_after=None if like is None else 0)
        page = asking.Page.of(limit=limit, offset=offset, oldest_first=oldest_first)
        rows = asking.history(ledger._workspace, ledger._recaller, chosen, like, page)
        if not self._is_source:
            return rows
        return rows.with_columns(
            pl.when(pl.col("outcome").is_not_null()).then(name) for name in _OF_THE_DECISION
        )

    @_allowed("source", "analyst")
    def briefing(
        self,
        case_id: str,
        *,
        source: str | None = None,
        strategy: str = "cautious",
        examples: int = 4,
    ) -> Briefing:
        loop = self._ledger.loop(self._about(source), strategy)
        if self._is_source:
            with suppress(StoreError):  # It is briefed from its last lessons while writes fail.
                loop.step()
        return loop.briefing(case_id, examples)

    @_allowed("source", "analyst")
    def worth(
        self, case_id: str, confidence: float | None = None, *, source: str | None = None
    ) -> float | None:
        return self._ledger.loop(self._about(source)).worth(case_id, confidence)

    @_allowed("source", "reviewer", "analyst")
    def scorecard(self, *, source: str | None = None, domain: str | None = None) -> pl.DataFrame:
        return self._ledger.scorecard(
            source=self._about(source) if self._is_source else source, domain=domain
        )

    @_allowed(*_STAFF)
    def events(self, after: int, versions: int) -> tuple[pl.DataFrame, int]:
        """What the next so many versions added, without content, and the last version read."""
        log = self._ledger._workspace.log
        until = min(log.pin(after) + versions, log.head().version)
        columns = ["seq", "pos", "kind", "key", "subject", "source", "status"]
        rows = log.frame(until, _EVENTS, columns, after=after).sort(number())
        of_case = pl.when(pl.col("kind").is_in(_EVENTS[:5])).then
        return rows.select(
            "kind",
            "source",
            "status",
            version="seq",
            case_id=of_case("key"),
            subject=of_case("subject"),
        ), until

    @_allowed("source", *_STAFF)
    def read_fact(
        self,
        subject: str,
        edge_type: str,
        *,
        version: int | None = None,
        wait: timedelta = timedelta(0),
    ) -> Reading:
        graph = self._ledger.graph
        return (
            graph.read(subject, edge_type, wait=wait)
            if version is None
            else graph.snapshot(version).read(subject, edge_type)
        )

    @_allowed("source", *_STAFF)
    def neighbours(self, entity: str, *, version: int | None = None) -> Sequence[Edge]:
        return self._ledger.graph.snapshot(version).neighbours(entity)

    @_allowed("source")
    def assert_edge(
        self, subject: str, edge_type: str, object: str, *, task: str, **fields: Any
    ) -> Edge:
        return self._ledger.graph.assert_edge(
            subject, edge_type, object, agent=self._name, task=task, **fields
        )

    @_allowed("source")
    def deny_edge(
        self, subject: str, edge_type: str, object: str, *, task: str, **fields: Any
    ) -> Edge:
        return self._ledger.graph.deny_edge(
            subject, edge_type, object, agent=self._name, task=task, **fields
        )

    @_allowed("source")
    def retract_edge(self, subject: str, edge_type: str, object: str) -> Edge:
        return self._ledger.graph.retract_edge(subject, edge_type, object, agent=self._name)

    @_allowed("source", "measurer", "reviewer")
    def settle(self, subject: str, edge_type: str, object: str, *, holds: bool = True) -> Edge:
        """A source settles only as the arbiter that the schema names."""
        role: Any = {"source": "agent", "measurer": "measurer"}.get(self.identity.role, "person")
        return self._ledger.graph.settle(
            subject, edge_type, object, by=self._name, role=role, holds=holds
        )

    @_allowed(*_STAFF)
    def quarantine(self) -> Sequence[Edge]:
        return self._ledger.graph.snapshot().quarantine()

    def _about(self, source: str | None) -> str:
        if self._is_source and source not in (None, self._name):
            raise Forbidden(
                f"{self._name} may ask only about itself, not {shown(source)}", "source"
            )
        return source or self._name
