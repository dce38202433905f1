"""What the loop has noticed: changes in the cases or the sources, and how many cases there are."""

from functools import lru_cache
from typing import Literal

from trackrecord.constrainer.audits import Workload
from trackrecord.constrainer.rulebook import Distrust
from trackrecord.record import Record, Time
from trackrecord.signals.renames import Rename
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.staging import Staging


class Change(Record):
    """From about this case on, the cases of a schema are unlike those before."""

    kind: Literal["worse", "better", "suspected", "shift"]
    """Labels showed decisions to be worse or better than they said, or nearly so. A `shift` was seen with no grades."""
    schema_id: str
    from_position: int
    since: Time | None
    found_at: Time
    version: int
    """The store version that was watched."""
    cause: str
    """In words, with no text or label of any case."""


def add_change(txn: Staging, change: Change) -> None:
    """Stage it, unless another process has recorded one since the store was watched."""
    if changes(txn.catalog.at(change.version), change.schema_id) == changes(
        txn.catalog, change.schema_id
    ):
        txn.add(entry("change", change.kind, change))


@lru_cache(maxsize=64)
def changes(catalog: Catalog, schema_id: str) -> list[Change]:
    return [own for own in catalog.records("change", Change) if own.schema_id == schema_id]


def last_change(catalog: Catalog, schema_id: str) -> Change | None:
    """Return the last that labels confirmed."""
    return next(
        (own for own in reversed(changes(catalog, schema_id)) if own.kind in ("worse", "better")),
        None,
    )


def set_workload(txn: Staging, workload: Workload) -> None:
    if workload != txn.catalog.workload:
        txn.add(entry("workload", len(txn.catalog.rows("workload")) + 1, workload))


def add_distrust(txn: Staging, distrust: Distrust) -> None:
    if not txn.catalog.distrust:
        txn.add(entry("distrust", len(txn.catalog.rows("distrust")) + 1, distrust))


def add_rename(txn: Staging, rename: Rename) -> None:
    if rename not in txn.catalog.renames:
        txn.add(entry("rename", len(txn.catalog.renames) + 1, rename))


def was_sent(catalog: Catalog, key: str) -> bool:
    return any(row.id == key for row in catalog.rows("alert_sent"))


def mark_sent(txn: Staging, key: str) -> None:
    txn.add(entry("alert_sent", key))
