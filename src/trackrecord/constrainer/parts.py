"""The parts of a decision's record."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from trackrecord.calibration.plans.plan import Wave
from trackrecord.record import Facts, Name, Probability, Record, Text, Time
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


class Offer(Record):
    """What an error bound asks of the cases that follow one plan."""

    limit: Limit
    is_poor: bool = False
    """Whether it accepts far less than asking every source does."""


class Route(Record):
    """Whom a case was asked of, and why."""

    why: Literal["plan", "exploring", "no_plan"]
    reason: Text
    """For people: the plan's name, or why every source was asked."""
    sources: tuple[Name, ...] = Field(max_length=1000)
    """Those that could be asked. With no plan, all of them were."""
    always: tuple[Name, ...] = Field((), max_length=1000)
    """Those that the plan asks whatever the answers."""
    chance: Probability = 1.0
    """The probability with which the case was to ask every source."""
    calibration: int | None = None
    plan: NonNegativeInt | None = None
    """The plan's place among those of the calibration."""
    with_memory: bool = False
    waves: tuple[Wave, ...] = ()
    """Under a plan, who was asked in turn, each with the probability until then."""
