"""Fits the curves of all sources at once, so that the cost follows the signals and not the sources.

Every curve is monotone, and starts from a parent that it leaves only as outcomes justify it:
a domain from its source, a version from its predecessor, a source from the rate of all sources.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.curves import Curve, Curves, VersionCurves
from trackrecord.calibration.fit.curve_set import CurveSet

MOST_VERSIONS = 50
"""The most versions of one source that get curves. Older ones share that of the oldest that is kept."""
MOST_DOMAIN_CURVES = 1000
"""Those with the most outcomes are fitted. The other domains use their source's curve."""
_PARENT_WORTH = 25.0
"""How many outcomes a parent curve counts for at each knot."""
_SOURCE_SHIFT, _DOMAIN_SHIFT = 1.0, 0.4
"""Prior widths, in log-odds, of a curve's overall departure from its parent."""
_SPECIALIST = 3.0
"""The log of the Bayes factor from which a source's record is taken to differ by domain."""
_MOST_KNOTS, _OUTCOMES_PER_KNOT = 30, 20
_EDGE = 0.001
_NEWTON_STEPS = 60

Latest = Mapping[str, VersionCurves]
"""By source, the last version fitted so far."""


def fit_curves(signals: pl.DataFrame) -> Curves:
    """Fit every source's curves to signals in order of arrival.

    Each signal has its `weight`, and its grade or expected grade as `graded`.
    """
    signals = signals.select(
        "source", "source_version", "domain", "confidence", "weight", "graded"
    ).drop_nulls("graded")
    pooled = (signals["graded"].to_numpy().sum() + 1) / (len(signals) + 2)
    prior = Curve.level(round(float(np.clip(pooled, _EDGE, 1 - _EDGE)), 6))
    versions: dict[str, list[VersionCurves]] = {}
    for generation in _by_generation(signals):
        latest = {source: own[-1] for source, own in versions.items()}
        for source, fitted in _fit_generation(generation, latest, prior).items():
            versions.setdefault(source, []).append(fitted)
    return Curves(prior=prior, sources={name: tuple(versions[name]) for name in sorted(versions)})


def _by_generation(signals: pl.DataFrame) -> list[pl.DataFrame]:
    """The signals of each source's first version, then those of each one's second, and so on."""
    first_seen = pl.col("index").min().over("source", "source_version")
    number = pl.col("first_seen").rank("dense").over("source").cast(pl.Int64)
    surplus = (pl.col("number").max().over("source") - MOST_VERSIONS).clip(0)
    numbered = (
        signals.with_row_index()
        .with_columns(first_seen=first_seen)
        .with_columns(number=number)
        .with_columns(generation=(pl.col("number") - surplus).clip(1))
    )
    return numbered.sort("generation", maintain_order=True).partition_by("generation")


def _fit_generation(signals: pl.DataFrame, latest: Latest, prior: Curve) -> Latest:
    newest = pl.col("source_version").sort_by("number").last()
    sources = signals.group_by("source").agg(newest).sort("source")
    parents = [latest[name].overall if latest else prior for name in sources["source"]]
    width = _DOMAIN_SHIFT if latest else _SOURCE_SHIFT
    fitted = _fit(signals, sources.select("source"), parents, width)
    overall = dict(zip(sources["source"], fitted, strict=True))
    domains = _fit_domains(signals, overall, latest)
    return {
        source: VersionCurves(
            source_version=version,
            overall=overall[source],
            domains=dict(sorted(domains[source].items())),
        )
        for source, version in sources.iter_rows()
    }


