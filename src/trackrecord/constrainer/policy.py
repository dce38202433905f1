"""When a decision may be accepted, and what happens when it may not."""

import json
import re
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    StrictFloat,
    field_validator,
    model_validator,
)

from trackrecord.calibration.classes import named_in
from trackrecord.record import Name, Probability, Record, as_json, to_json
from trackrecord.signals.schemas.json_schema import check_document
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.values.amounts import LARGEST
from trackrecord.signals.values.canonical import Answers
from trackrecord.signals.values.labels import label
from trackrecord.signals.values.resolvers import Tolerance
from trackrecord.tasks.choosing import task_for
from trackrecord.tasks.task import USUAL_COVERAGE, Task

Share = Annotated[float, Field(ge=1e-9, lt=1)]
Label = Annotated[Name, BeforeValidator(lambda value: label(as_json(value, "label")))]
Percent = Annotated[str, Field(pattern=r"^[0-9]{1,2}(\.[0-9]{1,6})? ?%$")]
AUDIT = "audit"
"""The name of the sample that `audit_share` draws."""
DEFAULT_QUORUM = 2
_MOST_CLASSES = 1000


class Policy(Record):
    """The rules by which cases are accepted. It is stored, numbered and named by every decision.

    A policy for a schema or a domain takes each setting that it leaves out from the more general
    policies. To lift an error bound, say so: `Policy(max_error=None)`.
    """

    schema_id: Name | None = None
    """With `domain`, the cases that it governs. None matches any; the most specific policy wins."""
    domain: Name | None = None

    min_sources: PositiveInt | None = None
    """Distinct sources that must agree on a fact. Unset: 2, and not enforced once calibrated."""
    min_agreement: Probability | None = None
    """The share of required facts that must have that agreement. Unset: all of them."""
    min_probability: Probability = 0.5
    """Under `costs` it counts only if it is set, as the cheapest answer may be unlikely."""
    floors: dict[Name, Probability] = {}
    """A signal whose raw confidence is under its source's floor is left out."""
    constraints: dict[str, Any] | None = None
    """A JSON Schema that the merged facts must satisfy."""
    on_conflict: Literal["weigh", "degrade", "escalate"] = "weigh"
    on_stale: Literal["exclude", "reanalyse"] = "exclude"

    answers: Answers | None = None
    """What plain answers are taken for. Unset: labels, unless the store finds them to be sentences or quantities."""
    coverage: float = Field(USUAL_COVERAGE, ge=0.01, le=0.999)
    """How often the interval of a quantity should hold the truth."""
    tolerance: Annotated[float, Field(ge=0, le=LARGEST)] | Percent | None = None
    """How far from the truth a quantity may be, and still be right: an amount, or a share such as `10%`."""
    right_if: dict[Name, StrictFloat] = Field({}, max_length=100)
    """By score, the least that makes an answer right, where no person or truth grades it."""
    lower_is_better: tuple[Name, ...] = Field((), max_length=100)
    """The scores, such as a cost, of which less is better. For those `right_if` gives the most."""
    per_field: bool = False
    """Accept the sure fields of an answer that has several, and fall back on the rest."""
    costs: dict[Label, dict[Label, NonNegativeFloat]] = {}
    """By the answer given, and then the truth. An error that is not listed costs 1."""
    escalation_cost: NonNegativeFloat | None = None
    """Fall back where the cheapest answer is expected to cost more than this."""

    fallback: Literal["escalate", "default", "last_accepted", "insufficient_data"] = "escalate"
    default: Any = None
    """The safe answer: for the `default` fallback, and for when the store is unavailable."""
    tiebreaker: Name | None = None
    """A source to escalate to before people."""

    max_error: Share | None = None
    max_miss: dict[Label, Share] = {}
    """For a class, the most of its cases that may be accepted with another answer."""
    confidence: Share = 0.9
    """How sure it must be that a threshold keeps the bound. Unset: 0.9, or 0.8 while audits check it."""
    per_domain: bool = False
    horizon: Annotated[timedelta, Field(ge=timedelta(0))] = timedelta(0)
    """How long outcomes take. Younger cases play no part in certifying `max_error`."""
    audit_share: Probability = 0.0
    """The share of cases to audit. Unset: none, or under a bound as many as the store sees fit."""
    labels_per_week: NonNegativeInt | None = None
    """How many cases people can label in a week. What escalations leave of it goes to audits."""
    on_breach: Literal["stop", "warn"] = "stop"
    """Once outcomes show a bound broken: accept nothing until the next calibration, or only warn."""

    @field_validator("horizon", mode="before")
    @classmethod
    def _has_a_unit(cls, horizon: Any) -> Any:
        if horizon and re.fullmatch(r"[\d.]+|True", str(horizon).strip()) and horizon != "0":
            raise ValueError("it has no unit; write it as 30 days, or as P30D")
        return horizon

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.fallback == "default" and self.default is None:
            raise ValueError("the fallback 'default' needs a default answer")
        if len(self.classes) > _MOST_CLASSES:
            raise ValueError(f"costs and max_miss may name at most {_MOST_CLASSES:,} classes")
        if self.constraints is not None:
            _check_constraints(to_json(as_json(self.constraints, "constraints")))
        return self

    @property
    def quorum(self) -> int:
        return self.min_sources or DEFAULT_QUORUM

    @property
    def classes(self) -> set[str]:
        """The classes that `costs` and `max_miss` name."""
        return {*named_in(self.costs), *self.max_miss}

    @property
    def is_priced(self) -> bool:
        return bool(self.costs) or self.escalation_cost is not None

    @property
    def least_probability(self) -> float:
        is_set = "min_probability" in self.model_fields_set
        return self.min_probability if is_set or not self.is_priced else 0

    def least_probability_under(self, certified: float | None) -> float:
        """Return what an answer must reach, where the error bound is certified from this threshold."""
        return max(self.least_probability, certified or 0)

    @property
    def enforces_quorum(self) -> bool:
        """Whether sources are still counted once there is a calibration."""
        return self.min_sources is not None or self.min_agreement is not None

    @property
    def minds_conflict(self) -> bool:
        return self.on_conflict != "weigh"

    @property
    def is_bounded(self) -> bool:
        return bool(self.max_error or self.max_miss)

    @property
    def fixes_audits(self) -> bool:
        """Whether the share of audits was stated, and is not left to the store."""
        return "audit_share" in self.model_fields_set

    @property
    def stated(self) -> dict[str, Any]:
        """The settings that were given, and not left to their defaults, as JSON data."""
        return self.model_dump(mode="json", exclude_unset=True)

    def task_of(self, schema: Schema) -> Task:
        tolerance = None
        if isinstance(self.tolerance, str):
            tolerance = Tolerance(relative=float(self.tolerance[:-1]) / 100)
        elif self.tolerance is not None:
            tolerance = Tolerance(absolute=self.tolerance)
        return task_for(schema, self.answers, self.per_field, tolerance, self.coverage)

    def for_schema(self, schema: Schema) -> "Policy":
        """Return the policy as it applies to a schema: with no classes, there are no costs or misses."""
        if not (self.is_priced or self.max_miss) or self.task_of(schema).has_classes:
            return self
        return self.model_copy(update={"costs": {}, "escalation_cost": None, "max_miss": {}})

    def but(self, **changes: Any) -> "Policy":
        return Policy.of(**self.stated | changes)

    def inheriting(self, general: "Policy") -> "Policy":
        """Return a copy that takes a more general policy's settings wherever this one states none."""
        taken = general.model_fields_set - self.model_fields_set - {"schema_id", "domain"}
        return self.model_copy(update={name: getattr(general, name) for name in taken})


@lru_cache(maxsize=1024)
def _check_constraints(document: str) -> None:
    check_document(json.loads(document), "constraints", is_new=False)
