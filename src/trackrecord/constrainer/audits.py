"""How likely a decision under a bound is to be checked by a person."""

import math

from trackrecord.constrainer.policy import Policy
from trackrecord.record import Record

_FIRST_RATE = 0.1
_BY_VOLUME, _LEAST_RATE, _MOST_RATE = 0.8, 0.005, 0.25
"""The rate is the first over the root of a week's cases, and is kept between the other two."""
USUAL_BOUND = 0.05
"""A tighter bound has rarer errors, and needs more audits to see them."""
_RAISED = 4
_LEAST_PART, _MOST_PART = 2 / 3, 3
"""How far one case's probability of an audit may lie from the rate."""


class Workload(Record):
    """What the store has lately seen, as far as the rate of audits depends on it."""

    cases_per_week: float | None = None
    escalated: float = 0.0
    """The share of those cases that went to a person."""
    needs_evidence: bool = False
    """Whether too few audits have been answered since something changed."""


def audit_rate(policy: Policy, workload: Workload) -> float:
    """Return about what share of the accepted cases is audited."""
    if policy.fixes_audits or not policy.is_bounded:
        return policy.audit_share
    rate, cases = _FIRST_RATE, workload.cases_per_week
    if cases:
        bound = policy.max_error or USUAL_BOUND
        rate = _BY_VOLUME / math.sqrt(cases * min(bound / USUAL_BOUND, 1))
        rate = min(max(rate, _LEAST_RATE), _MOST_RATE)
    if cases and policy.labels_per_week is not None:
        spare = policy.labels_per_week - cases * workload.escalated
        rate = max(spare / max(cases * (1 - workload.escalated), 1), rate / 2)
    return round(min(rate * (_RAISED if workload.needs_evidence else 1), 1), 4)


def label_probability(
    policy: Policy, workload: Workload, action: str, probability: float | None, is_certified: bool
) -> float | None:
    """Return the probability that a person is asked for the case's truth, or None if nobody audits.

    An unsure case is audited more often, in proportion to the deviation of its label (Neyman).
    """
    if not (rate := audit_rate(policy, workload)):
        return None
    if action == "escalate" or not (is_certified or policy.fixes_audits):
        return 1.0
    if policy.fixes_audits or probability is None:
        return rate
    part = math.sqrt(max(1 - probability, 0) / (policy.max_error or USUAL_BOUND))
    return round(min(rate * min(max(part, _LEAST_PART), _MOST_PART), 1), 4)


def labels_needed(policy: Policy, workload: Workload) -> int | None:
    """Return about how many escalations and audits a week brings, once the workload is known."""
    if not workload.cases_per_week:
        return None
    usual = audit_rate(policy, workload.model_copy(update={"needs_evidence": False}))
    return round(workload.cases_per_week * (workload.escalated + (1 - workload.escalated) * usual))
