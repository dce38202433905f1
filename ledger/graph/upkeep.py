"""Ends quarantines that have waited too long, retires old edges, and collects old versions."""

import polars as pl

from trackrecord.graph.edge import Edge
from trackrecord.ledger.graph.run import RELEASED, RUN
from trackrecord.ledger.graph.snapshot import Collected, Snapshot, schema_of
from trackrecord.ledger.graph.writing import rules_for, way_out
from trackrecord.store.catalog import entry
from trackrecord.store.erasing import begin_erasure
from trackrecord.store.records.edges import (
    EDGE,
    STATE_COLUMNS,
    TRIPLE,
    edge_states,
    key_of,
    parsed,
    standing,
)
from trackrecord.store.rows import Row, as_rows, number
from trackrecord.store.staging import Transaction
from trackrecord.store.store import Workspace

_BLOCKED = "blocked_read"


def reconcile(workspace: Workspace, txn: Transaction) -> list[Edge]:
    """Returns the edges that changed."""
    schema, kept = schema_of(txn.catalog), len(txn.staged)
    for edge_type in schema.edge_types:
        if edge_type.max_age:
            states = edge_states(txn.frame([EDGE], STATE_COLUMNS, schema_id=[edge_type.name]))
            old = states.filter(
                pl.col("status") != "retired", pl.col("at") <= txn.now - edge_type.max_age
            )
            txn.fetch(map(key_of, old["subject"]))
            rules, edges = rules_for(txn, edge_type.name)
            for subject, _, object in old.select(TRIPLE).iter_rows():
                rules.retire_if_old(edges.get(subject, object))
    for edge in Snapshot(workspace, txn.version).quarantine():
        wait = schema.edge_type(edge.edge_type).reconcile_after
        if edge.quarantined_at and txn.now - edge.quarantined_at >= wait:
            way_out(txn, edge.triple, f"unsettled after {wait}")
    changed = (row for row in txn.staged[kept:] if isinstance(row, Row))
    return standing(changed, retired=True)


def count_blocked_read(txn: Transaction, subject: str, edge_type: str) -> None:
    key, limit = key_of(subject), schema_of(txn.catalog).edge_type(edge_type).blocked_reads
    waiting = [
        e for e in standing(txn.rows(key, EDGE), edge_type) if e.quarantined_at and not e.escalated
    ]
    if not waiting:
        return
    txn.add(Row(_BLOCKED, key, "", schema_id=edge_type, at=txn.now))
    since = min(edge.quarantined_at for edge in waiting if edge.quarantined_at)
    reads = [
        row
        for row in txn.rows(key, _BLOCKED)
        if row.schema_id == edge_type and row.at and row.at >= since
    ]
    for edge in waiting if len(reads) >= limit else ():
        way_out(txn, edge.triple, f"it blocked {len(reads)} reads")


def collect(txn: Transaction, before: int) -> int:
    """Erase the states of edges that only versions under `before` could show. Returns how many."""
    earlier = txn.catalog.latest("graph_collected", Collected) or Collected()
    before = max(before, earlier.before)
    rows = txn.frame([EDGE], ["seq", "pos", "key", "schema_id", "subject", "domain", "id"])
    needed = {*_pinned_by_runs(txn), *_made_by_decisions(txn, rows)}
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
        txn.add(entry("graph_collected", before, collected))
    if len(garbage):
        begin_erasure(txn, garbage, reason="old versions of the graph were collected")
    return len(garbage)


def _pinned_by_runs(txn: Transaction) -> list[int]:
    rows = txn.frame([RUN, RELEASED], ["kind", "key", "status"])
    retained = rows.filter(kind=RUN).join(rows.filter(kind=RELEASED), on="key", how="anti")
    return retained["status"].cast(pl.Int64).to_list()


def _made_by_decisions(txn: Transaction, rows: pl.DataFrame) -> list[int]:
    """The version at which each decision's edge first stood."""
    keys = rows.drop_nulls(["domain", "id"])["key"].unique()
    first: dict[str | None, int] = {}
    for row in as_rows(txn.frame([EDGE], Row._fields, key=keys)):
        for voice in parsed(row).supporters if row.body else ():
            first.setdefault(voice.decision_id, row.seq)
    return [version for decision_id, version in first.items() if decision_id]
