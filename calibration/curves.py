"""A curve per source, from the confidence that it claims to its chance of being right."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.scores import Array
from trackrecord.record import Record


class Curve(Record):
    """Straight lines between knots, level beyond them."""

    confidences: tuple[float, ...]
    chances: tuple[float, ...]
    base_rate: float
    unstated: float
    """The chance of being right when no confidence is given."""
    n: int = 0

    @classmethod
    def level(cls, chance: float) -> "Curve":
        return cls(confidences=(0.5,), chances=(chance,), base_rate=chance, unstated=chance)

    def at(self, confidence: float | None) -> float:
        if confidence is None:
            return self.unstated
        x, y = self.confidences, self.chances
        i = bisect_right(x, confidence)
        if i in (0, len(x)):
            return y[max(i - 1, 0)]
        return y[i - 1] + (y[i] - y[i - 1]) * (confidence - x[i - 1]) / (x[i] - x[i - 1])


class VersionCurves(Record):
    source_version: str | None
    overall: Curve
    domains: dict[str, Curve] = {}


class Curves(Record):
    """The curves of all sources on one schema."""

    prior: Curve
    sources: dict[str, tuple[VersionCurves, ...]]
    """Each source's versions, oldest first."""

    @property
    def has_specialists(self) -> bool:
        """Whether any source's record differs by domain."""
        return any(versions[-1].domains for versions in self.sources.values())

    def of_source(self, source: str, version: str | None, domain: str | None) -> Curve:
        """An unknown version takes the latest one's curve, and an unknown source the prior."""
        if not (versions := self.sources.get(source)):
            return self.prior
        found = next((v for v in versions if v.source_version == version), versions[-1])
        return found.domains.get(domain or "", found.overall)

    def calibrated(self, signals: pl.DataFrame) -> pl.Series:
        keys = ["source", "source_version", "domain"]
        distinct = signals.select(keys).unique()
        used = [self.of_source(*key) for key in distinct.iter_rows()]
        curves = {id(curve): curve for curve in used}
        numbers = {identity: number for number, identity in enumerate(curves)}
        distinct = distinct.with_columns(
            curve=pl.Series([numbers[id(c)] for c in used], dtype=pl.Int64)
        )
        rows = signals.select(keys).join(distinct, keys, nulls_equal=True, maintain_order="left")
        chances = CurveSet(list(curves.values())).at(
            rows["curve"].to_numpy(), signals["confidence"].cast(pl.Float64).to_numpy()
        )
        return pl.Series("calibrated", chances, pl.Float64)

    def ranking(self, domain: str | None) -> list[str]:
        """The sources, the most accurate in this domain first."""
        return sorted(self.sources, key=lambda source: (-self.accuracy(source, domain), source))

    def accuracy(self, source: str, domain: str | None) -> float:
        """Of a known source's latest version."""
        latest = self.sources[source][-1]
        return latest.domains.get(domain or "", latest.overall).base_rate


class CurveSet:
    """Many curves, by number, laid end to end so that one pass evaluates them all."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        sizes = np.array([len(curve.confidences) for curve in curves], int)
        self._last = np.cumsum(sizes) - 1
        self._first = self._last - sizes + 1
        self._curve = np.repeat(np.arange(len(curves)), sizes)
        self._x = np.array([x for curve in curves for x in curve.confidences])
        self._y = np.array([y for curve in curves for y in curve.chances])
        self.unstated = np.array([curve.unstated for curve in curves])
        self.base_rates = np.array([curve.base_rate for curve in curves])

    def __len__(self) -> int:
        return len(self._first)

    def knots(self) -> pl.DataFrame:
        return pl.DataFrame({"curve": self._curve, "confidence": self._x})

    def at(self, curve: Any, confidences: Array) -> Array:
        """`Curve.at` for each pair of a curve's number and a confidence, with NaN for none."""
        first, last = self._first[curve], self._last[curve]
        x = np.clip(np.nan_to_num(confidences), self._x[first], self._x[last])
        # Confidences lie in [0, 1], so adding twice the number keeps the curves apart.
        left = np.searchsorted(self._x + 2 * self._curve, x + 2 * curve, side="right") - 1
        right = np.minimum(left + 1, last)
        gap = np.where(right > left, self._x[right] - self._x[left], 1)
        chances = self._y[left] + (self._y[right] - self._y[left]) * (x - self._x[left]) / gap
        return np.asarray(np.where(np.isnan(confidences), self.unstated[curve], chances))
