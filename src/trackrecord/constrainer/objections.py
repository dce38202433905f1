"""The reasons not to accept the leading answer, in the order in which they are checked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from trackrecord.calibration.model import DIGITS
from trackrecord.constrainer.decision import ReasonCode
from trackrecord.constrainer.explanation import (
    interval,
    percent,
    percents_apart,
    small_percent,
    value,
)
from trackrecord.constrainer.inputs import RULES, DecisionInputs
from trackrecord.constrainer.parts import Limit, MissLimit
from trackrecord.record import Facts
from trackrecord.tasks.support import Agreement
from trackrecord.tasks.weighing import Weighing


class Reason(NamedTuple):
    code: ReasonCode
    text: str

    def adding(self, words: str) -> "Reason":
        return Reason(self.code, f"{self.text}, {words}")


@dataclass(frozen=True)
class Lead:
    """The leading answer, with what it came from."""

    inputs: DecisionInputs
    weighing: Weighing
    limit: Limit | None
    misses: tuple[MissLimit, ...] = ()

    @cached_property
    def facts(self) -> Facts:
        """The leading facts, less any that lack the agreement which the policy asks for."""
        policy, weighing = self.inputs.policy, self.weighing
        is_calibrated = weighing.is_calibrated
        if is_calibrated and not policy.enforces_quorum:
            return weighing.leading
        unsettled = {
            fact.fact
            for fact in weighing.agreement
            if not (fact.agreed and (is_calibrated or _has_majority(fact)))
        }
        return {fact: value for fact, value in weighing.leading.items() if fact not in unsettled}

    @property
    def least_probability(self) -> float:
        certified = self.limit.threshold if self.limit else None
        return self.inputs.policy.least_probability_under(certified)

    @property
    def grounds(self) -> Reason:
        """The reason to accept the answer, if nothing objects."""
        if (probability := self.weighing.probability) is None:
            if forecast := self.inputs.task.is_quantity and self.weighing.agreement[0].forecast:
                return Reason("blended", interval(forecast))
            return Reason("agreed", "; ".join(map(_count, self.weighing.agreement)))
        if prices := self.weighing.prices:
            return Reason(
                "cheapest", f"its expected cost, {prices[0].expected_cost:.3g}, is the least"
            )
        least = percent(self.least_probability)
        return Reason("probable", f"its probability, {percent(probability)}, reaches {least}")


Objection = Callable[[Lead], Reason | None]


def no_signal(lead: Lead) -> Reason | None:
    return None if lead.weighing.leading else Reason("no_signal", "no signal can be used")


def bound_not_certified(lead: Lead) -> Reason | None:
    if (limit := lead.limit) is None:
        return None
    if limit.threshold is not None:
        if lead.weighing.probability is not None or lead.inputs.rules < RULES:
            return None
        limit = limit.model_copy(update={"reason": "too few such cases have a truth"})
    if limit.stopped:
        return Reason("bound_broken", f"automation has stopped: {limit.reason}")
    text = f"a {limit.max_error * 100:g}% error bound is not certified: {limit.reason}"
    return Reason("bound_not_certified", text)


def too_few_agree(lead: Lead) -> Reason | None:
    policy, agreement = lead.inputs.policy, lead.weighing.agreement
    lacking = [fact for fact in agreement if fact.fact not in lead.facts]
    share = 1 - len(lacking) / len(agreement)
    needed = 1 if policy.min_agreement is None else policy.min_agreement
    if share and round(share, DIGITS) >= needed:
        return None
    half = "more than half of the weight" if lead.weighing.contributions else "more than half"
    majority = "" if lead.weighing.is_calibrated else f", and {half},"
    rule = f"at least {policy.quorum}{majority} must agree"
    return Reason("too_few_agree", f"{_count(lacking[0])}; {rule}")


def improbable(lead: Lead) -> Reason | None:
    probability, least = lead.weighing.probability, lead.least_probability
    if probability is None or probability >= least:
        return None
    return Reason(
        "improbable", "its probability, {}, is under {}".format(*percents_apart(probability, least))
    )


def too_costly(lead: Lead) -> Reason | None:
    prices, most = lead.weighing.prices, lead.inputs.policy.escalation_cost
    if not prices or most is None or prices[0].expected_cost <= most:
        return None
    cost = prices[0].expected_cost
    return Reason(
        "too_costly", f"its expected cost, {cost:.3g}, is above that of escalating, {most:g}"
    )


def may_be_missed(lead: Lead) -> Reason | None:
    """Object if the answer risks missing a bounded class. Giving a class as the answer can never miss it."""
    for limit in lead.misses:
        if limit.label == lead.weighing.label(lead.weighing.agreement[0].candidates[0].value):
            continue
        bound = f"missing at most {limit.max_miss * 100:g}% of {value(limit.label)}"
        if limit.stopped:
            return Reason("bound_broken", f"automation has stopped: {limit.reason}")
        if limit.threshold is None or limit.chance is None:
            return Reason("bound_not_certified", f"{bound} is not certified: {limit.reason}")
        if limit.chance >= limit.threshold:
            chance, most = small_percent(limit.chance), small_percent(limit.threshold)
            return Reason(
                "may_be_missed", f"{bound} needs its chance, {chance}, to be under {most}"
            )
    return None


def breaks_constraint(lead: Lead) -> Reason | None:
    constraints = lead.inputs.policy.constraints
    if not (
        constraints and (broken := lead.inputs.comparison.schema.violation(constraints, lead.facts))
    ):
        return None
    return Reason("breaks_constraint", f"the merged answer breaks a constraint: {broken[1]}")


def breaks_schema(lead: Lead) -> Reason | None:
    schema = lead.inputs.comparison.schema
    if not (breach := lead.inputs.task.breach(lead.facts)):
        return None
    return Reason("breaks_schema", f"the merged answer breaks the schema {schema.id}: {breach}")


def stray_subject(lead: Lead) -> Reason | None:
    alone = [fact for fact in lead.weighing.agreement if not fact.agreed]
    if not (lead.inputs.is_stray and alone):
        return None
    rule = f"outside the case's subjects, at least {lead.inputs.policy.quorum} must agree"
    return Reason("stray_subject", f"{_count(alone[0])}; {rule}")


TO_ITS_SUPPORT: tuple[Objection, ...] = (
    no_signal,
    bound_not_certified,
    too_few_agree,
    improbable,
    too_costly,
    may_be_missed,
)
OBJECTIONS = *TO_ITS_SUPPORT, breaks_constraint, breaks_schema, stray_subject


def _has_majority(fact: Agreement) -> bool:
    return 2 * fact.candidates[0].votes > sum(candidate.votes for candidate in fact.candidates)


def _answered(fact: Agreement) -> int:
    return sum(len(candidate.sources) for candidate in fact.candidates)


def _count(fact: Agreement) -> str:
    if not fact.candidates:
        return f"no source gave {fact.fact}"
    return f"{len(fact.candidates[0].sources)} of {_answered(fact)} sources agree on {fact.fact}"
