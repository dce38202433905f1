"""Holds answers against outcomes, a column at a time."""

import json
import logging
from collections.abc import Callable, Iterator

import polars as pl

from trackrecord.signals.comparison import Comparison

logger = logging.getLogger("trackrecord")

_VERDICTS = pl.List(pl.Struct({"fact": pl.String, "right": pl.Boolean}))

Comparisons = Callable[[str], Comparison]
"""Gives the comparison for a schema's id."""


def matching(
    frame: pl.DataFrame, facts: str, other: str, comparisons: Comparisons, schema: str = "schema_id"
) -> pl.Series:
    """Whether the JSON in column `facts`, of `schema`, agrees with that in `other`.

    `other` follows the case's schema, `schema_id`. Each distinct pair is compared once, by the
    resolvers that the constrainer uses.
    """
    pairs = _Pairs(frame, facts, other, schema)
    verdicts = [all(own.values()) if own else None for own in pairs.verdicts(comparisons)]
    return pairs.spread(pl.Series(verdicts, dtype=pl.Boolean))


def by_fact(
    frame: pl.DataFrame, facts: str, other: str, comparisons: Comparisons, schema: str = "schema_id"
) -> pl.Series:
    """Return each row's list of every `fact` that both columns give, with whether it is `right`; see `matching`."""
    pairs = _Pairs(frame, facts, other, schema)
    verdicts = [
        [{"fact": fact, "right": right} for fact, right in own.items()]
        for own in pairs.verdicts(comparisons)
    ]
    return pairs.spread(pl.Series(verdicts, dtype=_VERDICTS))


class _Pairs:
    def __init__(self, frame: pl.DataFrame, facts: str, other: str, schema: str) -> None:
        self._all = frame.select(case=pl.col("schema_id"), own=pl.col(schema), a=facts, b=other)
        self._distinct = self._all.drop_nulls().unique()

    def verdicts(self, comparisons: Comparisons) -> Iterator[dict[str, bool]]:
        """Yield each distinct pair's verdicts. A resolver that fails leaves its pair ungraded, and history readable."""
        for case, own, a, b in self._distinct.iter_rows():
            comparison = comparisons(case)
            try:
                yield comparison.by_fact(json.loads(a), json.loads(b), own)
            except Exception as error:
                logger.warning("an answer of %s is not graded: its resolver raised %r", own, error)
                yield {}

    def spread(self, found: pl.Series) -> pl.Series:
        """Expand a value for each distinct pair into one for each row."""
        distinct = self._distinct.with_columns(found=found)
        return self._all.join(distinct, self._all.columns, "left", maintain_order="left")["found"]
