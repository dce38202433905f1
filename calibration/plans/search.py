"""Chooses plans, by dynamic programming over some sets of sources.

A case's state is who has been asked, and the probability that their answers give. An
answer is worth what all the sources together say of it, which varies far less than being right or wrong.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.plans.plan import PLAN, Asked, Branch, Plan, Step
from trackrecord.signals.fingerprints import in_parallel

THRIFTY, WITHOUT = "a cheaper plan", "without "
ONE, FIXED = "best single source", "best fixed set"
KEPT_AUTOMATION, LOST_ACCURACY = 0.92, 0.0005
"""Against asking everyone, a plan keeps at least this share of the automation, or loses at most this accuracy."""
_THRIFT = 0.4
"""Above that, a tenth of what everyone costs must buy a tenth of this share of the automation."""
_LEEWAY = 1.25
"""The fixed set that a plan is compared with may cost so many times as much."""
_PAIRS = 5
_USUAL_SIZE, _NEAR = 3, 0.02
"""Sets grow beyond this size only while they gain so much less than everyone does."""
_BUDGETS = 4, 3, 2
_MARGINS = 0.65, 0.8, 0.95
"""The shares of the bound that are left once a test has allowed for chance."""
_ENDS = np.r_[0, (1 / (1 + np.exp(-np.arange(-2, 5, 0.2)))).round(4), 2]
"""The upper ends of the bins of a probability. The first holds the cases that have no answer."""
_PLACES = np.r_[-10, np.arange(len(_ENDS) - 1)]
_APART = np.abs(_PLACES[:, None] - _PLACES)
_NEIGHBOURS = np.exp(-(_APART**2) / 4) + 0.02 * np.exp(-_APART / 3)
"""How far each bin's cases speak for another, so that no branch hangs on a difference that a refit would undo."""
_RARE = 0.02
"""A set that fewer of the cases would reach is given up."""
_WORTHS = np.geomspace(0.004, 2, 20)
"""What asking every source about a case might be taken to cost, in right answers."""


class Scored(NamedTuple):
    """What the answers of one set of sources give, for each of some cases."""

    probability: Array
    right: Array
    """Whether the leading answer is right, or how likely that is."""
    is_complete: np.ndarray
    """Whether all of them answered."""


class Ends(NamedTuple):
    """Where each case ends under a plan."""

    probability: Array
    right: Array
    calls: Array
    cost: Array


def follow(plan: Plan, table: Mapping[Asked, Scored], prices: Mapping[str, float]) -> Ends:
    """Take every case along a plan. It is the twin of `Plan.walk`.

    Under a bound a case ends, with no chance of being accepted, once a source has not answered.
    """
    count = len(table[Asked()].probability)
    ends = Ends(*np.zeros((4, count)))

    def visit(asked: Asked, going: np.ndarray) -> None:
        own = table[asked]
        is_broken = ~own.is_complete & (plan.max_error is not None)
        ends.probability[going] = np.where(is_broken, 0, own.probability.clip(0))[going]
        ends.right[going], ends.calls[going] = own.right[going], len(asked)
        ends.cost[going] = sum(prices[name] for name in asked)
        going = going & ~is_broken
        for branch in plan.branches(asked):
            if (taken := going & (own.probability < branch.under)).any() and branch.ask:
                visit(asked | {*branch.ask}, taken)
            going = going & ~taken

    visit(Asked(), np.ones(count, bool))
    return ends


def promising_sets(
    score: Callable[[Asked], Scored],
    everyone: Scored,
    candidates: Sequence[str],
    prices: Mapping[str, float],
) -> dict[Asked, Scored]:
    """Score some sets of the candidates: at each size, the best few of the size before with one more."""
    table = {Asked(): score(Asked())}
    best, total, among = [Asked()], sum(prices.values()) or 1, candidates
    for size in range(1, len(candidates) + 1):
        larger = sorted(
            {own | {name} for own in best for name in among if name not in own}, key=sorted
        )
        table |= zip(larger, in_parallel(score, larger), strict=True)
        merit = np.array([_merit(table[own]) for own in larger])
        if not larger or (size >= _USUAL_SIZE and merit.max() >= _merit(everyone) - _NEAR):
            break
        cost = np.array([sum(prices[name] for name in own) / total for own in larger])
        rankings = [
            [larger[n] for n in np.argsort(worth * cost - merit, kind="stable")]
            for worth in (0, 0.2)
        ]
        best = list({own for ranked in rankings for own in ranked[: 1 + (size < _USUAL_SIZE)]})
        in_best_pairs = sorted(
            {name for ranked in rankings for own in ranked[:_PAIRS] for name in own}
        )
        among = in_best_pairs if size == 2 else candidates
    return table


