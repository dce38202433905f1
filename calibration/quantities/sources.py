"""Learns each source's bias, scale, noise and weight: overall, and by domain as far as the domains really differ."""

from typing import NamedTuple

import numpy as np

from trackrecord.calibration.array_types import Array, Mask
from trackrecord.calibration.quantities.arrays import Answers, medians
from trackrecord.calibration.quantities.blend import (
    LEVELS,
    SHARPNESS,
    TINY,
    DomainFit,
    SourceFit,
    Sources,
)
from trackrecord.calibration.quantities.many_cases import outliers_among

_LEAST_REGRESSED, _LEAST_IN_A_DOMAIN, _MOST_DOMAINS = 8, 12, 60
_FACTORS = 10
_PRIOR_CASES, _NOISE_PRIOR, _CASES_PER_SOURCE = 20, 3, 4
_WILD = 10
"""A case whose median misses by this many times the 90th percentile of misses would bend the lines."""


class Past(NamedTuple):
    """Answers with their `truth`, and how much each case counts."""

    answers: Answers
    truth: Array
    weight: Array

    def rows(self, chosen: Mask) -> "Past":
        return Past(self.answers.rows(chosen), self.truth[chosen], self.weight[chosen])


class _Estimate(NamedTuple):
    value: Array
    variance: Array


class _Group(NamedTuple):
    """One domain's cases, less outliers, with their estimates for each source."""

    past: Past
    mean: float
    deviation: float
    reach: Array
    answered: Array
    estimates: dict[str, _Estimate]


def fit_sources(past: Past) -> Sources:
    """Fit the sources to past cases that are on the blend's scale."""
    names, counts = np.unique(past.answers.domains, return_counts=True)
    busiest = np.argsort(-counts, kind="stable")[:_MOST_DOMAINS]
    own_names = [names[n] for n in busiest if counts[n] >= _LEAST_IN_A_DOMAIN and len(names) > 1]
    whole = _group(past)
    groups = {str(name): _group(past.rows(past.answers.domains == name)) for name in own_names}
    shrunk = {
        key: _shrunk([own.estimates[key] for own in groups.values()], whole.estimates[key].value)
        for key in (whole.estimates if groups else ())
    }
    overall = _domain_fit(whole, {key: own.value for key, own in whole.estimates.items()}, whole)
    domains = {
        name: _domain_fit(own, {key: values[n] for key, values in shrunk.items()}, whole)
        for n, (name, own) in enumerate(groups.items())
    }
    noise = [_noise(groups[name], fit) for name, fit in domains.items()] or [_noise(whole, overall)]
    loadings = _loadings(np.vstack(noise)).round(6).tolist()
    shared = dict(zip(past.answers.sources, map(tuple, loadings), strict=True))
    return Sources(overall=overall, domains=domains, shared=shared)


def _group(past: Past) -> _Group:
    answers, truth, _ = past
    missed = np.abs(truth - (middle := medians(answers.point)))
    usual_gap = medians(np.abs(answers.point - middle[:, None]).T)
    is_tame = missed <= _WILD * np.quantile(missed, 0.9)
    reach = np.fmax(3 * np.quantile(missed[is_tame], 0.99), 6 * usual_gap)
    low, usual, high = np.quantile(truth, [0.16, 0.5, 0.84])
    outliers = outliers_among(answers.point, reach, usual, (high - low) / 2)
    kept = past._replace(answers=answers.only(~outliers)).rows(is_tame)
    mean = np.average(kept.truth, weights=kept.weight)
    deviation = np.average((kept.truth - mean) ** 2, weights=kept.weight) ** 0.5
    estimates = _lines(kept, mean) | _records(past)
    count = (~np.isnan(answers.point)).sum(axis=0)
    return _Group(kept, float(mean), max(float(deviation), TINY), reach, count, estimates)


def _weights(past: Past, values: Array) -> tuple[Array, Array]:
    """Return each case's share among the cases that have a source's value, and how many cases those are worth."""
    weight = past.weight[:, None] * ~np.isnan(values)
    shares = weight / weight.sum(axis=0).clip(TINY**3)
    return shares, np.where(shares.any(axis=0), 1 / (shares**2).sum(axis=0).clip(TINY), 0)


def _lines(past: Past, mean: float) -> dict[str, _Estimate]:
    """Regress each source's error on the truth."""
    shares, count = _weights(past, past.answers.point)
    error = np.nan_to_num(past.answers.point - past.truth[:, None])
    truth = past.truth[:, None] - mean
    own_truth, own_error = ((shares * own).sum(axis=0) for own in (truth, error))
    variance = (shares * (truth - own_truth) ** 2).sum(axis=0).clip(TINY**2)
    tilt = (shares * (truth - own_truth) * error).sum(axis=0) / variance
    bias = own_error - tilt * own_truth
    rest = (shares * (error - bias - tilt * truth) ** 2).sum(axis=0) * count / (count - 2).clip(1)
    usual = np.median(rest[count > 2]) if (count > 2).any() else 0
    rest = np.maximum(
        (count * rest + _NOISE_PRIOR * usual) / (count + _NOISE_PRIOR), 1e-8 * variance
    )
    doubt = np.where(count > 3, 1 / count.clip(1), np.inf)
    return {
        "bias": _Estimate(bias, doubt * rest * (1 + own_truth**2 / variance)),
        "tilt": _Estimate(tilt, doubt * rest / variance),
        "log_noise": _Estimate(np.log(rest) / 2, doubt),
    }


