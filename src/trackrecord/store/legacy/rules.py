"""Where rules 1 and 2 differ from today's. They make no new decision, and are kept so that old ones replay."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.in_process import Scored
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.constrainer.parts import Limit, MissLimit
from trackrecord.constrainer.policy import Policy
from trackrecord.record import Facts, to_json
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.schemas.json_schema import violation
from trackrecord.signals.schemas.schema import FactSpec, Schema, fact_spec
from trackrecord.signals.signal import PLAIN
from trackrecord.signals.values.labels import label, plain_numeral
from trackrecord.signals.values.resolvers import Colour, Exact, Number, Resolver

_NOT_IN_RULES_1 = "breaks_schema", "stray_subject"
_REAL = Number(relative=0.001)
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*))(?:\.0+)?", re.ASCII)


def as_then(inputs: DecisionInputs, rules: int, policy: Policy) -> DecisionInputs:
    """Return inputs that decide as earlier rules did, under one policy that inherits nothing."""
    now = inputs.comparison
    if rules == 1 and policy.constraints:  # Their `$schema` was not read.
        constraints = {key: part for key, part in policy.constraints.items() if key != "$schema"}
        policy = policy.model_copy(update={"constraints": constraints})
    kind = _ComparisonOfRules1 if rules == 1 else _ComparisonOfRules2
    comparison = kind(_as_read_then(now.schema), _Untyped(), now.bridges, now.custom)
    waived = _NOT_IN_RULES_1 if rules == 1 else ()
    return replace(inputs, policy=policy, comparison=comparison, rules=rules, waived=waived)


def as_recorded(inputs: DecisionInputs, stored: Decision, policy: Policy) -> DecisionInputs:
    """Return the inputs of an old decision, with the one policy that it names, its thresholds and its default answer.

    They are taken from the record, as bounds are now certified, and values read, in other ways.
    """
    if (
        stored.action == "degrade"
        and stored.facts
        and not (stored.last_accepted or stored.accepted_fields)
    ):
        policy = policy.model_copy(update={"default": stored.answer})
    return replace(
        as_then(inputs, stored.rules, policy),
        policy_number=stored.policy,
        limit_for=lambda _: stored.limit,
        misses_for=lambda _: stored.misses,
        without_thresholds=stored.without_thresholds,
    )


def as_spooled(inputs: DecisionInputs, record: Scored, policy: Policy) -> DecisionInputs:
    """Return the inputs of a decision that an earlier release left in its spool, with no word of its thresholds."""
    reason = "a scorer of an earlier release decided, and did not record its threshold"
    least, most = (0, 1) if record.claim.action == "accept" else (None, None)
    limit = (
        Limit(max_error=policy.max_error, threshold=least, reason=reason, note=reason)
        if policy.max_error
        else None
    )
    bounds = sorted(policy.for_schema(inputs.comparison.schema).max_miss.items())
    misses = [
        MissLimit(label=name, max_miss=bound, threshold=most, reason=reason)
        for name, bound in bounds
    ]
    return replace(
        as_then(inputs, record.rules, policy),
        limit_for=lambda _: limit,
        misses_for=lambda _: misses,
    )


class _Schema(Schema):
    """A schema as once read: keywords counted only on the fact itself, and colours agreed within a default distance."""

    def violation(self, document: dict[str, Any], facts: Facts) -> tuple[str, str] | None:
        return violation(document, facts, as_python=True)

    def _spec(self, fact: str) -> FactSpec:
        spec = fact_spec(fact, self.document["properties"].get(fact))
        is_colour = spec.canonical and spec.canonical.form == "colour" and spec.type != "array"
        return spec.model_copy(update={"compare": spec.compare or Colour()}) if is_colour else spec


@lru_cache(maxsize=64)
def _as_read_then(schema: Schema) -> Schema:
    return _Schema(schema.id, schema.document)


class _ComparisonOfRules2(Comparison):
    """The comparison of rules 2: reals agreed within 0.1%, and texts that spelt one number were one answer."""

    def label(self, value: Any) -> str:
        return plain_numeral(name := label(value)) or name

    def resolver_of(self, fact: str) -> Resolver:
        spec = self.schema.facts[fact]
        if spec.compare:
            return super().resolver_of(fact)
        if self.schema.id == PLAIN:
            return _PlainAnswer(self.label)
        return Exact() if spec.type == "integer" else _REAL if spec.type == "number" else _Untyped()


class _ComparisonOfRules1(_ComparisonOfRules2):
    """The comparison of rules 1, which knew only the spellings of whole numbers."""

    def label(self, value: Any) -> str:
        name = label(value) if isinstance(value, str) else to_json(value)
        return whole[1].replace(",", "") if (whole := _WHOLE_NUMBER.fullmatch(name)) else name


class _Untyped:
    def agree(self, a: Any, b: Any) -> bool:
        return (_REAL if float in (type(a), type(b)) else Exact()).agree(a, b)


class _PlainAnswer(NamedTuple):
    label: Callable[[Any], str]

    def agree(self, a: Any, b: Any) -> bool:
        if {type(a), type(b)} in ({float}, {float, int}):
            return _REAL.agree(a, b)
        return self.label(a) == self.label(b)
