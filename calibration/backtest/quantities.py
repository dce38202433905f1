"""Replays the history of a quantity, refitting as it goes, beside the mean, the median and the best source."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from trackrecord.calibration.backtest.baselines import BEST, OURS
from trackrecord.calibration.backtest.replay import known_before, stretches
from trackrecord.calibration.fit.quantities import fit_blends, forecast
from trackrecord.calibration.fit.training import weighed
from trackrecord.calibration.metrics import errors
from trackrecord.calibration.quantities.columns import by_levels, values_at
from trackrecord.calibration.quantities.forecast import USUAL_LEVELS
from trackrecord.signals.quantiles import ends

MEDIAN, MEAN = "median of the sources", "mean of the sources"
COVERAGES = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99
_MOST_REFITS, _PRIOR_CASES = 25, 20
_CASE = "unit", "case_id", "domain", "at", "true_value"


def replay(
    votes: pl.DataFrame, coverage: float, half_life: timedelta | None = None
) -> Iterator[pl.DataFrame]:
    """Yield, for each stretch that follows enough truths, each `method`'s forecast of each of its cases.

    A row has the `point`, `low` and `high`, the `wis`, and for each of `COVERAGES` whether that interval `held`.
    """
    scored = _usual_levels(votes)
    levels = sorted({*scored, *(end for own in (coverage, *COVERAGES) for end in ends(own))})
    names = [str(level) for level in levels]
    stated = pl.DataFrame(values_at(votes["quantiles"], levels, beyond=False), names, orient="row")
    votes = votes.hstack(stated.fill_nan(None)).drop_nulls("true_value")
    votes = votes.with_columns(unit=pl.col("unit").rle_id())
    for stretch in stretches(units := votes["unit"].n_unique(), units // _MOST_REFITS):
        ahead = votes.filter(pl.col("unit").is_between(stretch.start, stretch.stop - 1))
        blend = fit_blends(weighed(past := known_before(votes, ahead), half_life)).get("answer")
        if not (blend and (made := forecast(blend, ahead))):
            continue
        cases, _, found = made
        ahead, numbers = ahead.join(cases, "unit", "semi"), pl.col("value", *names)
        ours = pl.DataFrame(found.quantiles(np.array(levels)), names, orient="row")
        methods = {
            OURS: cases.select(*_CASE, value=found.point).hstack(ours),
            BEST: _of_the_best(ahead, past).select(*_CASE, numbers),
            MEDIAN: ahead.group_by(_CASE).agg(numbers.median()),
            MEAN: ahead.group_by(_CASE).agg(numbers.mean()),
        }
        yield pl.concat(
            _scored(own, scored, coverage).with_columns(method=pl.lit(name))
            for name, own in methods.items()
        )


def _usual_levels(votes: pl.DataFrame) -> Sequence[float]:
    """Return the levels that most forecasts have, at which every method is scored."""
    shapes = ((len(rows), levels) for rows, levels, _ in by_levels(votes["quantiles"]))
    return max(shapes, default=(0, USUAL_LEVELS))[1]


def _of_the_best(ahead: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    """Keep the answer of the source that has done best against the median on the same cases."""
    own, usual = (
        (value - pl.col("true_value")).abs()
        for value in (pl.col("value"), pl.median("value").over("unit"))
    )
    records = past.with_columns(own=own, usual=usual)
    prior = _PRIOR_CASES * pl.mean("usual")
    records = records.group_by("source").agg(
        record=((pl.sum("own") + prior) / (pl.sum("usual") + prior)).fill_nan(1)
    )
    ranked = ahead.join(records, "source", "left").sort(pl.col("record").fill_null(1), "source")
    return ranked.unique("unit", keep="first")


def _scored(forecasts: pl.DataFrame, levels: Sequence[float], coverage: float) -> pl.DataFrame:
    def holds(share: float) -> pl.Expr:
        low, high = map(str, ends(share))
        return pl.col("true_value").is_between(low, high)

    values, truths = (
        forecasts.select(map(str, levels)).to_numpy(),
        forecasts["true_value"].to_numpy(),
    )
    low, high = map(str, ends(coverage))
    return forecasts.select(
        *_CASE,
        point="value",
        low=low,
        high=high,
        off_by=pl.col("value") - pl.col("true_value"),
        wis=pl.Series(errors.interval_scores(values, levels, truths)).fill_nan(None),
        covered=holds(coverage),
        stated=pl.when(holds(coverage).is_not_null()).then(coverage),
        held=pl.concat_list(map(holds, COVERAGES)),
    ).sort("unit")


def compare(replayed: pl.DataFrame) -> pl.DataFrame:
    """Score the methods. One has a `wis` only if it gave quantiles on every case."""
    found = replayed.group_by("method", maintain_order=True).agg(
        pl.len().alias("n"),
        *errors.figures(),
        width=(pl.col("high") - pl.col("low")).mean(),
        is_whole=pl.col("wis").null_count() == 0,
    )
    return found.with_columns(wis=pl.when("is_whole").then("wis")).drop("is_whole")


def stated_against_real(replayed: pl.DataFrame) -> pl.DataFrame:
    """Return how often each method's intervals held, for each `stated` coverage."""
    rows = replayed.select("method", "held", stated=pl.lit(list(COVERAGES))).explode(
        "held", "stated"
    )
    groups = rows.drop_nulls().group_by("method", "stated", maintain_order=True)
    return groups.agg(real=pl.mean("held"), n=pl.len())
