"""Tests for a change: with labels, of the decisions' own probabilities; without, of what sources say."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trackrecord.calibration.array_types import Array

_ODDS, _SLIPS = np.array([[0.25], [0.5], [2.0], [4.0]]), np.array([[0.08], [0.3]])
"""The changes that are looked for: multiples of the odds of an error,
and shares of cases that go wrong however sure they look."""
_ANYWHERE, _AT_A_SHIFT = 11.0, 4.5
"""The log-likelihood ratio that a run must reach, from any case and from one where a shift was seen."""
_SUSPICIOUS = 6.0
"""From this ratio, a rise is worth more audits, and a fall is believed after a change for the worse."""
_LEAST_EXPECTED = 0.01
"""Labels have errors of their own, so no decision is held to more."""
_WINDOWS, _LEAST_BEFORE, _MOST_BEFORE = (100, 400), 200, 2000
_CHANCE, _LEAST_DISTANCE = 1e-5, 0.1
_NEW_WINDOW, _NEW_BEFORE, _NEW_CHANCE = 60, 400, 1e-3


class Run(NamedTuple):
    start: int
    is_worse: bool
    is_certain: bool


def departure(
    errors: Array, expected: Array, shifts: Sequence[int], may_heal: bool = False
) -> Run | None:
    """Return the latest run of labels whose errors are far commoner or rarer than was `expected`.

    It is a CUSUM of likelihood ratios (Steiner et al., 2000). Each label is held against its own
    case's probability, so it needs no weights, however the cases were chosen for labelling.
    """
    if not len(errors):
        return None
    expected = expected.clip(_LEAST_EXPECTED, 1 - _LEAST_EXPECTED)
    changed = np.vstack(
        [_ODDS * expected / (1 + (_ODDS - 1) * expected), expected + _SLIPS * (1 - expected)]
    )
    gains = np.where(errors, np.log(changed / expected), np.log((1 - changed) / (1 - expected)))
    to_the_end = gains[:, ::-1].cumsum(axis=1)[:, ::-1]
    is_worse = np.asarray((changed > expected).all(axis=1))
    needed = np.full(gains.shape, _ANYWHERE)
    needed[~is_worse & may_heal] = _SUSPICIOUS
    needed[:, [place for place in shifts if place < len(errors)]] = _AT_A_SHIFT
    change, start = np.unravel_index((to_the_end - needed).argmax(), gains.shape)
    if to_the_end[change, start] >= needed[change, start]:
        return Run(int(start), bool(is_worse[change]), is_certain=True)
    rises = to_the_end[is_worse].max(axis=0)
    return (
        Run(int(rises.argmax()), is_worse=True, is_certain=False)
        if rises.max() >= _SUSPICIOUS
        else None
    )


def shift(values: Array, only_falls: bool = False) -> int | None:
    """Return the place from which the latest values are distributed unlike those before, by Kolmogorov's test."""
    from scipy.stats import ks_2samp

    for window in _WINDOWS:
        before, since = values[:-window][-_MOST_BEFORE:], values[-window:]
        if len(before) >= _LEAST_BEFORE:
            found = ks_2samp(since, before, "greater" if only_falls else "two-sided", "asymp")
            if found.pvalue < _CHANCE and found.statistic >= _LEAST_DISTANCE:
                return len(values) - window
    return None


def burst(is_new: Array) -> int | None:
    """Return the place of the first of the latest flags, if they have become much commoner."""
    from scipy.stats import hypergeom

    before, since = is_new[:-_NEW_WINDOW][-_NEW_BEFORE:], is_new[-_NEW_WINDOW:]
    if len(before) < _LEAST_BEFORE or not since.any():
        return None
    chance = hypergeom.sf(
        since.sum() - 1, len(before) + len(since), before.sum() + since.sum(), len(since)
    )
    return len(is_new) - len(since) + int(since.argmax()) if chance < _NEW_CHANCE else None
