"""Puts the answer of least expected cost in the lead, and finds the chance of each bounded class."""

from collections.abc import Sequence
from dataclasses import replace

from trackrecord.calibration.classes import by_cost
from trackrecord.calibration.model import DIGITS, SchemaFit
from trackrecord.constrainer.parts import MissLimit
from trackrecord.constrainer.policy import Policy
from trackrecord.signals.values.labels import value_named
from trackrecord.tasks.support import Price, Support
from trackrecord.tasks.weighing import Weighing

_MOST_PRICES = 5
"""So many are recorded."""


def priced(weighing: Weighing, fit: SchemaFit | None, policy: Policy) -> Weighing:
    if not (policy.is_priced and (chances := _chances(weighing, fit, policy))):
        return weighing
    (fact,) = weighing.agreement
    supports = {weighing.label(support.value): support for support in reversed(fact.candidates)}

    def support(name: str) -> Support:
        value = value_named(name, fact.candidates[0].value)
        return supports.get(name) or Support(
            value=value, sources=(), probability=round(chances[name], DIGITS)
        )

    ranked = by_cost(chances, policy.costs)[:_MOST_PRICES]
    prices = tuple(
        Price(
            value=support(own.label).value,
            probability=round(chances[own.label], DIGITS),
            expected_cost=own.cost,
            parts={truth: round(part, DIGITS) for truth, part in own.parts.items()},
        )
        for own in ranked
    )
    leader = support(ranked[0].label)
    rivals = [other for other in fact.candidates if other is not leader]
    order = {"candidates": (leader, *rivals), "agreed": len(leader.sources) >= policy.quorum}
    kept = weighing.leading if leader is fact.candidates[0] else {}
    return replace(
        weighing,
        agreement=(fact.model_copy(update=order),),
        leading=kept | {fact.fact: leader.value},
        probability=leader.probability,
        dissenters=frozenset(source for rival in rivals for source in rival.sources),
        prices=prices,
    )


def with_chances(
    limits: Sequence[MissLimit], weighing: Weighing, fit: SchemaFit | None, policy: Policy
) -> tuple[MissLimit, ...]:
    if not (limits and (chances := _chances(weighing, fit, policy))):
        return tuple(limits)
    return tuple(
        own.model_copy(update={"chance": round(chances[own.label], DIGITS)}) for own in limits
    )


def caveat(weighing: Weighing, fit: SchemaFit | None, policy: Policy) -> str | None:
    """Return why the costs may not do what was meant, or None."""
    if not policy.is_priced:
        return None
    if fit is None:
        return "costs play no part until a calibration has outcomes"
    proposed = {weighing.label(support.value) for support in weighing.agreement[0].candidates}
    unseen = sorted(name for name in policy.classes - proposed if not fit.classes.counts.get(name))
    if not unseen:
        return None
    return (
        f"the calibration has no count of outcomes for {unseen[0]!r}, which the policy names, so its "
        "chance is a guess; check the spelling, and calibrate again"
    )


def _chances(weighing: Weighing, fit: SchemaFit | None, policy: Policy) -> dict[str, float]:
    if fit is None or not weighing.leading:
        return {}
    candidates = reversed(weighing.agreement[0].candidates)
    found = {weighing.label(support.value): support.probability or 0 for support in candidates}
    return fit.classes.chances(found, sorted(policy.classes))
