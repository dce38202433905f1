"""Turns history into votes: one row per source and fact, naming the candidate that it backs.

A `unit` is what gets one decision: a case, or one subject of it. Units are numbered in replay
order, and `at` is when their case opened. `right` says whether the candidate is right, and is null
where no outcome tells; `told` is the label that a truth or a thumb names. A unit is `known`
if it has matured and an outcome tells something, and `fully_graded` if that outcome grades every
source, as a thumb among rivals does not.
"""

import json
import logging
from collections.abc import Iterator
from typing import Any

import polars as pl

from trackrecord.calibration.fit.overlaps import with_overlaps
from trackrecord.calibration.fit.quantities import has_quantities, with_values
from trackrecord.calibration.metrics.series import oldest_first
from trackrecord.calibration.quantities.columns import IS_QUANTITY, UNSET
from trackrecord.calibration.sampling.design import SAMPLING
from trackrecord.signals.comparison import Claim, Comparison
from trackrecord.signals.values.labels import label

logger = logging.getLogger("trackrecord")

COLUMNS = (
    *("position", "case_id", "subject", "schema_id", "signal_schema_id", "domain", "source"),
    *("source_version", "facts", "confidence", "correct", "outcome", "outcome_facts"),
    *("opened_at", "stated", "from_review", "listed", "draws", "question", "unmatched"),
    *("tolerance", "quantiles", "explore_chance"),
)
"""What it reads of the table of grades, beside the grades and their maturity."""
UNIT_HAS_A_LIST = pl.col("listed").is_not_null().any().over("unit")
_KEPT = (
    *("unit", "case_id", "subject", "domain", "source", "source_version", "confidence", "at"),
    *("resolved_at", "resolved", "matured", "horizon", "from_review", "position", "grade"),
    *SAMPLING,
    *("graded", "weight", "fact", "label", "right", "listed", "outcome", "told", "draws"),
    *("question", "unmatched"),
)
_EXPLORED, _LEAST_WEIGHT = 200, 0.15
_OF_QUANTITIES = "tolerance", "quantiles", "value", "low", "high", "true_value"
_GROUPED = {
    "unit": pl.UInt32,
    "source": pl.String,
    "fact": pl.String,
    "label": pl.String,
    "right": pl.Boolean,
    "told": pl.String,
}


def votes(history: pl.DataFrame, comparison: Comparison) -> pl.DataFrame:
    """Turn history rows of one schema, at most one per unit and source, into votes."""
    rows = _numbered(history.rename({"opened_at": "at"})).with_columns(
        resolved=pl.col("outcome").is_not_null(),
        resolved_at=pl.when(pl.col("resolved_at").is_not_null()).then("known_at"),
        graded=pl.when("matured").then("grade"),
        correct=pl.coalesce("correct", pl.when("unmatched").then(False)),
        weight=_before_plans() / pl.col("oversampling"),
    )
    # Only typed facts and some numbers need resolvers to tell which values are one candidate.
    is_own = pl.col("signal_schema_id") == comparison.schema.id
    labels = [
        facts
        for facts in rows.filter(is_own, ~IS_QUANTITY)["facts"].unique()
        if comparison.goes_by_label(json.loads(facts))
    ]
    goes_by_label = pl.col("facts").is_in(labels) | pl.col("question").is_not_null() | IS_QUANTITY
    compared = ~(is_own & goes_by_label).all().over("unit")
    parts = _by_label(rows.filter(~compared)), _by_resolver(rows.filter(compared), comparison)
    is_measured = needs_no_grade = pl.lit(False)
    kept: tuple[str, ...] = _KEPT
    if has_quantities(rows) or comparison.schema.quantities:
        parts = tuple(with_values(part, comparison) for part in parts)  # type: ignore[assignment]
        is_measured, kept = pl.col("true_value").is_not_null(), (*kept, *_OF_QUANTITIES)
        needs_no_grade = is_measured & pl.col("tolerance").eq_missing(UNSET)
    found = pl.concat(_with_grades(part).select(kept) for part in parts)
    if found["question"].count():
        found = with_overlaps(found)
    return found.sort("unit", "fact", "source").with_columns(
        known=pl.col("matured")
        & ((pl.col("right").is_not_null() | is_measured).any().over("unit")),
        fully_graded=(pl.col("graded").is_not_null() | needs_no_grade).all().over("unit"),
    )