def _merit(scored: Scored) -> float:
    """Return what acting on the answers gains, on average over some costs of an error."""
    limits = np.array([[0], [0.5], [0.7], [0.85]])
    return float(np.mean((scored.right - limits) * (scored.probability >= limits)))


class _Tried(NamedTuple):
    plan: Plan
    quality: float
    """The share automated under a bound, and otherwise the accuracy."""
    cost: float

    def rank(self) -> tuple[float, float]:
        return self.quality, -self.cost


@dataclass(frozen=True)
class Search:
    """Finds the plans for one bound, or for accuracy."""

    table: Mapping[Asked, Scored]
    everyone: Scored
    prices: Mapping[str, float]
    max_error: float | None

    def plans(self) -> Iterator[Plan]:
        """Yield the plan and then, the best first, those for smaller budgets or an outage, and plainer rules."""
        main = self.best
        named = {PLAN: main}
        for most_calls in (own for own in _BUDGETS if own < main.plan.most_calls):
            named[f"at most {most_calls} calls"] = self._among(
                [own for own in self.table if len(own) <= most_calls]
            )
        for source in sorted(main.plan.always):
            if len(others := [own for own in self.table if source not in own]) > 1:
                named[f"{WITHOUT}{source}"] = self._among(others)
        fixed = [self._judged(self._fixed(own)) for own in self.table if own]
        for name, among, most in (
            (THRIFTY, self._tried, main.cost / 2),
            (FIXED, fixed, _LEEWAY * main.cost),
        ):
            if affordable := [own for own in among if own.cost <= most and own.plan.steps]:
                named[name] = max(affordable, key=_Tried.rank)
        named[ONE] = max((own for own in fixed if own.plan.most_calls == 1), key=_Tried.rank)
        least = 0 if self.max_error else self._quality(*self.everyone[:2]) - _NEAR
        return (
            own.plan.model_copy(update={"name": name, "is_poor": own.quality < least})
            for name, own in sorted(
                named.items(), key=lambda each: (each[0] != PLAN, -each[1].quality)
            )
        )

    @property
    def best(self) -> _Tried:
        """Weigh what each plan keeps, of the most that can be had, against its share of what everyone costs."""
        tried = self._tried
        most = min(max(own.quality for own in tried), self._quality(*self.everyone[:2]))
        if self.max_error is None:
            return min(
                (own for own in tried if own.quality >= most - LOST_ACCURACY),
                key=lambda own: own.cost,
            )
        total = sum(self.prices.values()) or 1
        enough = (own for own in tried if own.quality >= KEPT_AUTOMATION * most)
        return max(enough, key=lambda own: own.quality / (most or 1) - _THRIFT * own.cost / total)

    def _among(self, sets: Sequence[Asked]) -> _Tried:
        """Return the best plan over just these sets. It aims at the thresholds of the best of them."""
        table = {own: self.table[own] for own in sets}
        fewer = Search(
            table, max((table[own] for own in sets if own), key=_merit), self.prices, self.max_error
        )
        return fewer.best

    @cached_property
    def _tried(self) -> list[_Tried]:
        total, sets = sum(self.prices.values()) or 1, sorted(self.table, key=len, reverse=True)
        return list(
            map(self._judged, dict.fromkeys(self._solved(own / total, sets) for own in _WORTHS))
        )

    def _judged(self, plan: Plan) -> _Tried:
        ends = follow(plan, self.table, self.prices)
        cost = float(ends.cost.mean() + 1e-9 * ends.calls.mean())
        return _Tried(plan, self._quality(ends.probability, ends.right), cost)

    def _quality(self, probability: Array, right: Array) -> float:
        if self.max_error is None:
            return float(right.mean())
        return float(np.mean(probability >= self._thresholds(probability, right)))

    def _thresholds(self, probability: Array, right: Array) -> Array:
        """Return, as a column, the thresholds near which a certificate is likely to lie."""
        order = np.argsort(-probability, kind="stable")
        errors = (1 - right[order]).cumsum() / np.arange(1, len(order) + 1)
        kept = (probability[order][errors <= own * (self.max_error or 1)] for own in _MARGINS)
        return np.array([[max(own[-1], 0.5) if len(own) else np.inf] for own in kept])

    @cached_property
    def _rewards(self) -> dict[Asked, Array]:
        """What stopping gains on each case. Under a bound an error costs what it does at everyone's threshold."""
        if self.max_error is None:
            return {asked: own.right for asked, own in self.table.items()}
        least = self._thresholds(*self.everyone[:2]).clip(max=1 - self.max_error)
        return {
            asked: ((own.right - least) / (1 - least) * (own.probability >= least)).mean(axis=0)
            * own.is_complete
            for asked, own in self.table.items()
        }

    @cached_property
    def _bins(self) -> dict[Asked, np.ndarray]:
        return {
            asked: np.searchsorted(_ENDS, own.probability, side="right")
            for asked, own in self.table.items()
        }

    @cached_property
    def _occupied(self) -> dict[Asked, list[int]]:
        return {asked: np.unique(bins).tolist() for asked, bins in self._bins.items()}

    def _solved(self, worth: float, sets: Sequence[Asked]) -> Plan:
        """Return the plan that gains the most, where a unit of cost is `worth` so much."""
        choices = self._choices(worth, sets)
        reached = {own: np.full(len(self._bins[own]), not own) for own in sets}
        for asked in reversed(sets):
            for following in set(choices[asked]) - {asked}:
                leads_there = np.array([own == following for own in choices[asked]])
                reached[following] |= reached[asked] & leads_there[self._bins[asked]]
        return self._as_plan(
            self._choices(worth, [own for own in sets if reached[own].mean() >= _RARE])
        )

    def _choices(self, worth: float, sets: Sequence[Asked]) -> dict[Asked, list[Asked]]:
        """Return the set that should follow each bin of each of these, from the largest down."""
        values: dict[Asked, Array] = {}
        choices: dict[Asked, list[Asked]] = {}
        for asked in sets:
            bins = self._bins[asked]
            larger = [own for own in self._larger[asked] if own in values]
            goes_on = self.table[asked].is_complete | (self.max_error is None)
            gains = np.array(
                [
                    self._rewards[asked],
                    *(
                        (values[own] - worth * self._price(own - asked) - 1e-6) * goes_on
                        for own in larger
                    ),
                ]
            )
            sums = np.array([np.bincount(bins, own, len(_ENDS)) for own in gains]) @ _NEIGHBOURS
            if larger:  # With no answer yet, it asks someone.
                sums[0, 0 if bins.any() else slice(None)] = -np.inf
            picks = sums.argmax(axis=0)
            values[asked] = gains[picks[bins], np.arange(len(bins))]
            choices[asked] = [[asked, *larger][pick] for pick in picks]
        return choices

    @cached_property
    def _larger(self) -> dict[Asked, list[Asked]]:
        """The sets that can follow each: those with one more source."""
        return {
            asked: [own for own in self.table if len(own) == len(asked) + 1 and asked < own]
            for asked in self.table
        }

    def _as_plan(self, choices: Mapping[Asked, Sequence[Asked]]) -> Plan:
        """Keep the steps that can be reached. Sources that would be asked whatever the answers are asked together."""

        def together(asked: Asked) -> Asked:
            following = {choices[asked][place] for place in self._occupied[asked]}
            return together(*following) if len(following) == 1 and following != {asked} else asked

        steps, waiting = {}, [Asked()]
        for asked in waiting:
            following = [own if own == asked else together(own) for own in choices[asked]]
            branches = [
                Branch(under=end, ask=sorted(own - asked))
                for end, own, after in zip(
                    _ENDS.tolist(), following, [*following[1:], asked], strict=True
                )
                if own != after
            ]
            steps[asked] = Step(asked=sorted(asked), branches=branches)
            waiting += [own for own in dict.fromkeys(following) if own not in waiting]
        return Plan(
            name=PLAN,
            max_error=self.max_error,
            steps=[own for own in steps.values() if own.branches],
        )

    def _fixed(self, asked: Asked) -> Plan:
        step = Step(asked=(), branches=[Branch(under=2, ask=sorted(asked))])
        return Plan(name=FIXED, max_error=self.max_error, steps=[step])

    def _price(self, asked: Asked) -> float:
        return sum(self.prices[name] for name in sorted(asked))
