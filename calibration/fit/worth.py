"""What a source's confidence is worth on one case, given how it fared on similar ones."""

import math

import polars as pl

from trackrecord.calibration.weights import log_odds

NEIGHBOURS = 40
_DOUBT = 6.0
"""The precision of the prior that similar cases are no different from the rest."""
_OTHERS = 0.15
"""What another source's result on a similar case counts for, beside the source's own."""


def worth(chance: float, source: str, similar: pl.DataFrame) -> float:
    """Shift a curve's `chance` by how far similar cases beat or missed their own curves.

    `similar` holds signals with `correct` and `calibrated`. The shift is one Newton step on
    their likelihood.
    """
    if similar.is_empty():
        return chance
    weight = pl.when(pl.col("source") == source).then(1.0).otherwise(_OTHERS)
    p = pl.col("calibrated")
    surprise = (weight * (pl.col("correct").cast(pl.Float64) - p)).sum()
    shift = similar.select(surprise / ((weight * p * (1 - p)).sum() + _DOUBT)).item()
    return 1 / (1 + math.exp(-log_odds(chance) - shift))
