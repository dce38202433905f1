"""Counts the classes of some votes, and keeps each case's chance of them beside its score."""

from collections.abc import Collection

import polars as pl

from trackrecord.calibration.classes import IMAGINED, Classes
from trackrecord.calibration.fit.design import MOST_LABELS, RECURRING

COLUMNS = {"chances": pl.List(pl.Float32), "led_class": pl.Int16(), "true_class": pl.Int16()}
"""A class goes by its place in `Classes.scored`, and any other by `UNSCORED`."""
UNSCORED = -1
_FEW_CLASSES = 12
"""Up to so many are all scored, so that a policy can name any of them without a new calibration."""


def count_classes(votes: pl.DataFrame, named: Collection[str]) -> Classes:
    """Count how often each label was the truth.

    A label stays in the calibration when a case is erased, so it must recur or be `named`.
    """
    truths = _truths(votes.filter("known")).drop_nulls("truth")
    counts = truths.group_by("truth").agg(n=pl.n_unique("case_id"), units=pl.len())
    recurring = counts.filter(pl.col("n") >= RECURRING).sort("n", "truth", descending=True)
    common = recurring["truth"].head(MOST_LABELS).to_list()
    found = dict(counts.select("truth", "units").iter_rows())
    kept = {name: found.get(name, 0) for name in sorted({*common, *named})}
    scored = {*named, *(common if len(common) <= _FEW_CLASSES else ())}
    return Classes(counts=kept, rare=len(truths) - sum(kept.values()), scored=sorted(scored))


def with_classes(
    units: pl.DataFrame, candidates: pl.DataFrame, votes: pl.DataFrame, classes: Classes
) -> pl.DataFrame:
    """Add `COLUMNS` to the units. The probabilities are the columnar twin of `Classes.chances`."""
    if not classes.scored:
        return units.with_columns(pl.lit(None, kind).alias(name) for name, kind in COLUMNS.items())
    sizes = {name: count + IMAGINED for name, count in classes.counts.items()}
    chance, size = pl.col("probability"), pl.col("label").replace_strict(sizes, default=0.0)
    share_of_rest = (1 - chance.sum()).clip(0) / (sum(sizes.values()) + classes.rare - size.sum())
    each = (
        pl.coalesce(chance.filter(label=name).first(), share_of_rest * sizes[name])
        for name in classes.scored
    )
    chances = (
        candidates.drop_nulls("label")
        .group_by("unit")
        .agg(own.alias(str(place)) for place, own in enumerate(each))
    )
    chances = chances.select("unit", chances=pl.concat_list(pl.exclude("unit").cast(pl.Float32)))
    places = {name: place for place, name in enumerate(classes.scored)}

    def place_of(column: str) -> pl.Expr:
        place = pl.col(column).replace_strict(places, default=UNSCORED, return_dtype=pl.Int16)
        return pl.when(pl.col(column).is_not_null()).then(place)

    for more in (chances, _truths(votes).drop("case_id")):
        units = units.join(more, "unit", "left", maintain_order="left")
    return units.with_columns(led_class=place_of("leading"), true_class=place_of("truth")).drop(
        "truth"
    )


def _truths(votes: pl.DataFrame) -> pl.DataFrame:
    """Each unit's true label: a candidate that is right, or what a truth or a thumb up names."""
    told = pl.col("told").filter(pl.col("outcome").is_in(["truth", "success"])).first()
    return votes.group_by("unit").agg(
        pl.first("case_id"), truth=pl.coalesce(pl.col("label").filter("right").min(), told)
    )
