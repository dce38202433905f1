"""Measurers turn observations into outcomes, the same way every time."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Protocol

from trackrecord.errors import Invalid, shown
from trackrecord.record import Facts, Name, Record, Time
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.evidence import Pointer


class Observation(Record):
    """One thing seen of a case. `values` holds the rest of its row."""

    case_id: Name
    subject: Name | None = None
    at: Time | None = None
    values: dict[str, Any] = {}


@dataclass(frozen=True)
class Situation:
    """All that a measurer may look at. It never sees which source said what."""

    observations: Sequence[Observation]
    """Oldest first. Empty where nothing was seen of the case."""
    decided: Facts | None
    opened_at: datetime | None
    """The time of the case's first signal."""
    citations: Sequence[Pointer]
    """What the signals behind the decision cite."""
    is_valid: Callable[[Pointer], bool]
    comparison: Comparison
    read: Callable[[Any, str], Facts]
    """Gives the canonical facts of a truth, and takes the name by which to refuse one."""
    now: datetime

    def latest(self, column: str) -> Observation | None:
        """The last observation with a value in `column`."""
        filled = (o for o in reversed(self.observations) if o.values.get(column) is not None)
        return next(filled, None)


class Measurement(Record):
    """A measurer's finding, and when it became known: the truth, the decision's success, or scores alone."""

    truth: Any = None
    success: bool | None = None
    metrics: dict[str, float] = {}
    at: Time | None = None


class Measurer(Protocol):
    """Turns a situation into a measurement, always the same one, or into None while the outcome is pending.

    One that waits for its findings also has a `horizon`, the longest wait, which the store remembers.
    """

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str: ...

    def measure(self, situation: Situation) -> Measurement | None: ...


@dataclass(frozen=True)
class Truth:
    """Reads the truth from a column."""

    column: str = "truth"
    name: str = "truth"
    version: str = "1"

    def measure(self, situation: Situation) -> Measurement | None:
        if (seen := situation.latest(self.column)) is None:
            return None
        situation.read(truth := seen.values[self.column], self.column)
        return Measurement(truth=truth, at=seen.at)


@dataclass(frozen=True)
class Score:
    """Reads a score of the whole case from a column, and names it after that."""

    column: str
    name: str = "score"
    version: str = "1"

    def measure(self, situation: Situation) -> Measurement | None:
        if (seen := situation.latest(self.column)) is None:
            return None
        return Measurement.of(metrics={self.column: _number(seen, self.column)}, at=seen.at)


@dataclass(frozen=True)
class Threshold:
    """The decision succeeded if a metric, such as conversion or latency, is within limits."""

    column: str
    at_least: float | None = None
    at_most: float | None = None
    name: str = "threshold"
    version: str = "1"

    def __post_init__(self) -> None:
        if self.at_least is None and self.at_most is None:
            raise Invalid("a threshold needs at_least, at_most or both", "at_least")

    def measure(self, situation: Situation) -> Measurement | None:
        if (seen := situation.latest(self.column)) is None:
            return None
        value = _number(seen, self.column)
        low = self.at_least is not None and value < self.at_least
        high = self.at_most is not None and value > self.at_most
        return Measurement.of(success=not (low or high), metrics={self.column: value}, at=seen.at)


@dataclass(frozen=True)
class EventWindow:
    """Waits `window` from a case's first signal for an event, such as a chargeback.

    Each observation is one event. The truth is `if_event` as soon as one falls in the window, and
    `if_silent` once the window has closed without one. Leave both out to record only success,
    which silence then means. Give it all events so far: it takes a missing one for silence.
    """

    window: timedelta
    if_event: Any = None
    if_silent: Any = None
    name: str = "event-window"
    version: str = "1"

    def __post_init__(self) -> None:
        if (self.if_event is None) != (self.if_silent is None):
            raise Invalid("give both if_event and if_silent, or neither", "if_event")

    @property
    def horizon(self) -> timedelta:
        return self.window

    def measure(self, situation: Situation) -> Measurement | None:
        if (opens := situation.opened_at) is None:
            return None
        if any(seen.at is None for seen in situation.observations):
            raise Invalid("an event needs its time in the column at", "at")
        closes = opens + self.window
        times = (seen.at for seen in situation.observations if seen.at)
        first = min((t for t in times if opens <= t <= min(closes, situation.now)), default=None)
        if first is None and situation.now < closes:
            return None
        truth = self.if_silent if first is None else self.if_event
        return Measurement(
            truth=truth,
            success=first is None if truth is None else None,
            metrics={"event": float(first is not None)},
            at=first or closes,
        )


@dataclass(frozen=True)
class ValidCitations:
    """The decision succeeded if at least this share of its citations still pass the checks."""

    at_least: float = 1.0
    name: str = "valid-citations"
    version: str = "1"

    def measure(self, situation: Situation) -> Measurement | None:
        if not (situation.observations and situation.citations):
            return None
        share = sum(map(situation.is_valid, situation.citations)) / len(situation.citations)
        return Measurement(
            success=share >= self.at_least,
            metrics={"valid_citations": share, "citations": len(situation.citations)},
            at=situation.observations[-1].at,
        )


def _number(seen: Observation, column: str) -> float:
    """Read a number, also as `12%` or with a decimal comma, unless that could mark thousands, as in `1,234`."""
    text = str(seen.values[column]).strip()
    if not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}\s*%?", text):
        with suppress(ValueError):
            return float(text.removesuffix("%").replace(",", ".")) / (
                100 if text.endswith("%") else 1
            )
    raise Invalid(
        f"{column} {shown(text)} is not a number with one reading; write it as 1234.5", column
    )
