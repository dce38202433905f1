"""Commits writes, one at a time or in batches.

A write is a plan: a function of a `Transaction` that reads, checks and stages. Plans run one
after another at the head of the log, so each sees all that was committed before it. Plans that
queue up behind a commit share the next one. A plan may run again if its commit loses a race.
"""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

from trackrecord.errors import Conflict, StoreError
from trackrecord.memory.log import INDEXES, Log
from trackrecord.memory.transaction import Transaction

T = TypeVar("T")
logger = logging.getLogger("trackrecord")

_TIDY_EVERY = 50
_TIDY_ROWS = 20_000
_RACE_SECONDS = 120
_GATHER_SECONDS = 0.002


@dataclass
class _Write:
    plan: Callable[[Transaction], Any]
    keys: Iterable[str] = ()
    then: Callable[[Any], object] | None = None
    result: Any = None
    error: BaseException | None = None
    done: bool = False

    def run(self, txn: Transaction) -> None:
        """A plan that fails stages nothing, and costs the others in its commit nothing."""
        kept, self.error = len(txn.staged), None
        try:
            self.result = self.plan(txn)
        except Exception as error:
            txn.roll_back(kept)
            self.error = error


@dataclass
class _Batch:
    txn: Transaction
    writes: list[_Write] = field(default_factory=list)
    mutex: threading.RLock = field(default_factory=threading.RLock)
    is_open: bool = True


class Writer:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.listeners: list[Callable[[], object]] = []
        """Called after each commit that this process makes."""
        self._queue: list[_Write] = []
        self._turn = threading.Condition()
        self._committing = self._was_shared = False
        self._untidy = 0
        self._batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)

    @property
    def in_batch(self) -> bool:
        return self._open_batch() is not None

    def view(self) -> Transaction:
        """The store as it is now, with the caller's open batch if there is one. Only read it."""
        batch = self._open_batch()
        return batch.txn if batch else self._begin()

    def write(
        self,
        plan: Callable[[Transaction], T],
        keys: Iterable[str] = (),
        then: Callable[[T], object] | None = None,
    ) -> T:
        """Run a plan and make it durable. `keys` are read ahead; `then` runs once it is durable."""
        write = _Write(plan, keys, then)
        if batch := self._open_batch():
            with batch.mutex:
                batch.txn.now = datetime.now(UTC)
                write.run(batch.txn)
                batch.writes += [] if write.error else [write]
        else:
            self._share_commit(write)
        if write.error:
            raise write.error
        if then and not batch:
            then(write.result)
        return write.result  # type: ignore[no-any-return]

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
            self._after(self._commit(lambda txn: self._rebased(batch, txn)))
        for write in batch.writes:
            if write.then:
                write.then(write.result)

    def _open_batch(self) -> _Batch | None:
        batch = self._batch.get()
        return batch if batch and batch.is_open else None

    def _begin(self) -> Transaction:
        return Transaction(self.log, self.log.head(), datetime.now(UTC))

    def _share_commit(self, write: _Write) -> None:
        with self._turn:
            self._queue.append(write)
            self._turn.wait_for(lambda: write.done or not self._committing)
            if write.done:
                return
            self._committing = True
        group: list[_Write] = []
        try:
            if self._was_shared:  # Give the last commit's callers a moment to come back.
                time.sleep(_GATHER_SECONDS)
            with self._turn:
                group, self._queue = self._queue, []
            self._was_shared = len(group) > 1
            committed = self._commit(lambda txn: self._run_all(group, txn))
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

    @staticmethod
    def _run_all(group: Sequence[_Write], txn: Transaction) -> Transaction:
        txn.fetch(key for write in group for key in write.keys)
        for write in group:
            write.run(txn)
        return txn

    def _rebased(self, batch: _Batch, txn: Transaction) -> Transaction:
        """Run a batch again on a newer head. What its calls returned must still be true."""
        if txn.version == batch.txn.version:
            return batch.txn
        again = [_Write(write.plan, write.keys) for write in batch.writes]
        self._run_all(again, txn)
        for first, second in zip(batch.writes, again, strict=True):
            if second.error or _identity(first.result) != _identity(second.result):
                cause = second.error or "another writer changed a case that it decided"
                raise Conflict(f"the batch was not written: {cause}; run it again")
        return txn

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
        self._untidy += txn.size
        if (txn.version + 1) % _TIDY_EVERY == 0 or self._untidy >= _TIDY_ROWS:
            self._untidy = 0
            self._tidy()
        for listener in self.listeners:
            listener()

    def _tidy(self) -> None:
        try:
            with self.log.database.lock("tidy", wait=False) as held:
                if held:
                    self.log.database.tidy(self.log.table, INDEXES)
        except StoreError as error:  # The commit is durable, and the next upkeep makes up for this.
            logger.warning("compaction was put off: %s", error)


def _identity(result: Any) -> Any:
    if isinstance(result, list):
        return [_identity(item) for item in result]
    return getattr(result, "id", type(result))
