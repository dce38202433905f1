"""The lowest probability from which decisions keep an error bound, by Learn then Test.

Thresholds are tested from strict to lenient with an exact binomial test, and testing stops at the
first failure, which spends the allowed risk once (Angelopoulos et al., 2021).
"""

import math
from typing import Literal

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.record import Record

_FIRST_COVERAGE = 0.15
_ERRORS_AFFORDED = 2
"""The first test takes enough cases to pass with this many errors, where there are so many."""
_AMPLE_ROOM = 4.0
"""It takes more cases until the errors that their probabilities predict lie this many standard
deviations under the bound, or as far as they get. One unlucky first test would end the sequence."""
_STEPS = 100


class Bound(Record):
    """What was certified for one group of cases. If it has no `threshold`, `reason` says why."""

    domain: str | None = None
    max_error: float
    threshold: float | None = None
    cases: int
    accepted: int = 0
    errors: int = 0
    unknown: int = 0
    """Of the `errors`, those that only lack an outcome."""
    reason: str | None = None
    outcomes_needed: int | None = None
    note: str | None = None
    """What it assumes, or advises."""
    stopped: bool = False
    """Whether there is no threshold because outcomes showed the bound broken."""
    unit: Literal["cases", "fields"] = "cases"
    """What `cases`, `accepted` and `errors` count."""


def with_errors(cases: pl.DataFrame) -> pl.DataFrame:
    """Add `error` and `unknown`. An unknown case is an error, as wrong answers often resolve later than right."""
    return cases.with_columns(
        error=~pl.col("correct").fill_null(False), unknown=pl.col("correct").is_null()
    )


def are_fields(cases: pl.DataFrame) -> bool:
    return "field_of" in cases.columns and bool(cases["field_of"].count())


def certify(cases: pl.DataFrame, max_error: float, risk: float, domain: str | None = None) -> Bound:
    """Find the lowest threshold that keeps the error rate within `max_error`.

    `cases` come from `with_errors`, with a `weight` and a `sparsity` if they are an uneven sample.
    Where the rows are fields, `field_of` tells their cases apart. `risk` is the allowed chance that
    the bound does not hold.
    """
    if "weight" not in cases.columns:
        cases = cases.with_columns(weight=1.0, sparsity=1.0)
    cases = cases.sort("probability", descending=True, maintain_order=True)
    p, totals = cases["probability"].to_numpy(), running_totals(cases)
    counted = totals.select("errors", "unknown")
    if are_fields(cases):
        # They count as if those of a case all failed together. A loss that is neither 0 nor 1 costs
        # the binomial test a factor of e (Bentkus, 2004).
        totals, risk = totals / cases.select(_fields_per_case()).to_series(), risk / math.e
    errors, worth = totals["errors"].to_numpy(), totals["worth"].to_numpy()
    bound = Bound(domain=domain, max_error=max_error, cases=np.count_nonzero(cases["weight"]))
    sizes = _sizes(p, totals, max_error, risk)
    for n in sizes:
        if not passes(errors[n - 1], worth[n - 1], max_error, risk):
            break
        counts = {name: round(count) for name, count in counted.row(n - 1, named=True).items()}
        bound = bound.model_copy(update={"threshold": float(p[n - 1]), "accepted": n, **counts})
    if bound.threshold is not None:
        return bound
    reason, needed = _shortfall(totals.head(sizes[0] if sizes else len(cases)), bound, risk)
    return bound.model_copy(update={"reason": reason, "outcomes_needed": needed})


