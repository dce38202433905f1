"""A source's past as one score sees it, for briefings."""

from collections.abc import Callable
from typing import Any

import polars as pl

from trackrecord.constrainer.rulebook import ERRORS
from trackrecord.memory.briefings.briefing import Example, ScoreRecord
from trackrecord.store.history.selection import Selection
from trackrecord.store.scores import scored, with_score
from trackrecord.store.store import Store

COLUMNS = (
    *("case_id", "source", "text", "answer", "confidence", "correct", "truth"),
    *("score_list", "outcome", "known_at", "resolved_at", "off_by", "quantiles"),
)
_REACH = 4
"""So many times the wanted cases are recalled, as some lack the score or fall on its other side."""


class ScoredPast:
    """The earlier answers that have a score. To a strategy, those no worse than the source's median are `correct`."""

    def __init__(
        self,
        store: Store,
        source: str,
        score: str,
        before: Selection,
        recall: Callable[[Selection, int], pl.DataFrame],
    ) -> None:
        """`before` selects what could be known when the case was answered, and `recall` finds the nearest of those."""
        self._source, self._score, self._recall = source, score, recall
        self._known = (
            pl.lit(True) if before.known_by is None else pl.col("known_at") <= before.known_by
        )
        unbound = before.but(resolved_after=None, resolved_by=None, known_by=None, scored=True)
        self._before = before if score in ERRORS else unbound
        self._is_lower = store.catalog().is_lower_better(score)
        own = scored(store, self._before.but(sources=(source,)), score).filter(self._known)
        self._own = own.filter("matured").drop_nulls("value")

    def similar(self, cases: int, correct: bool | None = None, **filters: Any) -> pl.DataFrame:
        rows = with_score(self._recall(self._before.but(**filters), cases * _REACH), self._score)
        middle = pl.lit(self._own["value"].median(), pl.Float64)
        is_good = pl.col("value") <= middle if self._is_lower else pl.col("value") >= middle
        counts = (pl.col("source") != self._source) | pl.col("case_id").is_in(
            self._own["case_id"].implode()
        )
        rows = rows.drop_nulls("value").filter(
            self._known, counts, correct is None or is_good == correct
        )
        return rows.filter(
            pl.col("case_id").is_in(
                rows["case_id"].unique(maintain_order=True).head(cases).implode()
            )
        )

    def record(self, neighbours: int, domain: str | None) -> tuple[ScoreRecord, ...]:
        """Return its mean on the nearest cases, overall, and in the case's domain."""
        groups = {
            "similar": self.similar(neighbours, sources=[self._source]),
            "overall": self._own,
            "domain": self._own.filter(pl.col("domain") == pl.lit(domain, pl.String)),
        }
        return tuple(
            ScoreRecord.of(
                bias=own["off_by"].mean(),
                score=self._score,
                kind=kind,
                n=len(own),
                mean=own["value"].mean(),
                lower_is_better=self._is_lower,
            )
            for kind, own in groups.items()
            if len(own)
        )

    def examples(self, chosen: pl.DataFrame, count: int) -> tuple[Example, ...]:
        """Turn a strategy's rows into examples, which show only this source's own answer and score."""
        own = self._own.unique("case_id").select(
            "case_id", "answer", "confidence", correct="checked", score="value"
        )
        cases = (
            chosen.select("case_id", "text", pl.when(outcome="truth").then("truth"))
            .unique("case_id", keep="first", maintain_order=True)
            .head(count)
        )
        return tuple(
            Example(**row)
            for row in cases.join(own, "case_id", "left", maintain_order="left").to_dicts()
        )
