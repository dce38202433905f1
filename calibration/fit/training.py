"""Fits curves and weights to votes, and scores each case by a fit that did not see it."""

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.curves import Curve, Curves
from trackrecord.calibration.fit.agreement import with_standing
from trackrecord.calibration.fit.class_scores import count_classes
from trackrecord.calibration.fit.curve_fitting import fit_curves
from trackrecord.calibration.fit.curve_set import calibrated
from trackrecord.calibration.fit.design import Design
from trackrecord.calibration.fit.lists import (
    answers_with_own_terms,
    with_useful_lists,
    without_lists,
)
from trackrecord.calibration.fit.planning import MOST_READ, Goals, learn_plans
from trackrecord.calibration.fit.prediction import Layout, joint_probability, predict
from trackrecord.calibration.fit.quantities import (
    choices,
    fit_blends,
    has_quantities,
    with_a_probability,
)
from trackrecord.calibration.fit.thinning import thinned
from trackrecord.calibration.fit.votes import UNIT_HAS_A_LIST, latest
from trackrecord.calibration.metrics.series import is_dated
from trackrecord.calibration.model import SURE, SchemaFit
from trackrecord.calibration.quantities.columns import IS_QUANTITY
from trackrecord.calibration.stages import IS_PRECEDENT, with_memory_alone
from trackrecord.calibration.weights import Weights

FOLDS = 5
USUAL_PRIOR_SCALE = 0.7
_PRIOR_SCALES = (USUAL_PRIOR_SCALE, 0.35, 1.4)
_SELECT_BETWEEN = 100, 20_000
"""With fewer cases the choice of prior is noise, and with more the prior hardly matters."""
_PANELS = 1, 2, 3, 4, 6, 10, 20, 50, 100
_SMALL_PANEL = 0.6
"""A panel is small, and has weights of its own, up to this share of the usual size."""
_THINNED_CASES, _LONE_VOTES = 10_000, 20_000
_NEWEST_CASES = 5
_QUICK_CASES = 3000
_CHANCES = pl.Schema(
    {"unit": pl.UInt32, "fact": pl.String, "label": pl.String, "probability": pl.Float64}
)

_Trial = tuple[Layout, dict[float, SchemaFit]]
"""A fold's votes, and the fits that did not see them, by prior_scale."""
Designs = dict[int | None, Design]
"""One fact's designs: by the most sources of each small panel, and last, under None, the usual one."""


