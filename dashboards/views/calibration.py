"""Can I believe this model's 90%?"""

import streamlit as st

from trackrecord.charts import calibration, findings
from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context

_COLUMNS = (
    "source",
    "n",
    "pending",
    "accuracy",
    "accuracy_low",
    "accuracy_high",
    "mean_confidence",
    "verdict",
    "brier",
    "smooth_ece",
    "auroc",
    "note",
)


def draw(context: Context) -> None:
    card, bins = context.reports.scorecard, context.reports.reliability
    widgets.finding(findings.belief(card))
    if len(bins):
        widgets.chart(calibration.reliability_diagrams(bins, context.sources))
        st.caption(
            "Points under the diagonal are overconfident. Bands are 95% intervals, and the bars show how often "
            "each confidence is claimed. Calibrated points come from curves that did not see the case."
        )
    st.subheader("Scorecard", anchor=False)
    widgets.table(card, "scorecard", [name for name in _COLUMNS if card[name].count()] or None)
