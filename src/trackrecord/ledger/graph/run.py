"""A run: a pinned version of the graph, with a record of all that an agent took in."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from trackrecord.errors import Conflict, shown
from trackrecord.graph.edge import Reading
from trackrecord.ledger.graph.snapshot import Snapshot
from trackrecord.ledger.graph.writing import way_out
from trackrecord.record import Name, Record, as_json
from trackrecord.store.graph.edges import edges_from
from trackrecord.store.graph.runs import RunStart, Step, add_step, begin_run, stored_run
from trackrecord.store.graph.settings import check_retained
from trackrecord.store.writing.transaction import Transaction
from trackrecord.store.writing.writer import Writer


class _Named(Record):
    run_id: Name
    case_id: Name | None = None


class Run:
    """An agent's recorded run on a pinned graph. Get one from `Graph.run` or `Graph.replay`; use it in `with`."""

    def __init__(self, writer: Writer, start: RunStart, recorded: list[Step] | None) -> None:
        self._writer, self._start, self._recorded = writer, start, recorded
        self.snapshot = Snapshot(writer.log, start.version)
        self.version = self.snapshot.version
        self.steps: list[Step] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Make each quarantine that blocked this run, and outlives it, take its way out."""
        blocked = [
            s.arguments
            for s in self.steps
            if s.kind == "read" and s.result["status"] == "contested"
        ]
        if blocked and self._recorded is None:
            self._writer.write(partial(_unblock, slots=blocked))

    def read(self, subject: str, edge_type: str) -> Reading:
        found = self.snapshot.read(subject, edge_type)
        result = found.model_dump(include={"status", "objects"})
        if self._step("read", edge_type, [subject, edge_type], lambda: result, subject) != result:
            raise Conflict(f"{shown(subject)} no longer reads as the run recorded; it was erased")
        return found

    def tool(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a tool and record its result, which must be JSON data. A replay does not call it."""
        return self._step("tool", name, [args, kwargs], lambda: function(*args, **kwargs))

    def model(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a model and record its output, as `tool` does for a tool."""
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
            place = len(self.steps)
            self._writer.write(lambda txn: add_step(txn, self._start, place, step, about))
        else:
            step = _recorded_as(step, self._recorded, len(self.steps))
        self.steps.append(step)
        return step.result


def begin(writer: Writer, run_id: str, version: int | None, case_id: str | None) -> Run:
    named = _Named.of(run_id=run_id, case_id=case_id)
    start = RunStart(named.run_id, writer.log.pin(version), named.case_id)

    def plan(txn: Transaction) -> None:
        begin_run(txn, start)
        check_retained(txn.catalog, start.version)

    writer.write(plan)
    return Run(writer, start, None)


def replay(writer: Writer, run_id: str) -> Run:
    return Run(writer, *stored_run(writer.view(), _Named.of(run_id=run_id).run_id))


def _recorded_as(step: Step, recorded: list[Step], place: int) -> Step:
    """The recorded step, with its result, if the replay has kept to the run."""
    was = recorded[place] if place < len(recorded) else None
    if was and was.model_copy(update={"result": None}) == step:
        return was
    described = f"the {was.kind} {was.name}{shown(was.arguments)}" if was else "its end"
    raise Conflict(f"step {place + 1} departs from the run, which recorded {described}")


def _unblock(txn: Transaction, slots: list[list[str]]) -> None:
    for subject, edge_type in slots:
        for edge in edges_from(txn, subject, edge_type):
            way_out(txn, edge.triple, "it outlived a run that it blocked")