def _fit_domains(
    signals: pl.DataFrame, overall: Mapping[str, Curve], latest: Latest
) -> dict[str, dict[str, Curve]]:
    """Fit curves by source and domain. Only a source whose record differs by domain gets any."""
    curves = {source: dict(latest[source].domains) if latest else {} for source in overall}
    specialists = [*_specialists(signals, overall), *(name for name, own in curves.items() if own)]
    cells = (
        signals.group_by("source", "domain")
        .len()
        .filter(pl.col("source").is_in(specialists))
        .drop_nulls("domain")
        .sort("len", "source", "domain", descending=[True, False, False])
        .head(MOST_DOMAIN_CURVES)
        .drop("len")
    )
    parents = [curves[source].get(domain, overall[source]) for source, domain in cells.iter_rows()]
    fitted = _fit(signals, cells, parents, _DOMAIN_SHIFT)
    for (source, domain), curve in zip(cells.iter_rows(), fitted, strict=True):
        curves[source][domain] = curve
    return curves


def _specialists(signals: pl.DataFrame, overall: Mapping[str, Curve]) -> pl.Series:
    """Return the sources whose record differs by domain, by Laplace's approximation to the evidence for a shift.

    Curves for domains that differ only by chance would look informative to the weights, which
    are fitted to the same outcomes.
    """
    numbers = {source: number for number, source in enumerate(overall)}
    curve = signals["source"].replace_strict(numbers, return_dtype=pl.Int64).to_numpy()
    chance = pl.lit(CurveSet(list(overall.values())).at(curve, signals["confidence"].to_numpy()))
    weight, surprise = pl.col("weight"), pl.col("graded") - pl.col("chance")
    cells = (
        signals.with_columns(chance=chance)
        .group_by("source", "domain")
        .agg(
            slope=(weight * surprise).sum(),
            bend=(weight * pl.col("chance") * (1 - pl.col("chance"))).sum(),
        )
    )
    gain = pl.col("slope") ** 2 / (pl.col("bend") + _DOMAIN_SHIFT**-2) / 2
    cost = (1 + pl.col("bend") * _DOMAIN_SHIFT**2).log() / 2
    evidence = cells.group_by("source").agg(log_factor=(gain - cost).sum())
    return evidence.filter(pl.col("log_factor") >= _SPECIALIST)["source"]


def _fit(
    signals: pl.DataFrame, groups: pl.DataFrame, parents: Sequence[Curve], width: float
) -> list[Curve]:
    """Fit a curve for each row of `groups`, from the signals that match it and from its parent."""
    if not parents:
        return []
    rows = signals.join(groups.with_row_index("curve"), on=groups.columns, maintain_order="left")
    rows = rows.with_columns(
        pl.col("curve").cast(pl.Int64), right=pl.col("weight") * pl.col("graded")
    )
    known = CurveSet(parents)
    shift = _shifts(rows, known, width)
    knots = _knots(rows.drop_nulls("confidence"), known)
    chances = _chances(knots, known, shift).tolist()

    is_unstated = pl.col("confidence").is_null()
    sums = rows.group_by("curve").agg(
        pl.sum("weight", "right"),
        pl.col("weight", "right").filter(is_unstated).sum().name.prefix("unstated_"),
        n=pl.len(),
    )
    _, weight, right, unstated_weight, unstated_right, counts = sums.sort("curve").to_numpy().T
    base_rates = _shrunk(right, weight, known.base_rates).tolist()
    unstated = _shrunk(unstated_right, unstated_weight, _shifted(known.unstated, shift)).tolist()

    confidences = knots["confidence"].to_list()
    starts = np.searchsorted(knots["curve"].to_numpy(), np.arange(len(parents) + 1)).tolist()
    return [
        Curve(
            confidences=confidences[start:end],
            chances=chances[start:end],
            base_rate=round(base_rates[number], 6),
            unstated=round(unstated[number], 6),
            n=int(counts[number]),
        )
        for number, (start, end) in enumerate(pairwise(starts))
    ]


