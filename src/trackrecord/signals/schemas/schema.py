"""A registered JSON Schema, with the canonical form and the rule of comparison of each fact."""

from contextlib import suppress
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.outside import outside_the_lock
from trackrecord.record import Facts, Record, as_json, to_json
from trackrecord.signals.schemas import keywords
from trackrecord.signals.schemas.json_schema import violation, without_required
from trackrecord.signals.signal import PLAIN
from trackrecord.signals.values.canonical import Answers, Form, MoneyForm, TimeForm, read_as
from trackrecord.signals.values.resolvers import Money, Rule

MAX_FACTS = 100
_FORM_NEEDED = {"time": "time", "distance": "coordinates", "colour": "colour"}


class FactSpec(Record):
    """What a schema declares of one fact."""

    type: Any = None
    canonical: Form | None = None
    compare: Rule | None = None

    def check_comparable(self, rule: Rule, fact: str) -> None:
        """Resolvers clean nothing, so each needs its values in the form that it reads."""
        form = _FORM_NEEDED.get(rule.rule)
        if form and (self.canonical is None or self.canonical.form != form):
            raise Invalid(f'the {rule.rule} rule needs "x-canonical": "{form}" on {fact}', fact)
        if rule.rule == "set" and self.type != "array":
            raise Invalid(f'the set rule needs "type": "array" on {fact}', fact)


class Schema:
    """Turns what a source offers into valid, canonical facts."""

    def __init__(
        self,
        schema_id: str,
        document: dict[str, Any],
        answers: Answers | None = None,
        by_field: bool = False,
    ) -> None:
        """`answers` is how plain ones are read. Where a policy goes `by_field`, any fact may be absent."""
        self.answers, self.by_field = answers, by_field
        properties = document.get("properties")
        if not isinstance(properties, dict) or not 0 < len(properties) <= MAX_FACTS:
            raise Invalid(f"schema {schema_id} needs 1 to {MAX_FACTS} facts under properties")
        self.id = schema_id
        self.document = document
        self.required: tuple[str, ...] = tuple(sorted(document.get("required") or properties))
        self.facts = {fact: self._spec(fact) for fact in {*properties, *self.required}}
        self.needs_evidence = document.get("x-evidence") == "required"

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
        """How facts of this schema break a JSON Schema, such as a policy's constraints."""
        return violation(document, facts)

    def admit(self, offered: Any, field: str = "answer") -> Facts:
        """The canonical facts, or `Invalid` naming the fact at fault."""
        offered = as_json(offered, field)
        if self.id == PLAIN:
            return {"answer": read_as(self.answers, _scalar(offered, field))}
        question = "admit", self.id, to_json(offered), field, self.by_field
        return dict(outside_the_lock(question, lambda: self._typed(offered, field)))

    def breach(self, merged: Facts) -> str | None:
        """How facts that were each admitted break the schema together. Absent ones may stay so."""
        if self.id == PLAIN:
            return None
        problem = self.violation(without_required(self.document), merged)
        return problem and problem[1]

    def _typed(self, offered: Any, field: str) -> Facts:
        if not isinstance(offered, dict):
            wanted = ", ".join(self.required)
            raise Invalid(f"{field} {shown(offered)}: {self.id} takes a mapping of {wanted}", field)
        facts = as_json({k: self._canonical(k, value) for k, value in offered.items()}, field)
        if self.by_field and field != "answer" and (not facts or facts.keys() - self.facts.keys()):
            raise Invalid(
                f"{field} {shown(facts)} must give one or more of {shown(sorted(self.facts))}, and no other field",
                field,
            )
        document = without_required(self.document) if self.by_field else self.document
        if problem := violation(document, facts):
            raise Invalid(f"{self.id}: {problem[1]}", problem[0] or field)
        return dict(facts)

    def _canonical(self, fact: str, value: Any) -> Any:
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


def _scalar(value: Any, field: str) -> Any:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise Invalid(f"{field} {shown(value)} is blank; to abstain, propose nothing", field)
    if isinstance(value, dict | list):
        remedy = "for several facts, add a schema and open the case with schema=..."
        raise Invalid(f"{field} {shown(value)} is not a text, number or boolean; {remedy}", field)
    return value


PLAIN_SCHEMA = Schema(PLAIN, {"properties": {"answer": {}}, "required": ["answer"]})
