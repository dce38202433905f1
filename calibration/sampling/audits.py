"""The sample that escalations and audits make up, in which every case has a known probability of a label."""

import numpy as np
import polars as pl

COLUMNS = "position", "case_id", "subject", "label_probability", "audit", "outcome"
"""What it reads of history."""
_NEIGHBOURS = 201
"""How people label is judged among so many cases in a row."""
_REQUESTS = 21
"""And whether they answer, among so many requests."""
NEARLY_ALL = 0.8
"""Cases of which this share gets a label unasked need no sample."""
_MOST = 0.5
_LABELS_PER_STRATUM = 25


def design(units: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `design.sample` for units in order, which say whether each was `requested`.

    Where outcomes come for nearly all cases anyway, no sample is needed and the units are left out.
    `label_level` is the least probability of a label around each, and so the size of an even sample.
    """
    chance, is_labelled, requested = (
        pl.col("label_probability"),
        pl.col("outcome").is_not_null(),
        pl.col("requested"),
    )
    # Under a stated share of audits, people may label the flagged escalations and no others.
    is_flagged = pl.col("audit") & (chance == 1)
    goes_by_flags = (
        (chance == 1)
        & (_around(is_labelled, chance == 1, _REQUESTS) < _MOST)
        & (_around(is_labelled, is_flagged, _REQUESTS) >= _MOST)
    )
    units = units.with_columns(
        label_probability=pl.when(goes_by_flags)
        .then(pl.col("audit").filter(chance == 1).mean())
        .otherwise(chance),
        requested=pl.when(goes_by_flags).then("audit").otherwise(requested),
    )
    is_audit = requested & (chance < 1)
    units = units.with_columns(
        unasked=_around(is_labelled, ~requested, _NEIGHBOURS).fill_null(0),
        answered=pl.when(chance < 1)
        .then(_around(is_labelled, is_audit, _REQUESTS))
        .otherwise(_around(is_labelled, chance == 1, _REQUESTS)),
        label_level=chance.rolling_min(_NEIGHBOURS, min_samples=1, center=True),
    ).filter(pl.col("unasked") < NEARLY_ALL)
    is_answered = (pl.col("answered") >= _MOST).fill_null(False)
    # Where most requests are answered, they stand for the rest. Elsewhere the rest count as skipped.
    share = pl.when(is_answered).then(is_labelled / pl.col("answered")).otherwise(1)
    return units.select(
        "case_id",
        "subject",
        "label_probability",
        "label_level",
        sample_weight=requested * share / chance,
        sparsity=1 / chance,
        asked=requested & is_answered,
        surplus=requested
        & is_labelled
        & (pl.col("lot") >= pl.max_horizontal("label_level", "unasked")),
        is_answered=is_answered,
    )


def _around(value: pl.Expr, among: pl.Expr, count: int) -> pl.Expr:
    """Return, for every row, the mean of a value over the nearest rows of some kind."""
    means = value.filter(among).cast(pl.Float64).rolling_mean(count, min_samples=1, center=True)
    return means.gather((among.cast(pl.Int64).cum_sum() - 1).clip(0), null_on_oob=True)


def stratified(audited: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Return scored cases with the `weight` of each label. `others` are weighted already.

    Cases of about the same probability form a stratum, whose labels together weigh as much as all
    its cases. Within it each counts inversely to its probability of a label, and each period by how
    densely it was labelled there, which leaves the estimate unbiased and makes it least variable.
    """
    is_label = pl.col("asked") & pl.col("correct").is_not_null()
    audited = audited.with_columns(weight=is_label / pl.col("label_probability"), sparsity=1.0)
    cases = pl.concat([others, audited.select(others.columns)], how="vertical_relaxed")
    cases = cases.sort("probability", descending=True, maintain_order=True)
    has_label = cases["weight"].to_numpy() > 0
    last = max(int(has_label.sum()) // _LABELS_PER_STRATUM - 1, 0)
    strata = np.minimum((has_label.cumsum() - has_label) // _LABELS_PER_STRATUM, last)
    period = pl.col("label_level").log(2).round()
    density = 1 / (1 / pl.col("label_probability")).mean().over("stratum", period)
    weight = pl.col("weight")
    return (
        cases.with_columns(pl.Series("stratum", strata))
        .with_columns(weight=weight * density.fill_null(1))
        .with_columns(weight=(weight / weight.mean().over("stratum")).fill_nan(0), sparsity=0.0)
    )
