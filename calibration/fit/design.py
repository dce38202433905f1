"""The sum of `weights.py` as a sparse matrix over many cases, and the fitting of its weights."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.fit.candidates import candidate_rows, has_lists, mentions
from trackrecord.calibration.fit.overlaps import has_overlaps, pairs_of
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.calibration.weights import (
    CANDIDATE_TERMS,
    JOINT,
    LIST_TERMS,
    NONE_LISTED,
    NONE_TERMS,
    OVERLAP_TERMS,
    SIGNAL_TERMS,
    UNBACKED,
    VERSION_OFFSET,
    Term,
    Weights,
)

RECURRING = 10
"""An answer gets weights of its own once it is proposed on this many cases."""
MOST_LABELS = 100
ALIKE_FOR_ALL_LABELS = "lists_alike_for_all_labels"
"""Votes that have a column of this name get no weights for what a list says of one label."""
_MOST_KEYS = 2000
"""The most keys of one term. Those with the fewest votes, which could hardly leave their prior, stay at it."""
_SAFE_SCORE = 300
_TRUST_IN_AGREEMENT, _HALVED_AT = 2.0, 100
"""A source's prior offset moves by this much for each unit that its `standing` is above average.
Agreement is biased, so that fades as outcomes come, to half at so many."""
_SEVERAL_RIGHT = 0.05
"""Where more of the cases than this have several right candidates, they are not rivals."""


def on_one_thread() -> AbstractContextManager[object]:
    """Hold BLAS to one thread. Its others would gain nothing on so few weights, and spin on every core."""
    return _thread_pools().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@cache
def _thread_pools() -> Any:
    import scipy.optimize  # noqa: F401  It brings a BLAS of its own.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class Design:
    """The votes on one fact. Each unit has a row per candidate, then one for "none of these"."""

    def __init__(
        self, votes: pl.DataFrame, weights: Weights | None = None, specialists: bool = True
    ) -> None:
        """Lay out every weight that the votes can support, or only those of `weights`.

        Where no source is known to be one of the `specialists`, none gets weights by domain.
        """
        from scipy.sparse import csr_array

        chance = pl.col("calibrated")
        votes = votes.with_columns(
            pl.col("domain", "source_version").fill_null(""),
            one=1.0,
            log_odds=(chance / (1 - chance)).log(),
        )
        reads_lists = has_lists(votes) and (weights is None or weights.reads_lists)
        self._listed = mentions(votes) if reads_lists else None
        self.rows = candidate_rows(votes, self._listed)
        self._reads_overlaps = has_overlaps(votes) and (weights is None or weights.reads_overlaps)
        self.exclusive = weights.exclusive if weights else _are_exclusive(self.rows, votes)
        self._votes, self._specialists = votes, specialists
        self.columns: list[tuple[Term, list[str]]] = []
        entries = list(self._entries(votes, weights))
        row, column, value = (np.concatenate(part) for part in zip(*entries, strict=True))
        shape = len(self.rows), sum(len(keys) for _, keys in self.columns)
        self.matrix = csr_array((value, (row, column)), shape=shape)
        self._unit = self.rows["unit"].rle_id().to_numpy().astype(np.intp)
        self._starts = np.flatnonzero(np.diff(self._unit, prepend=-1))
        self.ends = np.flatnonzero(np.diff(self._unit, append=-1))

    def fit(
        self, prior_scale: float = 1.0, start: Weights | None = None, among: Array | float = 1.0
    ) -> Weights:
        """Return the most probable weights. `prior_scale` scales the priors of all but shared terms.

        `among` has, for each row, whether its unit is learnt from.
        """
        from scipy.optimize import minimize

        centre, width = self._prior(prior_scale)
        origin = self._vector(start) if start else centre
        weight = self.rows["weight"].to_numpy() * among
        loss = (_Loss if self.exclusive else _SeparateLoss)(self, weight)
        # In units of each weight's curvature, L-BFGS needs several times fewer steps.
        step = 1 / np.sqrt(self.matrix.power(2).T @ (0.05 * loss.weight[self._unit]) + width**-2)

        def objective(moved: Array) -> tuple[float, Array]:
            theta = origin + moved * step
            value, gradient = loss(theta)
            away = (theta - centre) / width
            return value + away @ away / 2, (gradient + away / width) * step

        options = {"maxiter": 300, "ftol": 1e-6, "maxcor": 20}
        found = minimize(objective, 0 * origin, jac=True, method="L-BFGS-B", options=options)
        values = iter((origin + found.x * step).round(6).tolist())
        terms = {term.name: {key: next(values) for key in keys} for term, keys in self.columns}
        return Weights(terms=terms, exclusive=self.exclusive)

    def chances(self, weights: Weights) -> pl.DataFrame:
        """Return the rows with their `probability` and their unit's `loss`. "None of these" has a null label."""
        chance, theta = pl.col("probability"), self._vector(weights)
        if self.exclusive:
            return self.rows.with_columns(probability=self.softmax(theta)).with_columns(
                loss=-chance.filter("allowed").sum().log().over("unit"),
                # Once one candidate is known to be right, the others are known to be wrong.
                right=pl.when("allowed").then("right").otherwise(False),
            )
        given = pl.when("right").then(chance).when(~pl.col("right")).then(1 - chance)
        rows = self.rows.with_columns(probability=1 / (1 + np.exp(-self.margins(theta))))
        return rows.with_columns(loss=-given.log().sum().over("unit"))

    def margins(self, theta: Array) -> Array:
        """Each row's score less that of its unit's "none of these"."""
        scores = self.matrix @ theta
        return np.asarray(
            (scores - self.per_row(scores[self.ends])).clip(-_SAFE_SCORE, _SAFE_SCORE)
        )

    def softmax(self, theta: Array) -> Array:
        sizes = np.exp(self.scores(theta)[0])
        return np.asarray(sizes / self.per_row(self.per_unit(sizes)))

    def scores(self, theta: Array) -> tuple[Array, Array | float]:
        """Return each row's score, and what was taken off its unit's scores to keep the exponentials finite."""
        scores = self.matrix @ theta
        if np.abs(scores).max() < _SAFE_SCORE:
            return scores, 0.0
        top = np.maximum.reduceat(scores, self._starts)
        return scores - self.per_row(top), top

    def per_unit(self, values: Array) -> Array:
        return np.asarray(np.bincount(self._unit, values))

    def per_row(self, values: Array) -> Array:
        return np.asarray(values[self._unit])

    def _entries(self, votes: pl.DataFrame, weights: Weights | None) -> Iterator[tuple[Any, ...]]:
        places = self.rows.select("unit", "label", "row")
        proposed, none = self.rows.drop_nulls("label"), self.rows.filter(pl.col("label").is_null())
        if self._reads_overlaps:
            alike = pl.col("question").count().over("unit", "label").clip(1)
            votes = votes.with_columns(pl.col("one", "log_odds") / alike)
        families: list[tuple[tuple[Term, ...], pl.DataFrame]] = [
            (SIGNAL_TERMS, votes.join(places, on=["unit", "label"])),
            (CANDIDATE_TERMS, proposed),
            (NONE_TERMS, none),
        ]
        if self._listed is not None:
            listed = self._listed.join(places, on=["unit", "label"])
            is_alike = weights is None and ALIKE_FOR_ALL_LABELS in votes.columns
            of_lists = tuple(term for term in LIST_TERMS if not (is_alike and "label" in term.keys))
            families += [(of_lists, listed), ((UNBACKED,), proposed), ((NONE_LISTED,), none)]
        if self._reads_overlaps:
            families.append((OVERLAP_TERMS, pairs_of(votes).join(places, on=["unit", "label"])))
        labels = None if weights else _recurring(votes, self._listed)
        for terms, frame in families:
            for term in terms:
                if not self._specialists and {"source", "domain"} <= set(term.keys):
                    continue
                usable = frame
                if term is VERSION_OFFSET:
                    if not (changed := _changed_sources(votes, weights)):
                        continue
                    usable = frame.filter(pl.col("source").is_in(changed))
                if labels is not None and (naming := {"label", "said"} & set(term.keys)):
                    usable = frame.filter(pl.col(name).is_in(labels) for name in naming)
                yield self._add_columns(term, usable, weights)

    def _add_columns(
        self, term: Term, frame: pl.DataFrame, weights: Weights | None
    ) -> tuple[Any, ...]:
        first = sum(len(keys) for _, keys in self.columns)
        if term.keys:
            distinct = _keys(term, frame, weights).with_row_index("column")
            keys = distinct.drop_in_place("key").to_list()
            frame = frame.select("row", term.value, *term.keys).join(distinct, on=term.keys)
        else:
            keys, frame = [""], frame.with_columns(column=0)
        self.columns.append((term, keys))
        column = frame["column"].to_numpy().astype(np.int32) + first
        return frame["row"].to_numpy().astype(np.int32), column, frame[term.value].to_numpy()

    def _vector(self, weights: Weights) -> Array:
        known = weights.terms
        return np.array([known.get(t.name, {}).get(k, 0.0) for t, ks in self.columns for k in ks])

    def _prior(self, prior_scale: float) -> tuple[Array, Array]:
        """Return the prior's means and widths.

        It is centred on a vote weighted by agreement, so that a few outcomes cannot do worse than
        that vote.
        """
        panel = np.sqrt(len(self._votes) / len(self.ends))
        centres, widths = [], []
        for term, keys in self.columns:
            scale = 1 / panel if term.per_panel else 1
            centres.append(self._centres(term, keys) * scale)
            widths.append(
                np.full(len(keys), term.width * scale * (prior_scale if term.keys else 1))
            )
        return np.concatenate(centres), np.concatenate(widths)

    def _centres(self, term: Term, keys: list[str]) -> Array:
        if term.name == "source_offset" and "standing" in self._votes.columns:
            standing = dict(self._votes.select("source", "standing").unique().iter_rows())
            trust = _TRUST_IN_AGREEMENT / (1 + len(self.ends) / _HALVED_AT)
            return np.array([trust * (standing[key] - 1) for key in keys])
        if term.name == "offset":  # Among many answers, a source that is mostly wrong still helps.
            return np.full(1, term.centre + max(0, -self._votes["log_odds"].to_numpy().mean()))
        return np.full(len(keys), term.centre)


