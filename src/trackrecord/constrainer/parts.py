"""The parts of a decision's record."""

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
    draws: int = 1
    """Of several, `facts` is the commonest answer and `confidence` the share that gave it."""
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


class Review(Record):
    """A person's answer to an escalation."""

    reviewer: Name
    facts: Facts
    note: Text | None = None
    at: Time
    is_partial: bool = False
    """Whether it was given by field, and lacks some. It then counts only where the policy goes by field."""


class Limit(Record):
    """What an error bound asked of this decision. If it has no `threshold`, `reason` says why."""

    max_error: float
    threshold: float | None = None
    reason: str | None = None
    note: str | None = None
    """What the bound assumes."""
    stopped: bool = False
    """Whether there is no threshold because outcomes showed the bound broken."""


class MissLimit(Record):
    """What a bound on one class asked: that its `chance` be under the `threshold`, if there is one."""

    label: str
    max_miss: float
    threshold: float | None = None
    chance: float | None = None
    reason: str | None = None
    note: str | None = None
    stopped: bool = False
