"""The parts of a decision's record."""

import math
from collections.abc import Set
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


class Support(Record):
    """One value, and the `sources` that gave it. Its score is the sum of `contributions`, `listed` and `lean`."""

    value: Any
    sources: tuple[str, ...]
    contributions: tuple[float, ...] = ()
    listed: dict[str, float] = {}
    """By source, what its probabilities add."""
    lean: float | None = None
    """What history says of this value, whoever proposes it."""
    probability: float | None = None

    @property
    def votes(self) -> float:
        """Where it has no probability: its sources, each at its weight if it has one."""
        return round(math.fsum(self.contributions), 6) if self.contributions else len(self.sources)


class Agreement(Record):
    """Every value proposed or listed for one fact, the leading one first."""

    fact: str
    candidates: tuple[Support, ...]
    agreed: bool
    """Whether the policy's number of distinct sources back the leading value."""
    exclusive: bool = True
    """False where several values can be right, so that their probabilities may sum past 1."""

    @property
    def is_conflict(self) -> bool:
        return sum(bool(candidate.sources) for candidate in self.candidates) > 1

    def known_to(self, sources: Set[str]) -> "Agreement":
        """With the leading value, and without the rivals that only other sources gave."""
        rivals = (c for c in self.candidates[1:] if not c.sources or sources & {*c.sources})
        return self.model_copy(update={"candidates": (*self.candidates[:1], *rivals)})


class Price(Record):
    """What giving one answer is expected to cost."""

    value: Any
    probability: float
    expected_cost: float
    parts: dict[str, float]
    """Its terms: by truth, the chance times the cost. An empty name stands for any other error."""


class Review(Record):
    """A person's answer to an escalation."""

    reviewer: Name
    facts: Facts
    note: Text | None = None
    at: Time
    is_partial: bool = False
    """Whether it was given by field, and lacks some. It then counts only where the policy goes by field."""


class Limit(Record):
    """What an error bound asked of this decision. With no `threshold`, `reason` says why not."""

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
