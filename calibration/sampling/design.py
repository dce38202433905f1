"""Draws cases to label, and works out how many cases each label then stands for.

Unsure cases are drawn more often, with a floor on every case's chance (Zrnic and Candès, 2024).
Each draw raises the cases in its reach to one `level`, which is about the share of them that has
been asked for, so cases that came since the last draw catch up first. A draw, with what was known
before it, estimates the whole without bias, and the draws are averaged (Raj, 1956).
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.record import Record

COLUMNS = "position", "subject", "case_id", "schema_id", "domain", "answered_in", "labelled_in"
"""What it reads of history."""
FLOOR = 2 / 3
"""No case has less than this part of the average chance."""
_MOST_OVERSAMPLING = 3.0
_DOUBT = 0.3
"""The chance of an error that a source's very lowest confidence is guessed to mean."""
_UNIT = ["case_id", "subject"]
_MOST_STRAYS = 0.15
_NEARLY_ALL = 10
"""The draws no longer matter once the labels that they ignore outnumber the unlabelled cases so."""
OUTSIDE = {
    "sample_weight": pl.lit(None, pl.Float64),
    "sparsity": pl.lit(None, pl.Float64),
    "asked": pl.lit(False),
    "surplus": pl.lit(False),
    "oversampling": pl.lit(1.0),
    "label_probability": pl.lit(None, pl.Float64),
    "label_level": pl.lit(None, pl.Float64),
}
"""The columns of `sample`, for a unit that no draw reached."""
SAMPLING = "sample_weight", "sparsity", "asked", "surplus", "label_probability", "label_level"
"""The columns that say how a unit came by its label, which every unbiased figure needs."""


class Draw(Record):
    """One request for labels. It reached the cases that had a signal at `version` and fit the rest."""

    number: int
    version: int
    level: float = 0.0
    domains: tuple[str, ...] | None = None
    schema_id: str | None = None
    from_position: int = 0

    def reaches(self) -> pl.Expr:
        found = (pl.col("answered_in") <= self.version) & (pl.col("position") >= self.from_position)
        if self.domains is not None:
            found &= pl.col("domain").is_in(self.domains).fill_null(False)
        return found if self.schema_id is None else found & (pl.col("schema_id") == self.schema_id)


def drawn(
    pool: pl.DataFrame, earlier: Sequence[Draw], count: int, seed: int | None
) -> tuple[pl.DataFrame, float]:
    """Draw `count` units by their `uncertainty`. Return them in random order, and the level reached.

    Each has its `chance`, and its `oversampling`, which is that chance over an average case's. Those that
    are not `surplus` are an even sample.
    """
    random = np.random.default_rng(seed)
    pool = pool[random.permutation(len(pool))]
    before = sum(_rises(pool, earlier), np.zeros(len(pool)))
    oversampling = _oversampling(pool["uncertainty"].to_numpy())
    level = _level(before, oversampling, count)
    rise = (level - before).clip(0)
    chance = (oversampling * rise).clip(0, 1) if count < len(pool) else np.ones(len(pool))
    # Systematic sampling takes exactly `count` units, each with exactly its chance.
    steps = random.random() + np.arange(min(count, len(pool)))
    chosen = np.unique(np.searchsorted(chance.cumsum(), steps).clip(0, len(pool) - 1))
    chosen = random.permutation(chosen)
    even = (oversampling.min() * rise[chosen]).clip(0, 1)
    found = pool[chosen].with_columns(
        turn=pl.int_range(1, len(chosen) + 1),
        chance=chance[chosen],
        oversampling=chance[chosen] / rise[chosen],
        surplus=random.random(len(chosen)) * chance[chosen] > even,
    )
    return found, level


def with_progress(units: pl.DataFrame, asked: pl.DataFrame) -> pl.DataFrame:
    """Add what `asked` says of each unit, and whether the labellers have `reached` it.

    A draw is in random order, so stopping part of the way biases nothing. Skipping may.
    """
    last = _last_reached(asked.join(units, on=_UNIT, nulls_equal=True, maintain_order="left"))
    asked = asked.join(last, on="draw", how="left")
    units = units.join(asked, on=_UNIT, how="left", nulls_equal=True, maintain_order="left")
    return units.with_columns(reached=(pl.col("turn") <= pl.col("last")).fill_null(False))


def _last_reached(asked: pl.DataFrame) -> pl.DataFrame:
    """Return the `last` labelled turn of each draw, ignoring a few stray labels far ahead of the rest."""
    is_labelled, turn = pl.col("labelled_in").is_not_null(), pl.col("turn")
    end_of_the_run = turn.get((2 * is_labelled.cast(pl.Int64) - 1).cum_sum().arg_max())
    are_strays = (is_labelled & (turn > end_of_the_run)).sum() <= _MOST_STRAYS * is_labelled.sum()
    last = (
        pl.when(are_strays & is_labelled.any())
        .then(end_of_the_run)
        .otherwise(turn.filter(is_labelled).max())
    )
    return asked.group_by("draw").agg(last=last)


