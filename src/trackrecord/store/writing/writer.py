"""Commits writes, one at a time or in batches.

A write is a plan: a function of a `Transaction` that reads, checks and stages. Plans run one
after another at the head of the log, so each sees all that was committed before it. Plans that
queue up behind a commit share the next one. A plan may run again: if its commit loses a race, or
if it needs a call that is not made under the lock (see `outside.py`).
"""

import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from trackrecord.errors import Conflict, StoreError
from trackrecord.outside import Answers, Postponed
from trackrecord.record import Record
from trackrecord.store.clock import Clock
from trackrecord.store.closing import written_to
from trackrecord.store.log.head import Head
from trackrecord.store.log.log import Log
from trackrecord.store.storage.forks import refuse_if_forked
from trackrecord.store.writing.tickets import Ticket, current_ticket
from trackrecord.store.writing.transaction import Transaction

T = TypeVar("T")

_RACE_SECONDS = 120
_GATHER_SECONDS = 0.002
_MOST_REHEARSALS = 25
_PROMISED = "id", "number", "status", "action", "facts"
"""What must still be true of a record that a batch returned. Its version may turn out higher."""


class Plan(NamedTuple):
    run: Callable[[Transaction], Any]
    keys: Iterable[str]


@dataclass
class _Write:
    plan: Callable[[Transaction], Any]
    keys: Iterable[str] = ()
    then: Callable[[Any], object] | None = None
    ticket: Ticket | None = field(default_factory=current_ticket.get)
    answers: Answers = field(default_factory=Answers)
    at: datetime | None = None
    result: Any = None
    error: BaseException | None = None
    done: bool = False

    def run(self, txn: Transaction, locked: bool) -> None:
        """Run the plan and keep its result or error. If it fails it stages nothing, and the commit's others go on."""
        kept, self.error = len(txn.staged), None
        try:
            with self.answers.given(locked):
                self.result = self.plan(txn)
            if locked and self.ticket:
                self.ticket.claim()
        except (Exception, Postponed) as error:
            txn.roll_back(kept)
            self.error = error


@dataclass
class _Batch:
    txn: Transaction
    writes: list[_Write] = field(default_factory=list)
    mutex: threading.RLock = field(default_factory=threading.RLock)
    is_open: bool = True


