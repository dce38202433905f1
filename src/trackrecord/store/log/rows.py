"""The one shape of every row in the log. docs/format.md says what each kind puts where."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from trackrecord.store.storage.database import PRIMARY_KEY, to_frame

FORMAT = 3
FORMAT_KEY = b"trackrecord:format"
CATALOG = ""
"""The key of the records that configure a store. No case can have it as its id."""
SCORE, ROUTE, UNDONE = "score", "route", "undone"
CASE_KINDS = "case", "signal", "decision", "outcome", SCORE, ROUTE, "erased", "redacted", UNDONE
LISTED = "erased_rows"
"""The kind and the key of the rows that list what an erasure takes."""
RECALLED = "recalled"
"""The status of a precedent. It never reads its case's outcome, so it is never late."""
CLAIMED, DAY = "claimed", "day"
"""Values of `time_basis`: the time is only its source's word, or only a date."""

ADDED_ATTRIBUTION = {
    "with_case": pa.string(),
    "time_basis": pa.string(),
    "sample": pa.int64(),
    "bounds": pa.string(),
    "accepted_fields": pa.string(),
    "audit": pa.bool_(),
    "label_probability": pa.float64(),
    "from_review": pa.bool_(),
    "graded_source": pa.string(),
    "grade_follows": pa.string(),
    "always_asked": pa.string(),
}
ADDED_CONTENT = {
    "probabilities": pa.string(),
    "cost": pa.float64(),
    "tokens": pa.int64(),
    "latency": pa.float64(),
    "placed_signals": pa.string(),
    "graded_signal": pa.string(),
    "also_right": pa.string(),
    "scores": pa.string(),
    "quantiles": pa.string(),
}
ADDED = ADDED_ATTRIBUTION | ADDED_CONTENT
"""The columns that format 3 added. They are hashed only where they hold a value."""
CONTENT = "id", "facts", "text", "body", *ADDED_CONTENT
"""The columns that erasure nulls. `id` is among them because most ids are hashes of content."""

TIME = pa.timestamp("us", "UTC")
_ZSTD = {"lance-encoding:compression": "zstd"}
SCHEMA = pa.schema(
    [
        pa.field("seq", pa.int64(), nullable=False, metadata=PRIMARY_KEY),
        ("pos", pa.int64()),
        ("recorded_at", TIME),
        *((name, pa.string()) for name in ("kind", "key", "subject", "source", "source_version")),
        *((name, pa.string()) for name in ("schema_id", "domain", "status")),
        ("at", TIME),
        ("confidence", pa.float64()),
        *((name, pa.string()) for name in ("id", "facts")),
        *(pa.field(name, pa.large_string(), metadata=_ZSTD) for name in ("text", "body")),
        ("salt", pa.binary()),
        ("digest", pa.binary()),
        *ADDED.items(),
    ],
    metadata={FORMAT_KEY: str(FORMAT)},
)


class Row(NamedTuple):
    """One row of the log. `key` is what it is looked up by: for most kinds, the id of its case."""

    kind: str
    key: str
    id: str | None
    subject: str | None = None
    source: str | None = None
    source_version: str | None = None
    schema_id: str | None = None
    domain: str | None = None
    status: str | None = None
    at: datetime | None = None
    confidence: float | None = None
    facts: str | None = None
    text: str | None = None
    body: str | None = None
    with_case: str | None = None
    time_basis: str | None = None
    sample: int | None = None
    bounds: str | None = None
    accepted_fields: str | None = None
    audit: bool | None = None
    label_probability: float | None = None
    from_review: bool | None = None
    graded_source: str | None = None
    grade_follows: str | None = None
    always_asked: str | None = None
    probabilities: str | None = None
    cost: float | None = None
    tokens: int | None = None
    latency: float | None = None
    placed_signals: str | None = None
    graded_signal: str | None = None
    also_right: str | None = None
    scores: str | None = None
    quantiles: str | None = None
    seq: int = 0
    pos: int = 0
    recorded_at: datetime | None = None

    @property
    def is_erased(self) -> bool:
        return self.id is None

    @property
    def number(self) -> int:
        return (self.seq << 32) + self.pos


_NO_ROWS = to_frame(SCHEMA.empty_table()).select(Row._fields)
TYPES = _NO_ROWS.schema


def number() -> pl.Expr:
    """Return a row's place in the whole log, as one integer."""
    return pl.col("seq") * 2**32 + pl.col("pos")


def as_frame(rows: Sequence[Row], columns: Sequence[str] = Row._fields) -> pl.DataFrame:
    """Return these columns of some rows. Most are all null, and those are quicker to make than to convert."""
    values = dict(zip(Row._fields, zip(*rows, strict=True), strict=False))
    return pl.DataFrame(
        [
            _NO_ROWS[name].clear(len(rows))
            if (own := values.get(name, ())).count(None) == len(rows)
            else pl.Series(name, own, TYPES[name])
            for name in columns
        ]
    )


def as_rows(frame: pl.DataFrame) -> list[Row]:
    return list(map(Row._make, frame.select(Row._fields).sort("seq", "pos").iter_rows()))


def completed(frame: pl.DataFrame) -> pl.DataFrame:
    """Give a frame all the columns of `Row`, with nulls in those that it lacks."""
    return frame.select(
        (pl.col(name) if name in frame.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in TYPES.items()
    )
