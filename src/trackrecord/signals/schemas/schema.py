"""A registered JSON Schema, with the canonical form and the rule of comparison of each fact."""

from contextlib import suppress
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.record import Facts, Record
from trackrecord.signals.schemas import keywords
from trackrecord.signals.schemas.json_schema import violation
from trackrecord.signals.values.canonical import Form, MoneyForm, TimeForm
from trackrecord.signals.values.resolvers import Money, Rule, Tolerance

MAX_FACTS = 100
_FORM_NEEDED = {"time": "time", "distance": "coordinates", "colour": "colour"}


class FactSpec(Record):
    """What a schema declares of one fact."""

    type: Any = None
    canonical: Form | None = None
    compare: Rule | None = None

    def check_comparable(self, rule: Rule, fact: str) -> None:
        """Raise `Invalid` unless the fact is declared in the form that the rule reads, as resolvers clean nothing."""
        form = _FORM_NEEDED.get(rule.rule)
        if form and (self.canonical is None or self.canonical.form != form):
            raise Invalid(f'the {rule.rule} rule needs "x-canonical": "{form}" on {fact}', fact)
        if isinstance(rule, Tolerance) and not (rule.is_set and self.type == "number"):
            needs = '"type": "number", and a tolerance such as {"rule": "quantity", "absolute": 5}'
            raise Invalid(f"the quantity rule needs {needs} on {fact}", fact)
        if rule.rule == "set" and self.type != "array":
            raise Invalid(f'the set rule needs "type": "array" on {fact}', fact)


class Schema:
    """The facts that an answer has, and what is declared of each."""

    def __init__(self, schema_id: str, document: dict[str, Any]) -> None:
        properties = document.get("properties")
        if not isinstance(properties, dict) or not 0 < len(properties) <= MAX_FACTS:
            raise Invalid(f"schema {schema_id} needs 1 to {MAX_FACTS} facts under properties")
        self.id = schema_id
        self.document = document
        self.required: tuple[str, ...] = tuple(sorted(document.get("required") or properties))
        self.facts = {fact: self._spec(fact) for fact in {*properties, *self.required}}
        self.needs_evidence = document.get("x-evidence") == "required"
        rules = {fact: self.facts[fact].compare for fact in self.required}
        self.quantities = {
            fact: rule for fact, rule in rules.items() if isinstance(rule, Tolerance)
        }

    def check_keywords(self) -> None:
        """Refuse a new schema that has a form or a rule which is malformed, or would be ignored."""
        for fact in self.facts:
            fact_spec(fact, keywords.declared(self.document, fact))
        keywords.check_all_apply(self.document, f"schema {self.id}")

    def _spec(self, fact: str) -> FactSpec:
        with suppress(Invalid):  # A stored schema must open, whatever lies behind its references.
            return fact_spec(fact, keywords.declared(self.document, fact))
        return fact_spec(fact, self.document["properties"].get(fact))

    def violation(self, document: dict[str, Any], facts: Facts) -> tuple[str, str] | None:
        """Return how facts of this schema break a JSON Schema, such as a policy's constraints, or None."""
        return violation(document, facts)

    def canonical(self, fact: str, value: Any) -> Any:
        """Return a value in its fact's canonical form, or raise `Invalid`."""
        form = self.facts[fact].canonical if fact in self.facts else None
        if form is None or value is None:
            return value
        try:
            if self.facts[fact].type == "array" and isinstance(value, list):
                return [form.apply(item) for item in value]
            return form.apply(value)
        except (ValueError, OverflowError) as error:
            raise Invalid(f"{fact} {shown(value)} {error}", fact) from None


def fact_spec(fact: str, declared: Any) -> FactSpec:
    declared = declared if isinstance(declared, dict) else {}
    form, rule = declared.get("x-canonical"), declared.get("x-compare")
    try:
        spec = FactSpec.of(
            type=declared.get("type"),
            canonical={"form": form} if isinstance(form, str) else form,
            compare={"rule": rule} if isinstance(rule, str) else rule,
        )
    except Invalid as error:
        raise Invalid(f"{fact}: {error}", fact) from None
    if isinstance(spec.canonical, TimeForm) and declared.get("format") == "date":
        spec = spec.model_copy(
            update={"canonical": spec.canonical.model_copy(update={"dates": True})}
        )
    if spec.compare:
        spec.check_comparable(spec.compare, fact)
    elif isinstance(spec.canonical, MoneyForm):
        return spec.model_copy(update={"compare": Money(decimals=spec.canonical.decimals)})
    return spec
