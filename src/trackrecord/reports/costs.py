"""What a policy's costs come to on unseen cases, beside what simpler rules would have cost."""

from collections.abc import Iterator

import polars as pl

from trackrecord.calibration.backtest import baselines
from trackrecord.calibration.classes import Costs, cost_of
from trackrecord.calibration.metrics.intervals import mean
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.constrainer.policy import Policy
from trackrecord.learning.acceptance import with_acceptance
from trackrecord.learning.as_decided import obstacle
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.calibrations import Fits
from trackrecord.store.samples import UNIT

SCHEMA = pl.Schema(
    {"method": pl.String, "n": pl.UInt32}
    | dict.fromkeys(("cost", "cost_low", "cost_high", "escalated"), pl.Float64)
)
_MOST_CONSTANTS = 20


def costs_of_methods(
    fits: Fits, catalog: Catalog, schema_id: str, unseen: pl.DataFrame, votes: pl.DataFrame
) -> pl.DataFrame:
    """Return each method's mean cost of a case, on the cases of one policy that have a truth.

    An escalation that has no price is free. The rivals are chosen in hindsight, which favours them.
    """
    policy, calibration = catalog.policy(schema_id, votes["domain"][0]), fits.active(catalog)
    fit = calibration and calibration.schemas.get(schema_id)
    votes = votes.filter(~IS_PRECEDENT, outcome="truth").join(
        unseen, UNIT, "semi", nulls_equal=True
    )
    if votes.is_empty() or not (fit and policy.is_priced) or obstacle(policy, fit):
        return pl.DataFrame(schema=SCHEMA)
    domains = unseen.join(votes, UNIT, "semi", nulls_equal=True).group_by("domain")
    ours = pl.concat(
        with_acceptance(fits, catalog, schema_id, domain, own, policy.max_error)
        for (domain,), own in domains
    )
    escalated = ~pl.col("accepted")
    paid = pl.when(escalated).then(policy.escalation_cost or 0).otherwise("cost")
    rows = [_summary(baselines.OURS, ours.select(cost=paid, escalated=escalated))]
    truths = votes.group_by("unit").agg(
        truth=pl.coalesce(pl.col("label").filter("right").min(), pl.first("told"))
    )
    for method, answers in _rivals(policy, votes, truths):
        rows.append(_summary(method, _charged(answers.join(truths, "unit"), policy.costs)))
    return pl.concat(rows).cast(SCHEMA)


def _rivals(
    policy: Policy, votes: pl.DataFrame, truths: pl.DataFrame
) -> Iterator[tuple[str, pl.DataFrame]]:
    def cost(answers: pl.DataFrame) -> float:
        return float(_charged(answers.join(truths, "unit"), policy.costs)["cost"].sum())

    vote = baselines.majority_vote(votes, 1).select("unit", label="leading")

    def or_the_vote(own: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([own.select("unit", "label"), vote]).unique("unit", keep="first")

    sources = votes.sort("source").partition_by("source")
    if len(policy.classes) == 2:
        cut = (or_the_vote(_best_cut(own.join(truths, "unit"), policy)) for own in sources)
        yield "best threshold on one source", min(cut, key=cost)
    yield baselines.BEST, min(map(or_the_vote, sources), key=cost)
    yield baselines.VOTE, vote
    constants = (
        vote.with_columns(label=pl.lit(name)) for name in sorted(policy.classes)[:_MOST_CONSTANTS]
    )
    if policy.classes:
        yield "always the same answer", min(constants, key=cost)


def _best_cut(own: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """One source's answers, were it to give the second of two classes from its cheapest threshold."""
    first, second = sorted(policy.classes)
    sure = pl.col("confidence").fill_null(1)
    own = own.with_columns(score=pl.when(label=second).then(sure).otherwise(1 - sure))
    as_first, as_second = (
        _charged(own.with_columns(label=pl.lit(name)), policy.costs)["cost"]
        for name in (first, second)
    )
    steps = own.with_columns(change=as_second - as_first).group_by("score").agg(pl.sum("change"))
    steps = steps.sort("score", descending=True).with_columns(pl.col("change").cum_sum())
    cut, change = steps.sort("change", "score").row(0)
    is_second = (pl.col("score") >= cut) & (change < 0)
    return own.with_columns(label=pl.when(is_second).then(pl.lit(second)).otherwise(pl.lit(first)))


def _charged(answers: pl.DataFrame, costs: Costs) -> pl.DataFrame:
    pairs = answers.select("label", "truth").unique()
    prices = pl.Series(
        "cost", [cost_of(answer, truth, costs) for answer, truth in pairs.iter_rows()], pl.Float64
    )
    charged = answers.join(pairs.with_columns(prices), pairs.columns, maintain_order="left")
    return charged.select("cost", escalated=False)


def _summary(method: str, charged: pl.DataFrame) -> pl.DataFrame:
    return charged.select(
        pl.lit(method).alias("method"),
        pl.count("cost").alias("n"),
        *mean(pl.col("cost"), "cost"),
        pl.mean("escalated"),
    )
