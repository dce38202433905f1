"""The parts of a decision's record."""

import math
from typing import Any

from trackrecord.record import Facts, Name, Record, Text, Time
from trackrecord.signals.signal import bare


class Attribution(Record):
    """One source's part in a decision."""

    source: str
    source_version: str | None = None
    signal_id: str
    schema_id: str
    facts: Facts
    confidence: float | None = None
    calibrated: float | None = None
    contribution: float | None = None
    """What it added to the scores of the values that it proposed: log-odds, or unverified votes."""
    agreed: bool = False
    excluded: str | None = None
    """Why it was left out, if it was."""
    stale: bool = False

    @property
    def answer(self) -> Any:
        return bare(self.facts, self.schema_id)


class Support(Record):
    """One proposed value. Its score is the sum of `contributions` and `lean`."""

    value: Any
    sources: tuple[str, ...]
    contributions: tuple[float, ...] = ()
    lean: float | None = None
    """What history says of this value, whoever proposes it."""
    probability: float | None = None

    @property
    def votes(self) -> float:
        """Where it has no probability: its sources, each at its weight if it has one."""
        return round(math.fsum(self.contributions), 6) if self.contributions else len(self.sources)


class Agreement(Record):
    """Every value proposed for one fact, the leading one first. More than one is a conflict."""

    fact: str
    candidates: tuple[Support, ...]
    agreed: bool
    """Whether the policy's number of distinct sources back the leading value."""
    exclusive: bool = True
    """False where several values can be right, so that their probabilities may sum past 1."""


class Review(Record):
    """A person's answer to an escalation."""

    reviewer: Name
    facts: Facts
    note: Text | None = None
    at: Time


class Limit(Record):
    """What an error bound asked of this decision. With no `threshold`, `reason` says why not."""

    max_error: float
    threshold: float | None = None
    reason: str | None = None
    note: str | None = None
    """What the bound assumes."""
    stopped: bool = False
    """Whether there is no threshold because outcomes showed the bound broken."""
