"""What is done with the leading answer: accept it, fall back, or escalate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trackrecord.constrainer.decision import Action, Escalation
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.constrainer.objections import (
    OBJECTIONS,
    TO_ITS_SUPPORT,
    Lead,
    Objection,
    Reason,
    stray_subject,
)
from trackrecord.constrainer.policy import Policy
from trackrecord.errors import Invalid
from trackrecord.record import Facts
from trackrecord.signals.schemas.json_schema import without_required
from trackrecord.signals.schemas.schema import Schema
from trackrecord.tasks.choosing import task_for
from trackrecord.tasks.support import Agreement


class Ruling(NamedTuple):
    action: Action
    reason: Reason
    facts: Facts | None = None
    escalated_to: Escalation | None = None
    ask: tuple[str, ...] = ()
    last_accepted: Facts | None = None
    accepted_fields: Facts | None = None


def rule(lead: Lead) -> Ruling:
    inputs = lead.inputs
    review = inputs.review
    if inputs.task.by_field:
        return _by_field(lead)
    if review and not review.is_partial:
        return Ruling("accept", Reason("reviewed", f"reviewed by {review.reviewer}"), review.facts)
    return _refused(lead, OBJECTIONS) or Ruling("accept", lead.grounds, lead.facts)


def _refused(lead: Lead, objections: Sequence[Objection]) -> Ruling | None:
    inputs, policy = lead.inputs, lead.inputs.policy
    if (stale := tuple(sorted(inputs.stale))) and policy.on_stale == "reanalyse":
        reason = Reason("stale_evidence", f"the evidence of {', '.join(stale)} no longer holds")
        return Ruling("escalate", reason, escalated_to="reanalysis", ask=stale)
    disputed = [fact.fact for fact in lead.weighing.agreement if fact.is_conflict]
    if disputed and policy.minds_conflict:
        reason = Reason("conflict", f"the sources conflict on {', '.join(disputed)}")
        return _refusal(reason, inputs, escalates=policy.on_conflict == "escalate")
    for objection in objections:
        if (raised := objection(lead)) and raised.code not in inputs.waived:
            return _refusal(raised, inputs, escalates=policy.fallback == "escalate")
    return None


def _by_field(lead: Lead) -> Ruling:
    """Rule on each field as if it were the whole answer. A reviewer's value needs no ruling."""
    inputs, review = lead.inputs, lead.inputs.review
    reviewed = review.facts if review else {}
    alone = {fact.fact: _alone(lead, fact) for fact in lead.weighing.agreement}
    rulings = {
        name: _refused(own, (*TO_ITS_SUPPORT, stray_subject))
        for name, own in alone.items()
        if name not in reviewed
    }
    sure = {name: lead.weighing.leading[name] for name, refusal in rulings.items() if not refusal}
    if sure and (breach := _breach(sure | reviewed, inputs, is_whole=len(sure) == len(rulings))):
        refusal = _refusal(breach, inputs, escalates=inputs.policy.fallback == "escalate")
        return refusal._replace(accepted_fields=reviewed)
    if unsure := {name: refusal for name, refusal in rulings.items() if refusal}:
        first, refusal = next(iter(unsure.items()))
        text = f"{len(alone) - len(unsure)} of {len(alone)} fields are accepted; for {first}, {refusal.reason.text}"
        facts = refusal.facts and refusal.facts | sure | reviewed
        return refusal._replace(
            reason=Reason(refusal.reason.code, text), facts=facts, accepted_fields=sure | reviewed
        )
    if review:
        reason = Reason("reviewed", f"reviewed by {review.reviewer}")
        return Ruling("accept", reason, sure | reviewed, accepted_fields=sure | reviewed)
    weakest = min(alone, key=lambda name: alone[name].weighing.probability or 0)
    code, grounds = alone[weakest].grounds
    reason = Reason(code, f"all {len(alone)} fields are accepted; for {weakest}, {grounds}")
    return Ruling("accept", reason, lead.weighing.leading, accepted_fields=sure)


def _alone(lead: Lead, fact: Agreement) -> Lead:
    """Return the lead of one field. A field that no outcome has given goes by agreement, and never passes a bound."""
    weighing, calibration = lead.weighing.of(fact), lead.inputs.calibration
    fit = calibration and calibration.schemas.get(lead.inputs.comparison.schema.id)
    if fit and fact.fact in fit.unlabelled:
        weighing = replace(weighing, probability=0 if lead.limit else None)
    return replace(lead, weighing=weighing)


def _breach(facts: Facts, inputs: DecisionInputs, is_whole: bool) -> Reason | None:
    """Return why fields that were each sure cannot stand together, or None."""
    schema, constraints = inputs.comparison.schema, inputs.policy.constraints or {}
    if broken := constraints and schema.violation(
        constraints if is_whole else without_required(constraints), facts
    ):
        return Reason("breaks_constraint", f"the sure fields break a constraint: {broken[1]}")
    if breach := inputs.task.breach(facts):
        return Reason("breaks_schema", f"the sure fields break the schema {schema.id}: {breach}")
    return None


def default_facts(policy: Policy, schema: Schema) -> Facts | None:
    """Return the default as facts, or None if it is unset or unfit: one default cannot fit every schema."""
    try:
        return None if policy.default is None else task_for(schema).read(policy.default, "default")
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
