"""The state of each source's learning loop."""

from typing import TypeVar

from trackrecord.record import Record
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import Row
from trackrecord.store.log.staging import Staging

R = TypeVar("R", bound=Record)
_KIND = "lessons"


def stored_lessons(log: Log, source: str, model: type[R]) -> R | None:
    row = log.last(log.head().version, f"{_KIND}/{source}", _KIND)
    return model.model_validate_json(row.body) if row and row.body else None


def save_lessons(txn: Staging, source: str, lessons: Record, read_at: int) -> None:
    """Stage a source's lessons, unless an erasure began after `read_at`, whose content they could bring back."""
    if not txn.has_erased_since(read_at):
        row = Row(_KIND, f"{_KIND}/{source}", str(read_at), body=lessons.model_dump_json())
        txn.add(row)
