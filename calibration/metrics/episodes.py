"""Finds the stretches of a stream of errors whose rate differs from the rest."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from trackrecord.calibration.array_types import Array

LEAST = 20
"""No tested stretch is shorter than this."""
_SHARES = {"worse": 0.6, "better": 0.1, "episode": 0.3}
"""How the allowed chance of a false alarm is spent."""
_RANGE = 7.35 / 2
"""The 95% point of the log-likelihood ratio for the place of a change (Siegmund, 1988)."""
_SECOND_CHANGE = 7.0
"""The log-likelihood that a second change must add."""


class Stretch(NamedTuple):
    """From `start` to `end`, which is the stream's own unless it is an episode."""

    change: Literal["worse", "better", "episode"]
    start: int
    end: int
    earliest: int
    latest: int
    """With `earliest`, the places for `start` that the errors do not rule out."""
    p_value: float
    baseline: int = 0
    """Where the stretch before it begins."""

    def moved(self, by: int) -> "Stretch":
        names = "start", "end", "earliest", "latest", "baseline"
        return self._replace(**{name: getattr(self, name) + by for name in names})


def stretches(errors: Array, level: float) -> Iterator[Stretch]:
    """Yield each episode that has ended, and then the last change that has lasted."""
    if len(errors) < 2 * LEAST or (p_value := _p_value(errors)) > level:
        return
    yield (found := _likeliest(errors, p_value))
    if found.change == "episode":
        before = (own for own in stretches(errors[: found.start], level) if own.change == "episode")
        yield from (
            *before,
            *(own.moved(found.end) for own in stretches(errors[found.end :], level)),
        )


def differs(errors: Array, inside: slice) -> float:
    """Return the chance of so many errors inside a stretch, at a steady rate."""
    from scipy.stats import hypergeom

    return float(
        hypergeom.sf(errors[inside].sum() - 1, len(errors), errors.sum(), len(errors[inside]))
    )


def _p_value(errors: Array) -> float:
    """Return that of the clearest stretch, by Fisher's exact test and Bonferroni's correction."""
    from scipy.stats import hypergeom

    n, total = len(errors), np.concatenate([[0], errors.cumsum()])
    near = (
        np.geomspace(LEAST, n // 2, 2 + int(np.log(n // 2 / LEAST) / np.log(1.5)))
        .round()
        .astype(int)
    )
    cuts = np.unique([*near, *(n - near)])
    inner = [
        (a, a + size)
        for size in near[near >= n / 200]
        for a in range(LEAST, n - size - LEAST, size // 3)
    ]
    spans = {
        "worse": [(cut, n) for cut in cuts],
        "better": [(0, cut) for cut in cuts],
        "episode": inner,
    }
    found = [1.0]
    for change, own in spans.items():
        if own:
            starts, ends = np.array(own).T
            wrong, sizes = total[ends] - total[starts], ends - starts
            # The exact test is slow, so it is given only the stretches that stand out most.
            top = np.argsort((sizes * total[-1] / n - wrong) / np.sqrt(sizes * (n - sizes)))[:5]
            least = hypergeom.logsf(wrong[top] - 1, n, total[-1], sizes[top]).min()
            found.append(float(np.exp(least)) * len(own) / _SHARES[change])
    return min(found)


def _likeliest(errors: Array, p_value: float) -> Stretch:
    n, total = len(errors), np.concatenate([[0], errors.cumsum()])

    def fit(start: Any, end: Any) -> Any:
        """Return the log-likelihood of one rate between two places."""
        from scipy.special import xlogy

        wrong, size = total[end] - total[start], np.maximum(end - start, 1)
        return xlogy(wrong, wrong / size) + xlogy(size - wrong, 1 - wrong / size)

    def likelihood(start: Any, end: Any) -> Any:
        return fit(0, start) + fit(start, end) + fit(end, n)

    def rate(start: int, end: int) -> float:
        return float(errors[start:end].mean())

    places = np.arange(1, n)
    start, end = int(places[likelihood(places, n).argmax()]), n
    grid = np.unique(np.linspace(1, n - 1, 200).astype(int))
    starts, ends = (grid[side] for side in np.triu_indices(len(grid), 1))
    first, last = (int(side[likelihood(starts, ends).argmax()]) for side in (starts, ends))
    first = int(places[: last - 1][likelihood(places[: last - 1], last).argmax()])
    last = int(places[first:][likelihood(first, places[first:]).argmax()])
    if likelihood(first, last) > likelihood(start, n) + _SECOND_CHANGE:
        # Of two changes, the later matters, unless it ended a rise.
        if rate(first, last) <= max(rate(0, first), rate(last, n)):
            return _likeliest(errors[first:], p_value).moved(first)
        start, end = first, last
    scores = likelihood(places[: end - 1], end)
    likely = places[: end - 1][scores >= scores.max() - _RANGE]
    change: Any = "episode" if end < n else "worse" if rate(start, n) > rate(0, start) else "better"
    return Stretch(change, start, end, int(likely[0]) - 1, int(likely[-1]), p_value)
