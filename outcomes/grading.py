"""Holds answers against outcomes, a column at a time."""

import json
import logging
from collections.abc import Callable

import polars as pl

from trackrecord.signals.comparison import Comparison

logger = logging.getLogger("trackrecord")

Comparisons = Callable[[str], Comparison]
"""Gives the comparison for a schema's id."""


def matching(
    frame: pl.DataFrame, facts: str, other: str, comparisons: Comparisons, schema: str = "schema_id"
) -> pl.Series:
    """Whether the JSON in column `facts`, of `schema`, agrees with that in `other`.

    `other` follows the case's schema, `schema_id`. Each distinct pair is compared once, by the
    resolvers that the constrainer uses.
    """
    pairs = frame.select(case=pl.col("schema_id"), own=pl.col(schema), a=facts, b=other)
    distinct = pairs.drop_nulls().unique()
    verdicts = [_matches(comparisons(case), a, b, own) for case, own, a, b in distinct.iter_rows()]
    distinct = distinct.with_columns(agrees=pl.Series(verdicts, dtype=pl.Boolean))
    return pairs.join(distinct, on=pairs.columns, how="left", maintain_order="left")["agrees"]


def _matches(comparison: Comparison, facts: str, other: str, schema_id: str) -> bool | None:
    """A resolver that fails on one answer leaves it ungraded, and history readable."""
    try:
        return comparison.matches(json.loads(facts), json.loads(other), schema_id)
    except Exception as error:
        logger.warning("an answer of %s is not graded: its resolver raised %r", schema_id, error)
        return None
