"""Whether a stream of decisions has broken its error bound, by a test that can be read at any time.

It bets that errors are commoner than the bound, as a confidence sequence does (Waudby-Smith and
Ramdas, 2024). While the bound holds the bets are unfavourable, so by Ville's inequality the wealth
ever reaches 1 / risk with a chance of at most that risk. A part of the stake enters at every
step, so that a long good run does not hide a later rise.
"""

from typing import NamedTuple

import numpy as np

from trackrecord.calibration.array_types import Array

RISK = 0.05
"""The chance that a bound which holds is ever called broken."""
_RISES = np.array([1.3, 2.0, 4.0, 12.0])
"""The odds of an error that are bet on, as multiples of the bound's."""
_EARLY = 50
"""The stake enters evenly over about so many steps, and then ever more slowly."""


class Evidence(NamedTuple):
    p_value: float
    run: slice
    """The stretch of the stream that speaks most against the bound, up to where it first sufficed."""


def evidence(
    errors: Array, max_error: float, stakes: Array | float = 1.0, risk: float = RISK
) -> Evidence:
    """Weigh the evidence that a stream of `errors` has broken `max_error`.

    `stakes`, from 0 to 1, undo a sample's unevenness. A decision with no label is no error: the
    wealth is then lower than it would be, so late and selected labels raise no false alarm.
    """
    if not errors.any() or max_error >= 1:
        return Evidence(1.0, slice(0, 0))
    bets = (_RISES - 1) / (1 - max_error + _RISES * max_error)
    gains = np.log1p(np.outer(bets, stakes * (errors - max_error)))
    grown = gains.cumsum(axis=1)
    entering = np.log(-np.diff(np.log(_EARLY) / np.log(np.arange(len(errors) + 1) + _EARLY)))
    entered = entering - (grown - gains)
    each = grown + np.logaddexp.accumulate(entered, axis=1)
    wealth = np.logaddexp.reduce(each, axis=0) - np.log(len(bets))
    end = int(np.argmax(np.minimum(wealth, -np.log(risk))))
    start = int(np.argmax(entered[each[:, end].argmax(), : end + 1]))
    return Evidence(float(min(1, np.exp(-wealth.max()))), slice(start, end + 1))


def labels_to_notice(max_error: float) -> float:
    """Return about how many labels this test needs where errors are twice the bound."""
    doubled = min(2 * max_error, (1 + max_error) / 2)
    gain = doubled * np.log(doubled / max_error) + (1 - doubled) * np.log(
        (1 - doubled) / (1 - max_error)
    )
    return float(np.log(_EARLY / RISK) / gain)
