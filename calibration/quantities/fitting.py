"""Fits a `Blend`: its scale, its sources, and from held-out errors its point and its interval."""

import numpy as np

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.quantities.arrays import medians, onto
from trackrecord.calibration.quantities.blend import LOG_ODDS, TINY, Blend, Scale, Spread
from trackrecord.calibration.quantities.many_cases import middles
from trackrecord.calibration.quantities.many_cases import widths as widths_of
from trackrecord.calibration.quantities.sources import Past, fit_sources, pinball

LEAST_CASES = 10
"""With fewer outcomes, nothing is fitted."""
_FOLDS = 5
_POWERS = 1, 0.5, 0.25, 0
_BELOW_ALL = 100
"""Where all values are positive, a unit so many times below the least gives a purely logarithmic scale."""
_CLEARLY_BETTER = 0.05
"""The gain in log likelihood, per case, for which the plain scale is left."""
_MIXES = (0.0, 0.6, 0.4), (0.0, 0.97, 0.03), (0.0, 0.2, 0.8)
_SHARES = 0.0, 0.5, 1.0
_FORECAST_MARGIN = 3
"""Forecasts miss together for a while, as at a turn of their series, and that passes for a bias."""
_TRIED = np.array([0.05, 0.25, 0.75, 0.95])
_DOMAIN_PRIOR = 30


def fit_blend(past: Past) -> Blend | None:
    """Fit past cases, which come oldest first. Return None if they are too few."""
    if len(past.truth) < LEAST_CASES:
        return None
    scale = _scale(past)
    is_never_negative = past.truth.min() >= 0 and (scale.power < 1 or (past.truth == 0).sum() > 1)
    past = Past(past.answers.on(scale), onto(scale, past.truth), past.weight)
    if not len((held_out := _held_out(past))[0]):
        return None
    rows, fold, pool, regression, doubts = held_out
    truth, weight = past.truth[rows], past.weight[rows]
    domains, are_forecasts = (
        past.answers.domains[rows],
        bool(np.isfinite(past.answers.low).any(axis=1).mean() > 0.5),
    )
    margin = _FORECAST_MARGIN * are_forecasts
    share = _regression_share(truth - pool, truth - regression, fold, domains, margin)
    errors = truth - share * regression - (1 - share) * pool
    return Blend(
        scale=scale,
        sources=fit_sources(past),
        regression=share,
        spread=_spread(errors, doubts, domains, weight, are_forecasts),
        is_never_negative=is_never_negative,
        cases=len(past.truth),
    )


def _scale(past: Past) -> Scale:
    """Choose the scale on which the median's errors are likeliest to be of one size, as Box and Cox (1964) do."""
    sizes, middle = np.abs(past.truth[past.truth != 0]), medians(past.answers.point)
    unit = float(np.quantile(sizes, 0.05)) if len(sizes) else 1.0
    _, domain, counts = np.unique(past.answers.domains, return_inverse=True, return_counts=True)
    domain = np.where(counts[domain] < LEAST_CASES, -1, domain)

    def likelihood(scale: Scale) -> float:
        total = (scale.power - 1) * np.log1p(np.abs(past.truth) / scale.unit).sum()
        total -= len(domain) * np.log(scale.unit)
        for own in (domain == n for n in np.unique(domain)):
            truth, said = onto(scale, past.truth[own]), onto(scale, middle[own])
            slope = np.diff(np.quantile(truth, [0.1, 0.9])) / np.diff(
                np.quantile(said, [0.1, 0.9])
            ).clip(TINY)
            missed = np.abs((errors := truth - slope * said) - np.median(errors))
            total -= own.sum() * np.log(missed.clip(max=np.quantile(missed, 0.98)).mean() + TINY)
        return float(total / len(domain) + _CLEARLY_BETTER * (scale.power == 1))

    scales = [Scale(power=power, unit=unit) for power in _POWERS]
    if (least := np.nanmin(np.r_[past.truth, past.answers.low.ravel(), middle])) > 0:
        scales.append(Scale(power=0, unit=least / _BELOW_ALL))
    return max(scales, key=likelihood)


