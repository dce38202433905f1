"""Which scored cases the constrainer would accept, for the reports that show it."""

import polars as pl

from trackrecord.calibration.panels import Panel
from trackrecord.calibration.risk.misses import MissBound
from trackrecord.calibration.stages import Stage, is_memory_alone
from trackrecord.learning.as_decided import as_decided, obstacle
from trackrecord.learning.error_bound import bound_for, certifier_for
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.calibrations import Fits


def with_acceptance(
    fits: Fits,
    catalog: Catalog,
    schema_id: str,
    domain: str | None,
    scores: pl.DataFrame,
    max_error: float | None,
) -> pl.DataFrame:
    """Return one domain's scores `as_decided`, and whether each is `accepted`.

    The policy in force applies, with `max_error` in place of its own.
    """
    policy, calibration = catalog.policy(schema_id, domain), fits.active(catalog)
    fit = calibration and calibration.schemas.get(schema_id)
    if not fit or obstacle(policy, fit):
        return scores.with_columns(accepted=False, cost=pl.lit(None, pl.Float64))
    scores = as_decided(policy, catalog.schema(schema_id), fit, scores)
    panels_by_test: dict[tuple[float, tuple[MissBound, ...]], list[Panel]] = {}
    for panel in map(tuple, scores["panel"].unique()):
        if test := _thresholds(fits, catalog, schema_id, domain, panel, max_error):
            panels_by_test.setdefault(test, []).append(panel)
    passes = (
        pl.all_horizontal(
            pl.col("panel").is_in(pl.Series(panels, dtype=pl.List(pl.String)).implode()),
            pl.col("probability") >= least,
            *(miss.allows() for miss in misses),
        )
        for (least, misses), panels in panels_by_test.items()
    )
    accepted = pl.col("eligible") & pl.any_horizontal(False, *passes)
    return scores.with_columns(accepted=accepted.fill_null(False))


def _thresholds(
    fits: Fits,
    catalog: Catalog,
    schema_id: str,
    domain: str | None,
    panel: Panel,
    max_error: float | None,
) -> tuple[float, tuple[MissBound, ...]] | None:
    """Return the least probability to accept and the bounds on classes, or None if a bound is not certified."""
    policy = catalog.policy(schema_id, domain).for_schema(catalog.schema(schema_id))
    certified = None
    if max_error:
        certified = bound_for(fits, catalog, max_error, schema_id, domain, panel).threshold
        if certified is None:
            return None
    least = policy.least_probability_under(certified)
    if not policy.max_miss:
        return least, ()
    strictest, stage = min(policy.max_miss.values()), Stage(is_memory_alone(panel))
    found = certifier_for(fits, catalog, strictest, schema_id, domain, stage)
    return None if isinstance(found, str) else (least, tuple(found.misses(panel)))
