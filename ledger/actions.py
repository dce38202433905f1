"""Side effects of accepted decisions. Each runs after its decision is durable, at least once."""

import inspect
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from trackrecord.constrainer.decision import Decision
from trackrecord.errors import Conflict, Invalid, StoreError, shown
from trackrecord.record import Name, Record, fingerprint, to_json
from trackrecord.store.catalog import entry
from trackrecord.store.rows import Row
from trackrecord.store.staging import Transaction
from trackrecord.store.store import Workspace

logger = logging.getLogger("trackrecord")
_CASES_AT_ONCE = 2000
_FAILED = "action %s failed on case %s; it stays due"
_NOT_PLAIN = (
    "is not a plain function; wrap async work in one that waits for it, as asyncio.run does"
)


class Call(Record):
    """What a handler is given. A crash can repeat a call, so pass `key` on to what it calls."""

    key: str
    """The same for every call of one action on one case and subject."""
    decision: Decision
    previous: Decision | None = None
    """For `on_change`, the decision that was last acted on."""


Handler = Callable[[Call], object]


class _Named(Record):
    name: Name


@dataclass(frozen=True)
class Action:
    name: str
    run: Handler
    on_change: Handler | None = None
    when: Callable[[Decision], bool] | None = None


class Actions:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._actions: dict[str, Action] = {}

    def add(self, action: Action) -> None:
        """An action applies to decisions from its first registration in the store, in any process."""
        _Named.of(name=action.name)
        for handler in filter(None, (action.run, action.on_change, action.when)):
            if not callable(handler) or inspect.iscoroutinefunction(handler):
                raise Invalid(f"action {action.name}: {shown(handler)} {_NOT_PLAIN}", "run")

        def plan(txn: Transaction) -> None:
            if all(row.id != action.name for row in txn.catalog.rows("action")):
                txn.add(entry("action", action.name))

        self._actions[action.name] = action
        self._workspace.writer.write(plan, then=lambda _: self.catch_up())

    def follow(self, decisions: Iterable[Decision]) -> None:
        """The decisions are stored, so whatever goes wrong now must not look as if they were not."""
        if not self._actions:
            return
        try:
            self._settle({(d.case_id, d.subject) for d in decisions if d.action == "accept"})
        except StoreError as error:
            logger.warning("actions stay due: %s", error)

    def catch_up(self) -> int:
        """Run what a crash or a failing handler left undone. Returns the number of calls made."""
        if not self._actions or self._workspace.writer.in_batch:
            return 0
        txn = self._workspace.writer.view()
        since = min(self._since(txn, action).seq for action in self._actions.values())
        columns = ["kind", "key", "subject", "source", "status", "id"]
        rows = txn.frame(["decision", "acted"], columns, after=since - 1)
        done = set(rows.filter(kind="acted").select("source", "id").iter_rows())
        accepted = rows.filter(kind="decision", status="accept").select("key", "subject", "id")
        return self._settle(
            {
                (case_id, subject)
                for case_id, subject, decision_id in accepted.iter_rows()
                if any((name, decision_id) not in done for name in self._actions)
            }
        )

    def _settle(self, units: set[tuple[str, str | None]]) -> int:
        calls, ordered = 0, sorted(units, key=str)
        for start in range(0, len(ordered), _CASES_AT_ONCE):
            part, view = ordered[start : start + _CASES_AT_ONCE], self._workspace.writer.view()
            view.fetch(case_id for case_id, _ in part)
            for action in list(self._actions.values()):
                due = [unit for unit in part if self._due(view, action, *unit)]
                calls += sum(self._run(action, *unit) for unit in due)
        return calls

    def _run(self, action: Action, case_id: str, subject: str | None) -> int:
        """It never waits. Whoever is running this action on this case looks again when done."""
        workspace, calls = self._workspace, 0
        name = f"action-{fingerprint(action.name, case_id, subject)}"
        while True:
            with workspace.database.locks.claim(name) as ours:
                due = ours and self._due(workspace.writer.view(), action, case_id, subject)
                if not (due and self._call(action, *due)):
                    return calls
            calls += 1
            if not (
                action.on_change and self._due(workspace.writer.view(), action, case_id, subject)
            ):
                return calls

    def _call(self, action: Action, handler: Handler, call: Call) -> bool:
        decision = call.decision
        try:
            if inspect.iscoroutine(result := handler(call)):
                result.close()
                raise TypeError(f"its handler {_NOT_PLAIN}")
        except Exception:
            logger.exception(_FAILED, action.name, decision.case_id)
            return False
        unit = decision.case_id, decision.id, decision.subject
        row = Row("acted", *unit, action.name, facts=to_json(decision.facts))

        def plan(txn: Transaction) -> None:
            txn.case(row.key).check_open(row.subject)
            txn.add(row)

        with suppress(Conflict):  # The case was erased meanwhile, and its facts must not come back.
            self._workspace.writer.write(plan, [row.key])
        return True

    def _due(
        self, txn: Transaction, action: Action, case_id: str, subject: str | None
    ) -> tuple[Handler, Call] | None:
        txn.fetch([case_id])
        try:
            return self._owed(txn, action, case_id, subject)
        except Exception:  # From `when`, or from a resolver.
            logger.exception(_FAILED, action.name, case_id)
            return None

    def _owed(
        self, txn: Transaction, action: Action, case_id: str, subject: str | None
    ) -> tuple[Handler, Call] | None:
        file = txn.case(case_id)
        decision = file.decision(subject)
        if decision is None or decision.action != "accept":
            return None
        call = Call(key=fingerprint(case_id, subject, action.name), decision=decision)
        acted = [
            r.id for r in file.kept("acted") if (r.source, r.subject) == (action.name, subject)
        ]
        if not acted:
            row = next(row for row in file.kept("decision") if row.id == decision.id)
            applies = row.number > self._since(txn, action).number
            return (
                (action.run, call)
                if applies and (not action.when or action.when(decision))
                else None
            )
        previous = next(d for d in file.decisions if d.id == acted[-1])
        comparison = self._workspace.comparison(txn.catalog, decision.schema_id)
        if not action.on_change or comparison.matches(decision.facts or {}, previous.facts or {}):
            return None
        return action.on_change, call.model_copy(update={"previous": previous})

    @staticmethod
    def _since(txn: Transaction, action: Action) -> Row:
        return next(row for row in txn.catalog.rows("action") if row.id == action.name)
