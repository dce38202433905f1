"""Outcomes, the measurers that make them, and the grading of signals against them."""

from trackrecord.outcomes.measurers import (
    EventWindow,
    Measurement,
    Measurer,
    Score,
    Situation,
    Threshold,
    Truth,
    ValidCitations,
)

__all__ = [
    "EventWindow",
    "Measurement",
    "Measurer",
    "Score",
    "Situation",
    "Threshold",
    "Truth",
    "ValidCitations",
]
