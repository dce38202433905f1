"""The constrainer: the same inputs always give the same decision."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from trackrecord.calibration.model import DIGITS, SchemaFit
from trackrecord.constrainer import audits, pricing
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.following import Following
from trackrecord.constrainer.hearing import hear
from trackrecord.constrainer.inputs import RULES, DecisionInputs
from trackrecord.constrainer.objections import Lead
from trackrecord.constrainer.parts import Attribution
from trackrecord.constrainer.policy import AUDIT, Policy
from trackrecord.constrainer.ruling import default_facts, rule
from trackrecord.record import fingerprint, in_sample
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import Signal
from trackrecord.tasks.weighing import Weighing

_UNVERIFIED = "the weights come from the sources' agreement alone, and no outcome has verified them"


def decide(inputs: DecisionInputs) -> Decision:
    schema = inputs.comparison.schema
    if (policy := inputs.policy.for_schema(schema)) is not inputs.policy:
        inputs = replace(inputs, policy=policy)
    fit, hearing, route = inputs.fit, hear(inputs), inputs.route
    unverified = inputs.calibration.unverified.get(schema.id) if inputs.calibration else None
    calibration = inputs.calibration.number if inputs.calibration and (fit or unverified) else None
    if plans := inputs.plans:
        following = Following(inputs, plans, hearing)
        hearing, weighing, route = following.hearing, following.weighing, following.route
        limit = following.limit(inputs.limit_for(()))
    else:
        weighing = inputs.task.weigh(
            hearing.heard, inputs.comparison, inputs.calibration, inputs.domain, policy.quorum
        )
        limit = inputs.limit_for(hearing.panel)
    (voices, excluded), heard = hearing, hearing.heard
    misses = pricing.with_chances(inputs.misses_for(hearing.panel), weighing, fit, policy)
    caveats = (
        inputs.caveat,
        fit.caveat if fit else _UNVERIFIED if unverified else None,
        pricing.caveat(weighing, fit, policy),
        _unlisted(heard, fit),
        None if inputs.task.is_quantity else _unknown(heard, fit),
        *_of_forecasts(weighing),
        f"no outcome gives {', '.join(fit.unlabelled)}, so any probability that rests on it is a guess"
        if fit and fit.unlabelled and not inputs.task.is_quantity
        else None,
    )
    weighing = pricing.priced(weighing, fit, policy)
    ruling = rule(lead := Lead(inputs, weighing, limit, misses))
    audit, label_probability = _audit(lead, ruling.action)
    basis = [
        inputs.case_id,
        inputs.subject,
        inputs.supersedes,
        *(signal.id for signal, _ in voices),
    ]
    return Decision(
        id=fingerprint(*basis, str(calibration), inputs.policy_number),
        case_id=inputs.case_id,
        subject=inputs.subject,
        schema_id=schema.id,
        action=ruling.action,
        reason=ruling.reason.text,
        reason_code=ruling.reason.code,
        facts=ruling.facts,
        leading_facts=weighing.leading or None,
        accepted_fields=ruling.accepted_fields,
        probability=weighing.probability,
        consensus=weighing.consensus,
        agreement=weighing.agreement,
        prices=weighing.prices,
        attribution=tuple(_attribute(*voice, excluded, weighing, inputs) for voice in voices),
        escalated_to=ruling.escalated_to,
        ask=ruling.ask,
        route=route,
        audit=audit,
        label_probability=label_probability,
        review=inputs.review,
        limit=limit,
        own_bound=inputs.own_bound,
        misses=misses,
        caveat="; ".join(filter(None, caveats)) or None,
        last_accepted=ruling.last_accepted,
        calibration=calibration,
        policy=inputs.policy_number,
        version=inputs.version,
        at=inputs.at,
        supersedes=inputs.supersedes,
        rules=inputs.rules,
        trace_id=inputs.trace_id,
        in_process=inputs.in_process,
        without_thresholds=inputs.without_thresholds,
        without_text=inputs.task.is_free_text and not inputs.text,
    )


def unstored(case_id: str, schema: Schema, policy: Policy, cause: str, at: datetime) -> Decision:
    """Return the safe default for while the store is unavailable. It is not recorded, and triggers nothing."""
    return Decision(
        id="",
        case_id=case_id,
        schema_id=schema.id,
        action="degrade",
        reason=f"the store is unavailable, so this is the safe default and was not stored: {cause}",
        reason_code="store_unavailable",
        facts=default_facts(policy, schema),
        rules=RULES,
        consensus=0,
        version=0,
        at=at,
        stored=False,
    )


def _audit(lead: Lead, action: str) -> tuple[bool, float | None]:
    """Return whether the case is audited, and how likely a person was to be asked about it."""
    inputs, policy = lead.inputs, lead.inputs.policy
    is_in_share = in_sample(AUDIT, inputs.case_id, policy.audit_share)
    if inputs.rules < RULES or inputs.review:
        return is_in_share, None
    is_certified = all(
        own.threshold is not None for own in filter(None, (lead.limit, *lead.misses))
    )
    chance = audits.label_probability(
        policy, inputs.workload, action, lead.weighing.probability, is_certified
    )
    if chance is None or action == "escalate":
        return is_in_share, chance
    return in_sample(AUDIT, inputs.case_id, chance), chance


def _unlisted(heard: Sequence[Signal], fit: SchemaFit | None) -> str | None:
    lacking = [
        s.source for s in heard if fit and s.source in fit.always_listing and not s.probabilities
    ]
    return (
        f"{lacking[0]} gave no probabilities, as it always had when calibrated" if lacking else None
    )


def _unknown(heard: Sequence[Signal], fit: SchemaFit | None) -> str | None:
    unknown = [s.source for s in heard if fit and s.source not in fit.curves.sources]
    return (
        f"the calibration has no outcome of {unknown[0]}, so its weight is a guess"
        if unknown
        else None
    )


def _of_forecasts(weighing: Weighing) -> Iterator[str]:
    for fact in weighing.agreement:
        if fact.forecast and fact.forecast.coverage is None:
            yield f"these sources have too few truths, so the {fact.fact} is their median, and claims no coverage"


def _attribute(
    signal: Signal,
    draws: int,
    excluded: Mapping[str, str],
    weighing: Weighing,
    inputs: DecisionInputs,
) -> Attribution:
    chance = weighing.chances.get(signal.source)
    return Attribution(
        source=signal.source,
        source_version=signal.source_version,
        signal_id=signal.id,
        schema_id=signal.schema_id,
        facts=signal.facts,
        confidence=signal.confidence,
        draws=draws,
        calibrated=None if chance is None else round(chance, DIGITS),
        contribution=weighing.contributions.get(signal.source),
        agreed=signal.source not in excluded and signal.source not in weighing.dissenters,
        excluded=excluded.get(signal.source),
        stale=signal.source in inputs.stale,
    )
