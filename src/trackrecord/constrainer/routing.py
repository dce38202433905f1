"""Whom to ask about a case. The ledger, the server and the scorer all go by `Router.advance`."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from trackrecord.calibration.model import Calibration, SchemaFit
from trackrecord.calibration.plans.plan import LEAST_CASES, Plan, Plans
from trackrecord.constrainer.following import Following
from trackrecord.constrainer.hearing import hear
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.constrainer.parts import Offer, Route
from trackrecord.constrainer.policy import Policy
from trackrecord.errors import Invalid
from trackrecord.record import Name, Probability, Record, in_sample
from trackrecord.signals.draws import member
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PRECEDENT

EXPLORE, _ON_TRIAL = 0.02, 10
"""The share of cases that ask every source, and its multiple while one has yet to earn a record."""
Names = Annotated[tuple[Name, ...], Field(max_length=1000)]


class Means(Record):
    """What a caller can ask, and can spend, on one case."""

    among: Names | None = None
    """By default, the sources that have answered lately."""
    failed: Names = ()
    """Those that were asked. Any of them that has no answer is not asked again."""
    max_calls: NonNegativeInt | None = None
    max_cost: NonNegativeFloat | None = None
    explore: Probability = EXPLORE


def why_no_plan(policy: Policy, schema: Schema) -> str | None:
    """Say why such cases follow no plan, whatever the calibration has learnt."""
    task = policy.task_of(schema)
    if task.quantities:
        return "quantities are blended from all sources"
    unplanned = {
        "costs": policy.is_priced,
        "max_miss": policy.max_miss,
        "per_field": task.by_field,
        "a quorum": policy.enforces_quorum,
        "on_conflict": policy.minds_conflict,
        "a tiebreaker and a bound": policy.tiebreaker and policy.max_error,
    }
    return next(
        (f"plans are not tested under {name}" for name, is_set in unplanned.items() if is_set), None
    )


def price_of(source: str, stated: Mapping[str, float], calibration: Calibration | None) -> float:
    """Return a source's stated price, or else its measured one. With neither it is free, or 1 if none was measured."""
    measured = calibration.costs if calibration else {}
    return stated.get(source, measured.get(source, float(not measured)))


def places_for(plans: Plans, max_error: float | None) -> list[int]:
    """Return the places of the plans for accuracy, or of those for the bound that is nearest to this one."""
    bounds = [plan.max_error for plan in plans.options if plan.max_error]
    nearest = max_error and min(
        bounds, key=lambda own: abs(math.log(own / max_error)), default=None
    )
    return [place for place, plan in enumerate(plans.options) if plan.max_error == nearest]


