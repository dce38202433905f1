"""A curve per source, from the confidence that it claims to its chance of being right.

Every curve is monotone, and starts from a parent that it leaves only as outcomes justify it:
a domain from its source, a version from its predecessor, a source from the rate of all sources.
"""

from bisect import bisect_right
from collections.abc import Mapping

import numpy as np
import polars as pl

from trackrecord.calibration.scores import Array
from trackrecord.record import Record

_PARENT_WORTH = 25.0
"""How many outcomes a parent curve counts for at each knot."""
_SOURCE_SHIFT, _DOMAIN_SHIFT = 1.0, 0.4
"""Prior widths, in log-odds, of a curve's overall departure from its parent."""
_MOST_KNOTS, _OUTCOMES_PER_KNOT = 30, 20
_EDGE = 0.001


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

    def over(self, confidences: Array) -> Array:
        """`at` for many confidences, with NaN for none."""
        chances = np.interp(confidences, self.confidences, self.chances)
        return np.where(np.isnan(confidences), self.unstated, chances)


class VersionCurves(Record):
    source_version: str | None
    overall: Curve
    domains: dict[str, Curve] = {}


class Curves(Record):
    """The curves of all sources on one schema."""

    prior: Curve
    sources: dict[str, tuple[VersionCurves, ...]]
    """Each source's versions, oldest first."""

    def of_source(self, source: str, version: str | None, domain: str | None) -> Curve:
        """An unknown version takes the latest one's curve, and an unknown source the prior."""
        if not (versions := self.sources.get(source)):
            return self.prior
        found = next((v for v in versions if v.source_version == version), versions[-1])
        return found.domains.get(domain or "", found.overall)

    def calibrated(self, signals: pl.DataFrame) -> pl.Series:
        keys = "source", "source_version", "domain"
        confidences = signals["confidence"].to_numpy()
        chances = np.empty(len(signals))
        groups = signals.select(keys).with_row_index().group_by(keys).agg("index")
        for key, rows in zip(groups.select(keys).iter_rows(), groups["index"], strict=True):
            chances[rows.to_numpy()] = self.of_source(*key).over(confidences[rows.to_numpy()])
        return pl.Series("calibrated", chances)

    def ranking(self, domain: str | None) -> list[str]:
        """The sources, the most accurate in this domain first."""
        rates = {source: self._latest(source, domain).base_rate for source in self.sources}
        return sorted(rates, key=lambda source: (-rates[source], source))

    def _latest(self, source: str, domain: str | None) -> Curve:
        return self.of_source(source, self.sources[source][-1].source_version, domain)


def fit_curves(signals: pl.DataFrame) -> Curves:
    """From signals in order of arrival, each with its `weight` and its grade, `graded`."""
    signals = signals.select(
        "source", "source_version", "domain", "confidence", "weight", "graded"
    ).drop_nulls("graded")
    pooled = (signals["graded"].to_numpy().sum() + 1) / (len(signals) + 2)
    prior = Curve.level(round(float(np.clip(pooled, _EDGE, 1 - _EDGE)), 6))
    sources = {
        own["source"][0]: _fit_versions(own, prior) for own in signals.partition_by("source")
    }
    return Curves(prior=prior, sources=dict(sorted(sources.items())))


def _fit_versions(signals: pl.DataFrame, prior: Curve) -> tuple[VersionCurves, ...]:
    versions: list[VersionCurves] = []
    for own in signals.partition_by("source_version"):
        parent, shift = (
            (versions[-1].overall, _DOMAIN_SHIFT) if versions else (prior, _SOURCE_SHIFT)
        )
        overall = _fit(own, parent, shift)
        domains = _fit_domains(own, overall, versions[-1].domains if versions else {})
        name = own["source_version"][0]
        versions.append(VersionCurves(source_version=name, overall=overall, domains=domains))
    return tuple(versions)


def _fit_domains(
    signals: pl.DataFrame, overall: Curve, inherited: Mapping[str, Curve]
) -> dict[str, Curve]:
    curves = dict(inherited)
    if signals["domain"].n_unique() > 1 or inherited:
        for part in signals.drop_nulls("domain").partition_by("domain"):
            domain = part["domain"][0]
            curves[domain] = _fit(part, inherited.get(domain, overall), _DOMAIN_SHIFT)
    return dict(sorted(curves.items()))


def _fit(signals: pl.DataFrame, parent: Curve, width: float) -> Curve:
    from scipy.optimize import isotonic_regression

    x, w = signals["confidence"].to_numpy(), signals["weight"].to_numpy()
    y = signals["graded"].to_numpy().astype(float)
    shift = _shift(parent.over(x), y, w, width)
    stated = ~np.isnan(x)
    knots, n, right = _bins(x[stated], y[stated], w[stated], parent)
    chances = _shrunk(right, n, _shifted(parent.over(knots), shift))
    chances = isotonic_regression(chances, weights=n + _PARENT_WORTH).x
    unstated = _shrunk((w * y)[~stated].sum(), w[~stated].sum(), _shifted(parent.unstated, shift))
    return Curve(
        confidences=tuple(knots.tolist()),
        chances=tuple(chances.round(6).tolist()),
        base_rate=round(float(_shrunk((w * y).sum(), w.sum(), parent.base_rate)), 6),
        unstated=round(float(unstated), 6),
        n=len(y),
    )


def _bins(x: Array, y: Array, w: Array, parent: Curve) -> tuple[Array, Array, Array]:
    """Knots at the means of bins of about equal count, with each bin's weight and weight right.

    Where the bins do not reach, the parent's knots stay, with no outcomes of their own.
    """
    inherited = np.array(parent.confidences)
    if not len(x):
        return inherited, np.zeros(len(inherited)), np.zeros(len(inherited))
    count = int(np.clip(np.sqrt(len(x) / 4), 1, min(_MOST_KNOTS, len(x) / _OUTCOMES_PER_KNOT + 1)))
    cuts = np.unique(np.quantile(x, np.linspace(0, 1, count + 1)[1:-1], method="lower"))
    # A confidence that a source repeats is a bin of its own: 0.95 and 1.0 mean different things.
    values, repeats = np.unique(x, return_counts=True)
    common = values[repeats >= max(len(x) / count / 2, _OUTCOMES_PER_KNOT / 2)]
    cuts = np.union1d(cuts, np.concatenate([common, np.nextafter(common, -1)]))
    index = np.unique(np.searchsorted(cuts, x), return_inverse=True)[1]
    means = (np.bincount(index, x) / np.bincount(index)).round(9)
    beyond = inherited[(inherited < x.min()) | (inherited > x.max())]
    knots = np.union1d(means, beyond if len(inherited) > 1 else [])
    index = np.searchsorted(knots, means)[index]
    return knots, np.bincount(index, w, len(knots)), np.bincount(index, w * y, len(knots))  # type: ignore[return-value]


def _shift(expected: Array, y: Array, w: Array, width: float) -> float:
    """The most probable shift of the parent's log-odds, under a normal prior of this width."""
    from scipy.optimize import brentq

    def slope(shift: float) -> float:
        return float(w @ (y - _shifted(expected, shift)) - shift / width**2)

    return float(brentq(slope, -40, 40, xtol=1e-4))


def _shifted(chance: Array | float, shift: float) -> Array:
    odds = chance / (1 - chance) * np.exp(shift)
    return np.asarray(odds / (1 + odds))


def _shrunk(right: Array | float, n: Array | float, parent: Array | float) -> Array:
    chance = (right + _PARENT_WORTH * parent) / (n + _PARENT_WORTH)
    return np.asarray(np.clip(chance, _EDGE, 1 - _EDGE))
