"""Erases the states of edges that only old versions of the graph could show."""

import polars as pl

from trackrecord.store.erasure.erasing import begin_erasure
from trackrecord.store.graph.edges import EDGE, parsed
from trackrecord.store.graph.runs import pinned_versions
from trackrecord.store.graph.settings import Collected, collected_row, collected_so_far
from trackrecord.store.log.rows import Row, as_rows, number
from trackrecord.store.writing.transaction import Transaction


def collect(txn: Transaction, before: int) -> int:
    """Stage the erasure of the states that only versions under `before` show, and return how many go."""
    earlier = collected_so_far(txn.catalog)
    before = max(before, earlier.before)
    rows = txn.frame([EDGE], ["seq", "pos", "key", "schema_id", "subject", "with_case", "id"])
    needed = {*pinned_versions(txn), *_made_by_decisions(txn, rows)}
    kept = sorted(v for v in needed if v < before and (v >= earlier.before or v in earlier.kept))
    rows = rows.sort(number()).with_columns(
        until=pl.col("seq").shift(-1).over("key", "schema_id", "subject")
    )
    # A state is seen by the versions from its own up to, but not including, that of the next.
    place = pl.lit(pl.Series(kept, dtype=pl.Int64)).search_sorted
    unseen = (pl.col("until") <= before) & (
        place(pl.col("seq")) == place(pl.col("until").fill_null(0))
    )
    garbage = rows.filter(unseen, pl.col("id").is_not_null()).select(number()).to_series()
    if (collected := Collected(before=before, kept=tuple(kept))) != earlier:
        txn.add(collected_row(collected))
    if len(garbage):
        begin_erasure(txn, garbage, reason="old versions of the graph were collected")
    return len(garbage)


def _made_by_decisions(txn: Transaction, rows: pl.DataFrame) -> list[int]:
    """Return the version at which each decision's edge first stood."""
    keys = rows.drop_nulls(["with_case", "id"])["key"].unique()
    first: dict[str | None, int] = {}
    for row in as_rows(txn.frame([EDGE], Row._fields, key=keys)):
        for voice in parsed(row).supporters if row.body else ():
            first.setdefault(voice.decision_id, row.seq)
    return [version for decision_id, version in first.items() if decision_id]
