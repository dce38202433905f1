"""The truths of resolved cases with their vectors, and what the nearest of them say of a case."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from trackrecord.memory.neighbours import Rows, nearest
from trackrecord.signals.embedding_model import Vectors

NEIGHBOURS = 20
_NEAR = 0.25
"""The nearest must lie this part of the way from a typical cosine to 1."""
_SHARPNESS, _SOFTENING = 7, 0.3
"""A neighbour's vote falls with this power of its distance, relative to the nearest's. This part of
the farthest's distance is added to each, so that an exact copy does not silence the rest."""
_LEAST_VOTE = 0.001
_DOUBT = 0.5
"""The vote for "none of these" when the nearest is no nearer than is typical."""
_COPY = 0.995
"""From this cosine, two cases are the same input."""
TYPICAL_FROM = 2000
_ANSWERS: dict[str, Any] = {
    "case_id": pl.String,
    "facts": pl.String,
    "confidence": pl.Float64,
    "cites": pl.List(pl.String),
    "is_repeat": pl.Boolean,
}


def keyed(cases: pl.DataFrame) -> pl.DataFrame:
    """Add the numbers by which cases are compared. One with no `first_version` is pending."""

    def number(name: str, missing: float) -> pl.Expr:
        found = pl.col(name).to_physical() if name in cases.columns else pl.lit(None)
        return found.cast(pl.Float64).fill_null(missing).alias(f"_{name}")

    names = (name for name in ("case_id", "schema_id", "facts") if name in cases.columns)
    return cases.with_columns(
        pl.col(names).hash().name.prefix("_"),
        number("known_at", -np.inf),
        number("cutoff", np.inf),
        number("version", 0),
        number("first_version", np.inf),
        number("is_stated", 0),
    )


@dataclass(frozen=True)
class Memory:
    """`cases` is `keyed`, with a row for each vector. One that `is_void` has been replaced."""

    cases: pl.DataFrame
    vectors: Vectors

    @classmethod
    def of(cls, truths: pl.DataFrame, vectors: Vectors) -> "Memory":
        return cls(keyed(truths).with_columns(is_void=False), vectors)

    def nearest(self, askers: pl.DataFrame, vectors: Vectors, count: int) -> tuple[Rows, Vectors]:
        """For each asking case, the truths that it may read: never its own, or one known later."""
        theirs, ours = _columns(keyed(askers)), self._keys

        def visible(rows: Rows, among: Rows | slice) -> Any:
            def asker(name: str) -> Any:
                return theirs[name][rows, None]

            found = (ours["_schema_id"][among] == asker("_schema_id")) & ~ours["is_void"][among]
            found &= ours["_case_id"][among] != asker("_case_id")
            if np.isinf(asker("_first_version")).all():
                return found
            by_dates = (ours["_is_stated"][among] > 0) & np.isfinite(asker("_cutoff"))
            found &= by_dates | (ours["_version"][among] <= asker("_first_version"))
            return found & (ours["_known_at"][among] <= asker("_cutoff"))

        return self._without_later_copies(theirs, *nearest(vectors, self.vectors, count, visible))

    def _without_later_copies(
        self, askers: dict[str, Any], rows: Rows, cosines: Vectors
    ) -> tuple[Rows, Vectors]:
        """Of copies that were resolved together, one came first and had none to read."""
        is_copy = cosines >= _COPY
        if not is_copy.any():
            return rows, cosines
        is_later = np.zeros_like(is_copy)
        for name in ("_case_id", "_version", "_known_at"):  # The last that differs decides.
            theirs, own = self._keys[name][rows], askers[name][:, None]
            is_later = np.where(theirs == own, is_later, theirs > own)
        is_resolved = np.isin(askers["_case_id"], self._keys["_case_id"])[:, None]
        cosines = np.where(is_copy & is_later & is_resolved, -np.inf, cosines)
        order = np.argsort(-cosines, kind="stable")
        return np.take_along_axis(rows, order, 1), np.take_along_axis(cosines, order, 1)

    def answers(self, askers: pl.DataFrame, vectors: Vectors) -> pl.DataFrame:
        """For each `case_id` that has something near: the `facts` with the most votes, their share
        as the `confidence`, and the cases that it `cites` for them, the nearest first."""
        if askers.is_empty() or self.cases.is_empty():
            return pl.DataFrame(schema=_ANSWERS)
        rows, cosines = self.nearest(askers, vectors, NEIGHBOURS)
        remoteness, is_near = nearness(cosines[:, 0], self._typical)
        rows, votes = rows[is_near], _votes(cosines[is_near])
        truths = self._keys["_facts"][rows]
        is_same = (truths[:, :, None] == truths[:, None, :]) & (votes > 0)[:, None, :]
        support = np.einsum("aij,aj->ai", is_same, votes)
        backs = is_same[np.arange(len(rows)), support.argmax(1)]
        share = support.max(1, initial=0) / (votes.sum(1) + _DOUBT * remoteness[is_near].clip(0))
        asker = np.nonzero(backs)[0]
        cited: pl.DataFrame = self.cases.select("case_id", "facts")[rows[backs]]
        found = cited.group_by(pl.Series("asker", asker), maintain_order=True).agg(
            pl.first("facts"), cites="case_id"
        )
        return found.with_columns(
            askers["case_id"].filter(is_near),
            confidence=share.clip(0, 1).round(3),
            is_repeat=cosines[is_near, 0] >= _COPY,
        ).select(*_ANSWERS)

    @cached_property
    def _keys(self) -> dict[str, Any]:
        return _columns(self.cases)

    @cached_property
    def _typical(self) -> float:
        return typical_cosine(self.vectors)


def typical_cosine(vectors: Vectors) -> float:
    """The mean cosine of two cases, which differs by model. For few cases it leans to 0."""
    sample = vectors[:: 1 + len(vectors) // TYPICAL_FROM]
    total, count = sample.sum(0, np.float64), len(sample)
    return max(float(total @ total - count) / (count * (count + NEIGHBOURS)), 0)


def nearness(cosines: Vectors, typical: float) -> tuple[Any, Any]:
    """How remote each is, from 0 for a copy to 1 for a typical pair, and whether that is near."""
    remoteness = (1 - cosines) / max(1 - typical, 1e-3)
    return remoteness, remoteness <= 1 - _NEAR


def _columns(cases: pl.DataFrame) -> dict[str, Any]:
    keys = cases.select(pl.selectors.matches("^_|^is_void$"))
    return {column.name: column.to_numpy() for column in keys}


def _votes(cosines: Vectors) -> Any:
    distances = (1 - cosines.astype(float)).clip(0)
    farthest = np.where(np.isfinite(distances), distances, 0).max(1, keepdims=True, initial=0)
    softened = distances + _SOFTENING * farthest + 1e-6
    votes = (softened[:, :1] / softened) ** _SHARPNESS
    return votes * (votes >= _LEAST_VOTE)