def running_totals(cases: pl.DataFrame) -> pl.DataFrame:
    """Return, for the cases up to each row, how many evenly sampled cases they are `worth`.

    `errors`, `unknown` and `expected` (errors) are on the same scale. This is Korn and Graubard's
    (1998) use of Kish's size. The size is also held to what the design promises, since a thinly
    sampled kind of case may be among them with no label of its own.
    """
    weight, count = pl.col("weight"), pl.int_range(1, pl.len() + 1).cast(pl.Float64)
    by_design = count**2 / pl.col("sparsity").cum_sum()
    squares = (weight**2).cum_sum()
    if "stratum" in cases.columns:
        # The heaviest labels are of the surest cases, which vary least. Half of that gain is trusted.
        doubt = (1 - pl.col("probability")).clip(1e-6)
        by_doubt = (weight**2 * doubt).cum_sum() * weight.cum_sum() / (weight * doubt).cum_sum()
        squares = (squares + by_doubt) / 2
    scale = pl.min_horizontal(weight.cum_sum() / squares, by_design / weight.cum_sum())
    scale = pl.when(weight.cum_sum() > 0).then(scale).otherwise(0)
    counted = {
        "worth": pl.lit(1),
        "errors": pl.col("error"),
        "unknown": pl.col("unknown"),
        "expected": 1 - pl.col("probability"),
    }
    return cases.select(**{name: (weight * one).cum_sum() * scale for name, one in counted.items()})


def _fields_per_case() -> pl.Expr:
    """Return, for the fields up to each row, the mean number of them in a field's case (Kish, 1965)."""
    counts = (pl.col("weight") > 0).cast(pl.Float64)
    siblings = (counts.cum_sum() - counts).over("field_of")
    return (1 + 2 * (counts * siblings).cum_sum() / counts.cum_sum()).fill_nan(1)


def _sizes(p: Array, totals: pl.DataFrame, max_error: float, risk: float) -> list[int]:
    """How many cases each tested threshold accepts. Outcomes play no part in the choice."""
    worth, expected = totals["worth"].to_numpy(), totals["expected"].to_numpy()
    if not len(p) or worth.max() < least_cases(0, max_error, risk):
        return []
    enough = least_cases(_ERRORS_AFFORDED, max_error, risk)
    holding_enough = 1 + int(np.searchsorted(np.maximum.accumulate(worth), enough))
    first = max(holding_enough, _FIRST_COVERAGE * len(p))
    sizes = np.arange(min(int(first), len(p)), len(p) + 1)
    room = (max_error * worth - expected) / np.sqrt(worth.clip(1) * max_error * (1 - max_error))
    start = sizes[np.argmax(np.minimum(room[sizes - 1], _AMPLE_ROOM))]
    wanted = np.linspace(start, len(p), _STEPS).astype(int)
    # A threshold takes all the cases that tie with it.
    return list(map(int, np.unique(np.searchsorted(-p, -p[wanted - 1], side="right"))))


def passes(errors: float, n: float, max_error: float, risk: float) -> bool:
    """Whether `errors` in `n` cases pass the binomial test of `max_error`. Both counts may be fractions."""
    from scipy.special import betainc

    return bool(errors < n and betainc(n - errors, errors + 1, 1 - max_error) <= risk)


def least_cases(errors: int, max_error: float, risk: float) -> int:
    from scipy.special import bdtrin

    return math.ceil(float(bdtrin(errors, risk, max_error)))


def _shortfall(surest: pl.DataFrame, bound: Bound, risk: float) -> tuple[str, int | None]:
    """Why the first test failed, and about how many more outcomes would pass it."""
    n, errors, unknown = (
        round(surest[name][-1]) if len(surest) else 0 for name in ("worth", "errors", "unknown")
    )
    seen = f"{errors:,} of the {n:,} surest matured cases count as errors"
    if unknown and passes(errors - unknown, n, bound.max_error, risk):
        remedy = "record their outcomes, label a sample, or set a longer horizon or an audit share"
        return f"{seen}, {unknown:,} of them for want of an outcome; {remedy}", unknown
    least = least_cases(0, bound.max_error, risk)
    if n < least:
        more = least - n
        start = f"{n:,} matured cases are too few to certify {bound.max_error * 100:g}%"
        return f"{start}; at least {more:,} more outcomes are needed, more if any are wrong", more
    for growth in np.geomspace(1.05, 1000, 150):
        if passes(int(errors * growth), int(n * growth), bound.max_error, risk):
            more = math.ceil(bound.cases * (growth - 1))
            return f"{seen}; at that rate about {more:,} more outcomes are needed", more
    pending = f", {unknown:,} of them for want of an outcome" if unknown else ""
    remedy = "more outcomes at that rate would not help; raise the bound or add a better source"
    return f"{seen} ({errors / n:.1%}){pending}; {remedy}", None
