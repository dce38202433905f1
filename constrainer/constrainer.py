"""The constrainer: the same docket always gives the same decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from trackrecord.calibration.bounds import AUDIT
from trackrecord.calibration.calibration import DIGITS, Calibration
from trackrecord.constrainer.decision import Agreement, Attribution, Decision, Limit, Review
from trackrecord.constrainer.explanation import percent
from trackrecord.constrainer.policy import Policy
from trackrecord.constrainer.weighing import Weighing, weigh
from trackrecord.errors import Invalid
from trackrecord.record import Facts, fingerprint, in_sample, to_json
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.schema import Schema, violation
from trackrecord.signals.signal import Signal, latest_per_source

RULES = 2


@dataclass(frozen=True)
class Docket:
    """Everything that one decision depends on."""

    case_id: str
    signals: Sequence[Signal]
    comparison: Comparison
    version: int
    at: datetime
    subject: str | None = None
    domain: str | None = None
    policy: Policy = field(default_factory=Policy)
    policy_number: int = 0
    calibration: Calibration | None = None
    limit: Limit | None = None
    stale: Mapping[str, str] = field(default_factory=dict)
    """By source, why the evidence of its last word no longer holds."""
    last_accepted: Facts | None = None
    review: Review | None = None
    is_stray: bool = False
    """Whether the signals fell outside their case's subjects, where no rival may have looked."""
    erased_before: str | None = None
    """The id of the decision that this one supersedes, if that has been erased."""
    rules: int = RULES


def decide(docket: Docket, previous: Decision | None = None) -> Decision:
    """Returns `previous` itself if nothing that it depended on has changed."""
    schema, policy = docket.comparison.schema, docket.policy
    fit = docket.calibration.schemas.get(schema.id) if docket.calibration else None
    signals = latest_per_source(docket.signals)
    excluded = {s.source: why for s in signals if (why := _exclusion(s, docket))}
    heard = [signal for signal in signals if signal.source not in excluded]
    weighing = weigh(heard, docket.comparison, fit, docket.domain, policy.quorum)
    inputs = {
        "calibration": docket.calibration.number if docket.calibration and fit else None,
        "policy": docket.policy_number,
        "limit": docket.limit,
        "review": docket.review,
        "attribution": tuple(_attribute(s, excluded, weighing, docket) for s in signals),
    }
    if previous and all(getattr(previous, name) == value for name, value in inputs.items()):
        return previous
    supersedes = previous.id if previous else docket.erased_before
    basis = [docket.case_id, docket.subject, supersedes, *(signal.id for signal in signals)]
    return Decision(
        id=fingerprint(*basis, str(inputs["calibration"]), docket.policy_number),
        case_id=docket.case_id,
        subject=docket.subject,
        schema_id=schema.id,
        leading_facts=weighing.leading or None,
        probability=weighing.probability,
        consensus=weighing.consensus,
        agreement=weighing.agreement,
        audit=in_sample(AUDIT, docket.case_id, policy.audit_share),
        version=docket.version,
        at=docket.at,
        supersedes=supersedes,
        rules=docket.rules,
        **inputs,
        **_ruling(docket, signals, weighing),
    )


def unstored(case_id: str, schema: Schema, policy: Policy, cause: str, at: datetime) -> Decision:
    """The safe default for while the store is unavailable. It is no record, and triggers nothing."""
    return Decision(
        id="",
        case_id=case_id,
        schema_id=schema.id,
        action="degrade",
        reason=f"the store is unavailable, so this is the safe default and was not stored: {cause}",
        facts=_default(policy, schema),
        rules=RULES,
        consensus=0,
        version=0,
        at=at,
        stored=False,
    )


def _exclusion(signal: Signal, docket: Docket) -> str | None:
    floor = docket.policy.floors.get(signal.source, 0)
    if signal.source in docket.stale:
        return docket.stale[signal.source]
    if signal.confidence is not None and signal.confidence < floor:
        return f"its confidence {signal.confidence:g} is under its floor of {floor:g}"
    claims = docket.comparison.claims(signal.facts, signal.schema_id)
    if claims.keys().isdisjoint(docket.comparison.schema.required):
        if signal.schema_id == docket.comparison.schema.id:
            return "it gives none of the required facts"
        return f"no resolver compares {signal.schema_id} with {docket.comparison.schema.id}"
    return None


def _attribute(
    signal: Signal, excluded: Mapping[str, str], weighing: Weighing, docket: Docket
) -> Attribution:
    chance = weighing.chances.get(signal.source)
    return Attribution(
        source=signal.source,
        source_version=signal.source_version,
        signal_id=signal.id,
        schema_id=signal.schema_id,
        facts=signal.facts,
        confidence=signal.confidence,
        calibrated=None if chance is None else round(chance, DIGITS),
        contribution=weighing.contributions.get(signal.source),
        agreed=signal.source not in excluded and signal.source not in weighing.dissenters,
        excluded=excluded.get(signal.source),
        stale=signal.source in docket.stale,
    )


def _ruling(docket: Docket, signals: Sequence[Signal], weighing: Weighing) -> dict[str, Any]:
    policy = docket.policy
    if review := docket.review:
        return {
            "action": "accept",
            "facts": review.facts,
            "reason": f"reviewed by {review.reviewer}",
        }
    stale = tuple(signal.source for signal in signals if signal.source in docket.stale)
    if stale and policy.on_stale == "reanalyse":
        reason = f"the evidence of {', '.join(stale)} no longer holds"
        return {"action": "escalate", "reason": reason, "escalated_to": "reanalysis", "ask": stale}
    disputed = [fact.fact for fact in weighing.agreement if len(fact.candidates) > 1]
    if disputed and policy.on_conflict != "weigh":
        reason = f"the sources conflict on {', '.join(disputed)}"
        if policy.on_conflict == "escalate":
            return _escalation(reason, policy, signals)
        return _degradation(reason, docket)
    facts = _settled_facts(weighing, policy)
    if objection := _objection(docket, weighing, facts):
        if policy.fallback == "escalate":
            return _escalation(objection, policy, signals)
        return _degradation(objection, docket)
    return {"action": "accept", "facts": facts, "reason": _grounds(docket, weighing)}


