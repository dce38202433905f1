"""A source's probability for each label: all of them, or only the likeliest few."""

import heapq
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from trackrecord.errors import Invalid, is_unicode, shown
from trackrecord.record import MAX_NAME
from trackrecord.signals.values.canonical import Answers, read_as
from trackrecord.signals.values.labels import label, without_unit

MAX_LABELS = 10_000
ROUNDING = 0.05
"""How far over 1 the probabilities may sum."""
MOST_WEIGHED = 50
"""Of one signal's labels, the likeliest so many are weighed. The rest count as none of these."""


class Distribution(NamedTuple):
    chances: dict[str, float]
    """By label."""
    likeliest: Any
    """As the source spelt it. A tie goes to the first label."""

    def of(self, answer: Any) -> float | None:
        return self.chances.get(label(answer))


def distribution(offered: Any, answers: Answers | None = None) -> Distribution:
    """Check and read probabilities by label, adding up the spellings of one label, or raise `Invalid`."""
    if not (isinstance(offered, Mapping) and 0 < len(offered) <= MAX_LABELS):
        raise _refusal(
            f"{shown(offered)} must map 1 to {MAX_LABELS:,} labels to their probabilities"
        )
    chances: dict[str, float] = {}
    spellings: dict[str, Any] = {}
    values = [read_as(answers, _label(key)) for key in offered]
    for (key, chance), value in zip(offered.items(), values, strict=True):
        if answers == "number" and (bare := without_unit(value))[1] and bare[0] in values:
            value = bare[0]
        spellings.setdefault(name := label(value), value)
        chances[name] = chances.get(name, 0) + _chance(key, chance)
    if (total := math.fsum(chances.values())) > 1 + ROUNDING:
        raise _refusal(
            f"sum to {total:g}, which is over 1; they must be of rival labels, from 0 to 1"
        )
    if not total:
        raise _refusal("are all 0; to abstain, propose nothing")
    chances = {name: min(chances[name], 1.0) for name in sorted(chances)}
    return Distribution(chances, spellings[max(chances, key=chances.__getitem__)])


def weighed(chances: Mapping[str, float]) -> dict[str, float]:
    if len(chances) <= MOST_WEIGHED:
        return dict(chances)
    return dict(
        heapq.nsmallest(MOST_WEIGHED, chances.items(), key=lambda pair: (-pair[1], pair[0]))
    )


def _label(key: Any) -> Any:
    key = key.item() if hasattr(key, "item") else key  # One of NumPy's.
    is_text = isinstance(key, str) and key.strip() and len(key) <= MAX_NAME and is_unicode(key)
    if not (is_text or isinstance(key, int) or (isinstance(key, float) and math.isfinite(key))):
        raise _refusal(
            f"have the label {shown(key)}; give a number or a text of 1 to {MAX_NAME} characters"
        )
    return key


def _chance(key: Any, chance: Any) -> float:
    if type(chance) is float and 0 <= chance <= 1:
        return chance
    if isinstance(chance, bool) or not isinstance(chance, Real) or chance != chance:
        raise _refusal(f"give {shown(key)} {shown(chance)}, which is not a number")
    if chance < 0:
        raise _refusal(
            f"give {shown(key)} {shown(chance)}, which is negative; if it is a log, pass its exp"
        )
    return float(str(min(chance, 2**53)))  # By its digits, so that a 32-bit 0.9 stays 0.9.


def _refusal(fault: str) -> Invalid:
    return Invalid(f"probabilities {fault}", "probabilities")