def latest(votes: pl.DataFrame, count: int) -> pl.DataFrame:
    """Return the votes of the last `count` units."""
    return votes.filter(pl.col("unit") >= pl.col("unit").unique().top_k(count).min())


def _before_plans() -> pl.Expr:
    """Return the weight that lets the cases from before any plan fade, as the few that are explored add up."""
    is_explored = pl.col("explore_chance") < 1
    explored = pl.col("unit").filter(is_explored).n_unique()
    is_earlier = pl.col("unit") < pl.col("unit").filter(is_explored).min()
    return (
        pl.when(is_earlier).then((1 / (1 + explored / _EXPLORED)).clip(_LEAST_WEIGHT)).otherwise(1)
    )


def _with_grades(rows: pl.DataFrame) -> pl.DataFrame:
    """Set each candidate's `right` from its supporters' grades. A stated grade comes before the truth."""
    if not (rows["outcome"] != "truth").any() and rows["stated"].is_null().all():
        return rows

    def of_supporters(grade: str) -> pl.Expr:
        return pl.mean(grade).over("unit", "fact", "label") > 0.5

    return rows.with_columns(
        right=pl.coalesce(of_supporters("stated"), "right", of_supporters("correct"))
    )


def _numbered(history: pl.DataFrame) -> pl.DataFrame:
    keys = "position", "subject"
    units = history.group_by(keys).agg(pl.col("at").max())
    units = oldest_first(units, keys).with_row_index("unit").drop("at")
    return history.join(units, on=keys, nulls_equal=True)


def _by_label(rows: pl.DataFrame) -> pl.DataFrame:
    def labelled(column: str) -> pl.Expr:
        distinct = rows.filter(~IS_QUANTITY)[column].drop_nulls().unique()
        labels = {facts: label(json.loads(facts)["answer"]) for facts in distinct}
        return pl.col(column).replace_strict(labels, default=None, return_dtype=pl.String)

    return rows.with_columns(
        fact=pl.lit("answer"),
        label=pl.coalesce(labelled("facts"), "facts"),
        told=labelled("outcome_facts"),
        right=pl.when(outcome="truth").then("correct"),
    )


def _by_resolver(rows: pl.DataFrame, comparison: Comparison) -> pl.DataFrame:
    units = rows.group_by("unit").agg(
        pl.struct("source", "facts", "signal_schema_id").alias("signals"),
        pl.col("outcome", "outcome_facts").first(),
    )
    grouped = []
    for unit in units.iter_rows():
        try:
            grouped += list(_unit_votes(comparison, *unit))
        except Exception as error:
            logger.warning("a case is left out of the fit: its resolver raised %r", error)
    return rows.join(pl.DataFrame(grouped, _GROUPED, orient="row"), on=["unit", "source"])


def _unit_votes(
    comparison: Comparison,
    unit: int,
    signals: list[dict[str, str]],
    outcome: str | None,
    outcome_facts: str | None,
) -> Iterator[tuple[Any, ...]]:
    claims = {
        s["source"]: comparison.claims(json.loads(s["facts"]), s["signal_schema_id"])
        for s in signals
    }
    known = json.loads(outcome_facts or "{}")
    required = comparison.schema.required
    for fact in required:
        offered = {source: own[fact] for source, own in claims.items() if fact in own}
        for candidate in comparison.candidates(fact, offered):
            right, told = None, label(known[fact]) if fact in known else None
            if fact in known:
                # A failure does not say which fact was wrong, so it counts against them all.
                agrees = comparison.agree(fact, candidate.claim, Claim(known[fact]))
                right = agrees if outcome == "truth" else (outcome == "success" if agrees else None)
            yield from ((unit, s, fact, candidate.label, right, told) for s in candidate.sources)
