"""The graph's schema and grants, and how far its old versions have been collected."""

from trackrecord.errors import NotFound
from trackrecord.graph.schema import Grant, GraphSchema
from trackrecord.record import Record
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.rows import Row
from trackrecord.store.log.staging import Staging


class Collected(Record):
    """The graph's versions under `before` are gone, except those in `kept`."""

    before: int = 0
    kept: tuple[int, ...] = ()


def schema_of(catalog: Catalog) -> GraphSchema:
    return catalog.latest("graph_schema", GraphSchema) or GraphSchema()


def check_retained(catalog: Catalog, version: int) -> None:
    collected = collected_so_far(catalog)
    if version < collected.before and version not in collected.kept:
        oldest = f"the graph goes back to version {collected.before}"
        raise NotFound(f"version {version} of the graph was collected; {oldest}", "version")


def collected_so_far(catalog: Catalog) -> Collected:
    return catalog.latest("graph_collected", Collected) or Collected()


def collected_row(collected: Collected) -> Row:
    return entry("graph_collected", collected.before, collected)


def schema_number(catalog: Catalog) -> int:
    return len(catalog.rows("graph_schema"))


def define(txn: Staging, schema: GraphSchema) -> None:
    txn.add(entry("graph_schema", schema_number(txn.catalog) + 1, schema))


def grants(catalog: Catalog) -> list[Grant]:
    return list({grant.number: grant for grant in catalog.records("grant", Grant)}.values())


def grant_row(grant: Grant) -> Row:
    """Return a grant's row, which replaces any earlier one with the same number."""
    return entry("grant", grant.number, grant)
