"""Side effects of accepted decisions. Each runs after its decision is durable, at least once."""

import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from trackrecord.constrainer.decision import Decision
from trackrecord.errors import Invalid, shown
from trackrecord.ledger.workspace import Workspace
from trackrecord.memory.catalog import entry
from trackrecord.memory.rows import Row
from trackrecord.memory.transaction import Transaction
from trackrecord.record import Name, Record, fingerprint, to_json

logger = logging.getLogger("trackrecord")
_CASES_AT_ONCE = 2000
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
        if self._actions:
            self._settle({(d.case_id, d.subject) for d in decisions if d.action == "accept"})

    def catch_up(self) -> int:
        """Run what a crash or a failing handler left undone. Returns the number of calls made."""
        if not self._actions or self._workspace.writer.in_batch:
            return 0
        txn = self._workspace.writer.view()
        since = min(self._since(txn, action).seq for action in self._actions.values())
        columns = ["kind", "key", "subject", "source", "status", "id"]
        rows = txn.log.frame(txn.version, ["decision", "acted"], columns, after=since - 1)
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

    def _run(self, action: Action, case_id: str, subject: str | None) -> bool:
        workspace = self._workspace
        with workspace.database.lock(f"action-{fingerprint(action.name, case_id, subject)[:2]}"):
            if not (due := self._due(workspace.writer.view(), action, case_id, subject)):
                return False
            handler, call = due
            try:
                if inspect.iscoroutine(result := handler(call)):
                    result.close()
                    raise TypeError(f"its handler {_NOT_PLAIN}")
            except Exception:
                logger.exception("action %s failed on case %s; it stays due", action.name, case_id)
                return False
            facts = to_json(call.decision.facts)
            row = Row("acted", case_id, call.decision.id, subject, action.name, facts=facts)
            workspace.writer.write(partial(Transaction.add, row=row), [case_id])
            return True

    def _due(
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
