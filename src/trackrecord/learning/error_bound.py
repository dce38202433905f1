"""Turns a policy's error bound into the threshold that a decision must reach.

It depends on stored records alone, so that a replay certifies the same thresholds. Decisions,
reports and pages all ask `bound_for`.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import polars as pl

from trackrecord.calibration.model import SchemaFit
from trackrecord.calibration.panels import Panel, panel_of
from trackrecord.calibration.risk.bounds import Bound
from trackrecord.calibration.risk.certifier import Certifier, Risk
from trackrecord.calibration.stages import BY_PLAN, Stage, is_memory_alone
from trackrecord.constrainer.inputs import RULES
from trackrecord.constrainer.parts import Limit, MissLimit
from trackrecord.constrainer.policy import AUDIT, Policy
from trackrecord.constrainer.routing import why_no_plan
from trackrecord.constrainer.rulebook import Scope
from trackrecord.learning.as_decided import as_decided, obstacle
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.fingerprints import in_samples
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PRECEDENT, Signal
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.breaches import Breach, active_breach, last_breach
from trackrecord.store.records.calibrations import Fits
from trackrecord.store.records.changes import last_change
from trackrecord.store.records.horizons import horizon_of
from trackrecord.store.records.precedents import are_on

_UNCALIBRATED = (
    "no calibration covers these cases yet; review the escalated ones, or import past outcomes"
)
_CONFIDENCE_UNDER_AUDIT = 0.8
_NEARLY_ALL = 0.95


def limit_for(
    fits: Fits,
    catalog: Catalog,
    policy: Policy,
    comparison: Comparison,
    domain: str | None,
    memory_came_first: bool,
    plan: int | None,
    heard: Sequence[Signal],
) -> Limit | None:
    """Return what the policy's error bound asks of a decision on the `heard` signals, or None if it has none.

    Where memory was asked first and was not sure enough, the case is harder than most, and is
    certified as such.
    """
    if policy.max_error is None:
        return None
    schema_id, calibration = comparison.schema.id, fits.active(catalog)
    if plan is not None:
        return as_limit(plan_bound(fits, catalog, policy.max_error, schema_id, domain, plan))
    bound_of = partial(bound_for, fits, catalog, policy.max_error, schema_id, domain)
    recalled = [signal for signal in heard if signal.source == PRECEDENT]
    left_under = None
    if memory_came_first and len(heard) > len(recalled) > 0 and calibration:
        task = policy.task_of(comparison.schema)
        alone = task.weigh(recalled, comparison, calibration, domain, quorum=1).probability
        if (least := bound_of(panel_heard(recalled)).threshold) and (alone or 0) < least:
            left_under = least
    return as_limit(
        bound_of(panel_heard(heard), Stage(left_under=left_under) if left_under else None)
    )


def thresholds_of_panel(
    fits: Fits, catalog: Catalog, schema_id: str, domain: str | None, panel: Panel
) -> tuple[Limit | None, *tuple[MissLimit, ...]]:
    """Return what the error bound, and then each bound on a class, asks where all were asked at once."""
    policy, limit = catalog.policy(schema_id, domain), None
    if policy.max_error:
        limit = as_limit(bound_for(fits, catalog, policy.max_error, schema_id, domain, panel))
    return limit, *_misses(fits, catalog, policy, catalog.schema(schema_id), domain, panel)


def as_limit(bound: Bound) -> Limit:
    return Limit(**bound.model_dump(include=set(Limit.model_fields)))


def misses_for(
    fits: Fits,
    catalog: Catalog,
    policy: Policy,
    schema: Schema,
    domain: str | None,
    heard: Sequence[Signal],
) -> list[MissLimit]:
    return (
        _misses(fits, catalog, policy, schema, domain, panel_heard(heard))
        if policy.max_miss
        else []
    )


def _misses(
    fits: Fits, catalog: Catalog, policy: Policy, schema: Schema, domain: str | None, panel: Panel
) -> list[MissLimit]:
    if not (max_miss := policy.for_schema(schema).max_miss):
        return []
    limits = [MissLimit(label=name, max_miss=max_miss[name]) for name in sorted(max_miss)]
    found = certifier_for(
        fits, catalog, min(max_miss.values()), schema.id, domain, Stage(is_memory_alone(panel))
    )
    if isinstance(found, str):
        is_stop = _is_a_stop(found, active_breach(catalog, schema.id, domain))
        return [limit.model_copy(update={"reason": found, "stopped": is_stop}) for limit in limits]
    return [
        limit.model_copy(
            update={"threshold": bound.threshold, "reason": bound.reason, "note": bound.note}
        )
        for limit, bound in zip(limits, found.misses(panel), strict=True)
    ]


def bound_for(
    fits: Fits,
    catalog: Catalog,
    max_error: float,
    schema_id: str,
    domain: str | None,
    panel: Panel,
    stage: Stage | None = None,
) -> Bound:
    """Return a panel's bound under the policy in force for the schema and domain, with `max_error` for its own."""
    stage = stage or Stage(is_memory_alone(panel))
    found = certifier_for(fits, catalog, max_error, schema_id, domain, stage)
    breach = active_breach(catalog, schema_id, domain)
    if isinstance(found, str):
        return Bound(max_error=max_error, cases=0, reason=found, stopped=_is_a_stop(found, breach))
    bound = found.bound(panel)
    if bound.reason and stage.left_under:
        bound = bound.model_copy(
            update={"reason": f"among the cases that memory leaves, {bound.reason}"}
        )
    return bound.model_copy(update={"note": breach.in_words()}) if breach else bound


