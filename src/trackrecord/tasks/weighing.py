"""Weighs signals fact by fact: by count before a calibration exists, and by its weights after."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trackrecord.calibration.model import DIGITS, SchemaFit, UnverifiedFit
from trackrecord.calibration.weights import ClassProbabilities
from trackrecord.record import Facts
from trackrecord.signals.comparison import Candidate, Claim, Comparison
from trackrecord.signals.distribution import weighed
from trackrecord.signals.signal import Signal
from trackrecord.signals.values.labels import value_named
from trackrecord.signals.values.sentences import Overlaps
from trackrecord.tasks.support import Agreement, Price, Support

_AGREEING = 0.5
"""Two sentences are said to agree if this share of either is in the other."""


@dataclass(frozen=True)
class Weighing:
    agreement: tuple[Agreement, ...]
    leading: Facts
    probability: float | None
    chances: Mapping[str, float]
    """Each source's calibrated confidence."""
    contributions: Mapping[str, float]
    dissenters: frozenset[str]
    label: Callable[[Any], str]
    """Names a value, as the rules that are applied do."""
    prices: tuple[Price, ...] = ()

    def of(self, fact: Agreement) -> "Weighing":
        """Return this weighing as if the schema had only this fact."""
        leading = {fact.fact: fact.candidates[0].value} if fact.candidates else {}
        probability = fact.candidates[0].probability if fact.candidates else None
        return replace(self, agreement=(fact,), leading=leading, probability=probability)

    @property
    def is_calibrated(self) -> bool:
        """Whether outcomes stand behind it: it has a probability, or intervals that were measured."""
        forecasts = (fact.forecast for fact in self.agreement)
        return self.probability is not None or all(own and own.coverage for own in forecasts)

    @property
    def consensus(self) -> float:
        return sum(fact.agreed for fact in self.agreement) / len(self.agreement)


def weigh(
    signals: Sequence[Signal],
    comparison: Comparison,
    fit: SchemaFit | None,
    domain: str | None,
    quorum: int,
    unverified: UnverifiedFit | None = None,
    overlaps: Overlaps | None = None,
    blends: Mapping[str, Agreement] | None = None,
) -> Weighing:
    """Combine signals into a leading answer, fact by fact. `signals` holds at most one of each source.

    The facts that are quantities come ready, in `blends`.
    """
    blends = blends or {}
    is_all_blended = len(blends) == len(comparison.schema.required)
    claims = {s.source: comparison.claims(s.facts, s.schema_id) for s in signals}
    chances = {
        s.source: fit.curves.of_source(s.source, s.source_version, domain).at(s.confidence)
        for s in signals
        if fit and not is_all_blended
    }
    lists = {
        s.source: ClassProbabilities(comparison.label(s.answer), weighed(s.probabilities))
        for s in signals
        if s.probabilities and s.schema_id == comparison.schema.id
    }
    if fit and not fit.can_read_lists_of(own.said for own in lists.values()):
        lists = {}
    versions = {s.source: s.source_version or "" for s in signals}
    agreement = []
    for fact in comparison.schema.required:
        if fact in blends:
            agreement.append(blends[fact])
            continue
        candidates = comparison.candidates(fact, _claims_on(fact, claims))
        if unverified:
            supports = _by_weight(candidates, unverified.weights)
        else:
            supports = _supports(fact, candidates, fit, chances, domain, lists, versions, overlaps)
        if overlaps:
            supports = _with_overlaps(supports, overlaps)
        agreed = bool(supports) and len(supports[0].sources) >= quorum
        answered = sum(len(support.sources) for support in supports)
        exclusive = fit is None or fit.weights_for(fact, answered, bool(lists)).exclusive
        agreement.append(
            Agreement(fact=fact, candidates=supports, agreed=agreed, exclusive=exclusive)
        )
    leaders = {a.fact: a.candidates[0] for a in agreement if a.candidates}
    dissenters = frozenset(s for a in agreement for c in a.candidates[1:] for s in c.sources)
    if overlaps:
        leader = next(iter(leaders["answer"].sources), None)
        dissenters -= {s for s in dissenters if leader and _alike(overlaps, leader, s) >= _AGREEING}
    backers = {source: own for source, own in claims.items() if source not in dissenters}
    leading = _undisputed(backers, comparison) | {f: c.value for f, c in leaders.items()}
    probability = None
    each = [leaders[a.fact].probability if a.candidates else None for a in agreement]
    if fit and signals and not (is_all_blended and None in each):
        probability = fit.all_right(own or 0 for own in each)
    totals = _totals(agreement)
    return Weighing(
        tuple(agreement), leading, probability, chances, totals, dissenters, comparison.label
    )


