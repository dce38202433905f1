"""A run: a pinned version of the graph, with a record of all that an agent took in."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from trackrecord.errors import Conflict, NotFound, shown
from trackrecord.graph.edge import Reading
from trackrecord.ledger.graph.snapshot import Snapshot, check_retained
from trackrecord.ledger.graph.writing import way_out
from trackrecord.record import Name, Record, as_json, to_json
from trackrecord.store.records.edges import EDGE, key_of, standing
from trackrecord.store.rows import Row, as_frame
from trackrecord.store.staging import Transaction
from trackrecord.store.store import Workspace

RUN, STEP, RELEASED = "run", "run_step", "run_released"


class Step(Record):
    kind: str
    name: Name
    arguments: Any
    result: Any


class _Named(Record):
    run_id: Name
    case_id: Name | None = None


class Run:
    """Get one from `Graph.run` or `Graph.replay`, and use it in a `with` block."""

    def __init__(self, workspace: Workspace, start: Row, recorded: list[Step] | None) -> None:
        self._workspace, self._start, self._recorded = workspace, start, recorded
        self.snapshot = Snapshot(workspace, int(start.status or 0))
        self.version = self.snapshot.version
        self.steps: list[Step] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """A quarantine that blocked this run, and outlives it, takes its way out."""
        blocked = [
            s.arguments
            for s in self.steps
            if s.kind == "read" and s.result["status"] == "contested"
        ]
        if blocked and self._recorded is None:
            self._workspace.writer.write(partial(_unblock, slots=blocked))

    def read(self, subject: str, edge_type: str) -> Reading:
        found = self.snapshot.read(subject, edge_type)
        result = found.model_dump(include={"status", "objects"})
        if (
            self._step("read", edge_type, [subject, edge_type], lambda: result, key_of(subject))
            != result
        ):
            raise Conflict(f"{shown(subject)} no longer reads as the run recorded; it was erased")
        return found

    def tool(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a tool and record its result, which must be JSON data. A replay does not call it."""
        return self._step("tool", name, [args, kwargs], lambda: function(*args, **kwargs))

    def model(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """As `tool`, for a model's output."""
        return self._step("model", name, [args, kwargs], lambda: function(*args, **kwargs))

    def _step(
        self,
        kind: str,
        name: str,
        arguments: Any,
        call: Callable[[], Any],
        about: str | None = None,
    ) -> Any:
        step = Step.of(kind=kind, name=name, arguments=as_json(arguments, "arguments"), result=None)
        if self._recorded is None:
            step = step.model_copy(update={"result": as_json(call(), "result")})
            row = Row(
                STEP,
                self._start.key,
                str(len(self.steps)),
                about,
                domain=self._start.domain,
                body=to_json(dict(step)),
            )
            self._workspace.writer.write(lambda txn: txn.add_frame(as_frame([row])))
        else:
            recorded = self._recorded[len(self.steps) :][:1]
            if [s.model_copy(update={"result": None}) for s in recorded] != [step]:
                was = (
                    f"the {recorded[0].kind} {recorded[0].name}{shown(recorded[0].arguments)}"
                    if recorded
                    else "its end"
                )
                raise Conflict(
                    f"step {len(self.steps) + 1} departs from the run, which recorded {was}"
                )
            step = recorded[0]
        self.steps.append(step)
        return step.result


def begin(workspace: Workspace, run_id: str, version: int | None, case_id: str | None) -> Run:
    key, pinned = _key(run_id, case_id), workspace.log.pin(version)

    def plan(txn: Transaction) -> Row:
        if txn.rows(key, RUN):
            raise Conflict(f"run {shown(run_id)} exists; replay it, or use another id", "run_id")
        check_retained(txn.catalog, pinned)
        return txn.add(Row(RUN, key, run_id, domain=case_id, status=str(pinned)))

    return Run(workspace, workspace.writer.write(plan, [key]), None)


def replay(workspace: Workspace, run_id: str) -> Run:
    start, *steps = _rows(workspace.writer.view(), run_id)
    if any(row.is_erased for row in (start, *steps)):
        raise NotFound(f"run {shown(run_id)} was erased", "run_id")
    return Run(workspace, start, [Step(**json.loads(row.body or "")) for row in steps])


def release(txn: Transaction, run_id: str) -> None:
    if not txn.rows(key := _rows(txn, run_id)[0].key, RELEASED):
        txn.add(Row(RELEASED, key, run_id))


def _rows(txn: Transaction, run_id: str) -> list[Row]:
    if not (rows := txn.rows(_key(run_id), RUN, STEP)):
        raise NotFound(f"there is no run {shown(run_id)}", "run_id")
    return rows


def _key(run_id: str, case_id: str | None = None) -> str:
    return f"run/{_Named.of(run_id=run_id, case_id=case_id).run_id}"


def _unblock(txn: Transaction, slots: list[list[str]]) -> None:
    for subject, edge_type in slots:
        for edge in standing(txn.rows(key_of(subject), EDGE), edge_type):
            way_out(txn, edge.triple, "it outlived a run that it blocked")
