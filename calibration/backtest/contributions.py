"""What each source adds to the others, and which sources make the same mistakes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from trackrecord.calibration.fit.curve_set import calibrated
from trackrecord.calibration.fit.design import Design
from trackrecord.calibration.fit.prediction import per_unit
from trackrecord.calibration.fit.training import fit
from trackrecord.calibration.metrics.intervals import mean

_MOST_VOTES = 50_000


def added_value(votes: pl.DataFrame, facts: Sequence[str]) -> pl.DataFrame:
    """Return, for each source, the accuracy lost when the weights are refitted without it.

    Fits on every other recent case and scores the rest. A case that only this source answered
    counts as wrong without it.
    """
    votes = votes.filter("known")
    votes = votes.filter(pl.col("unit") >= votes["unit"].tail(_MOST_VOTES).first())
    learns = pl.col("unit").rank("dense") % 2 == 0
    learn, test = votes.filter(learns), votes.filter(~learns)
    full = fit(learn, facts, panels_for=test.clear())
    learn, test = (part.with_columns(calibrated(full.curves, part)) for part in (learn, test))

    def without(source: str | None) -> pl.DataFrame:
        chances = []
        for fact, panels in full.weights.items():
            others = (pl.col("fact") == fact) & pl.col("source").ne_missing(source)
            if len(learn.filter(others)) and len(test.filter(others)):
                design = Design(learn.filter(others), specialists=full.curves.has_specialists)
                weights = design.fit(full.prior_scale, panels[-1])
                scored = Design(test.filter(others), weights).chances(weights)
                chances.append(scored.with_columns(fact=pl.lit(fact)))
        return per_unit(pl.concat(chances), test, len(facts)) if chances else everyone.clear()

    everyone = without(None).drop_nulls("correct")
    lost = [_lost(everyone, without(s), s) for s in votes["source"].unique().sort()]
    return pl.concat(lost).sort("accuracy_lost", "source", descending=[True, False])


def _lost(everyone: pl.DataFrame, others: pl.DataFrame, source: str) -> pl.DataFrame:
    both = everyone.join(others, on="unit", how="left", suffix="_without")
    right = pl.col("correct").cast(pl.Float64)
    right_without = pl.col("correct_without").fill_null(False).cast(pl.Float64)
    return both.select(
        pl.lit(source).alias("source"),
        pl.len().alias("n"),
        *mean(right - right_without, "accuracy_lost"),
    )


def shared_mistakes(signals: pl.DataFrame) -> pl.DataFrame:
    """Return, for each pair of sources, how often they gave the same answer on the cases that either got wrong.

    `signals` has `position`, `subject`, `source`, `facts` and `correct`, and is all graded.
    """
    from scipy.sparse import csr_array

    sources = signals["source"].unique().sort()
    coded = signals.select(
        pl.col("source").rank("dense") - 1,
        unit=pl.struct("position", "subject").rank("dense") - 1,
        answer=pl.struct("position", "subject", "facts").rank("dense") - 1,
        wrong=~pl.col("correct"),
    )

    def table(rows: pl.DataFrame, by: str) -> "csr_array":
        cells = rows[by].to_numpy(), rows["source"].to_numpy()
        return csr_array((np.ones(len(rows)), cells), shape=(len(coded), len(sources)))

    mistakes = coded.filter("wrong")
    answered, wrong, same = table(coded, "unit"), table(mistakes, "unit"), table(mistakes, "answer")
    one = (wrong.T @ answered).toarray()
    either = one + one.T - (wrong.T @ wrong).toarray()
    pairs = sources.to_frame().join(sources.alias("other").to_frame(), how="cross")
    return (
        pairs.sort("source", "other")
        .with_columns(
            either_wrong=pl.Series(either.ravel()).cast(pl.Int64),
            same_mistake=pl.Series((same.T @ same).toarray().ravel()).cast(pl.Int64),
        )
        .filter(pl.col("source") != pl.col("other"), pl.col("either_wrong") > 0)
        .with_columns(share=pl.col("same_mistake") / pl.col("either_wrong"))
    )