def _records(past: Past) -> dict[str, _Estimate]:
    """Measure each source's loss against the median's on the same cases, and its misses against its own widths."""
    answers, truth = past.answers, past.truth[:, None]
    given = answers.low, answers.point, answers.high
    own, rival = 0 * answers.point, 0 * answers.point
    for level, values in zip(LEVELS, given, strict=True):
        own += np.nan_to_num(pinball(truth - values, level))
        rival += np.nan_to_num(pinball(truth - medians(values)[:, None], level) + 0 * values)
    most = _WILD * np.nanquantile(rival, 0.9) + TINY
    shares, count = _weights(past, own)
    loss, usual = ((shares * np.nan_to_num(x.clip(max=most))).sum(axis=0) for x in (own, rival))
    log_loss = np.log((loss + TINY) / (usual + TINY)).clip(-3, 3)

    width = answers.high - answers.low
    shares, listed = _weights(past, width)
    missed, stated = (
        (shares * np.nan_to_num(x.clip(max=4 * most))).sum(axis=0)
        for x in (np.abs(truth - answers.point), width)
    )
    log_widening = np.log((missed + TINY) / (stated + TINY)).clip(-5, 5)
    with np.errstate(divide="ignore"):
        return {
            "log_loss": _Estimate(log_loss * count / (count + _PRIOR_CASES), 4 / count),
            "log_widening": _Estimate(log_widening, 4 / listed),
        }


def pinball(error: Array, level: float | Array) -> Array:
    """Return the loss of a quantile that lies `error` below the truth."""
    return np.maximum(level * error, (level - 1) * error)


def _shrunk(estimates: list[_Estimate], fallback: Array) -> Array:
    """Draw each domain's estimates toward their mean, as far as chance explains their differences.

    It is the random-effects model of DerSimonian and Laird (1986), for each source.
    """
    values, variances = (np.array(own) for own in zip(*estimates, strict=True))
    weight = 1 / variances.clip(TINY**3)
    total = weight.sum(axis=0).clip(TINY**3)
    scatter = (weight * (values - (weight * values).sum(axis=0) / total) ** 2).sum(axis=0)
    excess = (scatter - (weight > 0).sum(axis=0) + 1).clip(0)
    between = excess / (total - (weight**2).sum(axis=0) / total).clip(total * TINY)
    weight = 1 / (variances + between).clip(TINY**3)
    mean = (weight * values).sum(axis=0) / weight.sum(axis=0).clip(TINY**3)
    mean = np.where(weight.any(axis=0), mean, fallback)
    return np.asarray(mean + between * weight * (values - mean))


def _domain_fit(group: _Group, values: dict[str, Array], whole: _Group) -> DomainFit:
    sources = {
        name: SourceFit(
            bias=values["bias"][n],
            scale=1 + values["tilt"][n],
            noise=np.exp(values["log_noise"][n]) if whole.answered[n] >= _LEAST_REGRESSED else None,
            weight=np.exp(-SHARPNESS * values["log_loss"][n]),
            widening=np.exp(values["log_widening"][n])
            if np.isfinite(whole.past.answers.low[:, n]).sum() >= _LEAST_REGRESSED
            else None,
            reach=group.reach[n],
        )
        for n, name in enumerate(group.past.answers.sources)
        if whole.answered[n]
    }
    seen = np.r_[medians(group.past.answers.point), group.past.truth]
    return DomainFit(
        mean=group.mean,
        deviation=group.deviation,
        span=(np.nanmin(seen), np.nanmax(seen)),
        sources=sources,
    )


def _noise(group: _Group, fit: DomainFit) -> Array:
    """Return what each source's line leaves of its answers, in standard deviations."""
    answers, truth, _ = group.past
    lines = [
        (own.bias, own.scale, own.noise) if (own := fit.sources.get(name)) else (None,) * 3
        for name in answers.sources
    ]
    bias, scale, noise = np.array(lines, dtype=float).T
    return np.asarray((answers.point - fit.mean - bias - np.outer(truth - fit.mean, scale)) / noise)


def _loadings(noise: Array) -> Array:
    """Return the main factors of the noise's correlation.

    A pair with few cases is drawn toward the usual pair, and all toward 0.
    """
    present, noise = 1.0 * ~np.isnan(noise), np.nan_to_num(noise).clip(-4, 4)
    together, squares, sources = present.T @ present, (noise**2).T @ present, noise.shape[1]
    seen = noise.T @ noise / np.sqrt(squares * squares.T).clip(TINY)
    others = together * (1 - np.eye(sources))
    usual = max((others * seen).sum() / max(others.sum(), 1), 0)
    prior = _PRIOR_CASES + _CASES_PER_SOURCE * sources
    correlation = (together * seen + prior * usual) / (together + prior)
    correlation *= len(noise) / (len(noise) + _CASES_PER_SOURCE * sources)
    np.fill_diagonal(correlation, 1)
    sizes, directions = np.linalg.eigh(correlation)
    left = sources - min(sources - 1, _FACTORS)
    loadings = directions[:, left:] * np.sqrt((sizes[left:] - sizes[:left].mean().clip(0)).clip(0))
    length = np.linalg.norm(loadings, axis=1, keepdims=True)
    return np.asarray(loadings * (0.99 / length.clip(0.99)))
