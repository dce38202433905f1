"""Walks the hash chain, and tells erased records from damaged ones."""

from dataclasses import dataclass, field
from functools import lru_cache

import polars as pl

from trackrecord.progress import Progress
from trackrecord.store.log.chain import COMMIT, Link, digests, lines
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import CONTENT, number


@dataclass
class ChainCheck:
    version: int
    hash: str
    records: int = 0
    erased: int = 0
    problems: list[str] = field(default_factory=list)


def check_chain(log: Log, progress: Progress) -> ChainCheck:
    log.database.check_files()
    head = log.head()
    version, check, link, expected = head.version, ChainCheck(head.version, head.hash), Link(""), 1
    listed = lru_cache(maxsize=2)(lambda count: _listed_by_first(log, count))
    due = listed(len(log.head().catalog.at(version).rows("erasure_begun")))
    for rows in log.in_order(version):
        progress("Checking the chain", expected, version)
        # An erasure that began after `version` may have reached these rows.
        allowed = listed(log.head().erasures)
        _check_content(rows.filter(pl.col("kind") != COMMIT), due, allowed, check)
        parts = rows.with_columns(line=lines(rows)).group_by(
            "seq", ends=pl.col("kind") == COMMIT, maintain_order=True
        )
        joined = pl.col("line").str.join().cast(pl.Binary)
        for seq, ends, text, count, stated in parts.agg(joined, pl.len(), pl.last("status")).rows():
            if not ends:
                link.add(text, count)
                continue
            if seq != expected:
                check.problems.append(f"commit {expected} is missing; the log goes on at {seq}")
            elif stated != link.hash or count != 1:
                check.problems.append(
                    f"commit {seq} has a record that is altered, added or missing"
                )
            link, expected = Link(stated or ""), seq + 1
    if log.has_stray_rows():
        check.problems.append(f"records follow the last whole commit, {version}")
    return check


def _listed_by_first(log: Log, erasures: int) -> pl.Series:
    begun = log.head().catalog.rows("erasure_begun")[:erasures]
    return log.listed(range(begun[-1].seq + 1 if begun else 0))


def _check_content(
    rows: pl.DataFrame, due: pl.Series, allowed: pl.Series, check: ChainCheck
) -> None:
    """Check rows against their digests. Those numbered in `due` must be erased, and those in `allowed` may be."""
    blank = pl.all_horizontal(pl.col(*CONTENT, "salt").is_null())
    listed = number().is_in(allowed.implode())
    problem = (
        pl.when(number().is_in(due.implode()) & ~blank)
        .then(pl.lit("is still to be erased; run `trackrecord repair`"))
        .when(blank & ~listed)
        .then(pl.lit("lost its content with no erasure on record"))
        .when(~blank & digests(rows).ne_missing(pl.col("digest")))
        .then(pl.lit("has altered content"))
    )
    check.records += len(rows)
    check.erased += rows.select((blank & listed).sum()).item()
    for kind, key, seq, what in (
        rows.select("kind", "key", "seq", problem).drop_nulls().head(100).rows()
    ):
        check.problems.append(f"a {kind} record of {key!r} in commit {seq} {what}")
