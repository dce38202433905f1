"""The scorecard by class and by field. Both need truths, of matured cases."""

from collections.abc import Sequence

import polars as pl

from trackrecord.calibration.metrics.intervals import wilson

MOST_CLASSES = 1000


def by_class(rows: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Return each class's precision, recall and share missed.

    `rows` have the label `given`, the `true` one, and whether the first is `correct`.
    A decision `is_missed` if it was accepted with no person's help, and wrong.
    """
    rows = rows.with_columns(given=pl.when("correct").then("true").otherwise("given"))
    commonest = rows["true"].value_counts().top_k(MOST_CLASSES, by=["count", "true"])["true"]
    true = rows.group_by(*by, label="true").agg(
        n=pl.len(),
        found=pl.sum("correct"),
        misses=pl.sum("is_missed"),
        decided=pl.count("is_missed"),
    )
    given = rows.group_by(*by, label="given").agg(given=pl.len())
    counts = true.join(given, [*by, "label"], "full", nulls_equal=True, coalesce=True)
    counts = counts.filter(pl.col("label").is_in(commonest.implode())).fill_null(0)
    return counts.select(
        *by,
        "label",
        "n",
        "given",
        *_rate("precision", "found", "given"),
        *_rate("recall", "found", "n"),
        *_rate("missed", "misses", "decided"),
    ).sort(*by, "label")


def confusion(rows: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Count the cases of each `truth` that got each `answer`, with their `share` of that truth's. See `by_class`."""
    rows = rows.select(*by, truth="true", answer=pl.when("correct").then("true").otherwise("given"))
    counts = rows.group_by(pl.all()).agg(n=pl.len())
    return counts.with_columns(share=pl.col("n") / pl.sum("n").over(*by, "truth")).sort(
        *by, "truth", "answer"
    )


def by_field(rows: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Return each field's accuracy, from a row per `field` that a truth gives. `right` is null if unanswered."""
    counts = rows.group_by(*by, "schema_id", "field").agg(
        n=pl.count("right"), abstained=pl.col("right").null_count(), right=pl.sum("right")
    )
    return counts.select(pl.exclude("right"), *_rate("accuracy", "right", "n")).sort(
        "schema_id", "field", *by
    )


def _rate(name: str, hits: str, count: str) -> list[pl.Expr]:
    share = pl.when(pl.col(count) > 0).then(pl.col(hits) / pl.col(count))
    low, high = wilson(share, pl.col(count))
    return [share.alias(name), low.alias(f"{name}_low"), high.alias(f"{name}_high")]
