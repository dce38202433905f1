"""Edges in the log. Each row is the whole state of one edge after a change, so a read is a look-up.

Entities are found by the hash of their name, and the names themselves are erasable content.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

import polars as pl

from trackrecord.graph.edge import Edge, Voice
from trackrecord.graph.schema import EdgeType
from trackrecord.record import fingerprint
from trackrecord.store.graph.settings import check_retained
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import Row, number
from trackrecord.store.log.staging import Staging

EDGE, _ENTITY, _GRADE, _BLOCKED = "edge", "entity", "edge_grade", "blocked_read"
STATE_COLUMNS = (
    *("seq", "pos", "key", "subject", "schema_id"),
    *("source", "status", "at", "text", "facts"),
)
TRIPLE = ["subject", "edge_type", "object"]


def key_of(entity: str) -> str:
    return f"entity/{fingerprint(entity)}"


def edge_row(edge: Edge) -> Row:
    """Return an edge's row. For erasure, `with_case` ties it to the case whose decision asserted it."""
    return Row(
        EDGE,
        key_of(edge.subject),
        fingerprint(*edge.triple),
        subject=key_of(edge.object),
        source=edge.owner,
        schema_id=edge.edge_type,
        with_case=next((voice.case_id for voice in edge.supporters if voice.case_id), None),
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
    """Return the last state of each edge among rows in the order written."""
    latest = {
        (row.key, row.schema_id, row.subject): row
        for row in rows
        if row.kind == EDGE and edge_type in (None, row.schema_id)
    }
    return [
        parsed(row) for row in latest.values() if row.body and (retired or row.status != "retired")
    ]


def edge_states(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the last state of every edge, from the `STATE_COLUMNS` of edges' rows."""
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


def edges_from(txn: Staging, subject: str, edge_type: str) -> list[Edge]:
    return standing(txn.rows(key_of(subject), EDGE), edge_type)


def states_of_type(txn: Staging, edge_type: str) -> pl.DataFrame:
    return edge_states(txn.frame([EDGE], STATE_COLUMNS, schema_id=[edge_type]))


def staged_edges(txn: Staging, after: int) -> list[Edge]:
    """Return the last state of each edge that was staged after the first `after` additions."""
    return standing((row for row in txn.staged[after:] if isinstance(row, Row)), retired=True)


def entity_type(txn: Staging, entity: str) -> str | None:
    return next((row.schema_id for row in txn.rows(key_of(entity), _ENTITY)), None)


def entity_row(entity: str, type_: str) -> Row:
    return Row(_ENTITY, key_of(entity), "", schema_id=type_)


def edge_grade_row(edge_type: str, voice: Voice, is_right: bool) -> Row:
    grade = Row(_GRADE, _GRADE, "", source=voice.agent, schema_id=edge_type)
    return grade._replace(status="right" if is_right else "wrong", confidence=voice.confidence)


def edge_grades(txn: Staging) -> pl.DataFrame:
    """Return the `agent`, `edge_type`, `confidence` and `correct` of each claim that was settled."""
    rows = txn.rows(_GRADE, _GRADE)
    grades = [(row.source, row.schema_id, row.confidence, row.status == "right") for row in rows]
    names = dict.fromkeys(("agent", "edge_type"), pl.String)
    return pl.DataFrame(
        grades, names | {"confidence": pl.Float64, "correct": pl.Boolean}, orient="row"
    )


def add_blocked_read(txn: Staging, subject: str, edge_type: str, since: datetime) -> int:
    """Stage a blocked read, and return how many there have been `since`, this one included."""
    txn.add(Row(_BLOCKED, key_of(subject), "", schema_id=edge_type, at=txn.now))
    rows = txn.rows(key_of(subject), _BLOCKED)
    return sum(1 for row in rows if row.schema_id == edge_type and row.at and row.at >= since)


class PinnedEdges:
    """All edges as they stood at one version, which must not have been collected."""

    def __init__(self, log: Log, version: int) -> None:
        self._log, self.version = log, version
        self._check_retained()

    def leaving(self, entities: Sequence[str], edge_type: str | None = None) -> list[Edge]:
        return standing(self._rows("key", entities), edge_type)

    def touching(self, entity: str, edge_type: str | None) -> list[Edge]:
        return standing([*self._rows("key", [entity]), *self._rows("subject", [entity])], edge_type)

    def history(self, subject: str, edge_type: str | None) -> list[Edge]:
        rows = self._rows("key", [subject])
        return [parsed(row) for row in rows if row.body and edge_type in (None, row.schema_id)]

    def quarantined(self) -> list[Edge]:
        keys = self._log.frame(self.version, [EDGE], ["key"], status=["quarantined"])["key"]
        edges = standing(self._log.rows(self.version, [EDGE], key=keys.unique()))
        return [edge for edge in edges if edge.quarantined_at]

    def states(self) -> pl.DataFrame:
        states = edge_states(self._log.frame(self.version, [EDGE], STATE_COLUMNS))
        self._check_retained()
        return states

    def _rows(self, column: str, entities: Sequence[str]) -> list[Row]:
        rows = self._log.lookup(self.version, column, list(map(key_of, entities)))
        if any(row.is_erased for row in rows):  # It may have been collected since it was opened.
            self._check_retained()
        return [row for row in rows if row.kind == EDGE]

    def _check_retained(self) -> None:
        check_retained(self._log.head().catalog, self.version)


class StoredEdges:
    """The `Edges` of one type inside a transaction."""

    def __init__(self, txn: Staging, edge_type: EdgeType) -> None:
        self._txn, self._type = txn, edge_type

    def get(self, subject: str, object: str) -> Edge:
        """Return an edge as it stands. One that was never written is retired, and has no supporters."""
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