def train(
    votes: pl.DataFrame,
    facts: Sequence[str],
    half_life: timedelta | None = None,
    advance: Callable[[], None] = lambda: None,
    named: Collection[str] = (),
    goals: Goals | None = None,
) -> tuple[SchemaFit, pl.DataFrame]:
    """Return the fit to all known votes, and every unit's prediction from a fit that never saw it.

    Units with no outcome are scored by the folds' fits too: were they scored apart, a threshold
    could tell them from the rest. Only votes that are `heard` are scored, as a policy's floors
    leave the others out. `advance` is called after each of the `FOLDS` + 1 rounds of fitting.
    `named` are the classes that policies name. With `goals`, it learns whom to ask, and the
    predictions have where each unit ends under each plan.
    """
    votes = with_useful_lists(votes, partial(held_out_chances, facts=facts))
    votes = with_standing(votes).with_columns(fold=_folds(votes, half_life))
    known = weighed(votes.filter("known"), half_life)
    sample = thinned(known)
    selecting = _SELECT_BETWEEN[0] <= known["unit"].n_unique() <= _SELECT_BETWEEN[1]
    prior_scales = _PRIOR_SCALES[: None if selecting else 1]
    trials: list[_Trial] = []
    recalls: list[_Trial] = []
    unseen, fitted = [], None
    for (fold,), test in sorted(
        with_a_probability(votes.filter("heard")).group_by("fold"), key=itemgetter(0)
    ):
        if len(learn := sample.filter(pl.col("fold") != fold)):
            curves, fits = curves_of(learn), {}
            learn, test = (part.with_columns(calibrated(curves, part)) for part in (learn, test))
            recalled = test.filter(IS_PRECEDENT)
            panels = pl.concat(
                [test, recalled.with_columns(pl.col("unit") + votes["unit"].max() + 1)]
            )
            blended, cases = _blended(learn, votes), learn["unit"].n_unique()
            designs = _designs(learn, curves, facts, panels, blended)
            for prior_scale in prior_scales:
                fitted = _fit_weights(designs, curves, prior_scale, fitted, cases)
                fits[prior_scale] = fitted.model_copy(update=blended)
            unseen.append(latest(choices(test), MOST_READ))
            trials.append((Layout(fits[USUAL_PRIOR_SCALE], test), fits))
            if len(recalled):
                recalls.append((Layout(fits[USUAL_PRIOR_SCALE], recalled), fits))
        advance()
    prior_scale = USUAL_PRIOR_SCALE
    if selecting:
        prior_scale = min(
            prior_scales, key=lambda k: sum(test.loss(fits[k]) for test, fits in trials)
        )
    classes = {"classes": count_classes(choices(known), named)} if len(facts) == 1 else {}
    held_out = [test.predict(fits[prior_scale].model_copy(update=classes)) for test, fits in trials]
    fitted = fit(known, facts, prior_scale, start=fitted, among=votes).model_copy(update=classes)
    if len(known) and known.select(UNIT_HAS_A_LIST.all()).item():
        plain = fit(without_lists(known), facts, prior_scale)
        fitted = fitted.model_copy(update={"without_lists": plain.weights})
    listing = (
        known.group_by("source").agg(always=pl.col("listed").is_not_null().all()).filter("always")
    )
    unlabelled = (
        set(facts)
        - set(known.drop_nulls("right")["fact"].unique())
        - {*fitted.quantities, *fitted.unblended}
    )
    fitted = fitted.model_copy(
        update={
            "listed_answers": answers_with_own_terms(known, fitted.weights[facts[0]][-1])
            if facts[0] in fitted.weights
            else None,
            "always_listing": tuple(listing["source"].sort()),
            "unlabelled": tuple(sorted(unlabelled)),
        }
    )
    scores = pl.concat(held_out or [predict(fitted, votes.head(1)).clear()]).sort("unit")
    alone = pl.concat(
        [test.predict(fits[prior_scale]) for test, fits in recalls] or [scores.clear()]
    )
    if len(facts) > 1:
        fitted = fitted.model_copy(update={"joint": _fit_joint(scores.filter("matured"))})
        scores, alone = (
            own.with_columns(joint_probability(*fitted.joint)) for own in (scores, alone)
        )
    scores = with_memory_alone(scores, alone)
    if goals and unseen and len(fitted.weights) == len(facts):
        plans, ends = learn_plans(
            fitted, weighed(pl.concat(unseen).sort("unit", "fact", "source"), half_life), goals
        )
        fitted = fitted.model_copy(update={"plans": plans})
        if ends is not None:
            scores = scores.drop("planned").join(ends, "unit", "left", maintain_order="left")
    advance()
    return fitted, scores


def held_out_chances(votes: pl.DataFrame, facts: Sequence[str]) -> pl.DataFrame:
    """The `probability` of each `unit`, `fact` and `label`, from a quick fit that never saw the unit.

    "None of these" has a null label. A fold that leaves nothing to learn from has no rows.
    """
    votes = with_standing(votes).with_columns(fold=_folds(votes))
    known = votes.filter("known")
    known = known.filter(pl.col("unit").is_in(_at_most(known["unit"], _QUICK_CASES).implode()))
    parts, fitted = [pl.DataFrame(schema=_CHANCES)], None
    for (fold,), test in sorted(votes.group_by("fold"), key=itemgetter(0)):
        if len(learn := known.filter(pl.col("fold") != fold)):
            fitted = fit(learn, facts, start=fitted, panels_for=test.clear())
            test = test.with_columns(calibrated(fitted.curves, test))
            parts.append(Layout(fitted, test).chances(fitted).select(*_CHANCES))
    return pl.concat(parts)


def _at_most(units: pl.Series, most: int) -> pl.Series:
    return units.unique().sort().shuffle(seed=0).head(most)


