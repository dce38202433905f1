"""The rows that a `Design` scores: each unit's candidates, and then "none of these"."""

import polars as pl

from trackrecord.calibration.weights import MAGNITUDE_SCALE, SLIGHT


def has_lists(votes: pl.DataFrame) -> bool:
    return "listed" in votes.columns and bool(votes["listed"].count())


def mentions(votes: pl.DataFrame) -> pl.DataFrame:
    """A row for each label that a vote lists, with the values that `LIST_TERMS` multiply."""
    listing = votes.drop_nulls("listed").select(
        "unit", "source", "domain", "weight", "listed", "told", "outcome", said="label"
    )
    chance, is_told = pl.col("chance"), pl.col("label") == pl.col("told")
    by_a_thumb = pl.when(is_told).then(pl.col("outcome") == "success")
    return (
        listing.explode("listed")
        .unnest("listed")
        .with_columns(
            magnitude=(chance / SLIGHT).log1p() / MAGNITUDE_SCALE,
            top_chance=chance.max().over("unit", "source"),
            right=pl.when(outcome="truth").then(is_told).otherwise(by_a_thumb),
        )
    )


def candidate_rows(votes: pl.DataFrame, listed: pl.DataFrame | None) -> pl.DataFrame:
    """Return a row for each candidate and for "none of these". `allowed` marks those that may be the truth."""
    proposed = votes.group_by("unit", "label").agg(
        pl.col("domain", "weight", "right").first(),
        supporters=pl.len(),
        total_log_odds=pl.col("log_odds").sum(),
        lists=pl.col("listed").count() if listed is not None else pl.lit(0, pl.UInt32),
    )
    supporters = pl.col("supporters")
    none = proposed.group_by("unit").agg(
        pl.col("domain", "weight").first(),
        top_share=supporters.max() / supporters.sum(),
        mean_log_odds=pl.col("total_log_odds").sum() / supporters.sum(),
        contested=(pl.len() > 1).cast(pl.Float64),
        listing=pl.sum("lists") / supporters.sum(),
    )
    parts = [proposed, none, *(() if listed is None else [_unbacked(listed, proposed)])]
    some_right = pl.col("right").any().over("unit")
    return (
        pl.concat(parts, how="diagonal")
        .sort("unit", "label", nulls_last=True)
        .with_row_index("row")
        .with_columns(
            one=1.0,
            unbacked=(supporters == 0).cast(pl.Float64),
            allowed=pl.when(some_right)
            .then(pl.col("right").fill_null(False))
            .otherwise(pl.col("right").is_null()),
        )
    )


def _unbacked(listed: pl.DataFrame, proposed: pl.DataFrame) -> pl.DataFrame:
    only_listed = listed.unique(["unit", "label"]).join(proposed, ["unit", "label"], "anti")
    return only_listed.select(
        "unit", "label", "domain", "weight", "right", supporters=pl.lit(0, pl.UInt32)
    )
