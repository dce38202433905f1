"""The joint weights of one fact, and the sum by which they score a case's candidates.

A candidate's score is what its supporters contribute, what the sources' listed probabilities add, and
a lean toward its label. "None of these"
has a score too, and a softmax of all the scores gives the probabilities. `design.py` lays out the
same sum as a matrix, for fitting and for whole histories.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from trackrecord.record import Record
from trackrecord.signals.values.sentences import Overlaps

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


VERSION_OFFSET = Term("version_offset", ("source", "source_version"), "one", 0.4)
"""For a source of several versions. A slope that steepens their curves would also push them apart."""
SIGNAL_TERMS = (
    Term("offset", (), "one", 1, centre=1, per_panel=True),
    Term("slope", (), "log_odds", 1, centre=1, per_panel=True),
    Term("source_offset", ("source",), "one", 1, per_panel=True),
    Term("source_slope", ("source",), "log_odds", 1, per_panel=True),
    VERSION_OFFSET,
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
LIST_TERMS = (
    Term("chance", (), "chance", 1),
    Term("magnitude", (), "magnitude", 1, centre=0.5, per_panel=True),
    Term("source_chance", ("source",), "chance", 1),
    Term("source_magnitude", ("source",), "magnitude", 1, per_panel=True),
    Term("label_chance", ("source", "label"), "chance", 1),
    Term("confusion", ("source", "said", "label"), "top_chance", 2),
)
"""For each label that a source lists. `confusion` is what its saying one label tells of another."""
OVERLAP_TERMS = (
    *(Term(value, (), value, 3) for value in ("backed", "backing")),
    Term("alike", (), "alike", 3, centre=3),
    *(Term(f"other_{value}", ("other",), value, 3) for value in ("backed", "backing", "alike")),
    *(
        Term(f"pair_{value}", ("source", "other"), value, 1.5)
        for value in ("backed", "backing", "alike")
    ),
)
"""For free text, averaged over the other sources: how much of an answer is `backed` by another's, how
much of that one it is `backing`, and the greater of the two."""
UNBACKED = Term("unbacked", (), "unbacked", 3, centre=-1)
NONE_LISTED = Term("none_listed", (), "listing", 3, centre=-1)
_FAMILIES = {
    "signal": SIGNAL_TERMS,
    "list": LIST_TERMS,
    "overlap": OVERLAP_TERMS,
    "candidate": (*CANDIDATE_TERMS, UNBACKED),
    "none": (*NONE_TERMS, NONE_LISTED),
}
SLIGHT, MAGNITUDE_SCALE = 1e-4, 4
"""A probability's `magnitude` is its log, shifted so that 0, or not being listed, adds nothing."""


class ClassProbabilities(NamedTuple):
    """A source's answer, and its probabilities."""

    said: str
    chances: Mapping[str, float]


class Standing(NamedTuple):
    """A candidate's probability, and the parts that sum to its score: `contributions`, `listed` and `lean`."""

    contributions: dict[str, float]
    listed: dict[str, float]
    lean: float
    probability: float