def _shifts(rows: pl.DataFrame, parents: CurveSet, width: float) -> Array:
    """The most probable shift of each parent's log-odds, under a normal prior of this width."""
    curve, weight, right = (rows[name].to_numpy() for name in ("curve", "weight", "right"))
    expected, shift = parents.at(curve, rows["confidence"].to_numpy()), np.zeros(len(parents))
    for _ in range(_NEWTON_STEPS):
        chance = _shifted(expected, shift[curve])
        slope = np.bincount(curve, right - weight * chance) - shift / width**2
        bend = np.bincount(curve, weight * chance * (1 - chance)) + 1 / width**2
        shift += (step := np.clip(slope / bend, -1, 1))
        if np.abs(step).max() < 1e-6:
            break
    return shift


def _knots(stated: pl.DataFrame, parents: CurveSet) -> pl.DataFrame:
    """The means of each curve's bins, with their `weight` and the weight that was `right`.

    Where the bins do not reach, the parent's knots stay, with no outcomes of their own.
    """
    x, repeats = pl.col("confidence"), pl.col("repeats")
    own = (
        _binned(stated)
        .group_by("curve", "bin")
        .agg(((x * repeats).sum() / repeats.sum()).round(9), pl.sum("weight", "right"))
        .drop("bin")
    )
    reach = stated.group_by("curve").agg(lowest=x.min(), highest=x.max())
    is_beyond = ~x.is_between("lowest", "highest") & (pl.len().over("curve") > 1)
    inherited = (
        parents.knots()
        .join(reach, on="curve", how="left")
        .filter(pl.col("lowest").is_null() | is_beyond)
        .select("curve", "confidence", weight=0.0, right=0.0)
    )
    return pl.concat([own, inherited]).group_by("curve", x).sum().sort("curve", x)


def _binned(stated: pl.DataFrame) -> pl.DataFrame:
    """Each curve's distinct confidences in rising order, in bins of about equal count."""
    repeats, n, bins = pl.col("repeats"), pl.col("n"), pl.col("bins")
    values = (
        stated.group_by("curve", "confidence")
        .agg(pl.sum("weight", "right"), repeats=pl.len().cast(pl.Int64))
        .sort("curve", "confidence")
        .with_columns(n=repeats.sum().over("curve"), reached=repeats.cum_sum().over("curve"))
    )
    most = (n / _OUTCOMES_PER_KNOT + 1).clip(1, _MOST_KNOTS)
    values = values.with_columns(bins=(n / 4).sqrt().clip(1, most).cast(pl.Int64))

    def cuts_before(place: pl.Expr) -> pl.Expr:
        return ((place * bins - 1) // (n - 1).clip(1)).clip(0, bins - 1)

    holds_a_cut = cuts_before(pl.col("reached")) > cuts_before(pl.col("reached") - repeats)
    # A confidence that a source repeats is a bin of its own: 0.95 and 1.0 mean different things.
    is_common = repeats >= (n / bins / 2).clip(_OUTCOMES_PER_KNOT / 2)
    starts_a_bin = is_common | (is_common | holds_a_cut).shift(fill_value=False)
    return values.with_columns(bin=starts_a_bin.cum_sum())


def _chances(knots: pl.DataFrame, parents: CurveSet, shift: Array) -> Array:
    from scipy.optimize import isotonic_regression

    curve, x, weight, right = (column.to_numpy() for column in knots)
    chances = _shrunk(right, weight, _shifted(parents.at(curve, x), shift[curve]))
    # Lifted by its number, each curve lies above the last, and one regression serves them all.
    rising = isotonic_regression(chances + curve, weights=weight + _PARENT_WORTH).x - curve
    return np.asarray(rising.round(6))


def _shifted(chance: Array, shift: Array) -> Array:
    odds = chance / (1 - chance) * np.exp(shift)
    return np.asarray(odds / (1 + odds))


def _shrunk(right: Array, weight: Array, parent: Array) -> Array:
    chance = (right + _PARENT_WORTH * parent) / (weight + _PARENT_WORTH)
    return np.asarray(np.clip(chance, _EDGE, 1 - _EDGE))
