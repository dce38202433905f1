"""When memory is asked first, a decision is made at one of two stages, and each needs its own bound.

Held-out scores have, for each case, the probability of its precedent `alone` and whether that was
`correct_alone`. So both stages can be certified from cases on which every source was asked.
"""

from typing import NamedTuple

import polars as pl

from trackrecord.calibration.panels import Panel
from trackrecord.signals.draws import member, parts
from trackrecord.signals.signal import PRECEDENT

IS_PRECEDENT = pl.col("source") == PRECEDENT
END = pl.Struct(
    {"probability": pl.Float64, "correct": pl.Boolean, "calls": pl.UInt8, "cost": pl.Float32}
)
"""Where a case ends under a plan. The column `planned` of held-out scores has one for each, if the case tests them."""
BY_PLAN: Panel = (member("the plan", None),)
"""Stands for whichever sources a plan asked, as it is certified as one rule."""


class Stage(NamedTuple):
    """A stage at which cases are decided. With no field set, they are decided on whichever sources answered."""

    memory_alone: bool = False
    left_under: float | None = None
    """The threshold that memory fell short of, for a decision made after that."""
    plan: int | None = None
    """The place of the plan that is followed, among those of the calibration."""

    def of(self, scores: pl.DataFrame) -> pl.DataFrame:
        """The scored cases that reach this stage, as they are decided in it."""
        if self.plan is not None:
            end = pl.col("planned").list.get(self.plan).struct
            return scores.drop_nulls("planned").with_columns(
                end.field("probability", "correct", "calls"),
                paid=end["cost"],
                panel=pl.lit(list(BY_PLAN)),
            )
        if self.left_under is not None:
            return scores.filter(pl.col("alone") < self.left_under)
        if not self.memory_alone:
            return scores
        is_its_own = pl.element().str.starts_with(member(PRECEDENT, None))
        return scores.drop_nulls("alone").with_columns(
            pl.col("panel").list.filter(is_its_own),
            probability="alone",
            correct="correct_alone",
            supporters=pl.lit(1, pl.UInt32),
            contested=False,
        )


def is_memory_alone(panel: Panel) -> bool:
    return len(panel) == 1 and parts(panel[0])[0] == PRECEDENT


def with_memory_alone(scores: pl.DataFrame, alone: pl.DataFrame) -> pl.DataFrame:
    """Add `alone` and `correct_alone`, from predictions for the same units that heard only the precedent."""
    alone = alone.select("unit", alone="probability", correct_alone="correct")
    scores = scores.drop("alone", "correct_alone", strict=False)
    unplanned = pl.lit(None, pl.List(END))
    return scores.join(alone, "unit", "left", maintain_order="left").with_columns(planned=unplanned)
