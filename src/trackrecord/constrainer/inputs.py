"""What the constrainer is given."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from trackrecord.calibration.model import Calibration, SchemaFit
from trackrecord.calibration.plans.plan import Plans
from trackrecord.constrainer.audits import Workload
from trackrecord.constrainer.parts import Limit, MissLimit, Review, Route
from trackrecord.constrainer.policy import Policy
from trackrecord.record import Facts
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.renames import Rename, renamed
from trackrecord.signals.signal import Signal
from trackrecord.tasks.task import Task

RULES = 3
"""The version of the rules by which new decisions are made."""


@dataclass(frozen=True)
class DecisionInputs:
    """Everything that one decision depends on."""

    case_id: str
    signals: Sequence[Signal]
    comparison: Comparison
    version: int
    at: datetime
    subject: str | None = None
    domain: str | None = None
    text: str | None = None
    policy: Policy = field(default_factory=Policy)
    policy_number: int = 0
    calibration: Calibration | None = None
    limit_for: Callable[[Sequence[Signal]], Limit | None] = lambda _: None
    """What the policy's error bound asks of a decision that rests on these signals."""
    misses_for: Callable[[Sequence[Signal]], Sequence[MissLimit]] = lambda _: ()
    """What the policy's bounds on classes ask of such a decision."""
    stale: Mapping[str, str] = field(default_factory=dict)
    """By source, why the evidence of its last word no longer holds."""
    workload: Workload = field(default_factory=Workload)
    renames: Sequence[Rename] = ()
    last_accepted: Facts | None = None
    review: Review | None = None
    is_stray: bool = False
    """Whether the signals fell outside their case's subjects, where no rival may have looked."""
    supersedes: str | None = None
    """The id of the last decision on this case and subject."""
    rules: int = RULES
    trace_id: str | None = None
    in_process: bool = False
    without_thresholds: bool = False
    caveat: str | None = None
    own_bound: float | None = None
    route: Route | None = None
    """If it names a plan, `limit_for` gives that plan's limit."""
    waived: Collection[str] = ()
    """The codes of the objections that its `rules` did not have."""

    @cached_property
    def task(self) -> Task:
        return self.policy.task_of(self.comparison.schema).about(self.text)

    @property
    def fit(self) -> SchemaFit | None:
        return self.calibration.schemas.get(self.comparison.schema.id) if self.calibration else None

    @property
    def plans(self) -> Plans | None:
        """The calibration's plans, if the case follows one of them."""
        return self.fit.plans if self.route and self.route.plan is not None and self.fit else None

    @property
    def voices(self) -> list[tuple[Signal, int]]:
        """Each source's last answer, with the number of draws that it stands for."""
        return self.task.last_words(renamed(self.signals, self.renames, self.at), self.comparison)
