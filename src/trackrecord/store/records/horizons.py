"""How long outcomes take, as measurers have declared it."""

from datetime import timedelta
from functools import lru_cache

from trackrecord.record import Name, Record
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.staging import Staging


class Horizon(Record):
    """How long a measurer's outcomes take. A later one replaces that of the same measurer, schema and domain."""

    measurer: Name
    schema_id: Name | None = None
    domain: Name | None = None
    wait: timedelta


def declare(txn: Staging, horizon: Horizon) -> None:
    if horizon not in _declared(txn.catalog):
        txn.add(entry("horizon", horizon.measurer, horizon))


def horizon_of(catalog: Catalog, schema_id: str, domain: str | None) -> timedelta:
    """Return the longest wait for outcomes that such cases' policy, or any measurer of them, has declared."""
    waits = [
        each.wait
        for each in _declared(catalog)
        if each.schema_id in (None, schema_id) and each.domain in (None, domain)
    ]
    return max([catalog.policy(schema_id, domain).horizon, *waits])


@lru_cache(maxsize=8)
def _declared(catalog: Catalog) -> list[Horizon]:
    stored = catalog.records("horizon", Horizon)
    return list({(each.measurer, each.schema_id, each.domain): each for each in stored}.values())
