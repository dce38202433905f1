"""A `Plan`: whom to ask first, whom next given the answers so far, and when to stop. It is plain data."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from trackrecord.calibration.weights import Weights
from trackrecord.record import Record, to_json

Asked = frozenset[str]
PLAN, EVERYONE = "the plan", "every source"
LEAST_CASES = 400
"""A source is in no plan until so many cases that it answered have an outcome."""
UNANSWERED = -1.0
"""Stands for the probability while there is no answer."""


def name_of(asked: Iterable[str]) -> str:
    return to_json(sorted(asked))


class Branch(Record):
    """While the leading answer's probability is `under` this, and not under the branch before, `ask` these."""

    under: float
    ask: tuple[str, ...]


class Step(Record):
    """What follows once these sources have been `asked`. Past its last branch, or with none to ask, it stops."""

    asked: tuple[str, ...]
    branches: tuple[Branch, ...]


class Wave(Record):
    """Sources that were asked together, and the leading answer's probability before that."""

    sources: tuple[str, ...]
    probability: float | None = None


class Path(NamedTuple):
    """How far a case has come along a plan."""

    waves: tuple[Wave, ...]
    waiting: tuple[str, ...] = ()
    """The sources of the last wave that have neither answered nor failed. With none, the path has ended."""

    @property
    def asked(self) -> Asked:
        return frozenset(name for wave in self.waves for name in wave.sources)


class Plan(Record):
    """A tree of steps. Memory, if it is on, has been heard before the first."""

    name: str
    max_error: float | None
    """The bound that it was chosen for. With none, it was chosen for accuracy."""
    steps: tuple[Step, ...]
    is_poor: bool = False
    """Whether it is for accuracy, and yet right far less often than asking every source."""

    @cached_property
    def sets(self) -> set[Asked]:
        """Each set of sources that a case may have been asked of."""
        return {
            Asked(),
            *(Asked((*step.asked, *own.ask)) for step in self.steps for own in step.branches),
        }

    @property
    def sources(self) -> Asked:
        return Asked().union(*self.sets)

    @property
    def most_calls(self) -> int:
        return max(map(len, self.sets))

    @property
    def always(self) -> Asked:
        """The sources that every case is asked of, whatever memory or any source says."""
        first = self.branches(())
        return Asked(first[0].ask if first and first[0].under > 1 else ())

    def branches(self, asked: Iterable[str]) -> tuple[Branch, ...]:
        key = tuple(sorted(asked))
        return next((step.branches for step in self.steps if step.asked == key), ())

    def walk(self, heard: Collection[str], probability_of: Callable[[Asked], float | None]) -> Path:
        """Follow the plan as far as the sources that were `heard`, with an answer or a failure, allow."""
        path = Path(())
        while branches := self.branches(path.asked):
            probability = probability_of(path.asked)
            place = UNANSWERED if probability is None else probability
            if not (names := next((own.ask for own in branches if place < own.under), ())):
                break
            waves = *path.waves, Wave(sources=names, probability=probability)
            if (path := Path(waves, tuple(own for own in names if own not in heard))).waiting:
                break
        return path


class Plans(Record):
    """The plans that were learnt for one schema. Of those for one bound, the first that can be afforded is followed."""

    prices: dict[str, float]
    """Of the sources that answer now."""
    known: tuple[str, ...] = ()
    """Those, and the ones that may only be down."""
    members: tuple[str, ...] = ()
    """The versions of the sources that the plans were tested with."""
    on_trial: tuple[str, ...] = ()
    """The sources whose present version has too few outcomes to be in a plan."""
    options: tuple[Plan, ...] = ()
    weights: dict[str, dict[str, Weights]] = {}
    """For each set of sources that a plan reaches, by its `name_of`, the weights of each fact."""
