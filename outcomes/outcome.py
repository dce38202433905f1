"""What was measured after the fact."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Self

from pydantic import Field, StrictBool, model_validator

from trackrecord.record import Facts, Name, Record, Time


class Outcome(Record):
    """The true facts of a case, or only whether its decision succeeded."""

    id: Name
    case_id: Name
    subject: Name | None = None
    truth: Facts | None = None
    success: StrictBool | None = None
    decided: Facts | None = None
    """The answer that `success` is about. Null if the outcome came before any decision."""
    metrics: dict[Name, float] = Field({}, max_length=100)
    measurer: Name = "manual"
    measurer_version: Name | None = None
    at: Time | None = None
    time_to_outcome: timedelta | None = None
    """Since the case's first signal."""
    corrects: Name | None = None

    @model_validator(mode="after")
    def _truth_or_success(self) -> Self:
        if (self.truth is None) == (self.success is None):
            raise ValueError("give either the truth or success=True/False")
        return self


def standing(outcomes: Iterable[Outcome]) -> Outcome | None:
    """Of outcomes in the order stored, the one in force: the last truth, else the last of all."""
    ranked = sorted(outcomes, key=lambda outcome: outcome.truth is not None)
    return ranked[-1] if ranked else None
