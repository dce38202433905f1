"""What edges there may be, who may write them, and how their conflicts end."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from trackrecord.errors import NotFound, shown
from trackrecord.record import Name, Record, Time

Period = Annotated[timedelta, Field(gt=timedelta(0))]


class Writer(Record):
    agent: Name
    task: Name


class EdgeType(Record):
    name: Name
    subject: Name
    object: Name
    writers: tuple[Writer, ...]
    cardinality: Literal["one-to-one", "one-to-many", "many-to-one", "many-to-many"]
    conflict_policy: Literal["last-write-wins-with-timestamp", "confidence-weighted", "quarantine"]

    arbiter: Name | None = None
    """An agent that may settle a quarantine. People and measurers always may."""
    settle_by: Literal["escalation", "latest", "most-supported"] = "escalation"
    """What ends a quarantine that is overdue. Where a rule finds a tie, it escalates."""
    reconcile_after: Period = timedelta(hours=1)
    blocked_reads: PositiveInt = 10
    max_age: Period | None = None
    """Reconciliation retires an edge that nobody has asserted for this long."""

    @property
    def one_object(self) -> bool:
        """Whether a subject may have only one object."""
        return self.cardinality.endswith("one")

    @property
    def one_subject(self) -> bool:
        return self.cardinality.startswith("one")


class GraphSchema(Record):
    edge_types: tuple[EdgeType, ...] = Field((), max_length=1000)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({edge_type.name for edge_type in self.edge_types}) < len(self.edge_types):
            raise ValueError("two edge types have one name")
        return self

    def edge_type(self, name: str) -> EdgeType:
        for edge_type in self.edge_types:
            if edge_type.name == name:
                return edge_type
        known = shown([edge_type.name for edge_type in self.edge_types])
        raise NotFound(
            f"edge type {shown(name)} is not one of {known}; define it first", "edge_type"
        )


class Grant(Record):
    """Lets one more agent and task write a type of edge, for a while."""

    number: int
    edge_type: Name
    agent: Name
    task: Name
    by: Name
    expires_at: Time
    revoked_by: Name | None = None

    def allows(self, edge_type: str, writer: Writer, now: datetime) -> bool:
        named = (self.edge_type, self.agent, self.task) == (edge_type, writer.agent, writer.task)
        return named and self.revoked_by is None and now < self.expires_at
