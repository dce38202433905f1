"""Finds the cases that an erasure of format 1 took because they were being written in its commit."""

from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from trackrecord.store.log.log import Log

_KINDS = "case", "signal", "decision", "outcome", "rejection", "acted", "vector", "erased"


def erased_unasked(log: "Log") -> list[str]:
    """Return the cases that were erased unasked. The log does not say, but one asked for lost its earlier rows too."""
    version, columns = log.head().version, ["seq", "key", "kind", "subject", "id"]
    lists = log.frame(version, ["erased_rows"], ["seq", "status"])
    found: list[str] = []
    for seq in lists.filter(pl.col("status").is_null())["seq"].unique():
        shared = log.frame(seq, _KINDS, columns, after=seq - 1)
        written = shared.filter(pl.col("kind") != "erased", pl.col("id").is_null())
        cases = written.join(shared.filter(kind="erased"), on="key", how="semi")["key"].unique()
        rows = log.frame(version, _KINDS, columns, key=cases)
        lost_earlier = (pl.col("seq") < seq) & pl.col("id").is_null()
        erased_again = (pl.col("seq") > seq) & (pl.col("kind") == "erased")
        found += set(cases) - set(rows.filter(lost_earlier | erased_again)["key"])
    return sorted(found)
