"""What each of a calibration's plans costs, automates and gets right, on the cases that tested it."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

import polars as pl

from trackrecord.calibration.backtest.baselines import compare
from trackrecord.calibration.fit.planning import Goals
from trackrecord.calibration.plans.plan import EVERYONE, LEAST_CASES, Plan, Plans
from trackrecord.calibration.risk.bounds import certify
from trackrecord.calibration.risk.certifier import testable
from trackrecord.calibration.stages import Stage
from trackrecord.constrainer.audits import USUAL_BOUND
from trackrecord.constrainer.routing import Means, places_for
from trackrecord.learning.error_bound import since_the_last_change
from trackrecord.learning.offers import router_for
from trackrecord.learning.prices import prices
from trackrecord.learning.scoring import all_votes, as_scores
from trackrecord.signals.signal import PLAIN
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.routes import are_followed
from trackrecord.store.store import Store

_NO_PLANS = pl.DataFrame(
    schema={"method": pl.String, "n": pl.UInt32, "in_force": pl.Boolean}
    | dict.fromkeys(
        (
            "accuracy",
            "accuracy_low",
            "accuracy_high",
            "ece",
            "calls",
            "cost",
            "automated",
            "max_error",
        ),
        pl.Float64,
    )
)


class Menu(NamedTuple):
    costs: pl.DataFrame
    spare: tuple[str, ...] = ()
    """The sources that the plan never asks."""
    steps: pl.DataFrame = pl.DataFrame()
    """For the sources `asked` so far, what the plan does `then`, while the probability is from `low` to `high`."""
    is_followed: bool = False
    """Whether any application has asked whom to ask."""


def menu(
    store: Store,
    selection: Selection,
    sizes: Mapping[str, int],
    most: int,
    half_life: timedelta | None = None,
    costs: Mapping[str, float] | None = None,
) -> Menu:
    """Return the active calibration's plans, for the schema of the largest size.

    They are learnt anew for other prices or cases, or if it has none.
    """
    schema_id = max(sizes, key=sizes.__getitem__, default=PLAIN)
    is_as_calibrated = not (costs or half_life) and selection == Selection(
        version=selection.version
    )
    catalog = store.catalog(selection.version)
    policy, calibration = catalog.policy(schema_id, None), store.fits.active(catalog)
    fit = calibration.schemas.get(schema_id) if calibration and is_as_calibrated else None
    if fit and fit.plans and fit.plans.options:
        scores = store.fits.active_scores(catalog).filter(schema_id=schema_id)
        scores = since_the_last_change(
            scores, catalog.at(calibration.version if calibration else 0)
        )
        route = router_for(store.fits, catalog, "", schema_id, None, Means(explore=0)).begin()
        in_force = EVERYONE if route.plan is None else route.reason
    else:
        votes = dict(all_votes(store, selection.but(schema_id=schema_id), most)).get(schema_id)
        if votes is None or votes.filter("known")["unit"].n_unique() < LEAST_CASES:
            return Menu(_NO_PLANS)
        goals = Goals(prices(store, selection, costs)[0], [policy.max_error or USUAL_BOUND])
        fit, scores = catalog.task(schema_id, None).train(votes, half_life, goals=goals)
        scores, in_force = as_scores(scores, votes, schema_id), None
    if not (fit.plans and fit.plans.options):
        return Menu(_NO_PLANS)
    table = _table(fit.plans, scores, policy.max_error, 1 - policy.confidence)
    first = fit.plans.options[places_for(fit.plans, policy.max_error)[0]]
    return Menu(
        table.with_columns(in_force=pl.col("method").eq_missing(pl.lit(in_force, pl.String))),
        () if in_force == EVERYONE else tuple(sorted(fit.plans.prices.keys() - first.sources)),
        _steps(first),
        are_followed(catalog),
    )


def _steps(plan: Plan) -> pl.DataFrame:
    rows = []
    for step in plan.steps:
        ends = [0, *(min(own.under, 1) for own in step.branches), 1]
        then = [", ".join(own.ask) or None for own in step.branches]
        rows += [
            (" + ".join(step.asked) or "nobody", low, high, ask)
            for low, high, ask in zip(ends, ends[1:], [*then, None], strict=False)
            if high > low
        ]
    columns = {"asked": pl.String, "low": pl.Float64, "high": pl.Float64, "then": pl.String}
    return pl.DataFrame(rows, columns, orient="row")


def _table(
    plans: Plans, scores: pl.DataFrame, max_error: float | None, risk: float
) -> pl.DataFrame:
    bound, scores = max_error or USUAL_BOUND, scores.with_row_index("unit")
    ways = {EVERYONE: scores.with_columns(calls=len(plans.prices), paid=sum(plans.prices.values()))}
    ways |= {
        plans.options[place].name: Stage(plan=place).of(scores)
        for place in places_for(plans, max_error)
    }
    if max_error is None:
        ways[f"the plan under a {bound:.0%} bound"] = Stage(plan=places_for(plans, bound)[0]).of(
            scores
        )

    def figures(own: pl.DataFrame) -> dict[str, float]:
        """Each way has the threshold that all its cases certify, and is shown on those that tested the plans."""
        threshold = certify(testable(own, bound)[0], bound, risk).threshold
        automated = (pl.col("probability") >= pl.lit(threshold, pl.Float64)).fill_null(False)
        shown = (
            pl.mean("calls"),
            pl.mean("paid").cast(pl.Float64).alias("cost"),
            automated.mean().alias("automated"),
        )
        return own.drop_nulls("planned").select(shown).row(0, named=True)

    fair = {name: own.filter("matured", ~pl.col("surplus")) for name, own in ways.items()}
    spent = pl.DataFrame(list(map(figures, ways.values()))).with_columns(max_error=bound)
    return compare(fair).hstack(spent).sort("cost", "method")
