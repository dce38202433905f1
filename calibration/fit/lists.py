"""Decides how much of the sources' whole distributions a fit should use.

Their terms far outnumber those of the top answers, and on few outcomes they fit noise. So they
must earn their place on held-out cases, or more information would make a decision worse.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.fit.candidates import has_lists
from trackrecord.calibration.fit.design import ALIKE_FOR_ALL_LABELS, RECURRING
from trackrecord.calibration.model import SURE
from trackrecord.calibration.weights import Weights

Chances = Callable[[pl.DataFrame], pl.DataFrame]
"""From votes, each candidate's `probability` by a fit that did not see its unit."""
_MOST_TRIED = 3000


def with_useful_lists(votes: pl.DataFrame, held_out: Chances) -> pl.DataFrame:
    """Return the votes with no lists, with lists that count alike for all labels, or with lists in full.

    Each richer use is taken only if its log loss is lower by more than a standard error.
    """
    if not has_lists(known := votes.filter("known")):
        return votes
    tried = known.filter(
        pl.col("unit").is_in(
            known["unit"].unique().sort().shuffle(seed=0).head(_MOST_TRIED).implode()
        )
    )
    best, least = without_lists, _losses(without_lists(tried), held_out)
    for use in _alike_for_all_labels, _in_full:
        gain = least - (losses := _losses(use(tried), held_out))
        if len(gain) > 1 and gain.mean() > gain.std(ddof=1) / np.sqrt(len(gain)):
            best, least = use, losses
    return best(votes)


def without_lists(votes: pl.DataFrame) -> pl.DataFrame:
    return votes.with_columns(
        pl.when(False).then(pl.selectors.by_name("listed", require_all=False)).name.keep()
    )


def answers_with_own_terms(votes: pl.DataFrame, weights: Weights) -> tuple[str, ...] | None:
    """Return the labels that have weights of their own, or None if enough lists were led by other labels.

    With hardly any such lists, what holds for all labels is never tried on its own, so it cannot be
    trusted with a new one.
    """
    if not has_lists(votes):
        return None
    labels = sorted(weights.terms.get("label", ()))
    others = votes.drop_nulls("listed").filter(~pl.col("label").is_in(labels))
    return tuple(labels) if labels and others["unit"].n_unique() < RECURRING else None


def _alike_for_all_labels(votes: pl.DataFrame) -> pl.DataFrame:
    return votes.with_columns(pl.lit(True).alias(ALIKE_FOR_ALL_LABELS))


def _in_full(votes: pl.DataFrame) -> pl.DataFrame:
    return votes


def _losses(votes: pl.DataFrame, held_out: Chances) -> Array:
    """Each unit's log loss on the answers that were proposed, which every use has in common."""
    proposed = votes.unique(["unit", "fact", "label"]).drop_nulls("right")
    chance = pl.col("probability").clip(SURE, 1 - SURE)
    loss = -pl.when("right").then(chance).otherwise(1 - chance).log()
    scored = proposed.join(held_out(votes), ["unit", "fact", "label"])
    return scored.group_by("unit").agg(loss=loss.sum()).sort("unit")["loss"].to_numpy()
