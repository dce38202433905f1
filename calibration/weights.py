"""The joint weights of one fact, and the sum by which they score a case's candidates.

A candidate's score is what its backers contribute, plus a lean toward its label. "None of these"
has a score too, and a softmax of all the scores gives the probabilities. `design.py` lays out the
same sum as a matrix, for fitting and for whole histories.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from trackrecord.record import Record

JOINT = "\t"
"""Joins the parts of a weight's key."""


class Term(NamedTuple):
    """A family of weights, one for each combination of `keys`, that multiply `value`."""

    name: str
    keys: tuple[str, ...]
    value: str
    width: float
    """The prior's standard deviation."""
    centre: float = 0.0
    """The prior's mean."""
    per_panel: bool = False
    """Whether the mean and the width are divided by the square root of the sources on a case."""


SIGNAL_TERMS = (
    Term("offset", (), "one", 1, centre=1, per_panel=True),
    Term("slope", (), "log_odds", 1, centre=1, per_panel=True),
    Term("source_offset", ("source",), "one", 1, per_panel=True),
    Term("source_slope", ("source",), "log_odds", 1, per_panel=True),
    Term("domain_offset", ("source", "domain"), "one", 0.2),
    Term("domain_slope", ("source", "domain"), "log_odds", 0.2),
    Term("label_offset", ("source", "label"), "one", 0.15),
    Term("niche_offset", ("source", "domain", "label"), "one", 0.1),
)
CANDIDATE_TERMS = (
    Term("label", ("label",), "one", 0.5),
    Term("label_in_domain", ("label", "domain"), "one", 0.3),
)
NONE_TERMS = (
    Term("none", (), "one", 3),
    Term("none_agreement", (), "top_share", 3),
    Term("none_confidence", (), "mean_log_odds", 0.5),
    Term("none_contested", (), "contested", 3),
    Term("none_in_domain", ("domain",), "one", 0.3),
)
_FAMILIES = {"signal": SIGNAL_TERMS, "candidate": CANDIDATE_TERMS, "none": NONE_TERMS}


class Standing(NamedTuple):
    """A candidate's score is the sum of `contributions` and `lean`."""

    contributions: dict[str, float]
    lean: float
    probability: float


class Weights(Record):
    """Fitted weights by term and key. One that is absent counts as 0."""

    up_to: int | None = None
    """Fitted for cases where at most this many sources answer; null for a usual panel."""
    terms: dict[str, dict[str, float]]
    exclusive: bool = True
    """Whether one candidate at most is right. If not, each is set against "none of these" alone."""

    def standings(
        self,
        candidates: Sequence[tuple[str, Sequence[str]]],
        chances: Mapping[str, float],
        domain: str | None,
    ) -> list[Standing]:
        """Score candidates, each a label and its sources in order, given each source's chance."""
        odds = {s: log_odds(chances[s]) for _, sources in candidates for s in sources}
        parts = [self._parts(label, sources, odds, domain or "") for label, sources in candidates]
        scores = [math.fsum(contributions.values()) + lean for contributions, lean in parts]
        whole = {
            "one": 1.0,
            "top_share": max(len(sources) for _, sources in candidates) / len(odds),
            "mean_log_odds": math.fsum(odds.values()) / len(odds),
            "contested": float(len(candidates) > 1),
        }
        none = self._totals("none", "", domain or "", "")
        scores.append(math.fsum(weight * whole[value] for value, weight in none.items()))
        sizes = [math.exp(score - max(scores)) for score in scores]
        total = math.fsum(sizes)
        shares = [size / (total if self.exclusive else size + sizes[-1]) for size in sizes[:-1]]
        return [Standing(*part, share) for part, share in zip(parts, shares, strict=True)]

    def _parts(
        self, label: str, sources: Sequence[str], odds: Mapping[str, float], domain: str
    ) -> tuple[dict[str, float], float]:
        lines = {source: self._totals("signal", source, domain, label) for source in sources}
        contributions = {s: line["one"] + line["log_odds"] * odds[s] for s, line in lines.items()}
        return contributions, self._totals("candidate", "", domain, label)["one"]

    @cached_property
    def _totals(self) -> Callable[[str, str, str, str], dict[str, float]]:
        """For a family of terms, the sum of the weights that multiply each value."""

        @lru_cache(maxsize=50_000)
        def totals(family: str, source: str, domain: str, label: str) -> dict[str, float]:
            names = {"source": source, "domain": domain, "label": label}
            sums: dict[str, float] = defaultdict(float)
            for term in _FAMILIES[family]:
                key = JOINT.join(names[part] for part in term.keys)
                sums[term.value] += self.terms.get(term.name, {}).get(key, 0.0)
            return sums

        return totals


def log_odds(chance: float) -> float:
    return math.log(chance / (1 - chance))
