"""The graph as it stood at one version."""

from collections import defaultdict

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.graph.edge import Edge, Reading, reading
from trackrecord.store.graph.edges import TRIPLE, PinnedEdges
from trackrecord.store.graph.settings import schema_of
from trackrecord.store.log.log import Log

MAX_HOPS, MAX_EXPLORED = 6, 100_000


class Snapshot:
    """The graph at one version. It gives the same answers whatever is written later, and never writes."""

    def __init__(self, log: Log, version: int | None) -> None:
        self._log, self.version = log, log.pin(version)
        self._edges = PinnedEdges(log, self.version)

    def read(self, subject: str, edge_type: str) -> Reading:
        edges = self._edges.leaving([subject], edge_type)
        if not edges:  # A misspelt type must not pass for an unknown fact.
            schema_of(self._log.head().catalog).edge_type(edge_type)
        return reading(edges, self.version)

    def neighbours(
        self, entity: str, edge_type: str | None = None, *, contested: bool = False
    ) -> list[Edge]:
        """The edges from and to an entity; with `contested`, those in quarantine too."""
        edges = self._edges.touching(entity, edge_type)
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
        return self._edges.history(subject, edge_type)

    def frame(self) -> pl.DataFrame:
        """Every readable edge."""
        return self._edges.states().filter(status="active").drop("status")

    def diff(self, later: "Snapshot") -> pl.DataFrame:
        """Return the edges whose status differs in `later`. A retired edge's status is null."""
        before = _statuses(self._edges, "before")
        after = _statuses(PinnedEdges(self._log, later.version), "after")
        both = before.join(after, on=TRIPLE, how="full", coalesce=True)
        return both.filter(pl.col("before").ne_missing(pl.col("after"))).sort(TRIPLE)

    def quarantine(self) -> list[Edge]:
        """The edges that wait for a settlement, the longest wait first."""
        return sorted(self._edges.quarantined(), key=lambda e: (e.quarantined_at, e.triple))

    def _leaving(self, entities: set[str]) -> dict[str, list[Edge]]:
        leaving = defaultdict(list)
        for edge in sorted(self._edges.leaving(list(entities)), key=lambda e: e.triple):
            if edge.status == "active":
                leaving[edge.subject].append(edge)
        return leaving


def _statuses(edges: PinnedEdges, name: str) -> pl.DataFrame:
    live = edges.states().filter(pl.col("status") != "retired")
    return live.select(*TRIPLE, pl.col("status").alias(name))
