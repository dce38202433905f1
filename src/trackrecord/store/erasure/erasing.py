"""Removes content from every file of a store, and leaves a record that it did.

The rows to erase are listed in a commit first. From that commit on no read gives them, `verify`
can tell erased from damaged, and a crash half way can be finished later.
"""

import json
import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypeVar

import polars as pl

from trackrecord.errors import Invalid, StoreError, shown
from trackrecord.record import Record, Time
from trackrecord.store.erasure.scope import OF_A_CASE, scope_of
from trackrecord.store.legacy.erasures import erased_unasked
from trackrecord.store.log.catalog import entry
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import LISTED, Row, as_frame
from trackrecord.store.search.vectors import erase_vectors
from trackrecord.store.store import Store
from trackrecord.store.writing.transaction import Transaction

T = TypeVar("T")
logger = logging.getLogger("trackrecord")

_ALONE = "alone"
"""The status of a list that had its commit to itself. In format 1, none has it."""


class Erasure(Record):
    reason: str | None = None
    at: Time
    cases: int = 0
    records: int = 0
    evidence_kept: int = 0
    """Pieces of evidence that stay, because another case or an edge cites them too."""


def erase(
    store: Store,
    case_ids: Sequence[str],
    subjects: Sequence[str],
    older_than: timedelta | None,
    reason: str | None,
) -> Erasure:
    confirmed = sorted(set(case_ids) & set(erased_unasked(store.log)))

    redacted: list[str] = []

    def plan(txn: Transaction) -> Erasure:
        scope = scope_of(txn, case_ids, subjects, older_than)
        again = pl.DataFrame({"key": confirmed}, {"key": pl.String})
        marks = pl.concat([scope.marks, again], how="diagonal").unique(maintain_order=True)
        if marks.is_empty() and scope.numbers.is_empty():
            return Erasure.of(at=txn.now, reason=reason)
        txn.add_frame(marks.with_columns(kind=pl.lit("erased"), id=pl.lit("")))
        txn.add_frame(scope.redacted.with_columns(kind=pl.lit("redacted"), id=pl.lit("")))
        txn.add_frame(as_frame(scope.reviews))
        redacted[:] = sorted(scope.redacted["key"])
        counts = {"cases": marks["key"].n_unique(), "evidence_kept": scope.evidence_kept}
        return begin_erasure(txn, scope.numbers, reason=reason, **counts)

    erasure = run_erasure(store, plan)
    if redacted:
        logger.warning(
            "the cases %s stay open, and lose the records that quoted what was erased",
            shown(redacted, 400),
        )
    known = store.writer.view().frame([*OF_A_CASE, "erased"], ["key"], key=case_ids)["key"]
    if unknown := sorted(set(case_ids) - set(known)):
        logger.warning("there is nothing to erase of the cases %s", shown(unknown, 400))
    return erasure


def run_erasure(store: Store, plan: Callable[[Transaction], T]) -> T:
    """Commit a plan that may call `begin_erasure`, and carry out what it listed."""
    if store.writer.in_batch:
        raise Invalid("erasure is not undone with a batch, so call it outside one")
    with store.lock("erase"):
        result = store.writer.write(plan, alone=True)
        try:
            _finish(store)
        except StoreError as error:
            state = "no read gives the content any more, but files still hold it"
            raise StoreError(
                f"{error}. Erasing began: {state}; run `trackrecord repair`"
            ) from error
    return result


def begin_erasure(txn: Transaction, numbers: pl.Series, **counts: object) -> Erasure:
    erasure = Erasure.of(at=txn.now, records=len(numbers), **counts)
    listed = Row(LISTED, LISTED, "", status=_ALONE, body=json.dumps(numbers.sort().to_list()))
    txn.add_frame(as_frame([listed]))  # As a frame, it takes the tail along to the table.
    txn.add(entry("erasure_begun", txn.version + 1, erasure))
    return erasure


def finish_erasures(store: Store) -> bool:
    """Finish any erasure that was interrupted, and return whether there was one."""
    with store.lock("erase"):
        return _finish(store)


def was_interrupted(log: Log) -> bool:
    """Whether an erasure is unfinished, with no process at work on it."""
    if not log.head().erasing("erasure_purged"):
        return False
    try:
        with log.database.lock("erase", wait=False) as idle:
            return idle and bool(log.head().erasing("erasure_purged"))
    except StoreError:  # Nobody is erasing in a folder that cannot be written.
        return True


def _finish(store: Store) -> bool:
    """Null and purge the rows listed for erasure, and return whether there were any. Each step can be run again."""
    log = store.log
    if not (versions := log.head().erasing("erasure_purged")):
        return False
    log.erase(log.listed(versions))
    store.writer.write(lambda txn: txn.add(entry("erasure", versions[-1])))
    marks = log.frame(versions[-1], ["erased"], ["key"], after=versions[0] - 1)
    erase_vectors(store.log.database, marks["key"].to_list())
    store.texts.table.purge()
    store.history.table.purge()
    store.writer.write(lambda txn: txn.add(entry("erasure_purged", versions[-1])))
    return True
