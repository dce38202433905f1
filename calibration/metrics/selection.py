"""Whether the cases that have a label are like those that have none.

People label the cases that look wrong, and only approved payments are ever charged back. That shows
in what is known of every case: if it predicts which ones have a label, the labels are no fair sample.
"""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

Traits = Mapping[str, pl.Expr]
"""What is known of every row, each with few distinct values, by how a sentence names it."""

_CHANCE = 1e-4
"""Of finding a difference in one trait where the labels are a random sample."""
_LEAST_DISTANCE = 0.01
"""The share of the cases that must be out of place, which bounds the bias that a trait explains."""
_LEAST_EXPECTED = 5
_MOST_FROM_REVIEWS = 0.05
_HARD = "being chosen for review"


def band(share: str) -> pl.Expr:
    edges = 0.01, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99
    return pl.sum_horizontal((pl.col(share) >= edge for edge in edges), ignore_nulls=False)


def is_partly_labelled(labelled: str, unlabelled: str) -> pl.Expr:
    """Whether a group with these counts has labels, and enough rows without one for that to matter."""
    share = pl.col(labelled) / (pl.col(labelled) + pl.col(unlabelled))
    return (share > 0) & (share <= 1 - _LEAST_DISTANCE)


def selected_by(parts: Iterable[pl.DataFrame], traits: Traits, by: Sequence[str]) -> pl.DataFrame:
    """The groups whose `labelled` rows are unlike the rest, each with the trait that shows it best.

    Labels `from_review` need no test, as they are known to be of hard cases.
    """
    levels = {**traits, _HARD: pl.col("from_review")}
    counted = [{name: _counts(part, level, by) for name, level in levels.items()} for part in parts]
    counts = {
        name: pl.concat(own[name] for own in counted).group_by(*by, "level").sum()
        for name in levels
    }
    k = pl.col("k")
    groups = (
        counts[_HARD]
        .group_by(by)
        .agg(k.sum(), rest=pl.sum("n") - k.sum(), hard=k.filter("level").sum() / k.sum())
    )
    groups = groups.filter(is_partly_labelled("k", "rest"))
    found = [
        groups.filter(pl.col("hard") > _MOST_FROM_REVIEWS).select(
            *by, selected_by=pl.lit(_HARD), distance=1.0
        )
    ]
    for name in traits if len(groups) else ():
        from scipy.special import chdtrc

        tests = _tests(counts[name], by)
        is_unlikely = chdtrc(tests["freedom"].to_numpy(), tests["statistic"].to_numpy()) < _CHANCE
        tests = tests.filter(is_unlikely).filter(pl.col("distance") >= _LEAST_DISTANCE)
        found.append(tests.select(*by, selected_by=pl.lit(name), distance="distance"))
    clearest = (
        pl.concat(found)
        .sort("distance", descending=True, maintain_order=True)
        .unique(by, keep="first")
    )
    return clearest.drop("distance")


def selected_overall(rows: pl.DataFrame, traits: Traits) -> str | None:
    if rows["labelled"].all():
        return None
    found = selected_by([rows.with_columns(everything=True)], traits, ["everything"])
    return next(iter(found["selected_by"]), None)


def in_words(trait: str) -> str:
    return f"the labelled cases are not representative, as they differ from the rest in {trait}"


def _counts(rows: pl.DataFrame, level: pl.Expr, by: Sequence[str]) -> pl.DataFrame:
    return rows.group_by(*by, level=level).agg(n=pl.len(), k=pl.sum("labelled"))


def _tests(counts: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Run Pearson's test of `k` labels among the `n` rows of each level. Rare levels count as one."""
    n, k = pl.col("n").cast(pl.Float64), pl.col("k").cast(pl.Float64)
    share = pl.col("share")
    is_common = n * pl.min_horizontal(share, 1 - share) >= _LEAST_EXPECTED
    counts = counts.with_row_index("number").with_columns(share=(k.sum() / n.sum()).over(by))
    levels = counts.group_by(*by, "share", pl.when(is_common).then("number")).agg(n.sum(), k.sum())
    return levels.group_by(by).agg(
        statistic=((k - n * share) ** 2 / (n * share * (1 - share))).filter(is_common).sum(),
        freedom=(pl.len().cast(pl.Float64) - 1).clip(1),
        distance=(k / k.sum() - n / n.sum()).abs().sum() / 2,
    )
