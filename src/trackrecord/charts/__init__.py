"""Altair charts of the frames that `ledger.reports` returns."""

from trackrecord.charts.calibration import reliability_diagrams, trend_lines
from trackrecord.charts.comparison import (
    accuracy_against_cost,
    by_backing,
    error_against_coverage,
    heatmap,
    intervals,
    mean_scores,
)
from trackrecord.charts.learning import learning_curves
from trackrecord.charts.loop import loop_history
from trackrecord.charts.plans import automation_against_cost, plan_steps
from trackrecord.charts.quantities import forecasts_against_truths, stated_against_real

__all__ = [
    "accuracy_against_cost",
    "automation_against_cost",
    "by_backing",
    "error_against_coverage",
    "forecasts_against_truths",
    "heatmap",
    "intervals",
    "learning_curves",
    "loop_history",
    "mean_scores",
    "plan_steps",
    "reliability_diagrams",
    "stated_against_real",
    "trend_lines",
]
