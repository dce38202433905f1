"""The graph as it stood at one version."""

from collections import defaultdict

import polars as pl

from trackrecord.errors import Invalid, NotFound
from trackrecord.graph.edge import Edge, Reading, reading
from trackrecord.graph.schema import GraphSchema
from trackrecord.record import Record
from trackrecord.store.catalog import Catalog
from trackrecord.store.records.edges import (
    EDGE,
    STATE_COLUMNS,
    TRIPLE,
    edge_states,
    key_of,
    parsed,
    standing,
)
from trackrecord.store.rows import Row
from trackrecord.store.store import Workspace

MAX_HOPS, MAX_EXPLORED = 6, 100_000


class Collected(Record):
    """The graph's versions under `before` are gone, except those in `kept`."""

    before: int = 0
    kept: tuple[int, ...] = ()


def schema_of(catalog: Catalog) -> GraphSchema:
    return catalog.latest("graph_schema", GraphSchema) or GraphSchema()


def check_retained(catalog: Catalog, version: int) -> None:
    collected = catalog.latest("graph_collected", Collected)
    if collected and version < collected.before and version not in collected.kept:
        oldest = f"the graph goes back to version {collected.before}"
        raise NotFound(f"version {version} of the graph was collected; {oldest}", "version")


class Snapshot:
    """Whatever is written later, it gives the same answers. It never writes."""

    def __init__(self, workspace: Workspace, version: int | None) -> None:
        self._workspace, self.version = workspace, workspace.log.pin(version)
        check_retained(workspace.catalog(), self.version)

    def read(self, subject: str, edge_type: str) -> Reading:
        edges = standing(self._rows("key", [subject]), edge_type)
        if not edges:  # A misspelt type must not pass for an unknown fact.
            schema_of(self._workspace.catalog()).edge_type(edge_type)
        return reading(edges, self.version)

    def neighbours(
        self, entity: str, edge_type: str | None = None, *, contested: bool = False
    ) -> list[Edge]:
        """The edges from and to an entity; with `contested`, those in quarantine too."""
        edges = standing(
            [*self._rows("key", [entity]), *self._rows("subject", [entity])], edge_type
        )
        return sorted(
            (e for e in edges if contested or e.status == "active"), key=lambda e: e.triple
        )

    def paths(
        self, start: str, end: str, *, max_hops: int = 3, limit: int = 100
    ) -> list[list[Edge]]:
        """Paths along the direction of edges, the shortest first, that pass no entity twice."""
        if not 1 <= max_hops <= MAX_HOPS:
            raise Invalid(f"max_hops {max_hops} is not from 1 to {MAX_HOPS}", "max_hops")
        found: list[list[Edge]] = []
        frontier: list[tuple[str, list[Edge]]] = [(start, [])]
        for _ in range(max_hops):
            leaving, following = self._leaving({entity for entity, _ in frontier}), []
            for entity, path in frontier:
                seen = {start, *(edge.object for edge in path)}
                following += [
                    (e.object, [*path, e]) for e in leaving[entity] if e.object not in seen
                ]
                if len(following) > MAX_EXPLORED:
                    raise Invalid(
                        f"over {MAX_EXPLORED:,} paths leave {start}; lower max_hops", "max_hops"
                    )
            found += [path for entity, path in following if entity == end]
            frontier = [(entity, path) for entity, path in following if entity != end]
            if len(found) >= limit or not frontier:
                break
        return found[:limit]

    def history(self, subject: str, edge_type: str | None = None) -> list[Edge]:
        """Every state that a subject's edges have been in, oldest first."""
        rows = self._rows("key", [subject])
        return [parsed(row) for row in rows if row.body and edge_type in (None, row.schema_id)]

    def frame(self) -> pl.DataFrame:
        """Every readable edge."""
        return self._states().filter(status="active").drop("status")

    def diff(self, later: "Snapshot") -> pl.DataFrame:
        """The edges whose status is another in `later`. A retired edge has none."""
        before, after = (
            snapshot._states()
            .filter(pl.col("status") != "retired")
            .select(*TRIPLE, pl.col("status").alias(name))
            for snapshot, name in ((self, "before"), (later, "after"))
        )
        both = before.join(after, on=TRIPLE, how="full", coalesce=True)
        return both.filter(pl.col("before").ne_missing(pl.col("after"))).sort(TRIPLE)

    def quarantine(self) -> list[Edge]:
        """The edges that wait for a settlement, the longest wait first."""
        log = self._workspace.log
        keys = log.frame(self.version, [EDGE], ["key"], status=["quarantined"])["key"].unique()
        edges = standing(log.rows(self.version, [EDGE], key=keys))
        return sorted(
            (e for e in edges if e.quarantined_at), key=lambda e: (e.quarantined_at, e.triple)
        )

    def _states(self) -> pl.DataFrame:
        states = edge_states(self._workspace.log.frame(self.version, [EDGE], STATE_COLUMNS))
        check_retained(self._workspace.catalog(), self.version)
        return states

    def _leaving(self, entities: set[str]) -> dict[str, list[Edge]]:
        leaving = defaultdict(list)
        for edge in sorted(standing(self._rows("key", list(entities))), key=lambda e: e.triple):
            if edge.status == "active":
                leaving[edge.subject].append(edge)
        return leaving

    def _rows(self, column: str, entities: list[str]) -> list[Row]:
        rows = self._workspace.log.lookup(self.version, column, list(map(key_of, entities)))
        if any(row.is_erased for row in rows):  # It may have been collected since it was opened.
            check_retained(self._workspace.catalog(), self.version)
        return [row for row in rows if row.kind == EDGE]
