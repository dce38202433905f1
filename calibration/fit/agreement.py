"""What the sources' agreement says of them, with no outcome at all.

Models share their errors, so agreement overstates how often they are right. It can rank them and
start their weights, and it must never be stated as an accuracy.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.fit.quantities import choices
from trackrecord.calibration.metrics.concordance import cohens_kappa
from trackrecord.calibration.model import UnverifiedFit

VOTES = pl.Schema({"unit": pl.UInt32} | dict.fromkeys(("fact", "source", "label"), pl.String))
"""What it reads of votes."""
_MOST_VOTES, _MOST_PAIRED = 100_000, 200
_STEPS = 20
_AVERAGE_WORTH = 10
"""How many votes the average source counts for in each one's record."""
_MOST_ANSWERS = 10
_LEAST_WEIGHT = 0.05
_COPY_CASES, _COPY_DIFFERS, _COPY_RATIO = 50, 0.1, 0.25
"""Near copies share this many cases and differ on at most this share of them, which is at most
this part of how often each differs from the other sources."""
_TOPIC = "unit", "fact"


def pair_agreement(votes: pl.DataFrame) -> pl.DataFrame:
    """Return, for each pair of the busiest sources, the share of their `n` shared answers that were the same."""
    busiest = votes.group_by("source").len().top_k(_MOST_PAIRED, by=["len", "source"])
    votes = _latest(votes).join(busiest, on="source", how="semi")
    names = votes["source"].unique().sort()
    both, same = (_together(votes, by) for by in (_TOPIC, (*_TOPIC, "label")))
    pairs = (
        names.to_frame()
        .join(names.alias("other").to_frame(), how="cross")
        .sort("source", "other")
        .with_columns(n=pl.Series(both).cast(pl.Int64), agreement=same / both.clip(1))
        .filter(pl.col("source") != pl.col("other"), pl.col("n") > 0)
    )
    differs = 1 - pl.col("agreement")
    from_the_rest = (differs.sum().over("source") - differs) / (pl.len().over("source") - 1)
    stands_out = (differs <= _COPY_RATIO * from_the_rest) & (from_the_rest > 0)
    is_close = (pl.col("n") >= _COPY_CASES) & (differs <= _COPY_DIFFERS)
    is_copy = is_close & ((stands_out & from_the_rest.is_finite()) | (differs == 0))
    pair = pl.min_horizontal("source", "other"), pl.max_horizontal("source", "other")
    return pairs.with_columns(near_copy=is_copy).with_columns(pl.col("near_copy").all().over(pair))


def with_kappa(pairs: pl.DataFrame, votes: pl.DataFrame) -> pl.DataFrame:
    """Add to `pair_agreement` each pair's Cohen's `kappa`, averaged over the facts."""
    votes, found = (
        _latest(votes).select(*VOTES),
        [pairs.select("source", "other", kappa=0.0).clear()],
    )
    for source in pairs["source"].unique():
        own = votes.filter(source=source).rename({"label": "a"})
        both = own.join(votes.rename({"source": "other", "label": "b"}), _TOPIC)
        kappas = cohens_kappa(both, ["source", "other", "fact"])
        found.append(kappas.group_by("source", "other").agg(pl.mean("kappa")))
    return pairs.join(pl.concat(found), ["source", "other"], "left", maintain_order="left")


def ranking(votes: pl.DataFrame) -> pl.DataFrame:
    """Rank the sources that have a rival by the `weight` that their agreement earns. 1 is average.

    The weights are those of one-coin Dawid-Skene, by EM from the majority vote. Copies would vouch
    for each other, so a source with k of them has its weight divided by the root of k + 1.
    """
    votes = _latest(votes).filter(pl.len().over(_TOPIC) > 1)
    sources = votes.group_by("source").agg(cases=pl.n_unique("unit")).sort("source")
    if votes.is_empty():
        return sources.with_columns(copies=0, weight=1.0)
    copies = pair_agreement(votes).group_by("source").agg(copies=pl.sum("near_copy"))
    sources = sources.join(copies, on="source", how="left", maintain_order="left").fill_null(0)
    shared = 1 / np.sqrt(1 + sources["copies"].to_numpy())
    earned = _earned(votes, shared)
    weight = earned * shared / np.mean(earned * shared)
    ranked = sources.with_columns(weight=weight.round(6), earned=earned.round(6))
    return ranked.sort("earned", "source", descending=[True, False]).drop("earned")


def unverified_fit(votes: pl.DataFrame) -> UnverifiedFit | None:
    """Fit weights from agreement alone, or return None if no two sources answered the same case."""
    if (ranked := ranking(votes)).is_empty():
        return None
    copies = pair_agreement(votes).filter("near_copy", pl.col("source") < pl.col("other"))
    return UnverifiedFit(
        weights=dict(ranked.select("source", "weight").iter_rows()),
        near_copies=copies.select("source", "other").rows(),
        cases=_latest(votes)["unit"].n_unique(),
    )


def with_standing(votes: pl.DataFrame) -> pl.DataFrame:
    """Add each source's weight from agreement as its `standing`."""
    weights = ranking(votes).select("source", standing="weight")
    votes = votes.join(weights, on="source", how="left", maintain_order="left")
    return votes.with_columns(pl.col("standing").fill_null(1.0))


def _earned(votes: pl.DataFrame, shared: Array) -> Array:
    source, topic, candidate = (
        _codes(votes, by) for by in (["source"], _TOPIC, [*_TOPIC, "label"])
    )
    topic_of = np.zeros(candidate.max() + 1, int)
    topic_of[candidate] = topic
    answers = np.clip(votes["label"].n_unique(), 2, _MOST_ANSWERS)
    unproposed = (answers - np.bincount(topic_of)).clip(0)
    chance = np.bincount(candidate, shared[source]) / np.bincount(topic, shared[source])[topic_of]
    for _ in range(_STEPS):
        right, counts = np.bincount(source, chance[candidate]), np.bincount(source)
        record = (right + _AVERAGE_WORTH * right.sum() / counts.sum()) / (counts + _AVERAGE_WORTH)
        record = record.clip(0.02, 0.98)
        earned = np.log((answers - 1) * record / (1 - record)).clip(_LEAST_WEIGHT)
        scores, top = np.bincount(candidate, (earned * shared)[source]), np.zeros(len(unproposed))
        np.maximum.at(top, topic_of, scores)
        sizes = np.exp(scores - top[topic_of])
        chance = sizes / (np.bincount(topic_of, sizes) + unproposed * np.exp(-top))[topic_of]
    return np.asarray(earned)


def _together(votes: pl.DataFrame, by: tuple[str, ...]) -> Array:
    """Count, for each pair of sources in order, the groups of `by` that hold both."""
    from scipy.sparse import csr_array

    cells, shape = (
        (_codes(votes, by), _codes(votes, ["source"])),
        (len(votes), votes["source"].n_unique()),
    )
    table = csr_array((np.ones(len(votes)), cells), shape)
    return np.asarray((table.T @ table).toarray().ravel())


def _codes(votes: pl.DataFrame, by: Sequence[str]) -> NDArray[np.intp]:
    return votes.select(pl.struct(*by).rank("dense") - 1).to_series().to_numpy().astype(np.intp)


def _latest(votes: pl.DataFrame) -> pl.DataFrame:
    """Return the latest votes that can be the same as another, which those on a quantity cannot."""
    return choices(votes).filter(pl.col("unit") >= pl.col("unit").top_k(_MOST_VOTES).min())
