"""An edge, as it stands at one version."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from trackrecord.record import Name, Probability, Record, Time
from trackrecord.signals.evidence import Pointer


class Voice(Record):
    """One agent's latest word for an edge, or against it."""

    agent: Name
    task: Name
    at: Time
    confidence: Probability | None = None
    evidence: tuple[Pointer, ...] = Field((), max_length=100)
    case_id: str | None = None
    decision_id: str | None = None
    """The accepted decision whose action this was."""


class Edge(Record):
    subject: Name
    edge_type: Name
    object: Name
    status: Literal["active", "quarantined", "retired"] = "retired"
    supporters: tuple[Voice, ...] = ()
    deniers: tuple[Voice, ...] = ()
    reason: str = ""
    """Why it last changed."""
    quarantined_at: Time | None = None
    escalated: bool = False
    version: int = 0
    """The store version of that change."""

    @property
    def owner(self) -> str | None:
        """Return the agent that has supported the edge longest, or None."""
        return self.supporters[0].agent if self.supporters else None

    @property
    def is_live(self) -> bool:
        return self.status != "retired"

    @property
    def triple(self) -> tuple[str, str, str]:
        return self.subject, self.edge_type, self.object

    @property
    def asserted_at(self) -> datetime:
        return max(voice.at for voice in self.supporters)

    def but(self, **changes: Any) -> "Edge":
        return self.model_copy(update=changes)

    def made(self, status: str, reason: str, now: datetime | None = None) -> "Edge":
        if status == "quarantined":
            return self.but(status=status, reason=reason, quarantined_at=self.quarantined_at or now)
        return self.but(status=status, reason=reason, quarantined_at=None, escalated=False)


class Reading(Record):
    """What the graph holds true. Only a `known` reading has objects."""

    status: Literal["known", "contested", "unknown"]
    objects: list[str]
    edges: tuple[Edge, ...] = ()
    version: int


def reading(edges: list[Edge], version: int) -> Reading:
    """Return what one subject's edges of one type say. One edge in quarantine makes the whole answer contested."""
    if any(edge.status == "quarantined" for edge in edges):
        return Reading(status="contested", objects=[], version=version)
    active = sorted(
        (edge for edge in edges if edge.status == "active"), key=lambda edge: edge.object
    )
    objects = [edge.object for edge in active]
    return Reading(
        status="known" if active else "unknown",
        objects=objects,
        edges=tuple(active),
        version=version,
    )
