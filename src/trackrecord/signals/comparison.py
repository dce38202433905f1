"""Compares the facts of signals on a case, also where a signal follows another schema."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from trackrecord.errors import Invalid
from trackrecord.outside import outside_the_lock
from trackrecord.record import Facts, Name, Record, to_json
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.values.labels import agrees_by_label_alone, label
from trackrecord.signals.values.resolvers import Custom, PlainAnswer, Resolver, Rule


class Bridge(Record):
    """Declares that a fact of one schema and a fact of another are the same thing."""

    schemas: tuple[Name, Name]
    keys: tuple[Name, Name]
    compare: Rule


class Claim(NamedTuple):
    """One value for one of the case's facts. If it came across a bridge, `bridge` is the rule that compares it."""

    value: Any
    bridge: Resolver | None = None


class Candidate(NamedTuple):
    """A proposed value, and the sources whose values agree with it."""

    label: str
    claim: Claim
    sources: tuple[str, ...]


class Comparison:
    """All that is needed to compare facts on the cases of one schema."""

    def __init__(
        self,
        schema: Schema,
        usual: Resolver,
        bridges: Iterable[Bridge] = (),
        resolvers: Mapping[str, Resolver] | None = None,
    ) -> None:
        """Set up the comparison, with `usual` for the facts for which the schema declares no rule."""
        self._usual = usual
        self.schema, self.bridges, self.custom = schema, tuple(bridges), resolvers or {}
        self._resolvers = {fact: self.resolver_of(fact) for fact in schema.facts}
        self._bridged: dict[str, dict[str, tuple[str, Resolver]]] = {}
        for bridge in self.bridges:
            if schema.id in bridge.schemas:
                own = bridge.schemas.index(schema.id)
                facts = self._bridged.setdefault(bridge.schemas[1 - own], {})
                facts[bridge.keys[own]] = bridge.keys[1 - own], self._named(bridge.compare)

    def label(self, value: Any) -> str:
        """Return the name that a value goes by among the candidates."""
        return label(value)

    def goes_by_label(self, facts: Facts) -> bool:
        """Whether comparing labels, which is quicker, is enough to tell which facts agree with these."""
        return isinstance(self._usual, PlainAnswer) and agrees_by_label_alone(facts["answer"])

    def claims(self, facts: Facts, schema_id: str | None = None) -> dict[str, Claim]:
        """Return what facts of the given schema say about this schema's facts."""
        if schema_id in (None, self.schema.id):
            return {fact: Claim(facts[fact]) for fact in self._resolvers if fact in facts}
        bridged = self._bridged.get(schema_id or "", {}).items()
        return {fact: Claim(facts[key], rule) for fact, (key, rule) in bridged if key in facts}

    def agree(self, fact: str, a: Claim, b: Claim) -> bool:
        if a.bridge is None and b.bridge is None:
            return _agree(self._resolvers[fact], a.value, b.value)
        return all(_agree(rule, a.value, b.value) for rule in (a.bridge, b.bridge) if rule)

    def by_fact(self, facts: Facts, other: Facts, schema_id: str | None = None) -> dict[str, bool]:
        """Return, for each required fact that both give, whether `facts` agree with `other` on it."""
        claims = self.claims(facts, schema_id)
        shared = (fact for fact in self.schema.required if fact in claims and fact in other)
        return {fact: self.agree(fact, claims[fact], Claim(other[fact])) for fact in shared}

    def matches(self, facts: Facts, other: Facts, schema_id: str | None = None) -> bool | None:
        """Whether `facts` agree with `other` on the required facts that both give; None if they share none."""
        verdicts = self.by_fact(facts, other, schema_id)
        return all(verdicts.values()) if verdicts else None

    def candidates(self, fact: str, claims: Mapping[str, Claim]) -> list[Candidate]:
        """Group the sources' values, the best-supported first.

        Agreement within a tolerance is not transitive, so support is counted around each proposed
        value. A candidate is always a value that was proposed, never a blend.
        """
        alike: dict[tuple[bool, str, str], list[str]] = {}
        for source in sorted(claims):
            value, bridge = claims[source]
            alike.setdefault((bridge is not None, self.label(value), repr(value)), []).append(
                source
            )
        values = {key: claims[alike[key][0]] for key in sorted(alike)}
        near = {
            key: [k for k in values if k == key or self.agree(fact, claim, values[k])]
            for key, claim in values.items()
        }
        found = []
        while near:
            support = {key: [s for k in near[key] if k in near for s in alike[k]] for key in near}
            best = max(support, key=lambda key: (len(support[key]), len(alike[key])))
            found.append(Candidate(best[1], values[best], tuple(sorted(support[best]))))
            near = {key: keys for key, keys in near.items() if key not in near[best]}
        return found

    def resolver_of(self, fact: str) -> Resolver:
        """Return the resolver of the rule that the schema declares for a fact, or else the usual one."""
        if rule := self.schema.facts[fact].compare:
            return self._named(rule)
        return self._usual

    def _named(self, rule: Rule) -> Resolver:
        if not isinstance(rule, Custom):
            return rule
        if rule.name not in self.custom:
            raise Invalid(
                f"schema {self.schema.id} compares by the resolver {rule.name!r}; pass it to "
                "Ledger(resolvers=...), or to commands through TRACKRECORD_SETUP"
            )
        return _UsersResolver(rule.name, self.custom[rule.name])


def _agree(rule: Resolver, a: Any, b: Any) -> bool:
    """Whether two values agree. None is a value that agrees only with itself, unless a user's resolver decides."""
    if (a is None or b is None) and not isinstance(rule, _UsersResolver):
        return a is b
    return rule.agree(a, b)


class _UsersResolver(NamedTuple):
    name: str
    resolver: Resolver

    def agree(self, a: Any, b: Any) -> bool:
        question = "resolver", self.name, to_json([a, b])
        return outside_the_lock(question, lambda: bool(self.resolver.agree(a, b)))