def _settled_facts(weighing: Weighing, policy: Policy) -> Facts:
    """The leading facts, less any that lack the agreement which the policy asks for."""
    calibrated = weighing.probability is not None
    if calibrated and policy.min_sources is None and policy.min_agreement is None:
        return weighing.leading
    unsettled = {
        fact.fact
        for fact in weighing.agreement
        if not (fact.agreed and (calibrated or _has_majority(fact)))
    }
    return {fact: value for fact, value in weighing.leading.items() if fact not in unsettled}


def _has_majority(fact: Agreement) -> bool:
    return 2 * len(fact.candidates[0].sources) > _answered(fact)


def _answered(fact: Agreement) -> int:
    return sum(len(candidate.sources) for candidate in fact.candidates)


def _objection(docket: Docket, weighing: Weighing, facts: Facts) -> str | None:
    """The first reason not to accept, or null."""
    policy, limit, probability = docket.policy, docket.limit, weighing.probability
    if not weighing.leading:
        return "no signal can be used"
    if limit and limit.threshold is None:
        return f"a {limit.max_error * 100:g}% error bound is not certified: {limit.reason}"
    lacking = [fact for fact in weighing.agreement if fact.fact not in facts]
    share = 1 - len(lacking) / len(weighing.agreement)
    needed = 1 if policy.min_agreement is None else policy.min_agreement
    if not share or round(share, DIGITS) < needed:
        rule = f"at least {policy.quorum}" + (
            ", and more than half," if probability is None else ""
        )
        return f"{_count(lacking[0])}; {rule} must agree"
    if probability is not None and probability < (least := _least_probability(docket)):
        return f"its probability, {percent(probability)}, is under {percent(least)}"
    if policy.constraints and (broken := violation(policy.constraints, facts)):
        return f"the merged answer breaks a constraint: {broken[1]}"
    return _later_objection(docket, weighing, facts) if docket.rules > 1 else None


def _later_objection(docket: Docket, weighing: Weighing, facts: Facts) -> str | None:
    schema = docket.comparison.schema
    if breach := schema.breach(facts):
        return f"the merged answer breaks the schema {schema.id}: {breach}"
    if docket.is_stray and (alone := [fact for fact in weighing.agreement if not fact.agreed]):
        rule = f"outside the case's subjects, at least {docket.policy.quorum} must agree"
        return f"{_count(alone[0])}; {rule}"
    return None


def _least_probability(docket: Docket) -> float:
    certified = docket.limit.threshold if docket.limit else None
    return max(docket.policy.min_probability, certified or 0)


def _count(fact: Agreement) -> str:
    if not fact.candidates:
        return f"no source gave {fact.fact}"
    return f"{len(fact.candidates[0].sources)} of {_answered(fact)} sources agree on {fact.fact}"


def _grounds(docket: Docket, weighing: Weighing) -> str:
    if weighing.probability is None:
        return "; ".join(map(_count, weighing.agreement))
    least = percent(_least_probability(docket))
    return f"its probability, {percent(weighing.probability)}, reaches {least}"


def _escalation(reason: str, policy: Policy, signals: Sequence[Signal]) -> dict[str, Any]:
    ruling = {"action": "escalate", "reason": reason, "escalated_to": "review"}
    if policy.tiebreaker and all(signal.source != policy.tiebreaker for signal in signals):
        return ruling | {"escalated_to": "tiebreaker", "ask": (policy.tiebreaker,)}
    return ruling


def _degradation(reason: str, docket: Docket) -> dict[str, Any]:
    """Falls back to the subject's last accepted answer, else the default, else to no answer."""
    policy, ruling = docket.policy, {"action": "degrade"}
    if policy.fallback == "last_accepted" and (last := docket.last_accepted) is not None:
        reason = f"{reason}, so the subject's last accepted answer stands"
        return ruling | {"facts": last, "last_accepted": last, "reason": reason}
    if policy.fallback != "insufficient_data" and policy.default is not None:
        schema = docket.comparison.schema
        if (facts := _default(policy, schema)) is None:
            reason = f"{reason}, and the policy's default is no answer of the schema {schema.id}"
            return _escalation(reason, policy, docket.signals)
        return ruling | {"facts": facts, "reason": f"{reason}, so the default is used"}
    return ruling | {"reason": f"insufficient data: {reason}"}


def _default(policy: Policy, schema: Schema) -> Facts | None:
    """A policy for every schema has one default, which cannot fit them all."""
    try:
        return None if policy.default is None else schema.admit(policy.default, "default")
    except Invalid:
        return None


def differences(stored: Decision, replayed: Decision) -> list[str]:
    """The fields in which a replay departs from the record, beyond a platform's rounding."""
    if stored == replayed:
        return []
    a, b = stored.model_dump(mode="json"), replayed.model_dump(mode="json")
    return [name for name in a if not _alike(a[name], b[name])]


def _alike(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return abs(a - b) <= 10.0 ** (2 - DIGITS)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_alike(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_alike, a, b))
    return to_json(a) == to_json(b)
