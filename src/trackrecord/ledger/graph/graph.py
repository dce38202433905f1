"""`ledger.graph`: what the system holds true."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal

from trackrecord.arguments import checked
from trackrecord.constrainer.decision import Decision
from trackrecord.documents import read_document
from trackrecord.errors import Conflict, Forbidden, Invalid, NotFound, Rejected, StoreError
from trackrecord.graph.edge import Edge, Reading
from trackrecord.graph.schema import Grant, GraphSchema
from trackrecord.ledger.deciding.actions import Action, Actions, Call
from trackrecord.ledger.graph import run, upkeep, writing
from trackrecord.ledger.graph.run import Run
from trackrecord.ledger.graph.snapshot import Snapshot
from trackrecord.ledger.graph.writing import Triple
from trackrecord.ledger.writes.evidence import EvidenceStores
from trackrecord.record import Name, Record
from trackrecord.signals.evidence import Pointer
from trackrecord.store.erasure.erasing import run_erasure
from trackrecord.store.erasure.old_edges import collect
from trackrecord.store.graph import settings as stored
from trackrecord.store.graph.edges import key_of, states_of_type
from trackrecord.store.graph.runs import release_run
from trackrecord.store.graph.settings import schema_of
from trackrecord.store.store import Store
from trackrecord.store.writing.transaction import Transaction

_POLL_SECONDS = 0.05


class _Edges(Record):
    edges: list[tuple[Any, Any, Any]]


@checked("assert_edge", "deny_edge")
class Graph:
    def __init__(self, store: Store, evidence_stores: EvidenceStores, actions: Actions) -> None:
        self._store, self._evidence_stores, self._actions = store, evidence_stores, actions
        self._write = store.writer.write

    @property
    def schema(self) -> GraphSchema:
        return schema_of(self._store.catalog())

    @property
    def grants(self) -> list[Grant]:
        return stored.grants(self._store.catalog())

    def define(self, schema: str | Path | Mapping[str, Any]) -> int:
        """Put a schema in force, from YAML or a mapping, and give its number."""
        document = read_document(schema) if isinstance(schema, str | Path) else schema
        if not isinstance(document, Mapping):
            raise Invalid(f"{schema} must hold a list under edge_types", "edge_types")
        defined = GraphSchema.of(**{str(key): value for key, value in document.items()})

        def plan(txn: Transaction) -> int:
            if defined != schema_of(txn.catalog):
                _check_compatible(txn, defined)
                stored.define(txn, defined)
            return stored.schema_number(txn.catalog)

        return self._write(plan)

    def assert_edge(
        self,
        subject: str,
        edge_type: str,
        object: str,
        *,
        agent: str,
        task: str,
        confidence: float | None = None,
        evidence: Sequence[Pointer] = (),
        at: datetime | None = None,
        replaces: Edge | str | int | None = None,
    ) -> Edge:
        """Assert an edge, and return it as it then stands. A conflict is no error: look at its `status`.

        `replaces` names what the writer read (an edge, its object, or a version), which makes this
        an update unless that has changed since. Raises `Rejected` without the authority.
        """
        voice = dict(agent=agent, task=task, confidence=confidence, evidence=evidence, at=at)
        return self._speak([(subject, edge_type, object)], voice, replaces=replaces)[0]

    def assert_edges(
        self, edges: Iterable[tuple[str, str, str]], *, agent: str, task: str
    ) -> list[Edge]:
        """Assert many edges in one commit. If any is refused, the others still stand and `Rejected` is raised."""
        return self._speak(_Edges.of(edges=edges).edges, {"agent": agent, "task": task})

    def deny_edge(
        self,
        subject: str,
        edge_type: str,
        object: str,
        *,
        agent: str,
        task: str,
        confidence: float | None = None,
        evidence: Sequence[Pointer] = (),
        at: datetime | None = None,
    ) -> Edge:
        """Say that an edge is false. If another agent asserts it, that is a conflict."""
        voice = dict(agent=agent, task=task, confidence=confidence, evidence=evidence, at=at)
        return self._speak([(subject, edge_type, object)], voice, denies=True)[0]

    def retract_edge(self, subject: Name, edge_type: Name, object: Name, *, agent: str) -> Edge:
        """Withdraw an agent's own assertion or denial."""
        return self._write(lambda txn: writing.retract(txn, (subject, edge_type, object), agent))

    def settle(
        self,
        subject: Name,
        edge_type: Name,
        object: Name,
        *,
        by: str,
        role: Literal["person", "measurer", "agent"] = "person",
        holds: bool = True,
    ) -> Edge:
        """Rule that a quarantined edge holds, which retires its rivals, or that it does not."""
        settler = writing.Settler.of(by=by, role=role)
        return self._write(
            lambda txn: writing.settle(txn, (subject, edge_type, object), holds, settler)
        )

    def effects_of_settling(self, triple: Triple, holds: bool) -> list[Edge]:
        """Return the edges that a settlement would change, as they would be. Nothing is stored."""
        view = self._store.writer.view_at(self._store.log.head())
        rules, edges = writing.rules_for(view, triple[1])
        edge = edges.get(triple[0], triple[2])
        before = [edge, *edges.rivals(edge)]
        rules.settle(edge, holds, "")
        after = (edges.get(own.subject, own.object) for own in before)
        return [new for old, new in zip(before, after, strict=True) if new.status != old.status]

    def reconcile(self) -> list[Edge]:
        """End overdue quarantines and retire edges by age. Run it on a schedule."""
        return self._write(partial(upkeep.reconcile, self._store.log))

    def snapshot(self, version: int | None = None) -> Snapshot:
        return Snapshot(self._store.log, version)

    def read(self, subject: str, edge_type: str, *, wait: timedelta = timedelta(0)) -> Reading:
        """Read the present, waiting up to `wait` for a settlement. A contested read is counted."""
        deadline = time.monotonic() + wait.total_seconds()
        found = self.snapshot().read(subject, edge_type)
        if found.status == "contested":
            with suppress(StoreError):  # A store that cannot be written can still be read.
                self._write(lambda txn: upkeep.count_blocked_read(txn, subject, edge_type))
            while (found := self.snapshot().read(subject, edge_type)).status == "contested":
                if time.monotonic() >= deadline:
                    break
                time.sleep(_POLL_SECONDS)
        return found

    def grant(
        self, edge_type: str, *, agent: str, task: str, by: str, expires_at: datetime
    ) -> Grant:
        def plan(txn: Transaction) -> Grant:
            schema_of(txn.catalog).edge_type(edge_type)
            given = stored.grants(txn.catalog)
            terms = {
                "edge_type": edge_type,
                "agent": agent,
                "task": task,
                "by": by,
                "expires_at": expires_at,
            }
            grant = Grant.of(number=len(given) + 1, **terms)
            if repeats := [
                g for g in given if g.model_copy(update={"number": grant.number}) == grant
            ]:
                return repeats[0]
            txn.add(stored.grant_row(grant))
            return grant

        return self._write(plan)

    def revoke_grant(self, number: int, *, by: str) -> None:
        def plan(txn: Transaction) -> None:
            if not (found := [g for g in stored.grants(txn.catalog) if g.number == number]):
                raise NotFound(f"there is no grant {number}", "number")
            if found[0].revoked_by is None:
                txn.add(stored.grant_row(Grant.of(**dict(found[0]) | {"revoked_by": by})))

        self._write(plan)

    def assert_on_accept(
        self,
        edge_type: str,
        ends: Callable[[Decision], tuple[str, str] | None],
        *,
        agent: str,
        task: str,
    ) -> None:
        """Register an action that asserts an edge for each accepted decision.

        `ends` gives the subject and object, or None for no edge. The edge points back to the
        decision, and follows it if it is superseded with another answer.
        """

        def act(call: Call) -> None:
            old, new = call.previous and ends(call.previous), ends(call.decision)
            origin = {"case_id": call.decision.case_id, "decision_id": call.decision.id}
            with self._store.writer.batch():
                if old and old != new:
                    with suppress(Forbidden):  # It has been retracted already.
                        self.retract_edge(old[0], edge_type, old[1], agent=agent)
                if new:
                    voice = {"agent": agent, "task": task, "at": call.decision.at} | origin
                    self._speak([(new[0], edge_type, new[1])], voice)

        self._actions.add(Action(f"assert {edge_type}", act, act, lambda d: ends(d) is not None))

    def run(self, run_id: str, *, version: int | None = None, case_id: str | None = None) -> Run:
        """Begin a run on a pinned version. Erasing `case_id` erases what the run recorded."""
        return run.begin(self._store.writer, run_id, version, case_id)

    def replay(self, run_id: str) -> Run:
        return run.replay(self._store.writer, run_id)

    def release_run(self, run_id: str) -> None:
        """Let `collect` take the run's version."""
        self._write(lambda txn: release_run(txn, run_id))

    def collect(self, before: int) -> int:
        """Drop the graph's versions under `before`, except those that a run or decision needs."""
        before = self._store.pin(before)
        return run_erasure(self._store, lambda txn: collect(txn, before))

    def _speak(
        self, triples: Sequence[writing.Triple], voice: dict[str, Any], **how: Any
    ) -> list[Edge]:
        keys = [key_of(str(end)) for triple in triples for end in (triple[0], triple[2])]
        results = self._write(
            lambda txn: [
                writing.speak(txn, self._evidence_stores, t, voice, **how) for t in triples
            ],
            keys,
        )
        if refusal := next((result for result in results if isinstance(result, Rejected)), None):
            raise refusal
        return [result for result in results if isinstance(result, Edge)]


def _check_compatible(txn: Transaction, defined: GraphSchema) -> None:
    """Refuse a schema that changes what live edges were checked against. Writers and policies may change."""
    shapes = {(t.name, t.subject, t.object, t.cardinality) for t in defined.edge_types}
    for old in schema_of(txn.catalog).edge_types:
        if (old.name, old.subject, old.object, old.cardinality) not in shapes:
            states = states_of_type(txn, old.name)
            if (states["status"] != "retired").any():
                cannot = "so it cannot be removed, or change its ends or cardinality"
                raise Conflict(f"{old.name} has live edges, {cannot}; add a new type", "edge_types")
