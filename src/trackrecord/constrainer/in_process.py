"""What a scorer and the server exchange, and the inputs from which both make its decisions."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, PlainSerializer

from trackrecord.calibration.model import Calibration
from trackrecord.constrainer.audits import Workload
from trackrecord.constrainer.decision import Action, Decision
from trackrecord.constrainer.inputs import RULES, DecisionInputs
from trackrecord.constrainer.parts import Limit, MissLimit, Offer, Route
from trackrecord.constrainer.policy import Policy
from trackrecord.constrainer.routing import Means, Router
from trackrecord.constrainer.rulebook import Recognised, Rulebook
from trackrecord.constrainer.submission import MAX_ANSWERS, Submission
from trackrecord.record import Facts, Name, Record, Text, Time
from trackrecord.signals.comparison import Bridge, Comparison
from trackrecord.signals.renames import Rename
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN, CaseDetails, Signal

MAX_RECORDS = 200
"""In one request."""
_NO_LAST_ANSWER = (
    "it was made in process without the last accepted answer, which only the server has"
)
_UNASKED = "the server could not be asked for the threshold of these sources"


class PanelKey(Record):
    """All that a case's thresholds depend on."""

    schema_id: Name
    domain: Name | None
    sources: tuple[tuple[Name, Text | None], ...] = Field(max_length=MAX_ANSWERS)
    """Each with its version, by name."""


class Thresholds(Record):
    voices: PanelKey
    limit: Limit | None
    misses: tuple[MissLimit, ...]
    offers: dict[int, Offer] = {}
    """For a key with no sources, those of the plans, by place."""


class Rules(Record):
    """What a store decides by."""

    store: str
    """Tells this store from any other."""

    schemas: dict[str, dict[str, Any]]
    bridges: list[Bridge]
    policies: list[Annotated[Policy, PlainSerializer(lambda policy: policy.stated)]]
    in_force: list[int]
    workload: Workload
    renames: list[Rename]
    recognised: Recognised = Recognised()
    prices: dict[str, float] = {}
    calibration: Calibration | None
    sources: tuple[str, ...] | None
    """Those that the caller's token may answer for, unless it is any."""

    def rulebook(self) -> Rulebook:
        book = Rulebook()
        book.schemas |= {
            k: Schema(k, document) for k, document in self.schemas.items() if k != PLAIN
        }
        book.bridges, book.policies = self.bridges, self.policies
        book.workload, book.renames = self.workload, self.renames
        book.recognised, book.prices = self.recognised, self.prices
        for number in self.in_force:
            book.activate_policy(number)
        return book


class RulesWanted(Record):
    version: int | None = None
    """Of the rules that the scorer holds."""
    voices: PanelKey | None = None
    """Those for which it lacks thresholds."""


class RulesUpdate(Record):
    version: int
    rules: Rules | None
    """None if the scorer holds them already."""
    thresholds: list[Thresholds]


class Claim(Record):
    """What a scorer told its application. The server must come to the same."""

    id: Name
    action: Action
    facts: Facts | None
    leading_facts: Facts | None
    accepted_fields: Facts | None
    probability: float | None
    calibration: int | None

    @classmethod
    def made_by(cls, decision: Decision) -> "Claim":
        return cls(**{name: getattr(decision, name) for name in cls.model_fields})


class Scored(Record):
    """A decision that was made in process, on its way to the store."""

    submission: Submission
    claim: Claim
    at: Time
    """The time of the decision, and of each signal that it heard."""
    version: int = Field(ge=0)
    rules: int = Field(ge=2, le=RULES)
    without_thresholds: bool
    route: Route | None = None


class Receipt(Record):
    status: Literal["stored", "refused", "erased"]
    reason: str | None = None


class ScorerRules(NamedTuple):
    """A store's rules as of a version, on either side."""

    version: int
    rulebook: Rulebook
    calibration: Calibration | None
    comparison: Callable[[str], Comparison]
    thresholds: Callable[[PanelKey], Thresholds] | None
    """None while they cannot be had."""

    def thresholds_of(self, case: CaseDetails, heard: Sequence[Signal]) -> Thresholds:
        sources = tuple((signal.source, signal.source_version) for signal in heard)
        voices = PanelKey(schema_id=case.schema_id or PLAIN, domain=case.domain, sources=sources)
        return (
            self.thresholds(voices) if self.thresholds else _uncertified(voices, self._policy(case))
        )

    def offer(self, case: CaseDetails, place: int) -> Offer | None:
        if (max_error := self._policy(case).max_error) is None:
            return None
        unoffered = Offer(
            limit=Limit(max_error=max_error, reason="the server has not certified this plan")
        )
        return self.thresholds_of(case, ()).offers.get(place, unoffered)

    def router(self, case: CaseDetails, means: Means) -> Router:
        schema, prices = self.rulebook.schema(case.schema_id or PLAIN), self.rulebook.prices
        return Router(
            case.id,
            schema,
            self._policy(case),
            self.calibration,
            prices,
            partial(self.offer, case),
            means,
        )

    def _policy(self, case: CaseDetails) -> Policy:
        return self.rulebook.policy(case.schema_id or PLAIN, case.domain)


def inputs_in_process(
    grounds: ScorerRules,
    case: CaseDetails,
    subject: str | None,
    signals: Sequence[Signal],
    at: datetime,
    trace_id: str | None,
    route: Route | None = None,
) -> DecisionInputs:
    """Return the inputs of a decision on these signals alone, whatever else the store knows of the case."""
    schema_id = case.schema_id or PLAIN
    policy = grounds.rulebook.policy(schema_id, case.domain)

    def limit_for(heard: Sequence[Signal]) -> Limit | None:
        if route and route.plan is not None:
            return offer.limit if (offer := grounds.offer(case, route.plan)) else None
        return grounds.thresholds_of(case, heard).limit if policy.max_error else None

    return DecisionInputs(
        case_id=case.id,
        subject=subject,
        domain=case.domain,
        text=case.text,
        signals=signals,
        comparison=grounds.comparison(schema_id),
        policy=policy,
        policy_number=grounds.rulebook.policy_for(schema_id, case.domain),
        calibration=grounds.calibration,
        workload=grounds.rulebook.workload,
        renames=grounds.rulebook.renames,
        limit_for=limit_for,
        route=route,
        misses_for=lambda heard: (
            grounds.thresholds_of(case, heard).misses if policy.max_miss else ()
        ),
        without_thresholds=policy.is_bounded and grounds.thresholds is None,
        version=grounds.version,
        at=at,
        trace_id=trace_id,
        in_process=True,
        caveat=_NO_LAST_ANSWER if policy.fallback == "last_accepted" else None,
    )


def _uncertified(voices: PanelKey, policy: Policy) -> Thresholds:
    limit = Limit(max_error=policy.max_error, reason=_UNASKED) if policy.max_error else None
    bounds = sorted(policy.max_miss.items())
    misses = (MissLimit(label=name, max_miss=most, reason=_UNASKED) for name, most in bounds)
    return Thresholds(voices=voices, limit=limit, misses=tuple(misses))
