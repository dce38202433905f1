"""The kinds of feedback: what each is about, and how it ranks. A new kind is added here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, ClassVar, NamedTuple

from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import Facts
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.signal import EPOCH, Signal, last_by, recency
from trackrecord.tasks.task import Task

REST_OF_THE_DAY = timedelta(days=1, microseconds=-1)
"""Feedback that gives only its date may be about anything up to so long after that midnight."""
SUCCESS = "success"
"""The name by which thumbs are a score of their whole case."""


class Judged(NamedTuple):
    """What is known of the case and subject that feedback is given on."""

    case_id: str
    subject: str | None
    task: Task
    comparison: Comparison
    signals: Sequence[Signal]
    outcomes: Sequence[Outcome]
    """In the order in which they were known, with each time that one was stated again."""
    shown: Callable[[datetime | None], Facts | None]
    """Returns the answer that was in force at a time."""
    now: datetime


@dataclass(frozen=True, kw_only=True)
class Feedback(ABC):
    """What someone reports of a case, before it is stored as an `Outcome`."""

    rank: ClassVar[int]
    """A case's outcome is its last of the highest rank."""
    statuses: ClassVar[Mapping[str, bool]]
    """How the log names what it says, each with whether that is good news."""

    subject: str | None = None
    measurer: str = "manual"
    measurer_version: str | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    at: datetime | None = None
    is_day: bool = False
    """Whether `at` is only a date."""

    @abstractmethod
    def outcome(self, judged: Judged) -> Outcome:
        """Return it as a record that names what it is about, or raise `Invalid`."""

    def _record(self, judged: Judged, **finding: Any) -> Outcome:
        names = "measurer", "measurer_version", "metrics", "at"
        given = {name: getattr(self, name) for name in names}
        return Outcome.of(
            id="new", case_id=judged.case_id, subject=judged.subject, **given, **finding
        )

    def _known_by(self, outcome: Outcome) -> datetime | None:
        return outcome.at + REST_OF_THE_DAY if outcome.at and self.is_day else outcome.at


@dataclass(frozen=True)
class Truth(Feedback):
    """The right answer. It grades every source."""

    rank = 2
    statuses: ClassVar = {"truth": True}

    answer: Any
    is_canonical: bool = False
    """Whether `answer` is already the facts that the task would read from it."""
    from_review: bool = False
    also_right: tuple[str, ...] = ()

    def outcome(self, judged: Judged) -> Outcome:
        facts = self.answer if self.is_canonical else judged.task.read(self.answer, "truth")
        new = self._record(
            judged, truth=facts, from_review=self.from_review, also_right=self.also_right
        )
        held = [outcome for outcome in judged.outcomes if outcome.truth]
        return _added_to(held[-1], new, judged.now) if held and judged.task.by_field else new


@dataclass(frozen=True)
class Thumb(Feedback):
    """Whether the answer that was shown succeeded. It grades only the sources that gave that answer."""

    rank = 1
    statuses: ClassVar = {"success": True, "failure": False}

    success: bool

    def outcome(self, judged: Judged) -> Outcome:
        new = self._record(judged, success=self.success)
        return new.model_copy(update={"decided": judged.shown(self._known_by(new))})


@dataclass(frozen=True)
class Grade(Feedback):
    """Whether one source's answer was right. It says nothing of the other sources."""

    rank = 0
    statuses: ClassVar = {"right": True, "wrong": False}

    source: str
    correct: bool
    source_version: str | None = None
    signal_id: str | None = None
    """The answer, if the grader names it. Otherwise it is the source's last by the grade's time."""

    @property
    def follows(self) -> str | None:
        """Return "source" or "version" for the answers that a dated grade goes on looking among, or else None.

        It keeps looking because an earlier answer may arrive late.
        """
        if self.signal_id or not self.at:
            return None
        return "version" if self.source_version else "source"

    def outcome(self, judged: Judged) -> Outcome:
        if not isinstance(self.correct, bool):
            raise Invalid(f"correct {shown(self.correct)} is neither True nor False", "correct")
        new = self._record(judged, source=self.source, correct=self.correct)
        signal_id = self.signal_id or (
            _last_answer(judged, self.source, self.source_version, self._known_by(new)).id
        )
        return new.model_copy(update={"signal_id": signal_id})


@dataclass(frozen=True)
class Score(Feedback):
    """The `metrics` alone: of one source's answer, or with no source of the whole case.

    It is no outcome of its case, and grades nothing unless a policy's `right_if` says so.
    """

    source: str | None = None
    source_version: str | None = None

    def outcome(self, judged: Judged) -> Outcome:
        new = self._record(judged, source=self.source)
        if self.source is None:
            if self.source_version:
                raise Invalid("a source_version needs its source", "source")
            return new
        answer = _last_answer(judged, self.source, self.source_version, self._known_by(new))
        return new.model_copy(update={"signal_id": answer.id})


RANKS = {status: kind.rank for kind in (Truth, Thumb, Grade) for status in kind.statuses}
"""By an outcome's status."""


def truth_or_thumb(truth: Any, success: bool | None, **common: Any) -> Feedback:
    """Return whichever of the two is given."""
    if (truth is None) == (success is None):
        raise Invalid("give either the truth or success=True/False")
    return Truth(truth, **common) if success is None else Thumb(success, **common)


def _last_answer(judged: Judged, source: str, version: str | None, at: datetime | None) -> Signal:
    """Return the source's last answer by `at`, or the commonest if it gave several draws."""
    own = [
        signal
        for signal in judged.signals
        if signal.source == source and version in (None, signal.source_version)
    ]
    if not own:
        who = shown(source) + (f" version {shown(version)}" if version else "")
        problem = f"{who} has not answered case {shown(judged.case_id)}"
        raise NotFound(f"{problem}; propose its answer first", "source")
    last = recency(last_by(own, at))
    given = (signal for signal in own if recency(signal) <= last)
    return judged.task.last_words(given, judged.comparison)[0][0]


def _added_to(held: Outcome, new: Outcome, now: datetime) -> Outcome:
    """Merge two truths. Each field has the value that was known last, whichever arrived first."""
    truth, at = dict(held.truth or {}), new.at or now
    times = {fact: held.field_times.get(fact, held.at or EPOCH) for fact in truth}
    for fact, value in (new.truth or {}).items():
        if at >= min(times.get(fact, at), now):
            truth[fact], times[fact] = value, at
    last = max(times.values())
    earlier = {fact: known for fact, known in times.items() if known < last}
    return new.model_copy(update={"truth": truth, "at": new.at and last, "field_times": earlier})
