"""Where rules 1 differ from today's. They make no new decision, and are kept so that old ones replay.

To change a function that is named here, first move its present form into this module.
"""

from dataclasses import replace

from trackrecord.constrainer import objections
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.signals.resolvers import label_under_rules_1

OBJECTIONS: tuple[objections.Objection, ...] = (
    objections.no_signal,
    objections.bound_not_certified,
    objections.too_few_agree,
    objections.improbable,
    objections.breaks_constraint,
)
UNRECORDED = ("reason_code",)
"""The fields that a decision of these rules lacks."""


def as_then(inputs: DecisionInputs) -> DecisionInputs:
    """Decimals agreed only as they were spelt, and a constraint's `$schema` was not read."""
    constraints = inputs.policy.constraints
    constraints = constraints and {
        key: part for key, part in constraints.items() if key != "$schema"
    }
    policy = inputs.policy.model_copy(update={"constraints": constraints})
    return replace(inputs, policy=policy, comparison=inputs.comparison.naming(label_under_rules_1))
