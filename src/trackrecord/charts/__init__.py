"""Altair charts of the frames that `ledger.reports` returns."""

from trackrecord.charts.calibration import reliability_diagrams, trend_lines
from trackrecord.charts.comparison import (
    accuracy_against_cost,
    error_against_coverage,
    heatmap,
    intervals,
)
from trackrecord.charts.learning import learning_curves
from trackrecord.charts.plans import automation_against_cost

__all__ = [
    "accuracy_against_cost",
    "automation_against_cost",
    "error_against_coverage",
    "heatmap",
    "intervals",
    "learning_curves",
    "reliability_diagrams",
    "trend_lines",
]