def fit(
    votes: pl.DataFrame,
    facts: Sequence[str],
    prior_scale: float = USUAL_PRIOR_SCALE,
    start: SchemaFit | None = None,
    panels_for: pl.DataFrame | None = None,
    among: pl.DataFrame | None = None,
) -> SchemaFit:
    """Fit known votes. With `panels_for`, small panels are fitted only if those votes have any.

    `among` are all the votes that they were taken from, known or not.
    """
    curves = curves_of(votes)
    votes = votes if "standing" in votes.columns else with_standing(votes)
    votes = votes.with_columns(calibrated(curves, votes))
    blended = _blended(votes, votes if among is None else among)
    designs = _designs(votes, curves, facts, panels_for, blended)
    fitted = _fit_weights(designs, curves, prior_scale, start, votes["unit"].n_unique())
    return fitted.model_copy(update=blended)


def _blended(known: pl.DataFrame, votes: pl.DataFrame) -> dict[str, Any]:
    """Return the fields of a fit that are about quantities."""
    blends = fit_blends(known)
    named = votes.filter(IS_QUANTITY)["fact"].unique() if has_quantities(votes) else ()
    return {"quantities": blends, "unblended": tuple(sorted({*named} - blends.keys()))}


def curves_of(votes: pl.DataFrame) -> Curves:
    """Fit the sources' curves, filling in the grades that outcomes leave open.

    A thumb among rivals grades only what was shown. Left at that, a source would be measured on its
    wins, so its other answers get the grade that a first fit expects (a step of EM).
    """
    if (votes := choices(votes)).is_empty():
        return Curves(prior=Curve.level(0.5), sources={})
    if votes["fully_graded"].all():
        return _curves(votes)
    told = votes.with_columns(graded=pl.coalesce("graded", "right").cast(pl.Float64))
    first = _curves(told)
    told = told.with_columns(calibrated(first, told))
    expected = pl.concat(_expected(own) for own in told.partition_by("fact"))
    told = told.join(expected, on=["unit", "fact", "label"], maintain_order="left")
    whole = pl.col("expected").product().over("unit", "source")
    return _curves(told.with_columns(graded=pl.coalesce("graded", whole)))


def _curves(votes: pl.DataFrame) -> Curves:
    """Fit curves to one vote per signal, since a signal is graded as a whole however many facts it gives."""
    return fit_curves(votes.unique(["unit", "source"], keep="first", maintain_order=True))


def _expected(votes: pl.DataFrame) -> pl.DataFrame:
    """Each candidate's chance of being right, given what its outcome says."""
    design = Design(votes)
    chance = pl.col("probability")
    if design.exclusive:
        chance = chance * pl.col("allowed") / chance.filter("allowed").sum().over("unit")
    rows = design.chances(design.fit(USUAL_PRIOR_SCALE))
    return rows.select("unit", "label", fact=pl.lit(votes["fact"][0]), expected=chance)


def _designs(
    votes: pl.DataFrame,
    curves: Curves,
    facts: Sequence[str],
    panels_for: pl.DataFrame | None,
    blended: dict[str, Any],
) -> dict[str, Designs]:
    quantities = {*blended["quantities"], *blended["unblended"]}
    designs: dict[str, Designs] = {fact: {} for fact in facts if fact not in quantities}
    for (fact,), own in choices(votes).group_by("fact"):
        small = _small_panels(own, panels_for)
        designs[fact] = {
            most: _thinned(own, curves, least, most) if most > 1 else _each_alone(own, curves)
            for least, most in small
        }
        designs[fact][None] = Design(own, specialists=curves.has_specialists)
    return designs


def _fit_weights(
    designs: dict[str, Designs],
    curves: Curves,
    prior_scale: float,
    start: SchemaFit | None,
    cases: int,
) -> SchemaFit:
    def fitted(fact: str, up_to: int | None) -> Weights:
        origin = (
            start.weights[fact][-1] if start and up_to is None and fact in start.weights else None
        )
        return designs[fact][up_to].fit(prior_scale, origin).model_copy(update={"up_to": up_to})

    unanswered = (Weights(terms={}),)
    weights = {
        fact: tuple(fitted(fact, up_to) for up_to in own) or unanswered
        for fact, own in designs.items()
    }
    return SchemaFit(curves=curves, weights=weights, prior_scale=prior_scale, cases=cases)