class _Loss:
    """The negative log-likelihood that one of the rows which an outcome allows is the truth.

    As in Platt scaling, the targets are softened by one imagined case, so that a short run of
    successes does not read as certainty.
    """

    def __init__(self, design: Design, weight: Array) -> None:
        self._design = design
        self._transposed = design.matrix.T.tocsr()
        self._allowed = design.rows["allowed"].to_numpy().astype(float)
        size = design.per_unit(np.ones(len(self._allowed)))
        self.weight = design.per_unit(weight) / size
        self._trust = 1 - 1 / (self.weight.sum() + 1)
        # The imagined case is spread evenly over the rows, so its part is linear in the weights.
        self._even = self._transposed @ design.per_row((1 - self._trust) * self.weight / size)

    def __call__(self, theta: Array) -> tuple[float, Array]:
        design, trust = self._design, self._trust
        scores, top = design.scores(theta)
        sizes = np.maximum(np.exp(scores), 1e-300)
        allowed = sizes * self._allowed
        total, right = design.per_unit(sizes), design.per_unit(allowed)
        value = self.weight @ (np.log(total) - trust * np.log(right) + (1 - trust) * top)
        pull = sizes * design.per_row(self.weight / total)
        pull -= allowed * design.per_row(self.weight * trust / right)
        return float(value - self._even @ theta), self._transposed @ pull - self._even


