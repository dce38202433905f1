"""Edges in the log. Each row is the whole state of one edge after a change, so a read is a look-up.

Entities are found by the hash of their name, and the names themselves are erasable content.
"""

from collections.abc import Iterable

import polars as pl

from trackrecord.graph.edge import Edge
from trackrecord.graph.schema import EdgeType
from trackrecord.record import fingerprint
from trackrecord.store.rows import Row, number
from trackrecord.store.staging import Transaction

EDGE, ENTITY = "edge", "entity"
STATE_COLUMNS = (
    *("seq", "pos", "key", "subject", "schema_id"),
    *("source", "status", "at", "text", "facts"),
)
TRIPLE = ["subject", "edge_type", "object"]


def key_of(entity: str) -> str:
    return f"entity/{fingerprint(entity)}"


def edge_row(edge: Edge) -> Row:
    """`domain` ties the row to the case whose decision asserted it, for erasure."""
    return Row(
        EDGE,
        key_of(edge.subject),
        fingerprint(*edge.triple),
        subject=key_of(edge.object),
        source=edge.owner,
        schema_id=edge.edge_type,
        domain=next((voice.case_id for voice in edge.supporters if voice.case_id), None),
        status=edge.status,
        at=edge.asserted_at if edge.supporters else None,
        text=edge.subject,
        facts=edge.object,
        body=edge.model_dump_json(exclude={"version"}, exclude_defaults=True),
    )


def parsed(row: Row) -> Edge:
    return Edge.model_validate_json(row.body or "").but(version=row.seq)


def standing(
    rows: Iterable[Row], edge_type: str | None = None, retired: bool = False
) -> list[Edge]:
    """The last state of each edge among rows in the order written."""
    latest = {
        (row.key, row.schema_id, row.subject): row
        for row in rows
        if row.kind == EDGE and edge_type in (None, row.schema_id)
    }
    return [
        parsed(row) for row in latest.values() if row.body and (retired or row.status != "retired")
    ]


def edge_states(rows: pl.DataFrame) -> pl.DataFrame:
    """The last state of every edge, from the `STATE_COLUMNS` of edges' rows."""
    return (
        rows.sort(number())
        .unique(["key", "schema_id", "subject"], keep="last")
        .drop_nulls("text")
        .select(
            subject="text",
            edge_type="schema_id",
            object="facts",
            status="status",
            owner="source",
            at="at",
            version="seq",
        )
        .sort(TRIPLE)
    )


class StoredEdges:
    """The `Edges` of one type inside a transaction."""

    def __init__(self, txn: Transaction, edge_type: EdgeType) -> None:
        self._txn, self._type = txn, edge_type

    def get(self, subject: str, object: str) -> Edge:
        """An edge that was never written is a retired one without supporters."""
        rows = (
            row for row in self._txn.rows(key_of(subject), EDGE) if row.subject == key_of(object)
        )
        found = standing(rows, self._type.name, retired=True)
        return (
            found[0] if found else Edge(subject=subject, edge_type=self._type.name, object=object)
        )

    def rivals(self, edge: Edge) -> list[Edge]:
        rows = self._txn.rows(key_of(edge.subject), EDGE) if self._type.one_object else []
        if self._type.one_subject:
            rows = [*rows, *self._txn.about(key_of(edge.object), EDGE)]
        return [other for other in standing(rows, self._type.name) if other.triple != edge.triple]

    def put(self, edge: Edge) -> Edge:
        stored = self.get(edge.subject, edge.object)
        if edge.but(version=stored.version) == stored:
            return stored
        return edge.but(version=self._txn.add(edge_row(edge)).seq)
