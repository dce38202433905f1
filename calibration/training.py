"""Fits curves and weights to votes, and scores each case by a fit that did not see it."""

from collections.abc import Callable, Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from trackrecord.calibration.calibration import SURE, SchemaFit
from trackrecord.calibration.curve_fitting import fit_curves
from trackrecord.calibration.curves import Curves
from trackrecord.calibration.design import Design
from trackrecord.calibration.prediction import predict, predict_calibrated
from trackrecord.calibration.weights import Weights

FOLDS = 5
USUAL_LOOSENESS = 0.7
_LOOSENESSES = (USUAL_LOOSENESS, 0.35, 1.4)
_SELECT_BETWEEN = 100, 20_000
"""With fewer cases the choice of prior is noise, and with more the prior hardly matters."""
_PANELS = 1, 2, 3, 4, 6, 10, 20, 50, 100
_SMALL_PANEL = 0.6
"""A panel is small, and has weights of its own, up to this share of the usual size."""
_THINNED_CASES = 10_000
_NEWEST_CASES = 5


def train(
    votes: pl.DataFrame,
    facts: Sequence[str],
    half_life: timedelta | None = None,
    advance: Callable[[], None] = lambda: None,
) -> tuple[SchemaFit, pl.DataFrame]:
    """The fit to all resolved votes, and every unit's prediction from a fit that never saw it.

    `advance` is called after each of the `FOLDS` + 1 rounds of fitting.
    """
    known = weighed(votes.filter("resolved"), half_life)
    selecting = _SELECT_BETWEEN[0] <= known["unit"].n_unique() <= _SELECT_BETWEEN[1]
    trials: dict[float, list[pl.DataFrame]] = {
        looseness: [] for looseness in _LOOSENESSES[: None if selecting else 1]
    }
    fitted = None
    for learn, test in folds(known):
        curves = curves_of(learn)
        learn, test = (part.with_columns(curves.calibrated(part)) for part in (learn, test))
        for looseness, scored in trials.items():
            fitted = _fit_weights(learn, curves, facts, looseness, fitted, test)
            scored.append(predict_calibrated(fitted, test))
        advance()
    losses = {key: sum(float(s["loss"].sum()) for s in parts) for key, parts in trials.items()}
    looseness = min(losses, key=losses.__getitem__)
    held_out = trials[looseness]
    fitted = fit(known, facts, looseness, start=fitted)
    if len(pending := votes.filter(~pl.col("resolved"))):
        held_out.append(predict(fitted, pending))
    scores = pl.concat(held_out or [predict(fitted, known).clear()]).sort("unit")
    if len(facts) > 1:
        fitted = fitted.model_copy(update={"joint": _fit_joint(scores)})
        corrected = [fitted.all_right([p]) for p in scores["probability"]]
        scores = scores.with_columns(probability=pl.Series(corrected, dtype=pl.Float64))
    advance()
    return fitted, scores


def fit(
    votes: pl.DataFrame,
    facts: Sequence[str],
    looseness: float = USUAL_LOOSENESS,
    start: SchemaFit | None = None,
    panels_for: pl.DataFrame | None = None,
) -> SchemaFit:
    """Fit resolved votes. With `panels_for`, small panels are fitted only if those votes have any."""
    curves = curves_of(votes)
    votes = votes.with_columns(curves.calibrated(votes))
    return _fit_weights(votes, curves, facts, looseness, start, panels_for)


def curves_of(votes: pl.DataFrame) -> Curves:
    """A signal is graded as a whole, so it counts once however many facts it gives."""
    return fit_curves(votes.unique(["unit", "source"], keep="first", maintain_order=True))


def _fit_weights(
    votes: pl.DataFrame,
    curves: Curves,
    facts: Sequence[str],
    looseness: float,
    start: SchemaFit | None,
    panels_for: pl.DataFrame | None,
) -> SchemaFit:
    weights: dict[str, tuple[Weights, ...]] = {}
    for fact in facts:
        own = votes.filter(pl.col("fact") == fact)
        if own.is_empty():
            weights[fact] = (Weights(terms={}),)
            continue
        usual = Design(own).fit(looseness, start.weights[fact][-1] if start else None)
        small = _small_panels(own, panels_for)
        weights[fact] = (*(_fit_small(own, curves, *sizes, looseness) for sizes in small), usual)
    cases = votes["unit"].n_unique()
    return SchemaFit(curves=curves, weights=weights, looseness=looseness, cases=cases)


