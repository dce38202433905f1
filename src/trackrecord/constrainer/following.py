"""How far a case's answers take it along its plan."""

from collections.abc import Collection
from functools import cached_property

from trackrecord.calibration.plans.plan import Asked, Path, Plans
from trackrecord.constrainer.hearing import Hearing
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.constrainer.parts import Limit, Route
from trackrecord.signals.draws import member
from trackrecord.signals.signal import PRECEDENT
from trackrecord.tasks.weighing import Weighing


class Following:
    """One subject of a case that follows a plan.

    Under a bound the path ends at a source that failed or is of an untested version, and answers off
    the path are left out: the certificate is for this rule alone. With no bound it goes on.
    """

    def __init__(self, inputs: DecisionInputs, plans: Plans, hearing: Hearing) -> None:
        assert inputs.calibration
        assert inputs.route
        self.plan, self._calibration, self._route = (
            plans.options[inputs.route.plan or 0],
            inputs.calibration,
            inputs.route,
        )
        self._inputs, self._hearing, self._is_strict = (
            inputs,
            hearing,
            bool(inputs.policy.max_error),
        )
        self._weighings: dict[Asked, Weighing] = {}
        self._untested = {
            own.source
            for own in hearing.panel
            if member(own.source, own.source_version) not in plans.members
        }
        self.usable = {own.source for own in hearing.heard} - (
            self._untested if self._is_strict else set()
        )

    def waiting(self, tried: Collection[str]) -> tuple[str, ...]:
        """Return the sources to ask next, given those that have been `tried`."""
        waiting = self.plan.walk(
            self.usable if self._is_strict else tried, self._probability
        ).waiting
        return () if any(name in tried for name in waiting) else waiting

    @property
    def hearing(self) -> Hearing:
        if not self._is_strict:
            return self._hearing
        return self._hearing.only(
            {*self._path.asked, PRECEDENT}, "the plan that is certified did not ask it"
        )

    @property
    def weighing(self) -> Weighing:
        return self._weighed(Asked(own.source for own in self.hearing.heard) - {PRECEDENT})

    @property
    def route(self) -> Route:
        """The route with its waves."""
        waves = list(self._path.waves)
        while waves and not self._is_strict and self.usable.isdisjoint(waves[-1].sources):
            waves.pop()
        return self._route.model_copy(update={"waves": tuple(waves)})

    def limit(self, certified: Limit | None) -> Limit | None:
        """Return the plan's limit, if the case has come to an end of the plan."""
        untested = sorted(self._untested & {*self._path.asked, PRECEDENT})
        if not (certified and certified.threshold is not None and (untested or self._path.waiting)):
            return certified
        if untested:
            return Limit(
                max_error=certified.max_error,
                reason=f"the plan was not tested with this version of {untested[0]}",
            )
        return Limit(
            max_error=certified.max_error,
            reason=f"the plan needs an answer of {', '.join(self._path.waiting)}",
        )

    @cached_property
    def _path(self) -> Path:
        return self.plan.walk(
            self.usable if self._is_strict else self.plan.sources, self._probability
        )

    def _probability(self, asked: Asked) -> float | None:
        heard = asked & self.usable
        return self._weighed(heard).probability if heard or PRECEDENT in self.usable else None

    def _weighed(self, asked: Asked) -> Weighing:
        if asked not in self._weighings:
            inputs = self._inputs
            signals = [
                own for own in self._hearing.heard if own.source in asked or own.source == PRECEDENT
            ]
            calibration = self._calibration.for_set(inputs.comparison.schema.id, asked)
            self._weighings[asked] = inputs.task.weigh(
                signals, inputs.comparison, calibration, inputs.domain, inputs.policy.quorum
            )
        return self._weighings[asked]
