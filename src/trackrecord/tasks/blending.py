"""Combines the sources' numbers for one fact: by their median before a calibration exists, and by its blend after."""

from collections.abc import Mapping, Sequence

from trackrecord.calibration.model import DIGITS
from trackrecord.calibration.quantities.blend import Blend
from trackrecord.calibration.quantities.forecast import blended_forecast, median_forecast
from trackrecord.calibration.quantities.one_case import Said
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.draws import member
from trackrecord.signals.quantiles import from_stored
from trackrecord.signals.signal import Signal
from trackrecord.signals.values.amounts import amount_in
from trackrecord.signals.values.resolvers import Tolerance
from trackrecord.tasks.support import Agreement, Support


def said_of(fact: str, signals: Sequence[Signal], comparison: Comparison) -> dict[str, Said]:
    """Return the answers that give a number for this fact, by source."""
    found = {}
    for signal in signals:
        claim = comparison.claims(signal.facts, signal.schema_id).get(fact)
        if claim and (point := amount_in(claim.value)) is not None:
            quantiles = from_stored(signal.quantiles) if signal.quantiles else None
            found[signal.source] = Said(
                member(signal.source, signal.source_version), point, quantiles
            )
    return found


def blended(
    fact: str,
    answers: Mapping[str, Said],
    blend: Blend | None,
    domain: str | None,
    tolerance: Tolerance,
    coverage: float,
    quorum: int,
) -> Agreement:
    """Return the forecast's point as the leading value. The sources within tolerance of it back it."""
    if not answers:
        return Agreement(fact=fact, candidates=(), agreed=False)
    if blend and any(blend.knows(own.member) for own in answers.values()):
        forecast, probability = blended_forecast(blend, answers, domain, coverage, tolerance)
    else:
        forecast, probability = median_forecast(answers, coverage), None
    backers = tuple(
        source
        for source, own in answers.items()
        if not tolerance.is_set or tolerance.agree(own.point, forecast.point)
    )
    leading = Support(
        value=forecast.point,
        sources=backers,
        probability=probability and round(probability, DIGITS),
    )
    rivals = (
        Support(value=own.point, sources=(source,))
        for source, own in answers.items()
        if source not in backers
    )
    return Agreement(
        fact=fact, candidates=(leading, *rivals), agreed=len(backers) >= quorum, forecast=forecast
    )