class Writer:
    def __init__(self, log: Log, now: Clock) -> None:
        self.log, self.now = log, now
        self.listeners: list[Callable[[], object]] = []
        """Called after each commit that this process makes."""
        self._queue: list[_Write] = []
        self._turn = threading.Condition()
        self._committing = self._was_shared = False
        self._batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)

    @property
    def in_batch(self) -> bool:
        return self._open_batch() is not None

    def view(self) -> Transaction:
        """Return the store as it is now, with the caller's open batch if there is one. Only read from it."""
        batch = self._open_batch()
        return batch.txn if batch else self._begin()

    def view_at(self, head: Head) -> Transaction:
        """Return the store as of another view's `head`, which may come from another process."""
        return Transaction(self.log, head, self.now())

    def write(
        self,
        plan: Callable[[Transaction], T],
        keys: Iterable[str] = (),
        then: Callable[[T], object] | None = None,
        alone: bool = False,
    ) -> T:
        """Run a plan and make it durable. `keys` are read ahead; `then` runs once it is durable.

        With `alone`, it shares its commit with no other write.
        """
        refuse_if_forked()
        write = _Write(plan, keys, then)
        if batch := self._open_batch():
            with batch.mutex:
                write.at = batch.txn.now = self.now()
                write.run(batch.txn, locked=False)
                batch.writes += [] if write.error else [write]
        else:
            self._commit_write(write, alone)
        if write.error:
            raise write.error
        if then and not batch:
            then(write.result)
        return write.result  # type: ignore[no-any-return]

    def write_together(self, plans: Sequence[Plan]) -> list[Any]:
        """Run many callers' plans in one commit, from one thread, and return each one's result or error.

        One that needs a call outside the lock gives `Postponed`, and is left to its caller.
        """
        refuse_if_forked()
        writes = [_Write(*plan) for plan in plans]
        self._share_commit(*writes, gather=False)
        return [write.error or write.result for write in writes]

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Make the writes inside one commit, or none if the block raises. It holds no lock."""
        if self.in_batch:
            yield
            return
        batch = _Batch(self._begin())
        token = self._batch.set(batch)
        try:
            yield
        finally:
            batch.is_open = False
            self._batch.reset(token)
        if batch.txn.staged:
            self._commit_batch(batch)
        for write in batch.writes:
            if write.then:
                write.then(write.result)

    def _open_batch(self) -> _Batch | None:
        batch = self._batch.get()
        return batch if batch and batch.is_open else None

    def _begin(self) -> Transaction:
        return self.view_at(self.log.head())

    def _commit_write(self, write: _Write, alone: bool) -> None:
        for _ in range(_MOST_REHEARSALS):
            if alone:
                self._after(self._commit(lambda txn: _run_all([write], txn)))
            else:
                self._share_commit(write)
            if not isinstance(write.error, Postponed):
                return
            write.run(self._begin(), locked=False)
        raise _kept_changing()

    def _commit_batch(self, batch: _Batch) -> None:
        for _ in range(_MOST_REHEARSALS):
            try:
                return self._after(self._commit(lambda txn: _rebased(batch, txn, locked=True)))
            except Postponed:
                _rebased(batch, self._begin(), locked=False)
        raise _kept_changing()

    def _share_commit(self, write: _Write, *more: _Write, gather: bool = True) -> None:
        with self._turn:
            write.done = False
            self._queue += write, *more
            self._turn.wait_for(lambda: write.done or not self._committing)
            if write.done:
                return
            self._committing = True
        group: list[_Write] = []
        try:
            if gather and self._was_shared:  # Give the last commit's callers a moment to come back.
                time.sleep(_GATHER_SECONDS)
            with self._turn:
                group, self._queue = self._queue, []
            self._was_shared = len(group) > 1
            committed = self._commit(lambda txn: _run_all(group, txn))
        except BaseException as error:
            lost = error if isinstance(error, Exception) else StoreError("commit interrupted")
            for member in group:
                member.error = lost
            raise
        finally:
            with self._turn:
                for member in group:
                    member.done = True
                self._committing = False
                self._turn.notify_all()
        self._after(committed)

    def _commit(self, stage: Callable[[Transaction], Transaction]) -> Transaction:
        deadline = time.monotonic() + _RACE_SECONDS
        with self.log.database.lock("write"):
            while not (txn := stage(self._begin())).commit():
                if time.monotonic() > deadline:
                    raise StoreError(f"other writers won every commit for {_RACE_SECONDS} s")
                time.sleep(random.uniform(0, 0.1))
            return txn

    def _after(self, txn: Transaction) -> None:
        if not txn.staged:
            return
        if self.log.database.is_local:
            written_to.add(self.log.database.address)
        self.log.tidy_if_due()
        for listener in self.listeners:
            listener()


def _run_all(group: Sequence[_Write], txn: Transaction) -> Transaction:
    txn.fetch(key for write in group for key in write.keys)
    for write in group:
        write.run(txn, locked=True)
    return txn


def _rebased(batch: _Batch, txn: Transaction, locked: bool) -> Transaction:
    """Run a batch again on a newer head. What its calls returned must still be true."""
    if txn.version == batch.txn.version:
        txn = batch.txn
    else:
        now = txn.now
        txn.fetch(key for write in batch.writes for key in write.keys)
        for write in batch.writes:
            _repeat(write, txn, locked)
        txn.now = now
    if locked and (ticket := current_ticket.get()):
        ticket.claim()
    return txn


def _repeat(first: _Write, txn: Transaction, locked: bool) -> None:
    again = _Write(first.plan, ticket=None, answers=first.answers)
    txn.now = first.at or txn.now
    again.run(txn, locked)
    if isinstance(again.error, Postponed | StoreError):
        raise again.error
    if again.error or _promise(again.result) != _promise(first.result):
        cause = again.error or "another writer changed what one of its calls returned"
        raise Conflict(f"the batch was not written: {cause}; run it again")


def _promise(result: Any) -> Any:
    if isinstance(result, list):
        return [_promise(item) for item in result]
    if isinstance(result, Record | tuple):
        return type(result), [getattr(result, name, None) for name in _PROMISED]
    return result if isinstance(result, int | str) else type(result)


def _kept_changing() -> Conflict:
    return Conflict("other writers kept changing what this write read; try again")