def folds(votes: pl.DataFrame) -> list[tuple[pl.DataFrame, pl.DataFrame]]:
    """Split by case. Dated cases go in runs, since neighbours in time give each other away."""
    case = pl.col("unit").min().over("case_id").rank("dense").cast(pl.Int64) - 1
    fold = case % FOLDS if votes["at"].has_nulls() else case * FOLDS // (case.max() + 1)
    numbers = votes.select(fold).to_series()
    splits = ((votes.filter(numbers != k), votes.filter(numbers == k)) for k in range(FOLDS))
    return [(learn, test) for learn, test in splits if len(learn) and len(test)]


def weighed(votes: pl.DataFrame, half_life: timedelta | None) -> pl.DataFrame:
    """Halve a case's weight for each `half_life` that it is older than the newest few.

    Counted from the very newest, one mistyped year would take the weight of all other cases.
    """
    if half_life is None:
        return votes
    times = votes.unique("case_id")["at"].drop_nulls()
    recent = times.top_k(max(_NEWEST_CASES, len(times) // 100)).min()
    age = (pl.lit(recent, times.dtype) - pl.col("at")).dt.total_seconds().clip(0)
    return votes.with_columns(weight=(0.5 ** (age / half_life.total_seconds())).fill_null(1.0))


def asked_order(votes: pl.DataFrame, curves: Curves) -> pl.DataFrame:
    """Add each vote's `turn`, from 0, were the sources asked the most accurate first."""
    pairs = votes.select("source", "domain").unique()
    rates = [curves.accuracy(s, d) if s in curves.sources else 0.0 for s, d in pairs.iter_rows()]
    pairs = pairs.with_columns(turn=-pl.Series(rates, dtype=pl.Float64))
    ranked = votes.join(pairs, ["source", "domain"], nulls_equal=True, maintain_order="left")
    turn = pl.struct("turn", "source").rank("dense").over("unit")
    return ranked.with_columns(turn=turn.cast(pl.Int64) - 1)


def _small_panels(votes: pl.DataFrame, needed_by: pl.DataFrame | None) -> list[tuple[int, int]]:
    """The least and most sources of each small panel."""
    limit = _SMALL_PANEL * np.median(votes.group_by("unit").len()["len"].to_numpy())
    sizes = [(a + 1, b) for a, b in zip((0, *_PANELS), _PANELS, strict=False) if b <= limit]
    if needed_by is None:
        return sizes
    found = needed_by.group_by("unit", "fact").len()["len"].unique()
    return [(least, most) for least, most in sizes if found.is_between(least, most).any()]


def _fit_small(
    votes: pl.DataFrame, curves: Curves, least: int, most: int, looseness: float
) -> Weights:
    """Fit to cases thinned to a small panel: two in three to the best sources, others at random.

    Weights fitted to eight sources that share their errors would undersell two of them alone.
    """
    units = votes["unit"].unique().sort().tail(_THINNED_CASES)
    votes = asked_order(votes.filter(pl.col("unit") >= units[0]), curves)
    draw = pl.Series(np.random.default_rng(most).random(len(votes)))
    at_random = pl.col("draw").rank("ordinal").over("unit").cast(pl.Int64) - 1
    turn = pl.when(pl.col("unit") % 3 == 0).then(at_random).otherwise("turn")
    size = least + pl.col("unit") // 3 % (most - least + 1)
    thinned = votes.with_columns(draw=draw).filter(turn < size)
    return Design(thinned).fit(looseness).model_copy(update={"up_to": most})


def _fit_joint(scores: pl.DataFrame) -> tuple[float, float]:
    """Facts fail together, so the product of their chances is corrected on unseen cases."""
    from scipy.optimize import minimize

    scores = scores.drop_nulls("correct")
    p = scores["probability"].to_numpy().clip(SURE, 1 - SURE)
    x, y = np.log(p / (1 - p)), scores["correct"].to_numpy().astype(float)

    def objective(line: Sequence[float]) -> float:
        z = line[0] + line[1] * x
        return float(np.sum(np.logaddexp(0, z) - y * z) + line[0] ** 2 + 4 * (line[1] - 1) ** 2)

    intercept, slope = minimize(objective, [0, 1], bounds=[(-5, 5), (0.05, 5)]).x.round(6)
    return float(intercept), float(slope)