def plan_bound(
    fits: Fits, catalog: Catalog, max_error: float, schema_id: str, domain: str | None, place: int
) -> Bound:
    """Return the bound of the cases that follow a plan, which is certified as one rule."""
    return bound_for(fits, catalog, max_error, schema_id, domain, BY_PLAN, Stage(plan=place))


def certifier_for(
    fits: Fits, catalog: Catalog, max_error: float, schema_id: str, domain: str | None, stage: Stage
) -> Certifier | str:
    """Return the certifier for these cases, or a text that says why there is none."""
    calibration, scope = fits.active(catalog), catalog.scope_for(schema_id, domain)
    if not all(own.is_set for own in catalog.task(schema_id, domain).quantities.values()):
        return "a quantity is right only within a tolerance; set one in the policy, such as `tolerance: 10%`"
    if calibration is None or schema_id not in calibration.schemas:
        return _UNCALIBRATED
    policy = catalog.policy(schema_id, domain)
    if policy.on_breach == "stop" and (breach := active_breach(catalog, schema_id, domain)):
        return breach.in_words()
    if calibration.rules < RULES:
        return "the calibration was made by an earlier release, under other rules; run calibrate"
    if cause := obstacle(policy, calibration.schemas[schema_id]):
        return cause
    if stage.memory_alone and (
        policy.is_priced or policy.max_miss or catalog.task(schema_id, domain).by_field
    ):
        return "memory alone is not tested under costs, by class or by field"
    if stage.plan is not None and (cause := why_no_plan(policy, catalog.schema(schema_id))):
        return cause
    if policy.floors != catalog.at(calibration.version).policy(schema_id, domain).floors:
        return "the calibration was not tested under this policy's floors; run calibrate"
    if catalog.grading() != catalog.at(calibration.version).grading():
        return "answers are graded otherwise than when the calibration was fitted; run calibrate"
    certifiers = _certifiers(fits, catalog, scope, max_error, schema_id, stage)
    found = certifiers.get(domain if policy.per_domain else None)
    if found and domain in found.unsampled:
        return "the bound rests on labels that were asked for in other domains; ask for some in this one"
    return found or "no matured case is of this domain"


def _is_a_stop(reason: str, breach: Breach | None) -> bool:
    return breach is not None and not breach.unanswered and reason == breach.in_words()


def panel_heard(signals: Sequence[Signal]) -> Panel:
    return panel_of((signal.source, signal.source_version) for signal in signals)