class _SeparateLoss:
    """The negative log-likelihood of each graded candidate on its own, softened as in `_Loss`."""

    def __init__(self, design: Design, weight: Array) -> None:
        self._design = design
        self._transposed = design.matrix.T.tocsr()
        right = design.rows["right"]
        self._counts = weight * right.is_not_null().to_numpy()
        self.weight = weight[design.ends]
        doubt = 1 / (self.weight.sum() + 1)
        self._targets = right.fill_null(False).to_numpy() * (1 - doubt) + doubt / 2

    def __call__(self, theta: Array) -> tuple[float, Array]:
        margins = self._design.margins(theta)
        value = self._counts @ (np.logaddexp(0, margins) - self._targets * margins)
        pull = self._counts * (1 / (1 + np.exp(-margins)) - self._targets)
        pull[self._design.ends] -= self._design.per_unit(pull)
        return float(value), self._transposed @ pull


def _are_exclusive(rows: pl.DataFrame, votes: pl.DataFrame) -> bool:
    if has_overlaps(votes):
        return False
    right = rows.group_by("unit").agg(pl.sum("right"))["right"]
    return bool((right > 1).sum() <= _SEVERAL_RIGHT * len(right))


def _changed_sources(votes: pl.DataFrame, weights: Weights | None) -> list[str]:
    """Return the sources that have several versions, or all if fitted `weights` have version offsets to pick by."""
    if weights:
        return votes["source"].unique().to_list() if VERSION_OFFSET.name in weights.terms else []
    sources = votes.select("source", "source_version").unique()["source"]
    return sources.filter(sources.is_duplicated()).unique().to_list()


def _keys(term: Term, frame: pl.DataFrame, weights: Weights | None) -> pl.DataFrame:
    """The combinations of a term's keys that get a column, each also joined as its `key`."""
    # Every listed label is listed about as often, so there the times that it was right come first.
    hits = pl.sum("right") if term in LIST_TERMS else pl.lit(0)
    counts = frame.group_by(term.keys).agg(pl.len(), hits=hits)
    counts = counts.with_columns(key=pl.concat_str(term.keys, separator=JOINT))
    if weights:
        counts = counts.filter(pl.col("key").is_in(list(weights.terms.get(term.name, ()))))
    else:
        counts = counts.top_k(_MOST_KEYS, by=["hits", "len", "key"])
    return counts.drop("len", "hits").sort(term.keys)


def _recurring(votes: pl.DataFrame, listed: pl.DataFrame | None) -> list[str]:
    """Return the labels that recur often enough to get weights of their own.

    They are counted by case, since a label stays in the calibration when a case is erased.
    Precedents do not count, as they can repeat one case's truth on many. A label that is only
    listed counts where it was the truth.
    """
    cases, votes = (
        votes.select("unit", "case_id"),
        votes.filter(~IS_PRECEDENT).select("label", "case_id"),
    )
    if listed is not None:
        true = listed.filter("right").join(cases.unique(), "unit")
        votes = pl.concat([votes, true.select("label", "case_id")])
    counts = (
        votes.group_by("label").agg(len=pl.n_unique("case_id")).filter(pl.col("len") >= RECURRING)
    )
    return counts.sort("len", "label", descending=True)["label"].head(MOST_LABELS).to_list()
