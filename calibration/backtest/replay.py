"""Replays history in order, refitting as it goes on the outcomes known at the time."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

import polars as pl

from trackrecord.calibration.backtest.baselines import BEST, OURS, VOTE, best_source, majority_vote
from trackrecord.calibration.fit.prediction import predict
from trackrecord.calibration.fit.training import fit, weighed

_FIRST_REFIT, _GROWTH = 20, 1.4
Recall = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]
"""Adds to some votes those of precedents, which read only the other cases among the second votes."""


def stretches(units: int, longest: int | None = None) -> list[range]:
    """Split the units into the runs between refits. Each is 40% of what came before it, or the `longest`."""
    starts, most = [0], units if longest is None else max(longest, _FIRST_REFIT)
    while (
        following := min(max(_FIRST_REFIT, int(starts[-1] * _GROWTH)), starts[-1] + most)
    ) < units:
        starts.append(following)
    return [range(a, b) for a, b in zip(starts, [*starts[1:], units], strict=True)]


def replay(
    votes: pl.DataFrame,
    facts: Sequence[str],
    half_life: timedelta | None = None,
    recall: Recall | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield, for each stretch, how each `method` scored its units.

    Until an outcome is known, trackrecord leads with the majority, as the cold-start rule does,
    and so does the best source, as none is known to be that. Such units are `cold`.
    """
    fitted, units = None, votes["unit"].n_unique()
    for stretch in stretches(units):
        ahead = votes.filter(pl.col("unit").is_between(stretch.start, stretch.stop - 1))
        past = known_before(votes, ahead)
        vote = majority_vote(ahead, len(facts))
        methods = {OURS: vote, BEST: vote, VOTE: vote}
        if len(past):
            methods[BEST] = best_source(ahead, past, len(facts))
            if recall:
                ahead, past = recall(ahead, past), recall(past, past)
            fitted = fit(weighed(past, half_life), facts, start=fitted, panels_for=ahead)
            methods[OURS] = predict(fitted, ahead)
        parts = (scored.with_columns(method=pl.lit(name)) for name, scored in methods.items())
        yield pl.concat(parts, how="diagonal").with_columns(cold=past.is_empty())


def known_before(votes: pl.DataFrame, ahead: pl.DataFrame) -> pl.DataFrame:
    """Return the votes of cases that had matured before `ahead` began.

    An outcome with no time is known before the next case.
    """
    begins = ahead.select(pl.col("at").max().over("unit").min()).item()
    due_at = pl.max_horizontal("resolved_at", pl.col("at") + pl.col("horizon"))
    in_time = (due_at <= begins).fill_null(True) if begins else pl.lit(True)
    earlier = pl.col("unit") < ahead["unit"][0]
    same_case = pl.col("case_id") == ahead["case_id"][0]
    return votes.filter(earlier & ~same_case & pl.col("resolved") & in_time)
