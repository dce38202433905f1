"""Scores along time and along coverage, in few enough points to draw."""

from collections.abc import Sequence

import polars as pl

from trackrecord.calibration.metrics.intervals import rate

_MOST_PERIODS, _LEAST_PER_PERIOD = 24, 100
_COVERAGE_STEPS = 100


def is_dated(rows: pl.DataFrame) -> bool:
    """Whether most rows have a time. A few that lack one must not cost the others their order."""
    return 2 * rows["at"].count() > len(rows)


def in_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Add and sort by `when`: the time if most rows have one (others are dropped), or else the case's number."""
    when = pl.col("at") if is_dated(rows) else pl.col("position").rank("dense").cast(pl.Int64)
    return rows.with_columns(when=when).drop_nulls("when").sort("when", "position")


def oldest_first(rows: pl.DataFrame, as_stored: Sequence[str] = ("row",)) -> pl.DataFrame:
    """Sort by time if most rows have one, since a file may list its newest first, and then as stored."""
    return rows.sort(["at", *as_stored] if is_dated(rows) else as_stored)


def trends(signals: pl.DataFrame) -> pl.DataFrame:
    cases = signals["position"].n_unique()
    periods = min(_MOST_PERIODS, max(cases // _LEAST_PER_PERIOD, 4))
    period = (pl.col("when").rank("min").cast(pl.Int64) - 1) * periods // pl.len()
    return (
        signals.with_columns(when=pl.col("when").max().over(period))
        .group_by("source", "when")
        .agg(
            *rate(pl.col("correct"), "accuracy"),
            n=pl.len(),
            mean_confidence=pl.mean("confidence"),
            brier=((pl.col("confidence") - pl.col("correct").cast(pl.Float64)) ** 2).mean(),
        )
        .sort("source", "when")
    )


def events(
    signals: pl.DataFrame, alerts: pl.DataFrame, refits: Sequence[tuple[int, int]]
) -> pl.DataFrame:
    """Return the drifts, new versions and refits to mark on a time line.

    `refits` gives each calibration's number and store version. A refit stands at the last case
    before it.
    """
    cases = signals.group_by("case_id").agg(pl.min("when"))
    drifted = alerts.join(cases, left_on="since_case", right_on="case_id").select(
        "when",
        "source",
        event=pl.lit("drift"),
        detail=pl.concat_str(
            pl.col("source").fill_null("accepted decisions"),
            "domain",
            separator=" in ",
            ignore_nulls=True,
        ),
    )
    versions = (
        signals.group_by("source", "source_version")
        .agg(pl.min("when"))
        .filter(pl.col("when") > pl.col("when").min().over("source"))
        .select(
            "when",
            "source",
            event=pl.lit("new version"),
            detail=pl.concat_str("source", "source_version", separator=" "),
        )
    )
    fitted = [
        signals.filter(pl.col("resolved_in") <= version).select(
            pl.max("when"),
            source=pl.lit(None, pl.String),
            event=pl.lit("refit"),
            detail=pl.lit(f"calibration {number}"),
        )
        for number, version in refits[-20:]
    ]
    return pl.concat([drifted, versions, *fitted]).drop_nulls("when").sort("when", "detail")


def error_coverage(scores: pl.DataFrame) -> pl.DataFrame:
    """Return the error rate by coverage, from units with `probability`, `error` and a `weight` whose mean is 1."""
    from scipy.stats import beta

    ties = scores.group_by("probability").agg(
        accepted=pl.sum("weight"), errors=(pl.col("weight") * pl.col("error")).sum()
    )
    curve = ties.sort("probability", descending=True).with_columns(
        pl.col("accepted", "errors").cum_sum()
    )
    curve = curve.with_columns(coverage=pl.col("accepted") / pl.max("accepted"))
    curve = curve.filter((pl.col("coverage") * _COVERAGE_STEPS).ceil().is_last_distinct())
    wrong, n = curve["errors"].to_numpy(), curve["accepted"].to_numpy()
    low, high = (beta.ppf(end, wrong + 0.5, n - wrong + 0.5) for end in (0.025, 0.975))
    counts = pl.col("accepted", "errors").round().cast(pl.UInt32)
    return curve.with_columns(counts, error=wrong / n, error_low=low * (wrong > 0), error_high=high)
