"""Turns a policy's error bound into the threshold that a decision must reach."""

from functools import lru_cache

import polars as pl

from trackrecord.calibration.bounds import Bound, certify, matured
from trackrecord.calibration.intervals import rate
from trackrecord.constrainer.parts import Limit
from trackrecord.store.catalog import Catalog, Scope
from trackrecord.store.records.calibrations import Fits

_UNCALIBRATED = "no calibration covers these cases; record outcomes, then run calibrate"


def limit_for(
    fits: Fits, catalog: Catalog, policy_number: int, schema_id: str, domain: str | None
) -> Limit | None:
    policy = catalog.policies[policy_number]
    if policy.max_error is None:
        return None
    _, bounds = _certified(fits, catalog, policy_number, policy.max_error, schema_id)
    if bound := bounds.get(domain if policy.per_domain else None):
        return Limit(max_error=policy.max_error, threshold=bound.threshold, reason=bound.reason)
    reason = "no matured case is of this domain" if bounds else _UNCALIBRATED
    return Limit(max_error=policy.max_error, reason=reason)


def in_force(fits: Fits, catalog: Catalog, max_error: float | None) -> pl.DataFrame:
    """What the certified thresholds accept of each domain's unseen cases, and how much is wrong.

    An overall bound says nothing of any one domain, so this is where a bad one shows.
    """
    calibration = fits.active(catalog)
    rows = [
        row
        for schema_id in (calibration.schemas if calibration else ())
        for number in catalog.policies_in_force.values()
        for row in _by_domain(fits, catalog, number, max_error, schema_id)
    ]
    return pl.concat(rows) if rows else pl.DataFrame()


def _by_domain(
    fits: Fits, catalog: Catalog, number: int, max_error: float | None, schema_id: str
) -> list[pl.DataFrame]:
    policy = catalog.policies[number]
    policy = policy if max_error is None else policy.but(max_error=max_error)
    cases, bounds = _certified(fits, catalog, number, policy.max_error, schema_id)
    rows = []
    for (domain,), own in sorted(cases.group_by("domain"), key=lambda group: group[0][0] or ""):
        bound = bounds[domain if policy.per_domain else None]
        least = None if bound.threshold is None else max(bound.threshold, policy.min_probability)
        accepted = pl.col("probability") >= (2 if least is None else least)
        rows.append(
            own.select(
                *rate(pl.col("error").filter(accepted), "error"),
                schema_id=pl.lit(schema_id),
                domain=pl.lit(domain, pl.String),
                max_error=pl.lit(policy.max_error),
                threshold=pl.lit(least, pl.Float64),
                cases=pl.len(),
                accepted=accepted.sum(),
                reason=pl.lit(bound.reason, pl.String),
            )
        )
    return rows


@lru_cache(maxsize=4096)
def _certified(
    fits: Fits,
    catalog: Catalog,
    policy_number: int,
    max_error: float | None,
    schema_id: str,
) -> tuple[pl.DataFrame, dict[str | None, Bound]]:
    """Depends on stored records alone, so that a replay certifies the same thresholds."""
    policy, calibration = catalog.policies[policy_number], fits.active(catalog)
    if calibration is None or schema_id not in calibration.schemas or max_error is None:
        return pl.DataFrame(schema={"domain": pl.String}), {}
    if (scores := _governed(fits, catalog, schema_id).get(_scope(catalog, policy_number))) is None:
        scores = fits.held_out(calibration.number).clear()
    cases = matured(scores, calibration.fitted_at, policy.horizon, policy.audit_share)
    groups: dict[str | None, pl.DataFrame] = {None: cases}
    if policy.per_domain and len(cases):
        groups = {key[0]: group for key, group in cases.group_by("domain")}
    risk = (1 - policy.confidence) / len(groups)
    return cases, {key: certify(own, max_error, risk, key) for key, own in groups.items()}


@lru_cache(maxsize=8)
def _governed(fits: Fits, catalog: Catalog, schema_id: str) -> dict[Scope, pl.DataFrame]:
    """The active calibration's held-out scores, by the scope of the policy that governs them."""
    scores = fits.held_out(catalog.active_calibration or 0).filter(schema_id=schema_id)
    parts: dict[Scope, list[pl.DataFrame]] = {}
    for (domain,), own in scores.group_by("domain", maintain_order=True):
        parts.setdefault(_scope(catalog, catalog.policy_for(schema_id, domain)), []).append(own)
    return {scope: pl.concat(own) for scope, own in parts.items()}


def _scope(catalog: Catalog, number: int) -> Scope:
    return catalog.policies[number].schema_id, catalog.policies[number].domain
