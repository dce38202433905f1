"""Whom each case was to be asked of, and the prices that callers have stated."""

from collections.abc import Mapping
from functools import lru_cache

from trackrecord.constrainer.parts import Route
from trackrecord.record import fingerprint, to_json
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.rows import ROUTE, Row
from trackrecord.store.log.staging import Staging
from trackrecord.store.records.calibrations import with_active
from trackrecord.store.records.precedents import are_on, without_precedents

_FOLLOWED = "plans_followed"


def route_row(case_id: str, route: Route) -> Row:
    body, always = (
        route.model_dump_json(exclude_defaults=True),
        to_json(route.always) if route.always else None,
    )
    return Row(
        ROUTE,
        case_id,
        fingerprint(case_id, body),
        status=route.why,
        confidence=route.chance,
        body=body,
        always_asked=always,
    )


def add_route(txn: Staging, case_id: str, route: Route) -> None:
    txn.add(route_row(case_id, route))
    if route.why != "no_plan" and not are_followed(txn.catalog):
        txn.add(entry(_FOLLOWED, "yes"))


def are_followed(catalog: Catalog) -> bool:
    """Whether any case has followed a plan."""
    return bool(catalog.rows(_FOLLOWED))


def state_prices(txn: Staging, prices: Mapping[str, float | None]) -> None:
    """Stage the prices that are new. A source with None goes back to its measured one."""
    stated = {
        name: price for name, price in {**txn.catalog.prices, **prices}.items() if price is not None
    }
    if stated != txn.catalog.prices:
        txn.add(entry("prices", len(txn.catalog.rows("prices")) + 1)._replace(body=to_json(stated)))


def catalog_for(catalog: Catalog, route: Route | None) -> Catalog:
    """Return the catalog by which a case is decided. One that follows a plan keeps the calibration that has it."""
    if route is None or route.calibration is None:
        return catalog
    return _pinned(catalog, route.calibration, route.with_memory)


def standing(catalog: Catalog, route: Route | None) -> Route | None:
    """Return the route as it counts now: a plan that begins with memory is void while precedents are off."""
    if route and route.with_memory and not are_on(catalog):
        return Route(why="no_plan", reason="precedents were turned off", sources=route.sources)
    return route


@lru_cache(maxsize=64)
def _pinned(catalog: Catalog, calibration: int, with_memory: bool) -> Catalog:
    return with_active(catalog if with_memory else without_precedents(catalog), calibration)
