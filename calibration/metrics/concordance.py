"""Agreement beyond what chance would give."""

import polars as pl


def cohens_kappa(pairs: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """Return each group's `kappa` (Cohen, 1960), from a row for each item with the labels `a` and `b`.

    It is null where both always give one and the same label.
    """
    counts = [
        pairs.group_by(*by, label=side).agg(pl.len().cast(pl.Float64).alias(side)) for side in "ab"
    ]
    by_chance = (
        counts[0]
        .join(counts[1], [*by, "label"], nulls_equal=True)
        .group_by(by)
        .agg(chance=(pl.col("a") * pl.col("b")).sum())
    )
    seen = pairs.group_by(by).agg(
        n=pl.len().cast(pl.Float64), same=(pl.col("a") == pl.col("b")).mean()
    )
    chance = pl.col("chance").fill_null(0) / pl.col("n") ** 2
    return seen.join(by_chance, by, "left", nulls_equal=True).select(
        *by, kappa=pl.when(chance < 1).then((pl.col("same") - chance) / (1 - chance))
    )


def krippendorffs_alpha(votes: pl.DataFrame) -> float | None:
    """Return the nominal alpha (Krippendorff, 2011) of rows of `unit`, `fact` and `label`, or None if it is undefined.

    It allows any number of sources and any gaps. Each fact's labels are its own, and the facts' alphas are averaged.
    """
    answers = pl.len().over("unit", "fact").cast(pl.Float64)
    paired = votes.with_columns(
        others=answers - 1,
        unlike=answers - pl.len().over("unit", "fact", "label"),
    ).filter(pl.col("others") > 0)
    total = pl.len().over("fact").cast(pl.Float64)
    by_chance = (total - pl.len().over("fact", "label")) / (total - 1)
    facts = (
        paired.with_columns(expected=by_chance)
        .group_by("fact")
        .agg(alpha=1 - (pl.col("unlike") / pl.col("others")).sum() / pl.sum("expected"))
    )
    alpha: float | None = facts.select(pl.col("alpha").fill_nan(None).mean()).item()
    return alpha
