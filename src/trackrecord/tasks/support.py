"""The values that were proposed for a fact, and what speaks for each."""

import math
from collections.abc import Set
from typing import Any

from trackrecord.calibration.quantities.forecast import Forecast
from trackrecord.record import Record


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
    overlaps: dict[str, float] = {}
    """Of a sentence, the share of its words that each other source's answer has too."""

    @property
    def votes(self) -> float:
        """The number of its sources, or the sum of their weights if they have any. It stands in for a probability."""
        return round(math.fsum(self.contributions), 6) if self.contributions else len(self.sources)


class Agreement(Record):
    """Every value proposed or listed for one fact, the leading one first."""

    fact: str
    candidates: tuple[Support, ...]
    agreed: bool
    """Whether the policy's number of distinct sources back the leading value."""
    exclusive: bool = True
    """False where several values can be right, so that their probabilities may sum past 1."""
    forecast: Forecast | None = None
    """Of a quantity. Its point is the leading value."""

    @property
    def is_conflict(self) -> bool:
        return sum(bool(candidate.sources) for candidate in self.candidates) > 1 or bool(
            self.forecast and self.candidates[1:]
        )

    def known_to(self, sources: Set[str]) -> "Agreement":
        """Return a copy that keeps the leading value, without the rivals that only other sources gave."""
        rivals = (c for c in self.candidates[1:] if not c.sources or sources & {*c.sources})
        forecast = self.forecast and self.forecast.known_to(sources)
        return self.model_copy(
            update={"candidates": (*self.candidates[:1], *rivals), "forecast": forecast}
        )


class Price(Record):
    """What giving one answer is expected to cost."""

    value: Any
    probability: float
    expected_cost: float
    parts: dict[str, float]
    """Its terms: by truth, the chance times the cost. An empty name stands for any other error."""
