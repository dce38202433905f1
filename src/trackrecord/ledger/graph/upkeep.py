"""Ends quarantines that have waited too long or blocked too many reads, and retires old edges."""

import polars as pl

from trackrecord.graph.edge import Edge
from trackrecord.ledger.graph.snapshot import Snapshot
from trackrecord.ledger.graph.writing import rules_for, way_out
from trackrecord.store.graph import edges as stored
from trackrecord.store.graph.settings import schema_of
from trackrecord.store.log.log import Log
from trackrecord.store.writing.transaction import Transaction


def reconcile(log: Log, txn: Transaction) -> list[Edge]:
    """Retire old edges and end overdue quarantines. Return the edges that changed."""
    schema, kept = schema_of(txn.catalog), len(txn.staged)
    for edge_type in schema.edge_types:
        if edge_type.max_age:
            is_old = pl.col("at") <= txn.now - edge_type.max_age
            old = stored.states_of_type(txn, edge_type.name).filter(
                pl.col("status") != "retired", is_old
            )
            txn.fetch(map(stored.key_of, old["subject"]))
            rules, edges = rules_for(txn, edge_type.name)
            for subject, object in old.select("subject", "object").iter_rows():
                rules.retire_if_old(edges.get(subject, object))
    for edge in Snapshot(log, txn.version).quarantine():
        wait = schema.edge_type(edge.edge_type).reconcile_after
        if edge.quarantined_at and txn.now - edge.quarantined_at >= wait:
            way_out(txn, edge.triple, f"unsettled after {wait}")
    return stored.staged_edges(txn, after=kept)


def count_blocked_read(txn: Transaction, subject: str, edge_type: str) -> None:
    edges = stored.edges_from(txn, subject, edge_type)
    if not (waiting := [edge for edge in edges if edge.quarantined_at and not edge.escalated]):
        return
    since = min(edge.quarantined_at for edge in waiting if edge.quarantined_at)
    reads = stored.add_blocked_read(txn, subject, edge_type, since)
    if reads >= schema_of(txn.catalog).edge_type(edge_type).blocked_reads:
        for edge in waiting:
            way_out(txn, edge.triple, f"it blocked {reads} reads")
