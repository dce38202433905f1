"""Scores of probabilities `p` against what happened, `y` (1 or 0). Each needs at least one pair.

With `n`, each pair stands for so many.
"""

from typing import NamedTuple

import numpy as np

from trackrecord.calibration.array_types import Array

ECE_BINS = 15
_LOG_LOSS_CLIP = 1e-6
_SMOOTHING_GRID = 1000
# The 99% point of the largest excursion of Brownian motion on [0, 1].
_EXCURSION_LIMIT = 2.807


class Decomposition(NamedTuple):
    """Brier = miscalibration - discrimination + uncertainty."""

    mcb: float
    dsc: float
    unc: float


def brier(p: Array, y: Array, n: Array | None = None) -> float:
    return float(np.average((p - y) ** 2, weights=n))


def decompose(p: Array, y: Array, n: Array | None = None) -> Decomposition:
    """Decompose the Brier score by isotonic regression (CORP: Dimitriadis, Gneiting and Jordan, 2021)."""
    from scipy.optimize import isotonic_regression

    _, count, right = _tally(p, y, n)
    fitted, total = isotonic_regression(right / count, weights=count).x, count.sum()
    recalibrated = float(np.sum(right * (1 - fitted) ** 2 + (count - right) * fitted**2) / total)
    uncertainty = float(right.sum() / total * (1 - right.sum() / total))
    return Decomposition(brier(p, y, n) - recalibrated, uncertainty - recalibrated, uncertainty)


def log_loss(p: Array, y: Array, n: Array | None = None) -> float:
    """Return the log loss, clipped so that one wrong claim of certainty does not make it infinite."""
    given = np.where(y == 1, p, 1 - p)
    return float(-np.average(np.log(np.maximum(given, _LOG_LOSS_CLIP)), weights=n))


def ece(p: Array, y: Array, bins: int = ECE_BINS, n: Array | None = None) -> float:
    """Return the expected calibration error over equal bins. Noise inflates it in small samples; see `verdict`."""
    index = np.minimum((p * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(index, _gaps(p, y, n))).sum())


def smooth_ece(p: Array, y: Array, n: Array | None = None) -> float:
    """Kernel-smoothed ECE at the bandwidth that equals it (Błasiok and Nakkiran, 2023)."""
    from scipy.fft import dct, idct

    cell = np.minimum((p * _SMOOTHING_GRID).astype(int), _SMOOTHING_GRID - 1)
    # The cosine transform reflects at 0 and 1, as the paper's kernel does.
    spectrum = dct(np.bincount(cell, _gaps(p, y, n), _SMOOTHING_GRID))
    frequency = np.pi * np.arange(_SMOOTHING_GRID)
    low, high = 0.0, 1.0
    for _ in range(20):
        width = (low + high) / 2
        error = float(np.abs(idct(spectrum * np.exp(-((frequency * width) ** 2) / 2))).sum())
        low, high = (width, high) if error > width else (low, width)
    return error


def auroc(p: Array, y: Array, n: Array | None = None) -> float | None:
    """Return the area under the ROC curve, or None if all answers are right or all wrong."""
    _, count, right = _tally(p, y, n)
    wrong = count - right
    pairs = right.sum() * wrong.sum()
    return float(np.sum(right * (np.cumsum(wrong) - wrong / 2)) / pairs) if pairs else None


def aurc(p: Array, y: Array, n: Array | None = None) -> float:
    """The mean error rate over all coverages, surest first. Ties share their errors."""
    _, count, right = _tally(-p, y, n)
    errors = np.repeat(1 - right / count, count.astype(int)).cumsum()
    errors /= np.arange(1, len(errors) + 1)
    return float(errors.mean())


def verdict(p: Array, y: Array, n: Array | None = None) -> str:
    """Return "overconfident" or "underconfident" if claims and results differ at the 1% level, else "consistent".

    Tests the largest cumulative gap (Arrieta-Ibarra et al., 2022). One outcome is forgiven,
    since the normal approximation is poor for claims near certainty.
    """
    claims, count, right = _tally(p, y, n)
    gaps = np.cumsum(right - count * claims)
    worst = gaps[np.argmax(np.abs(gaps))]
    if abs(worst) - 1 <= _EXCURSION_LIMIT * np.sqrt(np.sum(count * claims * (1 - claims))):
        return "consistent"
    return "overconfident" if worst < 0 else "underconfident"


def _gaps(p: Array, y: Array, n: Array | None) -> Array:
    """Each pair's part in the mean of `y - p`."""
    return (y - p) / len(p) if n is None else np.asarray((y - p) * n / n.sum())


def _tally(p: Array, y: Array, n: Array | None) -> tuple[Array, Array, Array]:
    """Each distinct probability in rising order, with its count and its number right."""
    values, index = np.unique(p, return_inverse=True)
    count, right = np.bincount(index, n), np.bincount(index, y if n is None else y * n)
    return values, count.astype(float), right.astype(float)
