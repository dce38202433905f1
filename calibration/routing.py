"""Whom to ask next about a case. Live consensus and backtests ask the same `Router`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from pydantic import Field, PositiveInt

from trackrecord.record import Probability, Record, in_sample


class Asking(NamedTuple):
    """How far the asking about one case has come."""

    case_id: str
    ranked: Sequence[str]
    """The sources that can be asked, the most accurate in the case's domain first."""
    cost: Callable[[str], float]
    waves: Sequence[Sequence[str]] = ()
    """What the router has named so far."""
    probability: float | None = None
    """Of the leading answer so far. None while there is none that could be accepted."""
    needs_everyone: bool = False
    """Whether a decision cannot rest on fewer than all the sources."""

    def after(self, wave: Sequence[str], probability: float | None) -> "Asking":
        waves = (*self.waves, wave)
        return Asking(self.case_id, self.ranked, self.cost, waves, probability, self.needs_everyone)


class Router(Protocol):
    def asks_memory_first(self, case_id: str) -> bool:
        """Whether the case's precedents are heard before any source."""

    def next_sources(self, asking: Asking) -> Sequence[str]:
        """Return the sources to ask now, or none once it is time to decide."""


class Waves(Record):
    """Ask `sizes[0]` sources, then `sizes[1]` more while unsure, and so on.

    A share of cases, `explore`, asks every source, so that each keeps earning a record.
    """

    sizes: tuple[PositiveInt, ...] = Field((2, 1, 2), min_length=1)
    sure_at: Probability = 0.6
    explore: Probability = 0.02
    exhaust: bool = False
    """Repeat the last size until no source is left, instead of stopping."""
    cheapest_first: bool = False
    """Ask by rising cost, and only among equals the most accurate first."""
    memory_first: bool = True
    """Where precedents are on, ask no source if the precedent alone is accepted and sure."""
    memory_sure_at: Probability = 0.9
    """How sure that is, where no error bound says."""

    def asks_memory_first(self, case_id: str) -> bool:
        return self.memory_first and not self._explores(case_id)

    def next_sources(self, asking: Asking) -> Sequence[str]:
        done = len(asking.waves)
        sure_at = self.sure_at if done else self.memory_sure_at
        is_sure = asking.probability is not None and asking.probability >= sure_at
        if is_sure or (done >= len(self.sizes) and not self.exhaust):
            return ()
        if not done and (asking.needs_everyone or self._explores(asking.case_id)):
            size = len(asking.ranked)
        else:
            size = self.sizes[min(done, len(self.sizes) - 1)]
        order = sorted(asking.ranked, key=asking.cost) if self.cheapest_first else asking.ranked
        asked = sum(map(len, asking.waves))
        return order[asked : asked + size]

    def _explores(self, case_id: str) -> bool:
        return self.explore > 0 and in_sample("explore", case_id, self.explore)
