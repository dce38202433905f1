"""The error bound as rules 1 certified it, kept so that their decisions replay."""

from datetime import datetime, timedelta
from functools import lru_cache

import polars as pl

from trackrecord.calibration.bounds import Bound, certify, with_errors
from trackrecord.constrainer.parts import Limit
from trackrecord.constrainer.policy import AUDIT
from trackrecord.signals.fingerprints import in_samples
from trackrecord.store.catalog import Catalog
from trackrecord.store.records.calibrations import Fits


def limit_for(
    fits: Fits, catalog: Catalog, number: int, schema_id: str, domain: str | None
) -> Limit | None:
    policy = catalog.policies[number]
    if policy.max_error is None:
        return None
    bound = _certified(fits, catalog, number, schema_id).get(domain if policy.per_domain else None)
    return Limit(max_error=policy.max_error, threshold=bound.threshold if bound else None)


@lru_cache(maxsize=64)
def _certified(
    fits: Fits, catalog: Catalog, number: int, schema_id: str
) -> dict[str | None, Bound]:
    policy, calibration = catalog.policies[number], fits.active(catalog)
    if calibration is None or schema_id not in calibration.schemas or policy.max_error is None:
        return {}
    scores = fits.held_out(calibration.number).filter(schema_id=schema_id)
    governed = [
        d
        for d in scores["domain"].unique()
        if catalog.scope_for(schema_id, d) == (policy.schema_id, policy.domain)
    ]
    scores = scores.filter(
        pl.col("domain").is_in(pl.Series(governed, dtype=pl.String).implode(), nulls_equal=True)
    )
    cases = _matured(scores, calibration.fitted_at, policy.horizon, policy.audit_share)
    groups: dict[str | None, pl.DataFrame] = {None: cases}
    if policy.per_domain and len(cases):
        groups = {key[0]: group for key, group in cases.group_by("domain")}
    risk = (1 - policy.confidence) / len(groups)
    return {key: certify(own, policy.max_error, risk, key) for key, own in groups.items()}


def _matured(
    scores: pl.DataFrame, now: datetime, horizon: timedelta, audit_share: float
) -> pl.DataFrame:
    old_enough = (now - pl.col("at") >= horizon).fill_null(pl.col("resolved"))
    sampled = in_samples(AUDIT, audit_share) if audit_share else pl.lit(True)
    return with_errors(scores.filter(old_enough & sampled))
