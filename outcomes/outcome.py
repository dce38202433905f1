"""What was measured after the fact."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator

from trackrecord.record import Facts, Name, Record, Time, to_json

MAX_SCORES, LARGEST_SCORE = 100, 1e100
Amount = Annotated[float, Field(ge=-LARGEST_SCORE, le=LARGEST_SCORE)]


class Outcome(Record):
    """The true facts of a case, whether its decision succeeded, a grade of one answer, or scores alone."""

    id: Name
    case_id: Name
    subject: Name | None = None
    truth: Facts | None = None
    also_right: tuple[str, ...] = ()
    """Other answers that a plain truth accepts."""
    success: StrictBool | None = None
    decided: Facts | None = None
    """The answer that `success` is about. None while the store does not know what was shown."""
    correct: StrictBool | None = None
    """A grade of the answer `signal_id`, which `source` gave."""
    source: Name | None = None
    signal_id: Name | None = None
    from_review: bool = False
    """Whether it is a reviewer's answer, and so of a case that was chosen for being hard."""
    metrics: dict[Name, Amount] = Field({}, max_length=MAX_SCORES)
    """Scores by name: of the answer `signal_id` if there is one, and else of the whole case."""
    measurer: Name = "manual"
    measurer_version: Name | None = None
    at: Time | None = None
    time_to_outcome: timedelta | None = None
    """Since the case's first signal."""
    corrects: Name | None = None
    field_times: dict[str, Time] = {}
    """Of a truth that came field by field, when each became known, where that was before `at`."""

    @model_validator(mode="after")
    def _one_finding(self) -> Self:
        findings = 3 - [self.truth, self.success, self.correct].count(None)
        if findings > 1 or not (findings or self.metrics):
            raise ValueError("give either the truth or success=True/False")
        return self

    def describe(self) -> str:
        """Describe the outcome in a few words, for people."""
        if self.correct is not None:
            return f"{self.source} was {'right' if self.correct else 'wrong'}"
        if self.truth is None and self.success is None:
            scores = ", ".join(f"{name} {value:g}" for name, value in self.metrics.items())
            return f"{self.source or 'the case'} scored {scores}"
        if self.truth is None:
            return f"the decision {'succeeded' if self.success else 'failed'}"
        return f"the truth is {to_json(self.truth['answer'] if self.truth.keys() == {'answer'} else self.truth)}"