@lru_cache(maxsize=4096)
def _certifiers(
    fits: Fits, catalog: Catalog, scope: Scope, max_error: float, schema_id: str, stage: Stage
) -> dict[str | None, Certifier]:
    policy = catalog.policy(schema_id, scope[1])
    fit = fits.as_applied(catalog.active_calibration or 0, are_on(catalog)).schemas[schema_id]
    cases = _scores(fits, catalog, schema_id).get(scope, fits.active_scores(catalog).clear())
    if policy.audit_share:
        cases = cases.with_columns(pl.col("matured") & _counts_beside_audits(policy.audit_share))
    return certifiers_of(policy, catalog.schema(schema_id), fit, stage.of(cases), max_error)


def _counts_beside_audits(share: float) -> pl.Expr:
    """Whether a case is tested where a share is audited. Labels outside it count only if hardly any is missing."""
    is_recorded, is_in_share = pl.col("label_probability").is_not_null(), in_samples(AUDIT, share)
    is_reached = pl.col("position") <= pl.col("position").filter("resolved").max()
    labelled = pl.col("resolved").filter(~is_recorded, ~is_in_share, is_reached, "matured").mean()
    return is_recorded | is_in_share | (labelled >= _NEARLY_ALL).fill_null(False)


def certifiers_of(
    policy: Policy, schema: Schema, fit: SchemaFit, scores: pl.DataFrame, max_error: float
) -> dict[str | None, Certifier]:
    """Return a certifier for each domain under `per_domain`, and otherwise one for all, under the key None."""
    cases = as_decided(policy, schema, fit, scores).filter("eligible")
    groups: dict[str | None, pl.DataFrame] = {None: cases}
    if policy.per_domain:
        cases = cases.filter((pl.col("matured") | pl.col("asked")).any().over("domain"))
        groups = {key[0]: group for key, group in cases.group_by("domain")}
    audited = (
        policy.confidence if "confidence" in policy.model_fields_set else _CONFIDENCE_UNDER_AUDIT
    )
    risk = Risk(*((1 - sure) / max(len(groups), 1) for sure in (policy.confidence, audited)))
    max_miss = {
        fit.classes.scored.index(name): policy.max_miss[name] for name in sorted(policy.max_miss)
    }
    return {
        key: Certifier(own, max_error, risk, key, max_miss, fit.influence)
        for key, own in groups.items()
    }


@lru_cache(maxsize=8)
def _scores(fits: Fits, catalog: Catalog, schema_id: str) -> dict[Scope, pl.DataFrame]:
    """The active calibration's scores, by the scope of the policy that governs them."""
    calibration = fits.get(catalog.active_calibration or 0)
    scores = fits.active_scores(catalog).filter(schema_id=schema_id)
    then = catalog.at(calibration.version)
    parts: dict[Scope, list[pl.DataFrame]] = {}
    for (domain,), own in scores.group_by("domain", maintain_order=True):
        if horizon := horizon_of(catalog, schema_id, domain):  # It may have been given since.
            is_old = (calibration.fitted_at - pl.col("at") >= horizon).fill_null(True)
            own = own.with_columns(pl.col("matured") & is_old)
        parts.setdefault(catalog.scope_for(schema_id, domain), []).append(
            since_the_last_change(own, then)
        )
    return {scope: pl.concat(own) for scope, own in parts.items()}


def since_the_last_change(scores: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """Leave out the cases from before a change or a breach, which would certify the broken bound again."""
    scopes, starts = scores.select("schema_id", "domain").unique(), []
    for schema_id, domain in scopes.rows():
        events = last_change(catalog, schema_id), last_breach(catalog, schema_id, domain)
        starts.append(max((own.from_position for own in events if own), default=0))
    if not any(starts):
        return scores
    scopes = scopes.with_columns(start=pl.Series(starts, dtype=pl.Int64))
    found = scores.join(scopes, ["schema_id", "domain"], nulls_equal=True, maintain_order="left")
    return found.filter(pl.col("position") >= pl.col("start")).drop("start")
