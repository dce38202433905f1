"""Side effects of accepted decisions. Each runs after its decision is durable, at least once."""

import inspect
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from trackrecord.constrainer.decision import Decision
from trackrecord.errors import Conflict, Invalid, StoreError, shown
from trackrecord.record import Name, Record, fingerprint
from trackrecord.store.log.catalog import Comparer
from trackrecord.store.records import actions as stored
from trackrecord.store.storage.locks import Locks
from trackrecord.store.writing.transaction import Transaction
from trackrecord.store.writing.writer import Writer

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
    def __init__(self, writer: Writer, locks: Locks, comparer: Comparer) -> None:
        self._writer, self._locks, self._comparer = writer, locks, comparer
        self._actions: dict[str, Action] = {}

    def add(self, action: Action) -> None:
        """Register an action. It applies to decisions from its first registration in the store, in any process."""
        _Named.of(name=action.name)
        for handler in filter(None, (action.run, action.on_change, action.when)):
            if not callable(handler) or inspect.iscoroutinefunction(handler):
                raise Invalid(f"action {action.name}: {shown(handler)} {_NOT_PLAIN}", "run")

        self._actions[action.name] = action
        self._writer.write(
            lambda txn: stored.register(txn, action.name), then=lambda _: self.catch_up()
        )

    def follow(self, decisions: Iterable[Decision]) -> None:
        """Run the actions for stored decisions. A store error only warns, as it must not make them look unstored."""
        if not self._actions:
            return
        try:
            self._settle({(d.case_id, d.subject) for d in decisions if d.action == "accept"})
        except StoreError as error:
            logger.warning("actions stay due: %s", error)

    def catch_up(self) -> int:
        """Run what a crash or a failing handler left undone. Returns the number of calls made."""
        if not self._actions or self._writer.in_batch:
            return 0
        return self._settle(stored.not_acted_on(self._writer.view(), list(self._actions)))

    def _settle(self, units: set[tuple[str, str | None]]) -> int:
        calls, ordered = 0, sorted(units, key=str)
        for start in range(0, len(ordered), _CASES_AT_ONCE):
            part, view = ordered[start : start + _CASES_AT_ONCE], self._writer.view()
            view.fetch(case_id for case_id, _ in part)
            for action in list(self._actions.values()):
                due = [unit for unit in part if self._due(view, action, *unit)]
                calls += sum(self._run(action, *unit) for unit in due)
        return calls

    def _run(self, action: Action, case_id: str, subject: str | None) -> int:
        """Run an action on one case while it is due, and return the number of calls.

        It never waits for the lock: whoever is running this action on this case looks again when
        done.
        """
        calls = 0
        name = f"action-{fingerprint(action.name, case_id, subject)}"
        while True:
            with self._locks.claim(name) as ours:
                due = ours and self._due(self._writer.view(), action, case_id, subject)
                if not (due and self._call(action, *due)):
                    return calls
            calls += 1
            if not (action.on_change and self._due(self._writer.view(), action, case_id, subject)):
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

        def plan(txn: Transaction) -> None:
            txn.case(decision.case_id).check_open(decision.subject)
            txn.add(stored.acted_row(action.name, decision))

        with suppress(Conflict):  # The case was erased meanwhile, and its facts must not come back.
            self._writer.write(plan, [decision.case_id])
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
        if (acted_on := stored.last_acted_on(txn, action.name, decision)) is None:
            applies = stored.applies_to(txn, action.name, decision)
            is_due = applies and (not action.when or action.when(decision))
            return (action.run, call) if is_due else None
        # That decision may have been erased, for quoting another case.
        stand_in = decision.model_copy(update={"id": acted_on[0], "facts": acted_on[1]})
        previous = next((d for d in file.decisions if d.id == stand_in.id), stand_in)
        comparison = self._comparer(txn.catalog, decision.schema_id)
        if not action.on_change or comparison.matches(decision.facts or {}, previous.facts or {}):
            return None
        return action.on_change, call.model_copy(update={"previous": previous})
