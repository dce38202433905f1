"""The learning curve: what decisions are like as outcomes arrive, with memory and without."""

from collections.abc import Iterator, Sequence

import polars as pl

from trackrecord.calibration.backtest.replay import Recall, known_before
from trackrecord.calibration.fit.prediction import score
from trackrecord.calibration.fit.training import train
from trackrecord.calibration.metrics.intervals import rate
from trackrecord.calibration.risk.bounds import certify, with_errors

MAX_ERROR, _RISK = 0.05, 0.1
SCHEMA = pl.Schema(
    {"outcomes": pl.Int64, "memory": pl.Boolean, "n": pl.Int64}
    | dict.fromkeys(
        ("accuracy", "accuracy_low", "accuracy_high", "automated", "error", "calls"), pl.Float64
    )
)
_FIRST, _GROWTH, _SCORED_SHARE = 50, 3, 0.2


def learning_curve(votes: pl.DataFrame, facts: Sequence[str], recall: Recall) -> pl.DataFrame:
    """Return a learning curve whose points learn from ever more outcomes and are all scored on the last fifth.

    `automated` is under the usual error bound. With memory, `calls` are saved where it alone meets that.
    """
    ahead = votes.filter(pl.col("unit") >= (1 - _SCORED_SHARE) * pl.max("unit"))
    known, points = known_before(votes, ahead), [pl.DataFrame(schema=SCHEMA)]
    units = known["unit"].unique().sort()
    for count in _counts(len(units)):
        past = known.filter(pl.col("unit") <= units[count - 1])
        both = {False: (past, ahead), True: (recall(past, past), recall(ahead, past))}
        for memory, (learn, test) in both.items():
            point = _point(learn, test, facts).with_columns(outcomes=count, memory=memory)
            points.append(point.select(*SCHEMA).cast(SCHEMA))
    return pl.concat(points)


def _counts(outcomes: int) -> Iterator[int]:
    count = _FIRST
    while count * 1.5 < outcomes:
        yield count
        count *= _GROWTH
    if outcomes >= _FIRST:
        yield outcomes


def _point(learn: pl.DataFrame, test: pl.DataFrame, facts: Sequence[str]) -> pl.DataFrame:
    fitted, held_out = train(learn, facts)

    def reaches(probability: str, correct: str) -> pl.Expr:
        cases = held_out.select(probability=probability, correct=correct).drop_nulls("probability")
        least = certify(with_errors(cases), MAX_ERROR, _RISK).threshold
        return (pl.col(probability) >= pl.lit(least, pl.Float64)).fill_null(False)

    accepted = reaches("probability", "correct")
    return score(fitted, test).select(
        *rate(pl.col("correct"), "accuracy"),
        n=pl.len(),
        automated=accepted.mean(),
        error=(~pl.col("correct")).filter(accepted).mean(),
        calls=(pl.col("calls") * ~reaches("alone", "correct_alone")).mean(),
    )
