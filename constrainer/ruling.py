"""What is done with the leading answer: accept it, fall back, or escalate."""

from typing import NamedTuple

from trackrecord.constrainer import rules_1
from trackrecord.constrainer.decision import Action, Escalation
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.constrainer.objections import OBJECTIONS, Lead, Reason
from trackrecord.constrainer.policy import Policy
from trackrecord.errors import Invalid
from trackrecord.record import Facts
from trackrecord.signals.schema import Schema


class Ruling(NamedTuple):
    action: Action
    reason: Reason
    facts: Facts | None = None
    escalated_to: Escalation | None = None
    ask: tuple[str, ...] = ()
    last_accepted: Facts | None = None


def rule(lead: Lead) -> Ruling:
    inputs, policy = lead.inputs, lead.inputs.policy
    if review := inputs.review:
        return Ruling("accept", Reason("reviewed", f"reviewed by {review.reviewer}"), review.facts)
    if (stale := tuple(sorted(inputs.stale))) and policy.on_stale == "reanalyse":
        reason = Reason("stale_evidence", f"the evidence of {', '.join(stale)} no longer holds")
        return Ruling("escalate", reason, escalated_to="reanalysis", ask=stale)
    disputed = [fact.fact for fact in lead.weighing.agreement if len(fact.candidates) > 1]
    if disputed and policy.on_conflict != "weigh":
        reason = Reason("conflict", f"the sources conflict on {', '.join(disputed)}")
        return _refusal(reason, inputs, escalates=policy.on_conflict == "escalate")
    for objection in rules_1.OBJECTIONS if inputs.rules == 1 else OBJECTIONS:
        if raised := objection(lead):
            return _refusal(raised, inputs, escalates=policy.fallback == "escalate")
    return Ruling("accept", lead.grounds, lead.facts)


def default_facts(policy: Policy, schema: Schema) -> Facts | None:
    """A policy for every schema has one default, which cannot fit them all."""
    try:
        return None if policy.default is None else schema.admit(policy.default, "default")
    except Invalid:
        return None


def _refusal(reason: Reason, inputs: DecisionInputs, escalates: bool) -> Ruling:
    return _escalation(reason, inputs) if escalates else _degradation(reason, inputs)


def _escalation(reason: Reason, inputs: DecisionInputs) -> Ruling:
    tiebreaker = inputs.policy.tiebreaker
    if tiebreaker and all(signal.source != tiebreaker for signal in inputs.signals):
        return Ruling("escalate", reason, escalated_to="tiebreaker", ask=(tiebreaker,))
    return Ruling("escalate", reason, escalated_to="review")


def _degradation(reason: Reason, inputs: DecisionInputs) -> Ruling:
    """Falls back to the subject's last accepted answer, else the default, else to no answer."""
    policy, schema = inputs.policy, inputs.comparison.schema
    if policy.fallback == "last_accepted" and (last := inputs.last_accepted) is not None:
        reason = reason.adding("so the subject's last accepted answer stands")
        return Ruling("degrade", reason, last, last_accepted=last)
    if policy.fallback == "insufficient_data" or policy.default is None:
        return Ruling("degrade", Reason(reason.code, f"insufficient data: {reason.text}"))
    if (facts := default_facts(policy, schema)) is None:
        misfit = f"and the policy's default is no answer of the schema {schema.id}"
        return _escalation(reason.adding(misfit), inputs)
    return Ruling("degrade", reason.adding("so the default is used"), facts)
