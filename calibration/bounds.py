"""The lowest probability from which decisions keep an error bound, by Learn then Test.

Thresholds are tested from strict to lenient with an exact binomial test, and testing stops at the
first failure, which spends the allowed risk once (Angelopoulos et al., 2021).
"""

import math

import numpy as np
import polars as pl

from trackrecord.calibration.scores import Array
from trackrecord.record import Record

AUDIT = "audit"
_FIRST_COVERAGE = 0.15
_ERRORS_AFFORDED = 2
"""The first test takes enough cases to pass with this many errors, where there are so many."""
_AMPLE_ROOM = 4.0
"""It takes more cases until the errors that their probabilities predict lie this many standard
deviations under the bound, or as far as they get. One unlucky first test would end the sequence."""
_STEPS = 100


class Bound(Record):
    """What was certified for one group of cases. With no `threshold`, `reason` says why."""

    domain: str | None = None
    max_error: float
    threshold: float | None = None
    cases: int
    accepted: int = 0
    errors: int = 0
    reason: str | None = None
    outcomes_needed: int | None = None
    note: str | None = None
    """What it assumes, or advises."""


def with_errors(cases: pl.DataFrame) -> pl.DataFrame:
    """Wrong answers often resolve later than right ones, so a case that is `unknown` is an `error`."""
    return cases.with_columns(
        error=~pl.col("correct").fill_null(False), unknown=pl.col("correct").is_null()
    )


def certify(cases: pl.DataFrame, max_error: float, risk: float, domain: str | None = None) -> Bound:
    """From cases `with_errors`. `risk` is the allowed chance that the bound does not hold."""
    cases = cases.sort("probability", descending=True)
    p = cases["probability"].to_numpy()
    errors = np.cumsum(cases["error"].to_numpy().astype(int))
    bound = Bound(domain=domain, max_error=max_error, cases=len(cases))
    sizes = _sizes(p, max_error, risk)
    for n in sizes:
        if not _passes(errors[n - 1], n, max_error, risk):
            break
        found = {"threshold": float(p[n - 1]), "accepted": n, "errors": int(errors[n - 1])}
        bound = bound.model_copy(update=found)
    if bound.threshold is not None:
        return bound
    reason, needed = _shortfall(cases.head(sizes[0] if sizes else len(cases)), bound, risk)
    return bound.model_copy(update={"reason": reason, "outcomes_needed": needed})


def _sizes(p: Array, max_error: float, risk: float) -> list[int]:
    """How many cases each tested threshold accepts. Outcomes play no part in the choice."""
    if len(p) < least_cases(0, max_error, risk):
        return []
    first = max(least_cases(_ERRORS_AFFORDED, max_error, risk), _FIRST_COVERAGE * len(p))
    sizes = np.arange(min(int(first), len(p)), len(p) + 1)
    room = np.cumsum(max_error - (1 - p))[sizes - 1] / np.sqrt(sizes * max_error * (1 - max_error))
    start = sizes[np.argmax(np.minimum(room, _AMPLE_ROOM))]
    wanted = np.linspace(start, len(p), _STEPS).astype(int)
    # A threshold takes all the cases that tie with it.
    return list(map(int, np.unique(np.searchsorted(-p, -p[wanted - 1], side="right"))))


def _passes(errors: float, n: int, max_error: float, risk: float) -> bool:
    from scipy.special import bdtr

    return bool(bdtr(math.floor(errors), n, max_error) <= risk)


def least_cases(errors: int, max_error: float, risk: float) -> int:
    from scipy.special import bdtrin

    return math.ceil(float(bdtrin(errors, risk, max_error)))


def _shortfall(surest: pl.DataFrame, bound: Bound, risk: float) -> tuple[str, int | None]:
    """Why the first test failed, and about how many more outcomes would pass it."""
    n, errors, unknown = len(surest), int(surest["error"].sum()), int(surest["unknown"].sum())
    seen = f"{errors:,} of the {n:,} surest matured cases count as errors"
    if unknown and _passes(errors - unknown, n, bound.max_error, risk):
        remedy = "record their outcomes, or set a longer horizon or an audit share"
        return f"{seen}, {unknown:,} of them for want of an outcome; {remedy}", unknown
    least = least_cases(0, bound.max_error, risk)
    if n < least:
        more = least - n
        start = f"{n:,} matured cases are too few to certify {bound.max_error * 100:g}%"
        return f"{start}; at least {more:,} more outcomes are needed, more if any are wrong", more
    for growth in np.geomspace(1.05, 1000, 150):
        if _passes(errors * growth, int(n * growth), bound.max_error, risk):
            more = math.ceil(bound.cases * (growth - 1))
            return f"{seen}; at that rate about {more:,} more outcomes are needed", more
    pending = f", {unknown:,} of them for want of an outcome" if unknown else ""
    remedy = "more outcomes at that rate would not help; raise the bound or add a better source"
    return f"{seen} ({errors / n:.1%}){pending}; {remedy}", None
