"""The chance of each class, also of one that no source gave, and the answer of least expected cost."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from trackrecord.record import Record

Costs = Mapping[str, Mapping[str, float]]
"""What each answer costs, by the answer given and then the truth. An error that is not listed costs 1."""
OTHER = ""
"""Stands for every class that is not named."""
IMAGINED = 0.5
"""Each class counts as the truth of so many more cases than it was."""


class Classes(Record):
    """How often each label was the truth, of those that recur or that a policy names."""

    counts: dict[str, int] = {}
    rare: int = 0
    """The cases whose truth was any other label."""
    scored: tuple[str, ...] = ()
    """The classes whose probability is kept for each held-out case."""

    def chances(self, found: Mapping[str, float], named: Collection[str]) -> dict[str, float]:
        """Return the candidates' probabilities, with "none of these" shared among the other classes by count.

        `named` labels that have no count are taken to be the rare ones.
        """
        unknown = [name for name in named if name not in self.counts and name not in found]
        sizes = {name: n + IMAGINED for name, n in self.counts.items() if name not in found}
        sizes |= {name: self.rare / len(unknown) + IMAGINED for name in unknown}
        total = math.fsum(sizes.values()) + (0 if unknown else self.rare)
        rest = max(0.0, 1 - math.fsum(found.values()))
        return {**found, **{name: rest * size / total for name, size in sizes.items()}}


class Priced(NamedTuple):
    label: str
    parts: dict[str, float]
    """By truth, its chance times what this answer then costs."""

    @property
    def cost(self) -> float:
        return round(math.fsum(self.parts.values()), 10)


def named_in(costs: Costs) -> set[str]:
    return {*costs, *(truth for row in costs.values() for truth in row)}


def cost_of(answer: str, truth: str, costs: Costs) -> float:
    return costs.get(answer, {}).get(truth, float(answer != truth))


def by_cost(chances: Mapping[str, float], costs: Costs) -> list[Priced]:
    """Price the answers that `costs` names and the likeliest other one: cheapest first, in a tie the likelier."""
    unnamed = [name for name in chances if name not in costs]
    answers = [*costs, *sorted(unnamed, key=lambda name: (-chances[name], name))[:1]]
    priced = [Priced(answer, _parts(answer, chances, costs.get(answer, {}))) for answer in answers]
    return sorted(priced, key=lambda own: (own.cost, -chances.get(own.label, 0), own.label))


def _parts(answer: str, chances: Mapping[str, float], row: Mapping[str, float]) -> dict[str, float]:
    unlisted = 1 - math.fsum(chances.get(truth, 0) for truth in sorted({answer, *row}))
    parts = {truth: chances.get(truth, 0) * cost for truth, cost in sorted(row.items())}
    return parts | {OTHER: max(0.0, unlisted)}
