"""Turns history into votes: one row per source and fact, naming the candidate that it backs.

A `unit` is what gets one decision: a case, or one subject of it. Units are numbered in replay
order, and `at` is when their case opened. `right` says whether the candidate is right, and is null
where no outcome tells.
"""

import json
import logging
from collections.abc import Iterator
from typing import Any

import polars as pl

from trackrecord.calibration.scorecard import graded
from trackrecord.signals.comparison import Claim, Comparison
from trackrecord.signals.resolvers import label
from trackrecord.signals.signal import PLAIN

logger = logging.getLogger("trackrecord")

COLUMNS = (
    *("position", "case_id", "subject", "schema_id", "signal_schema_id", "domain", "source"),
    *("source_version", "facts", "confidence", "correct", "outcome", "outcome_facts"),
    *("opened_at", "resolved_at"),
)
_KEPT = (
    *("unit", "case_id", "subject", "domain", "source", "source_version", "confidence", "at"),
    *("resolved_at", "resolved", "graded", "weight", "fact", "label", "right"),
)
_GROUPED = {
    "unit": pl.UInt32,
    "source": pl.String,
    "fact": pl.String,
    "label": pl.String,
    "right": pl.Boolean,
}


def votes(history: pl.DataFrame, comparison: Comparison) -> pl.DataFrame:
    """The votes of history rows of one schema, at most one row per unit and source."""
    rows = _numbered(history.rename({"opened_at": "at"})).with_columns(
        graded=graded(), resolved=pl.col("outcome").is_not_null(), weight=pl.lit(1.0)
    )
    # Only typed facts and real numbers need resolvers to tell which values are one candidate.
    real = pl.col("facts").str.contains(r'^\{"answer":-?\d+[.e]')
    typed = (pl.col("schema_id") != PLAIN) | (pl.col("signal_schema_id") != PLAIN)
    compared = (typed | real).any().over("unit")
    parts = _by_label(rows.filter(~compared)), _by_resolver(rows.filter(compared), comparison)
    return pl.concat(part.select(_KEPT) for part in parts).sort("unit", "fact", "source")


def _numbered(history: pl.DataFrame) -> pl.DataFrame:
    """By time where every case has one, and otherwise in the order stored."""
    keys = "position", "subject"
    units = history.group_by(keys).agg(pl.col("at").max())
    order = keys if units["at"].has_nulls() else ("at", *keys)
    units = units.sort(order).with_row_index("unit").drop("at")
    return history.join(units, on=keys, nulls_equal=True)


def _by_label(rows: pl.DataFrame) -> pl.DataFrame:
    labels = {facts: label(json.loads(facts)["answer"]) for facts in rows["facts"].unique()}
    return rows.with_columns(
        fact=pl.lit("answer"),
        label=pl.col("facts").replace_strict(labels, return_dtype=pl.String),
        right="correct",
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
    if outcome == "failure" and len(required) > 1:
        known = {}  # It does not say which fact was wrong.
    for fact in required:
        offered = {source: own[fact] for source, own in claims.items() if fact in own}
        for candidate in comparison.candidates(fact, offered):
            right = None
            if fact in known:
                agrees = comparison.agree(fact, candidate.claim, Claim(known[fact]))
                right = agrees if outcome == "truth" else (outcome == "success" if agrees else None)
            yield from ((unit, s, fact, candidate.label, right) for s in candidate.sources)
