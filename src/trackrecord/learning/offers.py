"""What an error bound makes of a calibration's plans."""

from functools import lru_cache

from trackrecord.calibration.panels import panel_of
from trackrecord.calibration.stages import Stage
from trackrecord.constrainer.in_process import PanelKey, Thresholds
from trackrecord.constrainer.parts import Offer
from trackrecord.constrainer.routing import Means, Router, places_for
from trackrecord.learning.error_bound import as_limit, bound_for, plan_bound, thresholds_of_panel
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.calibrations import Fits
from trackrecord.store.records.precedents import are_on

_KEPT = 0.8
"""A plan is poor if it accepts less than this share of what asking every source does."""
_LATEST_CASES = 200


def router_for(
    fits: Fits, catalog: Catalog, case_id: str, schema_id: str, domain: str | None, means: Means
) -> Router:
    return Router(
        case_id,
        catalog.schema(schema_id),
        catalog.policy(schema_id, domain),
        fits.active(catalog),
        catalog.prices,
        lambda place: _offer(fits, catalog, schema_id, domain, place),
        means,
        are_on(catalog),
    )


def thresholds_for(fits: Fits, catalog: Catalog, voices: PanelKey) -> Thresholds:
    """Return what a scorer needs to decide on these sources or, for none, to follow a plan."""
    scope = voices.schema_id, voices.domain
    limit, *misses = thresholds_of_panel(fits, catalog, *scope, panel_of(voices.sources))
    calibration, places = fits.active(catalog), []
    if (
        limit
        and not voices.sources
        and calibration
        and (fit := calibration.schemas.get(scope[0]))
        and fit.plans
    ):
        places = places_for(fit.plans, limit.max_error)
    offers = {place: _offer(fits, catalog, *scope, place) for place in places}
    return Thresholds(voices=voices, limit=limit, misses=misses, offers=offers)


@lru_cache(maxsize=4096)
def _offer(
    fits: Fits, catalog: Catalog, schema_id: str, domain: str | None, place: int
) -> Offer | None:
    if (max_error := catalog.policy(schema_id, domain).max_error) is None:
        return None
    limit = as_limit(plan_bound(fits, catalog, max_error, schema_id, domain, place))
    if limit.threshold is None:
        return Offer(limit=limit)
    scores = fits.active_scores(catalog).filter(schema_id=schema_id).drop_nulls("planned")
    latest = scores.sort("position").tail(_LATEST_CASES).group_by("panel").len()
    panel = tuple(latest.sort("len", latest["panel"].list.join("\t"))["panel"][-1])
    threshold = bound_for(fits, catalog, max_error, schema_id, domain, panel).threshold
    by_all = int((scores["probability"] >= threshold).sum()) if threshold else 0
    return Offer(
        limit=limit,
        is_poor=(Stage(plan=place).of(scores)["probability"] >= limit.threshold).sum()
        < _KEPT * by_all,
    )
