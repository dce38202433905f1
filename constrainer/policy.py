"""When a decision may be accepted, and what happens when it may not."""

import json
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from trackrecord.errors import Invalid
from trackrecord.record import Name, Probability, Record, as_json, read_document, to_json
from trackrecord.signals.schema import check_document

Share = Annotated[float, Field(gt=0, lt=1)]
DEFAULT_QUORUM = 2


class Policy(Record):
    """Data, not code: it is stored, numbered and named by every decision made under it."""

    schema_id: Name | None = None
    """With `domain`, the cases that it governs. Null matches any; the most specific policy wins."""
    domain: Name | None = None

    min_sources: PositiveInt | None = None
    """Distinct sources that must agree on a fact. Unset: 2, and not enforced once calibrated."""
    min_agreement: Probability | None = None
    """The share of required facts that must have that agreement. Unset: all of them."""
    min_probability: Probability = 0.5
    floors: dict[Name, Probability] = {}
    """A signal whose raw confidence is under its source's floor is left out."""
    constraints: dict[str, Any] | None = None
    """A JSON Schema that the merged facts must satisfy."""
    on_conflict: Literal["weigh", "degrade", "escalate"] = "weigh"
    on_stale: Literal["exclude", "reanalyse"] = "exclude"

    fallback: Literal["escalate", "default", "last_accepted", "insufficient_data"] = "escalate"
    default: Any = None
    """The safe answer: for the `default` fallback, and for when the store is unavailable."""
    tiebreaker: Name | None = None
    """A source to escalate to before people."""

    max_error: Share | None = None
    confidence: Share = 0.9
    per_domain: bool = False
    horizon: Annotated[timedelta, Field(ge=timedelta(0))] = timedelta(0)
    """How long outcomes take. Younger cases play no part in certifying `max_error`."""
    audit_share: Probability = 0.0
    on_breach: Literal["warn", "stop"] = "warn"
    """Once outcomes show `max_error` broken: whether to automate until the next calibration."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.fallback == "default" and self.default is None:
            raise ValueError("the fallback 'default' needs a default answer")
        if self.constraints is not None:
            _check_constraints(to_json(as_json(self.constraints, "constraints")))
        return self

    @property
    def quorum(self) -> int:
        return self.min_sources or DEFAULT_QUORUM

    def but(self, **changes: Any) -> "Policy":
        return Policy.of(**self.model_dump() | changes)


@lru_cache(maxsize=1024)
def _check_constraints(document: str) -> None:
    check_document(json.loads(document), "constraints")


def read_policies(path: str | Path) -> list[Policy]:
    """From a YAML or JSON file that holds one policy or a list of them."""
    document = read_document(path)
    entries = document if isinstance(document, list) else [document]
    if not all(isinstance(entry, dict) for entry in entries):
        raise Invalid(f"{path} must hold a policy's fields, such as min_sources: 3, or a list")
    try:
        return [Policy.of(**{str(k): v for k, v in entry.items()}) for entry in entries]
    except Invalid as error:
        raise Invalid(f"{path}: {error}", error.field) from None
