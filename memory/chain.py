"""The hash chain over commits.

A row's content enters the chain only through `digest`, a hash of the content and a random salt.
Erasure nulls the content and the salt and keeps the digest, so the chain still holds and the
digest gives nothing away.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from datetime import datetime

import polars as pl
import pyarrow as pa

from trackrecord.memory.database import to_arrow
from trackrecord.memory.rows import CONTENT, SCHEMA, Row, as_frame
from trackrecord.signals.fingerprints import confidence_steps, framed, sha256

COMMIT = "commit"
_SALT_BYTES = 16
_SLICE = 250_000
_NAMES = "seq pos kind key subject source source_version schema_id domain status".split()  # noqa: SIM905

DIGEST = sha256(
    framed(pl.col("salt").bin.encode("hex"), *map(pl.col, CONTENT)),
).str.decode("hex")
_LINE = framed(
    *map(pl.col, _NAMES),
    *(pl.col(name).dt.epoch("us") for name in ("recorded_at", "at")),
    confidence_steps(),
    pl.col("digest").bin.encode("hex"),
)


class Link:
    """The hash of one commit: of the hash before it, then of each of its rows in order."""

    def __init__(self, previous: str) -> None:
        self._hash = hashlib.sha256(previous.encode())
        self.rows = 0

    def add(self, text: bytes, count: int) -> None:
        self._hash.update(text)
        self.rows += count

    @property
    def hash(self) -> str:
        return self._hash.hexdigest()


def lines() -> pl.Expr:
    return _LINE.str.join().cast(pl.Binary).alias("lines")


def seal(frames: Iterable[pl.DataFrame], seq: int, now: datetime, link: Link) -> Iterator[pa.Table]:
    """A commit's rows as they are stored, a slice at a time, ending with the commit's own row."""
    for frame in frames:
        for rows in frame.iter_slices(_SLICE):
            sealed = rows.with_columns(
                seq=pl.lit(seq, pl.Int64),
                pos=pl.int_range(link.rows, link.rows + len(rows)),
                recorded_at=pl.lit(now),
                salt=_salts(len(rows)),
            ).with_columns(digest=DIGEST)
            link.add(sealed.select(lines()).item(), len(sealed))
            yield to_arrow(sealed, SCHEMA)
    last = Row(COMMIT, COMMIT, None, status=link.hash, seq=seq, pos=link.rows, recorded_at=now)
    yield to_arrow(as_frame([last]).with_columns(salt=None, digest=None), SCHEMA)


def _salts(count: int) -> pl.Series:
    random = pa.py_buffer(os.urandom(_SALT_BYTES * count))
    return pl.Series(pa.Array.from_buffers(pa.binary(_SALT_BYTES), count, [None, random]))