def _held_out(past: Past) -> tuple[np.ndarray, np.ndarray, Array, Array, Array]:
    """Weigh each run of cases by a fit to the others. Return their rows, runs, two estimates and doubts."""
    fold = ((past.weight.cumsum() - past.weight) * _FOLDS / past.weight.sum()).astype(int)
    parts = [(np.zeros(0, int), np.zeros(0), np.zeros(0), np.zeros((0, 2, 3)))]
    for own in (fold == n for n in np.unique(fold) if (fold != n).any()):
        is_known = (~np.isnan(past.answers.point[~own])).any(axis=0)
        if (tested := own & (~np.isnan(past.answers.point[:, is_known])).any(axis=1)).any():
            found = middles(fit_sources(past.rows(~own)), past.answers.rows(tested))
            parts.append((np.flatnonzero(tested), found.pool, found.regression, found.doubts))
    rows, pool, regression, doubts = map(np.concatenate, zip(*parts, strict=True))
    return rows, fold[rows], pool, regression, doubts


def _regression_share(
    pooled: Array, regressed: Array, runs: np.ndarray, domains: np.ndarray, margin: float
) -> float:
    """Return the regression's share, given both estimates' errors. It must win by `margin` standard errors."""
    _, domain = np.unique(domains, return_inverse=True)
    size = (np.bincount(domain, np.abs(pooled) + np.abs(regressed)) / np.bincount(domain))[domain]

    def losses(share: float) -> Array:
        missed = np.abs(share * regressed + (1 - share) * pooled) / (size + TINY)
        return np.array([(missed[runs == n].clip(max=3) ** 2).mean() for n in np.unique(runs)])

    best = min(_SHARES, key=lambda share: losses(share).mean())
    gain = losses(0) - losses(best)
    return best if gain.mean() > margin * gain.std() / max(len(gain) - 1, 1) ** 0.5 else 0.0


def _spread(
    errors: Array, doubts: Array, domains: np.ndarray, weight: Array, are_forecasts: bool
) -> Spread:
    """Measure the errors in widths. Forecasts bring their own skew, so their errors are taken to be symmetric."""
    known = np.nan_to_num(doubts).mean(axis=1).T
    usual = tuple(float(np.median(own[own > 0])) if own.any() else 1.0 for own in known)
    names, domain = np.unique(domains, return_inverse=True)
    side = (errors > 0).astype(int)[:, None]

    def tried(mix: tuple[float, float, float]) -> tuple[Spread, Array, Array]:
        widths = widths_of(spread := Spread(usual=usual, mix=mix), doubts, domains)
        sizes = np.abs(errors) / np.take_along_axis(widths, side, axis=1)[:, 0]
        sizes = sizes.clip(max=np.quantile(sizes, 0.98))
        sizes /= np.average(sizes, weights=weight) or 1
        factor = (np.bincount(domain, weight * sizes) + _DOMAIN_PRIOR) / (
            np.bincount(domain, weight) + _DOMAIN_PRIOR
        )
        widths = widths * factor[domain, None]
        by_domain = {
            str(n): f for n, f in zip(names, factor.tolist(), strict=True) if len(names) > 1
        }
        in_widths = errors / np.take_along_axis(widths, side, axis=1)[:, 0]
        return spread.model_copy(update={"domains": by_domain}), widths, in_widths

    trials = list(map(tried, _MIXES))
    size = np.mean([widths.mean(axis=1) for _, widths, _ in trials], axis=0)

    def loss(trial: tuple[Spread, Array, Array]) -> float:
        ends = _quantiles(trial[2], weight, np.log(_TRIED / (1 - _TRIED)))
        missed = errors[:, None] - ends * trial[1][:, (ends > 0).astype(int)]
        return float(weight @ (pinball(missed, _TRIED).sum(axis=1) / size))

    spread, _, in_widths = min(trials[:1] if are_forecasts else trials, key=loss)
    if are_forecasts:
        in_widths, weight = np.r_[in_widths, -in_widths], np.r_[weight, weight]
    half = np.sign(LOG_ODDS)  # The point is the median, so each half stays on its side of it.
    table = half * (half * _quantiles(in_widths, weight, np.array(LOG_ODDS))).clip(0)
    return spread.model_copy(update={"errors": tuple((table + 0.0).tolist())})


def _quantiles(errors: Array, weight: Array, log_odds: Array) -> Array:
    """Return the quantiles under which a new error falls at these odds.

    As in conformal prediction, the new case counts as one more. Past the errors seen, the tails are exponential.
    """
    order = np.argsort(errors, kind="stable")
    errors, weight, one = errors[order], weight[order], (weight**2).sum() / weight.sum()
    level = (weight.cumsum() - weight / 2 + one / 2) / (weight.sum() + one)
    known = np.log(level / (1 - level))
    slope = np.diff(np.interp([-2, 2], known, errors))[0] / 3
    return np.asarray(
        np.interp(log_odds, known, errors) + slope * (log_odds - log_odds.clip(known[0], known[-1]))
    )
