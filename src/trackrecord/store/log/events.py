"""What each version added, without its content."""

import polars as pl

from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import number

_OF_A_CASE = "case", "signal", "decision", "outcome", "score", "erased", "undone"
_KINDS = *_OF_A_CASE, "edge", "calibration_in_force"


def events(log: Log, after: int, versions: int) -> tuple[pl.DataFrame, int]:
    """Return the events of the `versions` versions that follow `after`, and the last version read."""
    until = min(log.pin(after) + versions, log.head().version)
    columns = ["seq", "pos", "kind", "key", "subject", "source", "status"]
    rows = log.frame(until, _KINDS, columns, after=after).sort(number())
    of_case = pl.when(pl.col("kind").is_in(_OF_A_CASE)).then
    named = rows.select(
        "kind",
        "source",
        "status",
        version="seq",
        case_id=of_case("key"),
        subject=of_case("subject"),
    )
    return named, until
