"""The truths of resolved cases with their vectors, and what the nearest of them say of a case."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.quantities.columns import amount_of
from trackrecord.memory.precedents.fading import faded
from trackrecord.memory.precedents.neighbours import Rows, nearest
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
"""From this cosine, two short texts are as good as the same input."""
_SAME_VECTOR, _LONG = 1 - 1e-5, 200
"""Two different texts of so many characters get the same vector where the embedder read only their start."""
_OLDEST_COPIES, _NEWEST_COPIES = 5, 15
"""Copies of one input share one vote. So many of them have a part in it."""
_OLDER_COPY = 0.6
"""What a copy counts for beside one that was resolved next after it."""
_ORDER = "_known_at", "_version", "_case_id"
TYPICAL_FROM = 2000
_ANSWERS: dict[str, Any] = {
    "case_id": pl.String,
    "facts": pl.String,
    "confidence": pl.Float64,
    "cites": pl.List(pl.String),
    "is_repeat": pl.Boolean,
    "mean": pl.Float64,
    "averaged": pl.List(pl.String),
}


def with_inputs(cases: pl.DataFrame, vectors: Vectors, by_text: bool = True) -> pl.DataFrame:
    """Add a hash of each case's input, which tells copies apart from cases that are merely alike."""
    if not by_text:
        return cases.with_columns(_input=pl.Series(vectors).hash(), _is_long=False)
    words = pl.col("text").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    return cases.with_columns(_input=words.hash(), _is_long=pl.col("text").str.len_chars() >= _LONG)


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
    """Resolved cases with their vectors. `cases` is `keyed`, a row per vector; a replaced one `is_void`."""

    cases: pl.DataFrame
    vectors: Vectors

    @classmethod
    def of(cls, truths: pl.DataFrame, vectors: Vectors) -> "Memory":
        return cls(keyed(truths).with_columns(is_void=False), vectors)

    def nearest(self, askers: pl.DataFrame, vectors: Vectors, count: int) -> tuple[Rows, Vectors]:
        """Return, for each asking case, the nearest inputs whose truth it may read, each by its first copy."""
        theirs, ours = _columns(keyed(askers)), self._keys

        def visible(rows: Rows, among: Rows | slice) -> Any:
            asking = {name: column[rows, None] for name, column in theirs.items()}
            return (
                _may_read(asking, {name: column[among] for name, column in ours.items()})
                & self._is_first[among]
            )

        rows, cosines = nearest(vectors, self.vectors, count, visible)
        if not (is_copy := cosines >= _COPY).any():
            return rows, cosines
        asking = np.arange(len(rows))[:, None]
        cosines = np.where(is_copy & self._came_later(theirs, asking, rows), -np.inf, cosines)
        order = np.argsort(-cosines, kind="stable")
        return np.take_along_axis(rows, order, 1), np.take_along_axis(cosines, order, 1)

    def answers(self, askers: pl.DataFrame, vectors: Vectors) -> pl.DataFrame:
        """Answer each asking `case_id` that has something near, by a vote of its neighbours.

        A row has the `facts` with the most votes, their share as the `confidence`, and the cases
        that it `cites` for them, the nearest first. For a quantity it has the `mean` of the truths
        that are numbers, and the cases that were `averaged`.
        """
        if askers.is_empty() or self.cases.is_empty():
            return pl.DataFrame(schema=_ANSWERS)
        theirs = _columns(keyed(askers))
        rows, cosines = self.nearest(askers, vectors, NEIGHBOURS)
        is_same = (self._keys["_input"][rows] == theirs["_input"][:, None]) & np.isfinite(cosines)
        is_blind = theirs["_is_long"] & ((cosines >= _SAME_VECTOR) & ~is_same).any(1)
        remoteness, is_near = nearness(cosines[:, 0], self._typical)
        votes = np.zeros(rows.shape)
        votes[is_near] = _votes(cosines[is_near])
        votes[is_blind] = is_same[is_blind]  # Only the very same text can speak for it.
        asker, place = np.nonzero(votes)
        ballots = pl.DataFrame(
            {
                "asker": asker,
                "place": place,
                "first": rows[asker, place],
                "vote": votes[asker, place],
            }
        )
        ballots = self._shared_among_copies(ballots, theirs)
        tally = ballots.group_by("asker", "facts", maintain_order=True).agg(
            pl.sum("vote"),
            trust=(pl.col("vote") * pl.col("trust")).sum() / pl.sum("vote"),
            cites=pl.col("case_id").head(NEIGHBOURS),
        )
        won = tally.sort(
            "asker", pl.col("vote").round(12), descending=[False, True], maintain_order=True
        ).unique("asker", keep="first", maintain_order=True)
        numbers = ballots.with_columns(value=amount_of("facts")).drop_nulls("value")
        means = numbers.group_by("asker").agg(
            mean=(pl.col("vote") * pl.col("value")).sum() / pl.sum("vote"),
            averaged=pl.col("case_id").head(NEIGHBOURS),
        )
        won = won.join(means, "asker", "left", maintain_order="left")
        asker = won["asker"].to_numpy()
        share = won["vote"].to_numpy() / (votes[asker].sum(1) + _DOUBT * remoteness[asker].clip(0))
        is_repeat = is_same.any(1) | ((cosines[:, 0] >= _COPY) & ~theirs["_is_long"])
        return won.with_columns(
            askers["case_id"].gather(asker),
            confidence=(share * won["trust"].to_numpy()).clip(0, 1).round(3),
            is_repeat=is_repeat[asker],
        ).select(*_ANSWERS)

    def _shared_among_copies(self, ballots: pl.DataFrame, askers: dict[str, Any]) -> pl.DataFrame:
        """Give each input's vote, to those of its copies that the asker may read, and most to the newest."""
        ballots = ballots.join(self._copies, "first", maintain_order="left_right")
        asking, rows = ballots["asker"].to_numpy(), ballots["row"].to_numpy()
        theirs, ours = (
            {name: column[at] for name, column in keys.items()}
            for keys, at in ((askers, asking), (self._keys, rows))
        )
        is_ahead = (theirs["_input"] == ours["_input"]) & self._came_later(askers, asking, rows)
        read = ballots.filter(_may_read(theirs, ours) & ~is_ahead)
        truths = self._truths[read["row"]]
        newer = pl.struct("_known_at", "_version").rank("dense", descending=True).cast(pl.Int64) - 1
        part = _OLDER_COPY**newer / (_OLDER_COPY**newer).sum()
        return read.hstack(truths).with_columns(pl.col("vote") * part.over("asker", "place"))

    def _came_later(self, askers: dict[str, Any], asking: Rows, rows: Rows) -> Any:
        """Whether each stored row became known after its asker: of copies resolved together, the first reads none."""
        is_later = np.zeros(rows.shape, bool)
        for name in reversed(_ORDER):
            theirs, own = self._keys[name][rows], askers[name][asking]
            is_later = np.where(theirs == own, is_later, theirs > own)
        # `isin` hashes its second argument, so the whole memory goes first.
        ids, remembered = askers["_case_id"], self._keys["_case_id"]
        return is_later & np.isin(ids, remembered[np.isin(remembered, ids)])[asking]

    @cached_property
    def _copies(self) -> pl.DataFrame:
        """Each `row` that has a part in its input's vote, with the row of that input's `first` copy."""
        cases = self.cases.select("_schema_id", "_input", "is_void", *_ORDER).with_row_index("row")
        cases = cases.filter(~pl.col("is_void")).select(
            "_schema_id", "_input", *_ORDER, pl.col("row").cast(pl.Int64)
        )
        is_copied = pl.col("_input").is_duplicated()
        turn, alike = pl.int_range(pl.len()), ("_schema_id", "_input")
        has_a_part = (turn < _OLDEST_COPIES) | (turn >= pl.len().cast(pl.Int64) - _NEWEST_COPIES)
        copied = cases.filter(is_copied).sort(_ORDER).filter(has_a_part.over(alike))
        return pl.concat(
            [
                cases.filter(~is_copied).select("row", first="row"),
                copied.select("row", first=pl.first("row").over(alike)),
            ]
        )

    @cached_property
    def _truths(self) -> pl.DataFrame:
        return self.cases.select("case_id", "_known_at", "_version").hstack(
            faded(self.cases, self.vectors)
        )

    @cached_property
    def _is_first(self) -> Any:
        found = np.zeros(len(self.cases), bool)
        found[self._copies["first"].to_numpy()] = True
        return found

    @cached_property
    def _keys(self) -> dict[str, Any]:
        return _columns(self.cases)

    @cached_property
    def _typical(self) -> float:
        return typical_cosine(self.vectors)


def _may_read(asker: dict[str, Any], truth: dict[str, Any]) -> Any:
    """Whether a case may read a truth: never its own, nor one that was known later than its own."""
    found = (truth["_schema_id"] == asker["_schema_id"]) & (truth["_case_id"] != asker["_case_id"])
    if np.isinf(asker["_first_version"]).all():
        return found
    by_dates = (truth["_is_stated"] > 0) & np.isfinite(asker["_cutoff"])
    found &= by_dates | (truth["_version"] <= asker["_first_version"])
    return found & (truth["_known_at"] <= asker["_cutoff"])


def typical_cosine(vectors: Vectors) -> float:
    """The mean cosine of two cases, which differs by model. For few cases it leans to 0."""
    sample = vectors[:: 1 + len(vectors) // TYPICAL_FROM]
    total, count = sample.sum(0, np.float64), len(sample)
    return max(float(total @ total - count) / (count * (count + NEIGHBOURS)), 0)


def nearness(cosines: Vectors, typical: float) -> tuple[Any, Any]:
    """Return each cosine's remoteness, from 0 for a copy to 1 for a typical pair, and whether that is near."""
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