def _claims_on(fact: str, claims: Mapping[str, Mapping[str, Claim]]) -> dict[str, Claim]:
    return {source: own[fact] for source, own in claims.items() if fact in own}


def _by_weight(
    candidates: Sequence[Candidate], weights: Mapping[str, float]
) -> tuple[Support, ...]:
    supports = (
        Support(
            value=candidate.claim.value,
            sources=candidate.sources,
            contributions=tuple(weights.get(source, 1.0) for source in candidate.sources),
        )
        for candidate in sorted(candidates, key=lambda c: c.label)
    )
    return tuple(sorted(supports, key=lambda support: -support.votes))


def _supports(
    fact: str,
    candidates: Sequence[Candidate],
    fit: SchemaFit | None,
    chances: Mapping[str, float],
    domain: str | None,
    lists: Mapping[str, ClassProbabilities],
    versions: Mapping[str, str],
    overlaps: Overlaps | None,
) -> tuple[Support, ...]:
    """Rank a fact's candidates, the leading one first. Ties go to the first label, whatever the order of arrival."""
    if fit is None or not candidates:
        ranked = sorted(candidates, key=lambda c: (-len(c.sources), c.label))
        return tuple(Support(value=c.claim.value, sources=c.sources) for c in ranked)
    weights = fit.weights_for(fact, sum(len(c.sources) for c in candidates), bool(lists))
    lists = lists if weights.reads_lists else {}
    candidates = sorted([*candidates, *_only_listed(candidates, lists)], key=lambda c: c.label)
    labelled = [(c.label, c.sources) for c in candidates]
    standings = weights.standings(labelled, chances, domain, lists, versions, overlaps)
    supports = (
        Support(
            value=candidate.claim.value,
            sources=candidate.sources,
            contributions=tuple(round(part, DIGITS) for part in standing.contributions.values()),
            listed={source: round(part, DIGITS) for source, part in standing.listed.items()},
            lean=round(standing.lean, DIGITS),
            probability=round(standing.probability, DIGITS),
        )
        for candidate, standing in zip(candidates, standings, strict=True)
    )
    return tuple(sorted(supports, key=lambda support: -(support.probability or 0)))


def _with_overlaps(supports: Sequence[Support], overlaps: Overlaps) -> tuple[Support, ...]:
    """Record each sentence's overlaps. With no probabilities, the one most like the others leads."""

    def likeness(support: Support) -> float:
        own = support.sources[0]
        return sum(_alike(overlaps, own, other) for other in overlaps[own])

    if supports[0].probability is None:
        supports = sorted(supports, key=likeness, reverse=True)
    return tuple(
        own.model_copy(update={"overlaps": overlaps[own.sources[0]]}) if own.sources else own
        for own in supports
    )


def _alike(overlaps: Overlaps, a: str, b: str) -> float:
    return max(overlaps[a][b], overlaps[b][a])


def _only_listed(
    proposed: Sequence[Candidate], lists: Mapping[str, ClassProbabilities]
) -> list[Candidate]:
    labels = {name for own in lists.values() for name in own.chances} - {c.label for c in proposed}
    return [
        Candidate(name, Claim(value_named(name, proposed[0].claim.value)), ()) for name in labels
    ]


def _undisputed(backers: Mapping[str, Mapping[str, Claim]], comparison: Comparison) -> Facts:
    """The optional facts on which the backers of the leading answer do not differ."""
    optional = sorted(comparison.schema.facts.keys() - comparison.schema.required)
    offered = {fact: comparison.candidates(fact, _claims_on(fact, backers)) for fact in optional}
    return {fact: found[0].claim.value for fact, found in offered.items() if len(found) == 1}


def _totals(agreement: Sequence[Agreement]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for support in (support for fact in agreement for support in fact.candidates):
        for source, part in zip(support.sources, support.contributions, strict=False):
            part += support.listed.get(source, 0)
            totals[source] = round(totals.get(source, 0) + part, DIGITS)
    return totals
