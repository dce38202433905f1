"""The columnar twins of `record.framed`, `record.fingerprint` and `Signal.content_id`, for bulk work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import Any, TypeVar, cast

import polars as pl
import polars_hash  # noqa: F401  Registers the `chash` namespace.

from trackrecord.signals.signal import CONFIDENCE_STEPS, EXTRAS

T = TypeVar("T")
R = TypeVar("R")
SLICE = 50_000
"""Rows hashed at a time, since the text that is hashed is several times their size."""
_MOST_THREADS = 8


def framed(*parts: pl.Expr) -> pl.Expr:
    texts = [part.cast(pl.String) for part in parts]
    return pl.concat_str(
        pl.concat_str(text.str.len_bytes(), pl.lit(":"), text).fill_null("-") for text in texts
    )


def framed_rows(rows: pl.DataFrame, *parts: pl.Expr) -> pl.Expr:
    """Return what `framed` does, twice as fast on many rows, by spelling out once what they have in common."""
    named = {str(place): part for place, part in enumerate(parts)}
    columns = rows.with_columns(**named).select(list(named))
    pieces = [piece for column in columns for piece in _pieces(column)]
    joined: list[pl.Expr] = []
    for is_common, group in groupby(pieces, lambda piece: isinstance(piece, str)):
        run: list[Any] = list(group)
        joined += [pl.lit("".join(run))] if is_common else run
    return pl.concat_str(pl.repeat("", len(rows)), *joined)


def in_parallel(work: Callable[[T], R], parts: Iterable[T]) -> Iterator[R]:
    """Yield the `work` on each part in order, from threads that run only a few ahead, as hashing takes one core."""
    with ThreadPoolExecutor(threads := min(pl.thread_pool_size(), _MOST_THREADS)) as pool:
        waiting: deque[Future[R]] = deque()
        for part in parts:
            waiting.append(pool.submit(work, part))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def sha256(text: pl.Expr) -> pl.Expr:
    # `text.chash` would make a reference cycle, which keeps the columns inside `text` in memory.
    return cast(pl.Expr, pl.Expr.chash(text).sha2_256())  # type: ignore[attr-defined]


def fingerprints(*parts: pl.Expr) -> pl.Expr:
    return sha256(framed(*parts)).str.head(32)


def confidence_steps() -> pl.Expr:
    return (pl.col("confidence") * CONFIDENCE_STEPS).cast(pl.Int64)


def content_ids(signals: pl.DataFrame) -> pl.Series:
    """Return the ids of signals that carry neither evidence nor embeddings."""
    names = "case_id", "subject", "source", "source_version", "schema_id", "facts"
    moment = pl.col("at").dt.epoch("us")
    usual = framed_rows(signals, *map(pl.col, names), confidence_steps(), moment, pl.lit(None))
    if stated := [name for name in EXTRAS if name in signals.columns]:
        extras = _extras(stated)
        usual += pl.when(extras.is_not_null()).then(framed(extras)).fill_null("")
    return signals.select(id=sha256(usual).str.head(32)).to_series()


def _extras(names: Sequence[str]) -> pl.Expr:
    """Return `Signal.extras` from the columns `names`, each of which holds JSON."""
    members = (pl.format(f'"{name}":{{}}', name) for name in sorted(names))
    listed = pl.concat_str(members, separator=",", ignore_nulls=True)
    return pl.when(listed != "").then(pl.concat_str(pl.lit("{"), listed, pl.lit("}")))


def lots(purpose: str) -> pl.Expr:
    """Return each case's number from 0 to 1. It is in a sample if that is under the sample's share."""
    digits = fingerprints(pl.lit(purpose), pl.col("case_id")).str.head(8)
    return digits.str.to_integer(base=16) / 16**8


def in_samples(purpose: str, share: float) -> pl.Expr:
    return lots(purpose) < share


def _pieces(column: pl.Series) -> list[str | pl.Expr]:
    if column.null_count() == len(column):
        return ["-"]
    if column.has_nulls():
        return [framed(pl.lit(column))]
    if column[0] == column[-1] and (column == column[0]).all():
        return [pl.select(framed(pl.lit(column.head(1)))).item()]
    texts = column.cast(pl.String)
    sizes = texts.str.len_bytes()
    return [str(sizes[0]) if sizes.min() == sizes.max() else pl.lit(sizes), ":", pl.lit(texts)]
