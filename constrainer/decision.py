"""The audit record of a decision."""

from typing import Any, Literal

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
    """What it added to the scores of the values that it proposed, in log-odds."""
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


class Agreement(Record):
    """Every value proposed for one fact, the leading one first. More than one is a conflict."""

    fact: str
    candidates: tuple[Support, ...]
    agreed: bool
    """Whether the policy's number of distinct sources back the leading value."""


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


class Decision(Record):
    """What the constrainer made of a case's signals, with all that is needed to derive it again."""

    id: str
    case_id: str
    subject: str | None = None
    schema_id: str
    action: Literal["accept", "degrade", "escalate"]
    reason: str
    facts: Facts | None = None
    leading_facts: Facts | None = None
    probability: float | None = None
    """The calibrated chance that `leading` is right; null before any calibration."""
    consensus: float
    agreement: tuple[Agreement, ...] = ()
    attribution: tuple[Attribution, ...] = ()
    escalated_to: Literal["review", "tiebreaker", "reanalysis"] | None = None
    ask: tuple[str, ...] = ()
    """The sources that an escalation waits for."""
    audit: bool = False
    """Whether the case is in the audit sample, and so should be checked whatever the action."""
    review: Review | None = None
    limit: Limit | None = None
    last_accepted: Facts | None = None
    calibration: int | None = None
    policy: int = 0
    version: int
    """The store version that it read."""
    at: Time
    supersedes: str | None = None
    rules: int = 1
    """The version of the rules that made it, and by which it replays."""
    stored: bool = True
    """False for a preview, and for the safe default given while the store is unavailable."""

    @property
    def answer(self) -> Any:
        """What may be acted on: null on `escalate`."""
        return bare(self.facts, self.schema_id)

    @property
    def leading(self) -> Any:
        """The best-supported answer, whatever the action."""
        return bare(self.leading_facts, self.schema_id)

    @property
    def conflicts(self) -> tuple[Agreement, ...]:
        return tuple(fact for fact in self.agreement if len(fact.candidates) > 1)

    def explain(self) -> str:
        """The decision in words, for people. Never feed it to a model."""
        from trackrecord.constrainer.explanation import explain

        return explain(self)
