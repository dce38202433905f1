"""The hash chain over commits.

A row's content enters the chain only through `digest`, a hash of the content and a random salt.
Erasure nulls the content and the salt and keeps the digest, so the chain still holds and the
digest gives nothing away.
"""

import hashlib
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, cast

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trackrecord import record
from trackrecord.signals.fingerprints import (
    SLICE,
    confidence_steps,
    framed,
    framed_rows,
    in_parallel,
    sha256,
)
from trackrecord.signals.signal import in_microseconds, in_steps
from trackrecord.store.log.bulk import Bulk, Run
from trackrecord.store.log.rows import (
    ADDED_ATTRIBUTION,
    ADDED_CONTENT,
    FORMAT,
    SCHEMA,
    TYPES,
    Row,
    as_frame,
)
from trackrecord.store.storage.database import to_arrow

COMMIT = "commit"
_SALT_BYTES = 16
_NAMES = "seq pos kind key subject source source_version schema_id domain status".split()  # noqa: SIM905

_CONTENT = "id", "facts", "text", "body"
_DIGESTED = pl.col("salt").bin.encode("hex"), *map(pl.col, _CONTENT)
_CHAINED = (
    *map(pl.col, _NAMES),
    *(pl.col(name).dt.epoch("us") for name in ("recorded_at", "at")),
    confidence_steps(),
    pl.col("digest").bin.encode("hex"),
)


class Sealed(NamedTuple):
    """A row as it is stored, with its salt and its digest in hexadecimal."""

    row: Row
    salt: str | None = None
    digest: str | None = None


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


def digests(rows: pl.DataFrame) -> pl.Expr:
    """Return the hash of each row's salt and content."""
    text = _with_added(framed_rows(rows, *_DIGESTED), rows, ADDED_CONTENT)
    return sha256(text).str.decode("hex")


def lines(rows: pl.DataFrame) -> pl.Expr:
    """Return the text by which each row enters its commit's hash."""
    return _with_added(framed_rows(rows, *_CHAINED), rows, ADDED_ATTRIBUTION)


def seal(runs: Iterable[Run], seq: int, now: datetime, link: Link) -> Iterator[pa.Table]:
    """Yield a commit's rows as they are stored, a slice at a time, ending with the commit's own row."""
    for is_bulk, alike in groupby(runs, lambda run: isinstance(run, Bulk)):
        if is_bulk:
            frames = (cast(Bulk, run).rows().with_columns(recorded_at=pl.lit(now)) for run in alike)
            slices = (part for frame in frames for part in frame.iter_slices(SLICE))
            for sealed, text in in_parallel(_seal_frame, slices):
                link.add(text, len(sealed))
                yield sealed
        else:
            rows = (row for run in alike for row in cast(list[Row], run))
            yield as_table([_seal_row(row, seq, now, link) for row in rows])
    yield as_table(seal_rows([], seq, now, link))


def seal_rows(rows: Iterable[Row], seq: int, now: datetime, link: Link) -> list[Sealed]:
    """Return the last rows of a commit as they are stored, and then the commit's own row."""
    sealed = [_seal_row(row, seq, now, link) for row in rows]
    own = Row(COMMIT, COMMIT, None, source_version=str(FORMAT), status=link.hash)
    return [*sealed, Sealed(own._replace(seq=seq, pos=link.rows, recorded_at=now))]


def as_table(sealed: Sequence[Sealed]) -> pa.Table:
    seals = {
        name: pl.Series([own[place] for own in sealed], dtype=pl.String).str.decode("hex")
        for place, name in enumerate(("salt", "digest"), 1)
    }
    return to_arrow(as_frame([own.row for own in sealed]).with_columns(**seals), SCHEMA)


def _seal_frame(rows: pl.DataFrame) -> tuple[pa.Table, bytes]:
    """Return the rows as they are stored, and their lines in the chain."""
    rows = rows.with_columns(salt=_salts(len(rows)))
    rows = rows.with_columns(digest=digests(rows))
    texts = rows.select(lines(rows)).to_series().rechunk().to_arrow().cast(pa.large_string())
    size = pc.sum(pc.binary_length(texts)).as_py()
    return to_arrow(rows, SCHEMA), texts.buffers()[2][:size]


def _seal_row(row: Row, seq: int, now: datetime, link: Link) -> Sealed:
    """Do for one row what `_seal_frame` does, whose fixed cost is many times that of a small commit."""
    if (row.seq, row.pos, row.recorded_at) != (seq, link.rows, now):
        row = row._replace(seq=seq, pos=link.rows, recorded_at=now)
    salt = os.urandom(_SALT_BYTES).hex()
    content = record.framed(salt, *attrgetter(*_CONTENT)(row), *_added_values(row, ADDED_CONTENT))
    digest = hashlib.sha256(content).hexdigest()
    numbers = in_microseconds(now), in_microseconds(row.at), in_steps(row.confidence)
    chained = *attrgetter(*_NAMES)(row), *numbers, digest
    link.add(record.framed(*chained, *_added_values(row, ADDED_ATTRIBUTION)), 1)
    return Sealed(row, salt, digest)


def _with_added(text: pl.Expr, rows: pl.DataFrame, names: Iterable[str]) -> pl.Expr:
    """Spell each value after its column's name. A null adds nothing, so older rows keep their hashes."""
    spelt = []
    for name in (name for name in names if rows[name].count()):
        value = pl.col(name)
        if TYPES[name] == pl.Float64:  # By its bits, as a float has many spellings.
            value = value.reinterpret(dtype=pl.Int64)
        spelt.append(pl.when(value.is_not_null()).then(framed(pl.lit(name), value)))
    return pl.concat_str(text, *spelt, ignore_nulls=True) if spelt else text


def _added_values(row: Row, names: Iterable[str]) -> Iterator[str | int]:
    """Do for one row what `_with_added` does."""
    for name in names:
        if (value := getattr(row, name)) is None:
            continue
        if TYPES[name] == pl.Float64:
            (value,) = struct.unpack("q", struct.pack("d", value))
        yield from (name, str(value).lower() if isinstance(value, bool) else value)


def _salts(count: int) -> pl.Series:
    random = pa.py_buffer(os.urandom(_SALT_BYTES * count))
    return pl.Series(pa.Array.from_buffers(pa.binary(_SALT_BYTES), count, [None, random]))
