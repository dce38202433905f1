"""A frozen, numbered calibration: plain data, applied by arithmetic."""

import math
from collections.abc import Iterable
from datetime import timedelta
from statistics import fmean

from pydantic import AliasChoices, Field

from trackrecord.calibration.classes import Classes
from trackrecord.calibration.curves import Curves
from trackrecord.calibration.plans.plan import Plans, name_of
from trackrecord.calibration.quantities.blend import Blend
from trackrecord.calibration.weights import Weights, log_odds
from trackrecord.record import Record, Time
from trackrecord.signals.draws import parts

DIGITS = 10
"""Probabilities are compared and recorded to this many decimals, past which platforms differ."""

SURE = 1e-9
"""How near to 0 or 1 a probability may be when its log-odds are taken."""


class SchemaFit(Record):
    """What was learnt about the sources on the cases of one schema."""

    curves: Curves
    weights: dict[str, tuple[Weights, ...]]
    """For each required fact: the weights of ever larger panels, ending with the usual one."""
    without_lists: dict[str, tuple[Weights, ...]] = {}
    """The same for a case on which no source gives probabilities, if all that it learnt from had some."""
    quantities: dict[str, Blend] = {}
    """For each quantity that has enough truths. A fact that is only ever a quantity has no `weights`."""
    plans: Plans | None = None
    """Whom to ask."""
    joint: tuple[float, float] = (0.0, 1.0)
    """Intercept and slope that correct the log-odds of several facts all being right."""
    prior_scale: float = Field(validation_alias=AliasChoices("prior_scale", "looseness"))
    """What the widths of the priors were multiplied by. Earlier formats call it `looseness`."""
    cases: int
    classes: Classes = Classes()
    """The counts of true labels, if the schema has one required fact."""
    always_listing: tuple[str, ...] = ()
    """The sources that gave probabilities with every answer."""
    listed_answers: tuple[str, ...] | None = None
    """The only top answers beside which it has learnt what probabilities are worth, unless it is any."""
    unblended: tuple[str, ...] = ()
    """The quantities with too few truths."""
    unlabelled: tuple[str, ...] = ()
    """The required facts that no outcome gave."""
    shadow: tuple[str, ...] = ()
    """The sources that it leaves out, as their present versions have too short a record."""
    caveat: str | None = None
    """Why its probabilities may not hold for every case."""

    @property
    def fact_count(self) -> int:
        return len({*self.weights, *self.quantities, *self.unblended})

    @property
    def blended(self) -> list[str]:
        """The sources of its quantities."""
        members = (
            own for blend in self.quantities.values() for own in blend.sources.overall.sources
        )
        return sorted({parts(own)[0] for own in members})

    def for_set(self, asked: Iterable[str]) -> "SchemaFit":
        """Return the fit with the weights that a plan has for just these sources."""
        if not (self.plans and (own := self.plans.weights.get(name_of(asked)))):
            return self
        unlisted = {
            fact: kept for fact, kept in self.without_lists.items() if own[fact].reads_lists
        }
        return self.model_copy(
            update={"weights": {fact: (own[fact],) for fact in own}, "without_lists": unlisted}
        )

    def panels(self, fact: str, has_lists: bool = True) -> tuple[Weights, ...]:
        return self.weights[fact] if has_lists else self.without_lists.get(fact, self.weights[fact])

    def can_read_lists_of(self, answers: Iterable[str]) -> bool:
        """Whether it has learnt lists beside all these answers. If not, a case is weighed by its top answers alone."""
        return self.listed_answers is None or set(answers) <= set(self.listed_answers)

    def weights_for(self, fact: str, sources: int, has_lists: bool = True) -> Weights:
        return next(
            w for w in self.panels(fact, has_lists) if w.up_to is None or sources <= w.up_to
        )

    def typical_weight(self, source: str, domain: str | None) -> float:
        """What a source's answer adds to its candidate, at the source's usual chance of being right."""
        return self._weight(source, self.curves.of_source(source, None, domain).base_rate, domain)

    def _weight(self, source: str, chance: float, domain: str | None) -> float:
        alone = (
            panels[-1].standings([("", [source])], {source: chance}, domain)
            for panels in self.weights.values()
        )
        return fmean(only.contributions[source] for (only,) in alone) if self.weights else 0

    @property
    def influence(self) -> dict[str, float]:
        """Each source's share of the weight, where each is at its most telling confidence.

        It is at least half an even share, so that no source of a small panel counts as slight.
        """
        weights = {}
        for source in self.curves.sources:
            curve = self.curves.of_source(source, None, None)
            chances = curve.base_rate, *curve.chances[:1], *curve.chances[-1:]
            weights[source] = max(abs(self._weight(source, chance, None)) for chance in chances)
        total, least = math.fsum(weights.values()) or 1, 0.5 / max(len(weights), 1)
        return {source: max(weight / total, least) for source, weight in weights.items()}

    def all_right(self, chances: Iterable[float]) -> float:
        """The chance that every fact is right, given the chance of each."""
        product = min(max(math.prod(chances), SURE), 1 - SURE)
        intercept, slope = self.joint
        return round(1 / (1 + math.exp(-intercept - slope * log_odds(product))), DIGITS)


class UnverifiedFit(Record):
    """Weights from the sources' agreement, for a schema with no outcome to learn from."""

    weights: dict[str, float]
    """The most trusted source first. 1 is average, and is what an unknown source gets."""
    near_copies: tuple[tuple[str, str], ...] = ()
    cases: int


class Calibration(Record):
    number: int
    version: int
    """The store version that it was fitted on."""
    fitted_at: Time
    half_life: timedelta | None = None
    schemas: dict[str, SchemaFit]
    without_precedents: dict[str, SchemaFit] = {}
    """Where precedents had a part in `schemas`, the fits to the other sources alone."""
    unverified: dict[str, UnverifiedFit] = {}
    rules: int = 2
    """The version of the rules by which its outcomes were graded."""
    costs: dict[str, float] = {}
    """By source, what a case has cost on average, where its signals say."""
    notes: tuple[str, ...] = ()
    """What the fit left out, and what it had to assume."""

    def for_set(self, schema_id: str, asked: Iterable[str]) -> "Calibration":
        """Return the calibration of one schema, with the weights that a plan has for just these sources."""
        return self.model_copy(
            update={"schemas": {schema_id: self.schemas[schema_id].for_set(asked)}}
        )

    @property
    def cases(self) -> int:
        return sum(fit.cases for fit in self.schemas.values())
