"""Takes back a person's slip. Its rows stay in the log, and no read at a later version gives them."""

from collections.abc import Sequence

import polars as pl

from trackrecord.record import to_json
from trackrecord.store.log.catalog import entry
from trackrecord.store.log.rows import UNDONE, Row
from trackrecord.store.log.staging import Staging


def undo(txn: Staging, case_id: str, numbers: Sequence[int], by: str) -> None:
    """Stage the list of rows, which every process keeps, and a mark on their case, so that history is made again."""
    txn.add(entry(UNDONE, txn.version + 1)._replace(body=to_json(list(numbers))))
    txn.add(Row(UNDONE, case_id, "", source=by, at=txn.now))


def cases_undone_since(txn: Staging, version: int) -> pl.Series:
    is_any = any(row.seq > version for row in txn.catalog.rows(UNDONE))
    return txn.frame([UNDONE] * is_any, ["key"], after=version)["key"]
