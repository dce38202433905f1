"""Takes back a person's slip. Its rows stay in the log, and no read at a later version gives them."""

from collections.abc import Sequence
from functools import lru_cache

import polars as pl

from trackrecord.record import to_json
from trackrecord.store.log.catalog import entry
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import UNDONE, Row
from trackrecord.store.log.staging import Staging


def undo(txn: Staging, case_id: str, numbers: Sequence[int], by: str) -> None:
    """Stage the list of rows, which every process keeps, and a mark on their case, so that history is made again."""
    txn.add(entry(UNDONE, txn.version + 1)._replace(body=to_json(list(numbers))))
    txn.add(Row(UNDONE, case_id, "", source=by, at=txn.now))


def staged_since(txn: Staging, case_id: str, size: int) -> list[int]:
    """Return the numbers of a case's outcomes and decisions that were staged after the first `size` rows."""
    rows = txn.rows(case_id, "outcome", "decision")
    return [row.number for row in rows if row.seq > txn.version and row.pos >= size]


def numbers_about(txn: Staging, case_id: str, subject: str | None) -> list[int]:
    """Return the numbers of the outcomes, decisions and actions on one subject of a case."""
    rows = txn.rows(case_id, "outcome", "decision", "acted")
    return [row.number for row in rows if row.subject == subject]


def are_unerased(txn: Staging, case_id: str, numbers: Sequence[int]) -> bool:
    rows = txn.rows(case_id, "outcome", "decision")
    return {row.number for row in rows if row.id}.issuperset(numbers)


def cases_undone_since(txn: Staging, version: int) -> pl.Series:
    is_any = any(row.seq > version for row in txn.catalog.rows(UNDONE))
    return txn.frame([UNDONE] * is_any, ["key"], after=version)["key"]


def ever_undone(txn: Staging) -> frozenset[str]:
    """Return the cases on which an answer has been undone."""
    undos = txn.catalog.rows(UNDONE)
    return _undone_by(txn.log, undos[-1].seq) if undos else frozenset()


@lru_cache(maxsize=2)
def _undone_by(log: Log, version: int) -> frozenset[str]:
    return frozenset(log.frame(version, [UNDONE], ["key"])["key"])