@dataclass(frozen=True)
class Router:
    """Chooses the route of a case, under the rules of one moment."""

    case_id: str
    schema: Schema
    policy: Policy
    calibration: Calibration | None
    stated_prices: Mapping[str, float]
    offer: Callable[[int], Offer | None]
    """What the error bound makes of the plan at a place. It is None with no bound."""
    means: Means
    with_memory: bool = False

    def begin(self, is_answered: bool = False) -> Route:
        """Choose the first plan that the caller can follow, or else every source that it can pay for."""
        known = self._known()
        everyone = tuple(self._affordable(known))
        chosen = self._chosen(
            known,
            set(),
            can_ask_all=self._plans.prices.keys() - {self.policy.tiebreaker} <= set(everyone),
        )
        if is_answered or isinstance(chosen, str):
            reason = "the case had answers before any plan" if is_answered else str(chosen)
            return Route(why="no_plan", reason=reason, sources=everyone)
        plan, chance = self._plans.options[chosen], self._chance() * (len(everyone) == len(known))
        route = Route(
            why="plan", reason=plan.name, sources=known, always=sorted(plan.always), chance=chance
        )
        if in_sample("explore", self.case_id, chance):
            route = route.model_copy(
                update={
                    "why": "exploring",
                    "reason": f"{chance * 100:g}% of cases ask every source",
                }
            )
            if not self.policy.max_error:
                return route
        remembers = self.with_memory and any(
            own.startswith(member(PRECEDENT, None)) for own in self._plans.members
        )
        number = self.calibration and self.calibration.number
        return route.model_copy(
            update={"calibration": number, "plan": chosen, "with_memory": remembers}
        )

    def advance(
        self, route: Route, subjects: Callable[[Route], Sequence[DecisionInputs]]
    ) -> tuple[Route, list[str]]:
        """Return the route from here on, and the sources to ask now. `subjects` gives the case as it stands."""
        inputs = subjects(route)
        tried = {
            *self.means.failed,
            *(signal.source for own in inputs for signal in own.signals),
        } - {PRECEDENT}
        each = [Following(own, own.plans, hear(own)) for own in inputs if own.plans]
        if lost := {name for own in each for name in own.plan.always & tried - own.usable}:
            return self.advance(self._around(route, lost, tried), subjects)
        if not each or route.why == "exploring":
            return route, [name for name in route.sources if name not in tried]
        return route, sorted({name for own in each for name in own.waiting(tried)})

    def _around(self, route: Route, lost: set[str], tried: set[str]) -> Route:
        """Return a route without these sources. Every case is asked of them, so another plan's test still holds."""
        others = tuple(name for name in route.sources if name not in lost)
        cause = f"{', '.join(sorted(lost))} gave no usable answer"
        if isinstance(chosen := self._chosen(others, tried, can_ask_all=False), int):
            reason = (
                f"{self._plans.options[chosen].name}, as {cause}"
                if route.why == "plan"
                else route.reason
            )
            return route.model_copy(update={"plan": chosen, "sources": others, "reason": reason})
        return Route(
            why="no_plan",
            reason=f"{cause}, and {chosen}",
            sources=tuple(self._affordable(others, tried)),
        )

    @property
    def _fit(self) -> SchemaFit | None:
        return self.calibration.schemas.get(self.schema.id) if self.calibration else None

    @property
    def _plans(self) -> Plans:
        return (self._fit and self._fit.plans) or Plans(prices={})

    def _known(self) -> tuple[str, ...]:
        """Return the sources that can be asked, the most accurate first."""
        ranked, among = self._fit.curves.ranking(None) if self._fit else [], self.means.among
        if among is None and self._fit:
            among = (*(self._plans.known or ranked or self._fit.blended), *self._fit.shadow) or None
        if among is None:
            raise Invalid(
                "no calibration knows the sources of such cases yet; name them in `among`", "among"
            )
        names = set(among) - {self.policy.tiebreaker, PRECEDENT}
        return tuple(name for name in dict.fromkeys([*ranked, *among]) if name in names)

    def _chosen(self, among: Sequence[str], paid: set[str], can_ask_all: bool) -> int | str:
        """Return the place of the plan to follow, or why there is none."""
        if reason := why_no_plan(self.policy, self.schema):
            return reason
        if not self._plans.options:
            return (
                f"a plan needs two sources, and a calibration with {LEAST_CASES} outcomes of each"
            )
        for place in places_for(self._plans, self.policy.max_error):
            if self._can_follow(self._plans.options[place], among, paid):
                if (offer := self.offer(place)) and offer.limit.threshold is None:
                    return f"“{self._plans.options[place].name}” is not certified"
                is_poor = offer.is_poor if offer else self._plans.options[place].is_poor
                return (
                    "the plan does far worse than all the sources"
                    if is_poor and can_ask_all
                    else place
                )
        return "no plan fits the budget and the sources that can be asked"

    def _can_follow(self, plan: Plan, among: Sequence[str], paid: set[str]) -> bool:
        return plan.sources <= set(among) and all(self._pays({*own, *paid}) for own in plan.sets)

    def _affordable(self, names: Sequence[str], paid: Iterable[str] = ()) -> Iterator[str]:
        taken = set(paid)
        for name in names:
            if self._pays(taken | {name}):
                taken.add(name)
                yield name

    def _pays(self, names: set[str]) -> bool:
        calls, cost = self.means.max_calls, self.means.max_cost
        return (calls is None or len(names) <= calls) and (
            cost is None
            or math.fsum(price_of(name, self.stated_prices, self.calibration) for name in names)
            <= cost
        )

    def _chance(self) -> float:
        is_trying = self._plans.on_trial or (self._fit and self._fit.shadow)
        return round(min(self.means.explore * (_ON_TRIAL if is_trying else 1), 1), 9)
