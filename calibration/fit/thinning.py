"""Chooses the cases that the folds' fits learn from where there are very many, as more would hardly move them.

Whatever is scarce is kept whole: the latest cases, and those of a small domain, a seldom heard
source version or a rare class.
"""

import polars as pl

_LEAST_VOTES, _LEAST_CASES, _LATEST = 100_000, 12_000, 8_000
_LEAST_OF_A_KIND = 1_000
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread evenly between 0 and 1."""


def thinned(known: pl.DataFrame) -> pl.DataFrame:
    """Return the votes of a fixed sample of the units. Cases kept for their class weigh less, so that it stays rare."""
    if len(known) <= 2 * _LEAST_VOTES or known["unit"].n_unique() <= 2 * _LEAST_CASES:
        return known
    heard = known.select("unit", _share_kept("source", "source_version"))
    units = known.filter(pl.col("unit").is_first_distinct()).select("unit", "domain", "told")
    usual = max(_LEAST_VOTES / len(known), _LEAST_CASES / len(units))
    is_latest = pl.col("unit") >= pl.col("unit").top_k(_LATEST).min()
    units = units.join(heard.group_by("unit").max(), "unit").with_columns(
        kept=pl.max_horizontal(usual, "kept", _share_kept("domain"), is_latest).clip(0, 1)
    )
    has_classes = units["told"].n_unique() * _LEAST_OF_A_KIND <= len(units)
    with_class = pl.max_horizontal("kept", _share_kept("told") * has_classes).clip(0, 1)
    sample = units.with_columns(chance=with_class).filter(
        (pl.col("unit") * _GOLDEN) % 1 < pl.col("chance")
    )
    weighed = known.join(
        sample.select("unit", share=pl.col("kept") / pl.col("chance")),
        "unit",
        maintain_order="left",
    )
    return weighed.with_columns(pl.col("weight") * pl.col("share")).drop("share")


def _share_kept(*kind: str) -> pl.Expr:
    return (_LEAST_OF_A_KIND / pl.len().over(kind)).alias("kept")
