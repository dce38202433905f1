"""Boils the table of grades down to a row for each source, a part at a time, so that its size hardly matters."""

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from trackrecord.calibration.metrics import errors
from trackrecord.calibration.quantities.columns import CAN_BE_RIGHT
from trackrecord.signals.fingerprints import in_parallel

Parts = Callable[[Sequence[str]], Iterable[pl.DataFrame]]
"""Yields the table of grades with these columns of history, in at least one part. It may be called again."""
COLUMNS = (
    *("source", "source_version", "confidence", "outcome", "late", "draws", "draws_right"),
    *("case_cost", "case_tokens", "latency", "unmatched", "judged", "checked", "tolerance"),
    *errors.COLUMNS,
)
IS_BY_SCORE = pl.col("judged").is_not_null() & pl.col("checked").is_null()

_GRADED, _GRADE, _MATURED = pl.col("graded"), pl.col("grade"), pl.col("matured")
_COUNTS = _GRADED.is_not_null()
_HAS_AN_ERROR = pl.col("off_by").is_not_null()
_WEIGHT = pl.col("sample_weight")
_FLAGS = {
    "n": _COUNTS,
    "right": _GRADED,
    "pending": pl.col("outcome").is_null(),
    "ungradable": pl.col("outcome").is_not_null() & _GRADE.is_null() & ~_HAS_AN_ERROR,
    "late": pl.col("late") & _COUNTS,
    "early": pl.col("early"),
    "by_score": IS_BY_SCORE & _COUNTS,
    "unmatched": pl.col("unmatched") & _COUNTS,
    "unlabelled": _MATURED & CAN_BE_RIGHT & ~_COUNTS,
    "surplus": pl.col("surplus") & _GRADE.is_not_null(),
    "asked": pl.col("asked") & _GRADE.is_not_null(),
    "unreached": _MATURED & _WEIGHT.is_null(),
    "reached": _WEIGHT.is_not_null(),
    "with_an_error": _HAS_AN_ERROR,
    "too_early": _HAS_AN_ERROR & ~_MATURED,
}
"""The rows that are counted."""
_SUMS = {
    "draws": pl.when(_COUNTS, pl.col("draws") > 1).then("draws"),
    "right_by_most_draws": pl.when(pl.col("draws_right").is_not_null()).then(_GRADED),
    "graded_weight": _WEIGHT.fill_null(1) * _GRADE.is_not_null(),
    "unmatched_weight": _WEIGHT.fill_null(1) * (_GRADE.is_not_null() & pl.col("unmatched")),
}
_VALUES = {
    "when_right": pl.when(_GRADED).then("confidence"),
    "when_wrong": pl.when(~_GRADED).then("confidence"),
    "draws_right": pl.when(_COUNTS).then("draws_right"),
    "weights_right": pl.when(_WEIGHT > 0, _GRADE).then(_WEIGHT),
    "weights_wrong": pl.when(_WEIGHT > 0, ~_GRADE).then(_WEIGHT),
    "weights_skipped": pl.when(_WEIGHT > 0, _GRADE.is_null()).then(_WEIGHT),
    "cost": pl.col("case_cost"),
    "tokens": pl.col("case_tokens"),
    "latency": pl.col("latency"),
}
"""The numbers that are kept one by one, for medians, and for sums that must not depend on the order of rows."""


def tallies(parts: Parts, by: Sequence[str], coverage: float) -> pl.DataFrame:
    """Return each group's counts, its lists of values, and the `errors.FIGURES` of its quantities."""

    def tally(part: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.DataFrame], pl.DataFrame]:
        return _counts(part), _lists(part, by), _errors(part, by, coverage)

    counted, listed, measured = zip(*in_parallel(tally, parts(COLUMNS)), strict=True)
    counts: pl.DataFrame = (
        pl.concat(counted)
        .group_by(by)
        .agg(
            pl.sum(*_FLAGS, *_SUMS, "answers"),
            pl.max("horizon", "routed"),
            versions=pl.n_unique("source_version"),
        )
    )
    figures = pl.concat(measured).group_by(by).agg(*errors.figures(), measured=pl.len())
    counts = counts.join(figures, by, "left", nulls_equal=True)
    for name in _VALUES:
        values = pl.concat([own.pop(name) for own in listed]).group_by(by)
        whole = values.agg(pl.col(name).list.explode(empty_as_null=False, keep_nulls=False))
        counts = counts.join(whole, by, "left", nulls_equal=True)
    return counts.with_columns(pl.col(*_VALUES).fill_null([]), pl.col("measured").fill_null(0))


def _counts(part: pl.DataFrame) -> pl.DataFrame:
    keys = "source", "source_version"
    own = part.select(
        *keys, "routed", horizon=pl.when(~_MATURED).then("horizon"), **_FLAGS, **_SUMS
    )
    # Most columns count nothing in most stores, and those need no grouping.
    totals = own.select(pl.sum(*_FLAGS, *_SUMS))
    nothing = {total.name: pl.lit(0, total.dtype) for total in totals if not total.item()}
    found = own.group_by(keys).agg(
        *(pl.sum(name) for name in totals.columns if name not in nothing),
        pl.max("horizon"),
        pl.first("routed"),
        answers=pl.len(),
    )
    return found.with_columns(**nothing).select(
        *keys, *totals.columns, "horizon", "routed", "answers"
    )


def _lists(part: pl.DataFrame, by: Sequence[str]) -> dict[str, pl.DataFrame]:
    own = part.select(*by, **_VALUES)
    present = [name for name in _VALUES if own[name].count()]
    found = own.group_by(by).agg(pl.col(present).drop_nulls())
    nothing = own.clear().group_by(by).agg(pl.all())
    return {name: (found if name in present else nothing).select(*by, name) for name in _VALUES}


def _errors(part: pl.DataFrame, by: Sequence[str], coverage: float) -> pl.DataFrame:
    rows = part.select(*by, *errors.COLUMNS, "matured", "surplus")
    counted = rows.filter(_HAS_AN_ERROR, "matured", ~pl.col("surplus"))
    found = errors.with_coverage(errors.with_errors(counted), coverage)
    return found.select(*by, "off_by", "wis", "covered", "stated")
