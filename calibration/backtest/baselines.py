"""What a team would do without trackrecord, and how the methods compare."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.fit.prediction import per_unit
from trackrecord.calibration.metrics import scores
from trackrecord.calibration.metrics.intervals import bootstrap, mean, rate

OURS, BEST, VOTE = "trackrecord", "best single source", "majority vote"


def majority_vote(votes: pl.DataFrame, facts: int) -> pl.DataFrame:
    """The most proposed answer, with its share of the votes as its probability."""
    counted = votes.group_by("unit", "fact", "label").agg(pl.col("right").first(), n=pl.len())
    share = pl.col("n") / pl.col("n").sum().over("unit", "fact")
    return _scored(counted.with_columns(probability=share), votes, facts)


def best_source(votes: pl.DataFrame, past: pl.DataFrame, facts: int) -> pl.DataFrame:
    """Return the answer and confidence of the source most accurate in `past`, of those that answered."""
    graded = pl.col("graded")
    records = past.group_by("source").agg(record=(graded.sum() + 1) / (graded.count() + 2))
    chosen = (
        votes.join(records, on="source", how="left")
        .with_columns(pl.col("record").fill_null(0.5))
        .sort("record", "source", descending=[True, False])
        .unique(["unit", "fact"], keep="first")
    )
    claimed = pl.coalesce("confidence", "record") ** (1 / facts)
    return _scored(chosen.with_columns(probability=claimed), votes, facts)


def compare(methods: Mapping[str, pl.DataFrame], paired_aurc: bool = False) -> pl.DataFrame:
    """Score methods on the units that all have a grade for. The first method is the reference.

    `lead` is the first method's accuracy less this one's, paired case by case.
    """
    graded = [frame.drop_nulls("correct") for frame in methods.values()]
    common = pl.concat(frame.select("unit") for frame in graded).group_by("unit").len()
    common = common.filter(pl.col("len") == len(graded))
    graded = [frame.join(common, on="unit", how="semi").sort("unit") for frame in graded]
    rows = [_summary(frame, graded[0], paired_aurc) for frame in graded]
    return pl.concat(rows).select(pl.Series("method", list(methods)), pl.all())


def _scored(candidates: pl.DataFrame, votes: pl.DataFrame, facts: int) -> pl.DataFrame:
    backed = votes.group_by("unit", "fact").agg(some_right=pl.col("right").any())
    right = pl.coalesce("right", pl.when("some_right").then(False))
    candidates = candidates.join(backed, on=["unit", "fact"])
    return per_unit(
        candidates.with_columns(right=right, loss=0.0, supporters=pl.lit(1, pl.UInt32)),
        votes,
        facts,
    )


def _summary(own: pl.DataFrame, first: pl.DataFrame, paired_aurc: bool) -> pl.DataFrame:
    p, y = _arrays(own)
    lead = first["correct"].cast(pl.Float64) - own["correct"].cast(pl.Float64)
    measured = {
        "aurc": scores.aurc(p, y) if len(p) else None,
        "ece": scores.ece(p, y) if len(p) else None,
        "brier": scores.brier(p, y) if len(p) else None,
    }
    if paired_aurc:
        measured["aurc_lead_low"], measured["aurc_lead_high"] = _aurc_lead(own, first)
    return own.with_columns(lead=lead).select(
        pl.len().alias("n"),
        *rate(pl.col("correct"), "accuracy"),
        *mean(pl.col("lead"), "lead"),
        **{name: pl.lit(value, pl.Float64) for name, value in measured.items()},
    )


def _aurc_lead(own: pl.DataFrame, first: pl.DataFrame) -> tuple[float, float]:
    (p, y), (first_p, first_y) = _arrays(own), _arrays(first)

    def lead(rows: Array) -> float:
        taken = np.asarray(rows, int)
        return scores.aurc(p[taken], y[taken]) - scores.aurc(first_p[taken], first_y[taken])

    return bootstrap(lead, len(p))


def _arrays(units: pl.DataFrame) -> tuple[Array, Array]:
    return units["probability"].to_numpy(), units["correct"].cast(pl.Float64).to_numpy()
