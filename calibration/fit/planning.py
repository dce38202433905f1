"""Learns plans from cases on which every source was asked. A quarter of those choose them, and the rest test them."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from trackrecord.calibration.fit.source_sets import SourceSet, is_among
from trackrecord.calibration.fit.votes import latest
from trackrecord.calibration.model import SchemaFit
from trackrecord.calibration.panels import members
from trackrecord.calibration.plans.plan import LEAST_CASES, Asked, Plan, Plans, name_of
from trackrecord.calibration.plans.search import Scored, Search, follow, promising_sets
from trackrecord.calibration.stages import END, IS_PRECEDENT
from trackrecord.calibration.weights import Weights
from trackrecord.signals.fingerprints import in_parallel, lots

_CHOOSING, _MOST_CASES, MOST_READ = 0.25, 8_000, 24_000
_RECENT_CASES, _USUAL, _MOST_CANDIDATES = 200, 0.8, 8
_KNOWN_CASES, _OUTAGE = 2000, 20
"""A source is forgotten after the first count of cases, and was down if it missed the second in a row."""
_CHOOSES = pl.col("lot") < _CHOOSING
_HALVES = ~_CHOOSES & (pl.col("lot") < (1 + _CHOOSING) / 2), pl.col("lot") >= (1 + _CHOOSING) / 2


class Goals(NamedTuple):
    """What plans are learnt for."""

    costs: Mapping[str, float]
    """By source, the price of a call. It is 1 where none is given."""
    bounds: Collection[float]
    from_position: int = 0
    """Cases before this one no longer show what the sources do."""


def learn_plans(
    fit: SchemaFit, votes: pl.DataFrame, goals: Goals
) -> tuple[Plans, pl.DataFrame | None]:
    """Return the plans, and for each tested `unit` where it ends under each of them.

    The votes are `calibrated` by curves that did not see them.
    """
    answers = votes.select("unit", "source").filter(~IS_PRECEDENT)
    present, known = (
        latest(answers, count)["source"].unique().sort() for count in (_RECENT_CASES, _KNOWN_CASES)
    )
    prices = {name: goals.costs.get(name, 1.0) for name in present}
    votes = latest(votes.filter(pl.col("position") >= goals.from_position), MOST_READ)
    votes = votes.with_columns(member=members(), lot=lots("plan"))
    records = _records(votes.filter(is_among(prices)))
    candidates = _candidates(fit, records.filter(pl.col("known") >= LEAST_CASES), prices)
    recalled = votes.filter(IS_PRECEDENT)["member"].unique()
    votes = latest(_while_all_ran(votes, candidates), _MOST_CASES)
    if (
        votes.filter("known")["unit"].n_unique() < LEAST_CASES
        or len(prices) + bool(len(recalled)) < 2
    ):
        return Plans(prices=prices, known=known.to_list()), None

    options = _chosen(
        fit, votes.filter(_CHOOSES), candidates["source"].to_list(), prices, goals.bounds
    )
    tested = votes.filter(~_CHOOSES)["unit"].unique().sort()
    sets = sorted({own for plan in options for own in plan.sets}, key=sorted)

    def test(asked: Asked) -> tuple[Scored, dict[str, Weights]]:
        own = SourceSet(fit, votes, asked)
        return own.scored(own.unseen_chances(_HALVES), tested), own.weights()

    table, weights = {}, {}
    for asked, found in zip(sets, in_parallel(test, sets), strict=True):
        table[asked], weights[name_of(asked)] = found
    plans = Plans(
        prices=prices,
        members=sorted([*candidates["member"], *recalled]),
        known=known.to_list(),
        on_trial=records.filter(pl.col("known") < LEAST_CASES, "is_steady")["source"]
        .sort()
        .to_list(),
        options=options,
        weights=weights,
    )
    ends = {
        str(place): pl.DataFrame(
            dict(zip(END.to_schema(), follow(plan, table, prices), strict=True)), nan_to_null=True
        ).to_struct()
        for place, plan in enumerate(options)
    }
    return plans, pl.DataFrame(ends).cast(END).select(unit=tested, planned=pl.concat_list(pl.all()))


def _chosen(
    fit: SchemaFit,
    votes: pl.DataFrame,
    candidates: Sequence[str],
    prices: Mapping[str, float],
    bounds: Collection[float],
) -> list[Plan]:
    """Return the plans for accuracy, and then for each bound."""
    everyone = SourceSet(fit, votes, Asked(prices))
    believed = everyone.chances({fact: panels[-1] for fact, panels in fit.weights.items()})
    units = votes.group_by("unit").agg(pl.first("weight")).sort("unit")
    ends = units["weight"].cum_sum().to_numpy()
    by_weight = units["unit"].gather(
        np.searchsorted(ends, (np.arange(len(ends)) + 0.5) * ends[-1] / len(ends))
    )

    def score(asked: Asked) -> Scored:
        own = SourceSet(fit, votes, asked)
        return own.scored(own.chances(own.weights()), by_weight, believed)

    by_all = everyone.scored(believed, by_weight, believed)
    table = promising_sets(score, by_all, candidates, prices)
    return [
        plan
        for bound in (None, *sorted(bounds))
        for plan in Search(table, by_all, prices, bound).plans()
    ]


def _records(votes: pl.DataFrame) -> pl.DataFrame:
    """Return each source's present `member`, its `share` of the cases, and how many of those are `known`."""
    votes = votes.with_columns(turn=pl.col("unit").rank("dense")).with_columns(end=pl.max("turn"))
    present = votes.filter(
        pl.col("member") == pl.col("member").sort_by("unit").last().over("source")
    )
    return present.group_by("source", "member").agg(
        known=pl.col("unit").filter("known").n_unique(),
        share=pl.n_unique("unit") / pl.max("end"),
        is_steady=2 * pl.n_unique("unit") > pl.max("end") - pl.min("turn"),
    )


def _while_all_ran(votes: pl.DataFrame, candidates: pl.DataFrame) -> pl.DataFrame:
    """Leave out the cases from while a candidate was down, not yet there, or of another version."""
    is_present = pl.col("member").is_in(candidates["member"].implode())
    votes = votes.filter(~(is_among(candidates["source"]) & ~is_present).any().over("unit"))
    units = votes.filter(~IS_PRECEDENT).group_by("unit").agg("member").sort("unit")
    answered = [pl.col("member").list.contains(name) for name in candidates["member"]]
    is_down = (~own & (pl.len().over(own.rle_id()) >= _OUTAGE) for own in answered)
    return votes.join(units.filter(pl.any_horizontal(not answered, *is_down)), "unit", "anti")


def _candidates(fit: SchemaFit, records: pl.DataFrame, prices: Mapping[str, float]) -> pl.DataFrame:
    """Keep the most accurate sources, and the most accurate of the cheaper half.

    One that missed many cases may take those out of the test, so two that are better and no dearer rule it out.
    """
    late = set(records.filter(pl.col("share") < _USUAL)["source"])
    ranked = [name for name in fit.curves.ranking(None) if name in records["source"]]
    ranked = [
        name
        for place, name in enumerate(ranked)
        if name not in late or sum(prices[other] <= prices[name] for other in ranked[:place]) < 2
    ]
    middle = np.median([prices[name] for name in ranked] or [0])
    cheap = [name for name in ranked if prices[name] <= middle]
    kept = list(dict.fromkeys([*ranked[: _MOST_CANDIDATES // 2], *cheap, *ranked]))[
        :_MOST_CANDIDATES
    ]
    return records.filter(is_among(kept)).sort("source")