class Weights(Record):
    """Fitted weights by term and key. One that is absent counts as 0."""

    up_to: int | None = None
    """The most sources on the cases that it was fitted for; None for a usual panel."""
    terms: dict[str, dict[str, float]]
    exclusive: bool = True
    """Whether one candidate at most is right. If not, each is set against "none of these" alone."""

    @property
    def reads_lists(self) -> bool:
        """Whether any signal that it was fitted to had probabilities."""
        return LIST_TERMS[0].name in self.terms

    @property
    def reads_overlaps(self) -> bool:
        """Whether it was fitted to free text, where sources that give the very same answer count as their mean."""
        return OVERLAP_TERMS[0].name in self.terms

    def standings(
        self,
        candidates: Sequence[tuple[str, Sequence[str]]],
        chances: Mapping[str, float],
        domain: str | None,
        lists: Mapping[str, ClassProbabilities] | None = None,
        versions: Mapping[str, str] | None = None,
        overlaps: Overlaps | None = None,
    ) -> list[Standing]:
        """Score candidates, each a label and its sources in order, given each source's chance."""
        odds = {s: log_odds(chances[s]) for _, sources in candidates for s in sources}
        listed = self._listed(lists or {})
        parts = [
            (
                self._backing(label, sources, odds, domain or "", versions or {}),
                listed[label],
                self._lean(label, sources, domain or ""),
            )
            for label, sources in candidates
        ]
        if overlaps and self.reads_overlaps:
            parts = [(self._borne_out(backing, overlaps), *rest) for backing, *rest in parts]  # type: ignore[misc]
        scores = [
            math.fsum([*backing.values(), *own.values()]) + lean for backing, own, lean in parts
        ]
        whole = {
            "one": 1.0,
            "top_share": max(len(sources) for _, sources in candidates) / len(odds),
            "mean_log_odds": math.fsum(odds.values()) / len(odds),
            "contested": float(sum(bool(sources) for _, sources in candidates) > 1),
            "listing": len(lists or ()) / len(odds),
        }
        none = self._totals("none", "", domain or "", "")
        scores.append(math.fsum(weight * whole[value] for value, weight in none.items()))
        top = max(scores)
        sizes = [math.exp(score - top) for score in scores]
        total = math.fsum(sizes)
        shares = [size / (total if self.exclusive else size + sizes[-1]) for size in sizes[:-1]]
        return [Standing(*part, share) for part, share in zip(parts, shares, strict=True)]

    def _backing(
        self,
        label: str,
        sources: Sequence[str],
        odds: Mapping[str, float],
        domain: str,
        versions: Mapping[str, str],
    ) -> dict[str, float]:
        lines = {
            source: self._totals("signal", source, domain, label, version=versions.get(source, ""))
            for source in sources
        }
        return {s: line["one"] + line["log_odds"] * odds[s] for s, line in lines.items()}

    def _borne_out(self, backing: Mapping[str, float], overlaps: Overlaps) -> dict[str, float]:
        """Add to what each source of one sentence contributes its overlaps with the other sources."""
        found = {}
        for source, part in backing.items():
            for other, backed in overlaps[source].items():
                line, backs = (
                    self._totals("overlap", source, "", "", other),
                    overlaps[other][source],
                )
                total = line["backed"] * backed + line["backing"] * backs
                part += (total + line["alike"] * max(backed, backs)) / len(overlaps[source])
            found[source] = part / len(backing)
        return found

    def _lean(self, label: str, sources: Sequence[str], domain: str) -> float:
        line = self._totals("candidate", "", domain, label)
        return line["one"] if sources else line["one"] + line["unbacked"]

    def _listed(self, lists: Mapping[str, ClassProbabilities]) -> dict[str, dict[str, float]]:
        """Return what the sources' listed probabilities add to each score, by label and source."""
        parts: dict[str, dict[str, float]] = defaultdict(dict)
        for source, (said, chances) in lists.items():
            top = max(chances.values())
            for label, chance in chances.items():
                line = self._totals("list", source, "", label, said)
                magnitude = math.log1p(chance / SLIGHT) / MAGNITUDE_SCALE
                parts[label][source] = (
                    line["chance"] * chance
                    + line["magnitude"] * magnitude
                    + line["top_chance"] * top
                )
        return parts

    @cached_property
    def _totals(self) -> Callable[..., dict[str, float]]:
        """Return a cached function that sums, for a family of terms, the weights that multiply each value."""

        @lru_cache(maxsize=50_000)
        def totals(
            family: str, source: str, domain: str, label: str, said: str = "", version: str = ""
        ) -> dict[str, float]:
            names = {"source": source, "domain": domain, "label": label, "said": said}
            names |= {"source_version": version, "other": said}
            sums: dict[str, float] = defaultdict(float)
            for term in _FAMILIES[family]:
                key = JOINT.join(names[part] for part in term.keys)
                sums[term.value] += self.terms.get(term.name, {}).get(key, 0.0)
            return sums

        return totals


def log_odds(chance: float) -> float:
    return math.log(chance / (1 - chance))
