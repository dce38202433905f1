"""Holds answers against outcomes, a column at a time."""

import json
from collections.abc import Callable

import polars as pl

from trackrecord.signals.comparison import Comparison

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
    verdicts = [
        comparisons(case).matches(json.loads(a), json.loads(b), own)
        for case, own, a, b in distinct.iter_rows()
    ]
    distinct = distinct.with_columns(agrees=pl.Series(verdicts, dtype=pl.Boolean))
    return pairs.join(distinct, on=pairs.columns, how="left", maintain_order="left")["agrees"]


def grade(agrees: pl.Expr) -> pl.Expr:
    """Right or wrong, given whether an answer agrees with its outcome's facts.

    An outcome that only says whether the decision succeeded grades the answers that backed it,
    and says nothing of the others.
    """
    by_truth = pl.col("outcome") == "truth"
    return pl.when(by_truth).then(agrees).when(agrees).then(pl.col("outcome") == "success")
