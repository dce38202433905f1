"""Where rules 1 differ from today's. They make no new decision, and are kept so that old ones replay.

To change a function that is named here, first move its present form into this module.
"""

from trackrecord.constrainer import objections

OBJECTIONS: tuple[objections.Objection, ...] = (
    objections.no_signal,
    objections.bound_not_certified,
    objections.too_few_agree,
    objections.improbable,
    objections.breaks_constraint,
)
UNRECORDED = ("reason_code",)
"""The fields that a decision of these rules lacks."""
