"""The schemas and policies of a store, and which of them govern a case."""

from dataclasses import replace
from functools import reduce

from trackrecord.constrainer.audits import Workload
from trackrecord.constrainer.policy import Policy
from trackrecord.errors import NotFound, shown
from trackrecord.record import Record, to_json
from trackrecord.signals.comparison import Bridge
from trackrecord.signals.renames import Rename
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN
from trackrecord.signals.values.canonical import Answers
from trackrecord.tasks.labels import PLAIN_SCHEMA
from trackrecord.tasks.quantities import Quantities
from trackrecord.tasks.task import Task

ERRORS = "absolute_error", "relative_error", "wis"
"""The scores that every quantity with a truth has."""
Scope = tuple[str | None, str | None]
"""The schema and the domain that a policy governs."""


class Recognised(Record):
    """What the store has found its plain answers to be. It counts where no policy sets `answers`."""

    answers: Answers | None = None
    domains: dict[str, Answers | None] = {}
    """The domains that differ from the rest."""
    is_settled: bool = False
    """Whether an import said what they are, so that the store no longer looks."""

    def in_domain(self, domain: str | None) -> Answers | None:
        return self.domains.get(domain or "", self.answers)


class Distrust(Record):
    """People found so many `wrong` among the answers that scores had passed under these `limits`."""

    limits: str
    checked: int
    wrong: int


class Rulebook:
    def __init__(self) -> None:
        self.schemas: dict[str, Schema] = {PLAIN: PLAIN_SCHEMA}
        self.bridges: list[Bridge] = []
        self.policies: list[Policy] = [Policy()]
        """By number. Policy 0 is the default."""
        self.active_policies: dict[Scope, int] = {(None, None): 0}
        self.workload = Workload()
        self.renames: list[Rename] = []
        self.prices: dict[str, float] = {}
        """What a call costs, for the sources of which that was stated."""
        self.recognised = Recognised()
        self.last_distrust: Distrust | None = None
        self._combined: dict[tuple[object, ...], Policy] = {}

    def activate_policy(self, number: int) -> None:
        policy = self.policies[number]
        self.active_policies[policy.schema_id, policy.domain] = number

    def schema(self, schema_id: str) -> Schema:
        if schema_id not in self.schemas:
            known = shown(sorted(self.schemas))
            raise NotFound(
                f"schema {shown(schema_id)} is not one of {known}; add it first", "schema"
            )
        return self.schemas[schema_id]

    def task(self, schema_id: str, domain: str | None) -> Task:
        """The kind of answer that such cases have, under the policy in force."""
        task = self.policy(schema_id, domain).task_of(self.schema(schema_id))
        if isinstance(task, Quantities) and not self.recognised.is_settled:
            stated = (
                self.policies[self.active_policies[own]] for own in self._scopes(schema_id, domain)
            )
            return replace(task, takes_text=not any(own.answers for own in stated))
        return task

    def policy(self, schema_id: str, domain: str | None) -> Policy:
        """Return the most specific policy in force, with what it inherits, as it applies to this schema."""
        numbers = tuple(self.active_policies[scope] for scope in self._scopes(schema_id, domain))
        answers = self.recognised.in_domain(domain)
        if (policy := self._combined.get((numbers, answers))) is None:
            layers = [self.policies[number] for number in numbers]
            layers += [Policy(answers=answers)] if answers else []
            policy = self._combined[numbers, answers] = reduce(Policy.inheriting, layers)
        return policy.for_schema(self.schema(schema_id))

    def stated_policies(self) -> list[Policy]:
        """Return the policies in force as they were stated, without what they inherit."""
        return [self.policies[number] for number in self.active_policies.values()]

    def has(self, answers: Answers) -> bool:
        """Whether the plain answers of any cases may be taken for this kind."""
        stated = (policy.answers for policy in self.stated_policies())
        return answers in (*stated, self.recognised.answers, *self.recognised.domains.values())

    @property
    def grades_by_scores(self) -> bool:
        return any(policy.right_if for policy in self.stated_policies()) and not self.distrust

    @property
    def distrust(self) -> Distrust | None:
        """Why scores grade nothing, until a policy's `right_if` changes."""
        last = self.last_distrust
        return last if last and last.limits == self.score_limits() else None

    def score_limits(self) -> str:
        stated = ((own.schema_id, own.domain, own.right_if) for own in self.stated_policies())
        return to_json(sorted((own for own in stated if own[2]), key=str))

    def is_lower_better(self, score: str) -> bool:
        return score in ERRORS or any(
            score in policy.lower_is_better for policy in self.stated_policies()
        )

    def grading(self) -> object:
        """Return a value that changes whenever a policy, or the store, would grade any answer otherwise."""
        stated = {scope: self.policies[n].stated for scope, n in self.active_policies.items()}
        names = ["right_if", "lower_is_better"] * any(
            own.get("right_if") for own in stated.values()
        )
        names += ["answers", "tolerance"] * (self.has("free-text") or self.has("quantity"))
        return (
            self.distrust,
            self.recognised.answers,
            self.recognised.domains,
            {
                (scope, name): own[name]
                for scope, own in stated.items()
                for name in names
                if name in own
            },
        )

    def policy_for(self, schema_id: str, domain: str | None) -> int:
        return self.active_policies[self.scope_for(schema_id, domain)]

    def scope_for(self, schema_id: str, domain: str | None) -> Scope:
        """Return the scope of the most specific policy in force."""
        return self._scopes(schema_id, domain)[0]

    def _scopes(self, schema_id: str, domain: str | None) -> list[Scope]:
        """Return the scopes of such cases that have a policy in force, the most specific first."""
        wider: list[Scope] = [(schema_id, None), (None, None)]
        scopes = wider if domain is None else [(schema_id, domain), (None, domain), *wider]
        return [scope for scope in scopes if scope in self.active_policies]
