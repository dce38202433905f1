"""How far the answers of free text overlap, as a column of votes and as the values that terms multiply."""

import polars as pl

from trackrecord.calibration.metrics.intervals import rate
from trackrecord.signals.values.sentences import overlaps

_OVERLAP = {"other": pl.String, "backed": pl.Float64, "backing": pl.Float64}
_MOST_PAIRS = 2_000_000
"""A fit reads the latest cases that have at most so many pairs of sentences."""


def has_overlaps(votes: pl.DataFrame) -> bool:
    return "overlaps" in votes.columns


def with_overlaps(votes: pl.DataFrame) -> pl.DataFrame:
    """Add each vote's `overlaps` with the others of its unit. Only votes of free text have a `question`."""
    units = (
        votes.drop_nulls("question")
        .group_by("unit")
        .agg("source", "label", pl.first("question"))
        .sort("unit")
    )
    is_read = (pl.col("source").list.len().cast(pl.Int64) ** 2).cum_sum(reverse=True) <= _MOST_PAIRS
    unread, pairs = units.filter(~is_read), []
    for unit, sources, answers, question in units.filter(is_read).iter_rows():
        found = overlaps(dict(zip(sources, answers, strict=True)), question)
        pairs += [
            (unit, source, other, share, found[other][source])
            for source, own in found.items()
            for other, share in own.items()
        ]
    lists = (
        pl.DataFrame(pairs, {"unit": pl.UInt32, "source": pl.String} | _OVERLAP, orient="row")
        .group_by("unit", "source")
        .agg(overlaps=pl.struct(*_OVERLAP))
    )
    votes = votes.drop("overlaps", strict=False).join(unread, "unit", "anti", maintain_order="left")
    return votes.join(lists, ["unit", "source"], "left", maintain_order="left")


def pairs_of(votes: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each vote and each `other` among these votes, with the values of `OVERLAP_TERMS`."""
    present = votes.select("unit", other="source")
    pairs = (
        votes.select("unit", "source", "label", "overlaps", "one")
        .explode("overlaps")
        .unnest("overlaps")
        .join(present, present.columns, "semi", maintain_order="left")
    )
    share = pl.col("one") / pl.len().over("unit", "source")
    return pairs.with_columns(
        pl.col("backed", "backing") * share, alike=pl.max_horizontal("backed", "backing") * share
    )


def backing(votes: pl.DataFrame) -> pl.DataFrame:
    """Return the accuracy of sentences, by the fifth in which their mean overlap with the others lies."""
    if not has_overlaps(votes):
        return pl.DataFrame()
    pairs = pairs_of(votes.with_columns(one=1.0))
    each = pairs.group_by("unit", "source").agg(pl.sum("alike")).join(votes, ["unit", "source"])
    fifth = (pl.col("alike") * 5).floor().clip(0, 4).cast(pl.Int64)
    found = (
        each.drop_nulls("right").group_by(fifth).agg(*rate(pl.col("right"), "accuracy"), n=pl.len())
    )
    named = pl.format("{}% to {}%", pl.col("alike") * 20, pl.col("alike") * 20 + 20)
    return found.sort("alike", descending=True).select(named.alias("overlap"), pl.exclude("alike"))