def _folds(votes: pl.DataFrame, half_life: timedelta | None = None) -> pl.Series:
    """Return each vote's fold, split by case. Dated cases go in runs, as neighbours in time give each other away.

    Each run has an equal share of the known cases' weight. By count, the few cases that matter most
    could share one fold, and be scored by a fit quite unlike the final one. Undated cases are shuffled
    and dealt out.
    """
    known = weighed(votes.filter("known"), half_life).group_by("case_id").agg(pl.max("weight"))
    cases = votes.group_by("case_id").agg(pl.min("unit"), pl.max("at"), pl.any("known"))
    cases = cases.join(known, "case_id", "left").sort("unit")
    is_in_a_run = pl.col("at").is_not_null() & is_dated(cases.filter("known"))
    in_turn = pl.int_range(pl.len()).shuffle(seed=0).over("known") % FOLDS
    weight = pl.when(is_in_a_run & pl.col("known")).then("weight")
    before = (weight.cum_sum() - weight).forward_fill().fill_null(0)
    in_runs = (before * FOLDS / weight.sum().clip(1e-9)).cast(pl.Int64).clip(0, FOLDS - 1)
    folds = cases.select("case_id", fold=pl.when(is_in_a_run).then(in_runs).otherwise(in_turn))
    return votes.select("case_id").join(folds, on="case_id", maintain_order="left")["fold"]


def weighed(votes: pl.DataFrame, half_life: timedelta | None) -> pl.DataFrame:
    """Halve a case's weight for each `half_life` that it is older than the newest few.

    Counted from the very newest, one mistyped year would take the weight of all other cases.
    """
    if half_life is None:
        return votes
    times = votes.unique("case_id")["at"].drop_nulls()
    recent = times.top_k(max(_NEWEST_CASES, len(times) // 100)).min()
    age = (pl.lit(recent, times.dtype) - pl.col("at")).dt.total_seconds().clip(0)
    decay = (0.5 ** (age / half_life.total_seconds())).fill_null(1.0)
    return votes.with_columns(pl.col("weight") * decay)


def _in_order_of_accuracy(votes: pl.DataFrame, curves: Curves) -> pl.DataFrame:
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


def _thinned(votes: pl.DataFrame, curves: Curves, least: int, most: int) -> Design:
    """Lay out the cases thinned to a small panel: two in three to the best sources, the others at random.

    Weights fitted to eight sources that share their errors would undersell two of them alone.
    """
    units = votes["unit"].unique().sort().tail(_THINNED_CASES)
    votes = _in_order_of_accuracy(votes.filter(pl.col("unit") >= units[0]), curves)
    draw = pl.Series(np.random.default_rng(most).random(len(votes)))
    at_random = pl.col("draw").rank("ordinal").over("unit").cast(pl.Int64) - 1
    turn = pl.when(pl.col("unit") % 3 == 0).then(at_random).otherwise("turn")
    size = least + pl.col("unit") // 3 % (most - least + 1)
    thinned = votes.with_columns(draw=draw).filter(turn < size)
    return Design(thinned, specialists=curves.has_specialists)


def _each_alone(votes: pl.DataFrame, curves: Curves) -> Design:
    """Lay out every vote as a case of its own, so that a weak source alone does not borrow the best one's record.

    A lone source's curve says more than its raw list.
    """
    alone = without_lists(votes.sort("unit", "source").tail(_LONE_VOTES))
    return Design(alone.drop("unit").with_row_index("unit"), specialists=curves.has_specialists)


def _fit_joint(scores: pl.DataFrame) -> tuple[float, float]:
    """Fit the line that corrects the product of the facts' probabilities on unseen cases, as facts fail together."""
    from scipy.optimize import minimize

    # A truth that lacks a field can show an answer wrong and never right.
    scores = scores.filter(
        pl.col("fields").list.eval(pl.element().struct["right"].is_not_null()).list.all()
    )
    scores = scores.drop_nulls("correct")
    p = scores["probability"].to_numpy().clip(SURE, 1 - SURE)
    x, y = np.log(p / (1 - p)), scores["correct"].to_numpy().astype(float)

    def objective(line: Sequence[float]) -> float:
        z = line[0] + line[1] * x
        return float(np.sum(np.logaddexp(0, z) - y * z) + line[0] ** 2 + 4 * (line[1] - 1) ** 2)

    intercept, slope = minimize(objective, [0, 1], bounds=[(-5, 5), (0.05, 5)]).x.round(6)
    return float(intercept), float(slope)