def sample(units: pl.DataFrame, draws: Sequence[Draw]) -> pl.DataFrame | None:
    """Weigh the units of `with_progress`: return `asked`, `oversampling`, `surplus` and `sample_weight` for each.

    The weight is how many units it stands for: 0 if it is not in the sample, and null if it had
    no chance to be. One that was skipped has a weight but no label. `sparsity` is how many
    units a label stands for among those of its kind. With nearly all labelled, there is no sample.
    """
    weights, sparsity = (pl.Series(each).fill_nan(None) for each in _weights(units, draws))
    units = units.with_columns(sample_weight=weights, sparsity=sparsity)
    is_labelled = pl.col("labelled_in").is_not_null()
    ignored = is_labelled & (pl.col("sample_weight").fill_null(0) == 0)
    if units.select(ignored.sum() >= _NEARLY_ALL * (~is_labelled).sum()).item():
        return None
    return units.select(
        *_UNIT,
        "sample_weight",
        "sparsity",
        asked=pl.col("draw").is_not_null(),
        surplus=pl.col("surplus").fill_null(False) & is_labelled,
        oversampling=pl.col("oversampling").fill_null(1.0),
    )


def _weights(units: pl.DataFrame, draws: Sequence[Draw]) -> tuple[Array, Array]:
    """Return each unit's sample weight and sparsity.

    A draw counts in proportion to how far it raised a unit's level, and to how much of it is done.
    """
    draw, chance, labelled_in = (
        units[name].to_numpy() for name in ("draw", "chance", "labelled_in")
    )
    reached, is_unasked = units["reached"].to_numpy(), units["draw"].is_null().to_numpy()
    done = dict(units.group_by("draw").agg(pl.mean("reached")).iter_rows())
    stands_for, total, of_its_draw, at_risk = (np.zeros(len(units)) for _ in range(4))
    for each, rise in zip(draws, _rises(units, draws), strict=True):
        share, is_drawn = done.get(each.number, 1.0), reached & (draw == each.number)
        stands_for[is_drawn] += rise[is_drawn] / chance[is_drawn]
        was_known = is_unasked & (labelled_in <= each.version)
        stands_for += share * rise * (was_known + of_its_draw)
        of_its_draw[is_drawn] = 1 / (share or 1)
        total += share * rise
        at_risk += share * rise * ~was_known
    total[total == 0] = np.nan
    return stands_for / total, np.maximum(at_risk / total**2, 1)


def _rises(units: pl.DataFrame, draws: Sequence[Draw]) -> Iterator[Array]:
    """How far each draw raised each unit's level."""
    level = np.zeros(len(units))
    for draw in draws:
        rise = units.select(draw.reaches()).to_series().to_numpy() * (draw.level - level).clip(0)
        level = level + rise
        yield rise


def _oversampling(uncertainty: Array) -> Array:
    if not uncertainty.any():
        return np.ones(len(uncertainty))
    return np.asarray(
        (FLOOR + (1 - FLOOR) * uncertainty / uncertainty.mean()).clip(0, _MOST_OVERSAMPLING)
    )


def _level(before: Array, oversampling: Array, count: int) -> float:
    """The level at which the chances sum to `count`, or at which all are 1."""
    from scipy.optimize import brentq

    highest = float((before + 1 / oversampling).max())
    if count >= len(oversampling):
        return highest
    return float(
        brentq(lambda level: (oversampling * (level - before)).clip(0, 1).sum() - count, 0, highest)
    )


def uncertainty(votes: pl.DataFrame) -> pl.DataFrame:
    """Guess each unit's uncertainty with no calibration, from disagreement and confidences low for their source."""
    backing = pl.sum("standing").over("unit", "fact", "label") / pl.sum("standing").over(
        "unit", "fact"
    )
    rank = pl.col("confidence").rank().over("source") / pl.count("confidence").over("source")
    units = (
        votes.with_columns(backing=backing, rank=rank.fill_null(0.5))
        .group_by("unit", "fact")
        .agg(pl.max("backing"), pl.mean("rank"))
        .group_by("unit")
        .agg(probability=pl.min("backing") * (1 - _DOUBT * (1 - pl.mean("rank")) ** 2))
    )
    return of_probability(units)


def of_probability(units: pl.DataFrame) -> pl.DataFrame:
    """Return each unit's `uncertainty`: its label's standard deviation, by which Neyman's allocation samples."""
    p = pl.col("probability").clip(0.5, 1)
    return units.select("unit", uncertainty=(p * (1 - p)).sqrt())
