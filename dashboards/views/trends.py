"""What changed?"""

import streamlit as st

from trackrecord.charts import calibration, findings
from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context

_SCORES = {"accuracy": "Accuracy", "mean_confidence": "Mean confidence", "brier": "Brier score"}


def draw(context: Context) -> None:
    reports = context.reports
    if reports.trends.is_empty():
        widgets.finding("No signal has been graded yet.")
        return
    widgets.finding(findings.change(alerts := reports.alerts()))
    scores = [name for name in _SCORES if reports.trends[name].count()]
    score = st.radio(
        "Score",
        scores,
        format_func=_SCORES.__getitem__,
        horizontal=True,
        label_visibility="collapsed",
    )
    widgets.chart(calibration.trend_lines(reports.trends, reports.events, context.sources, score))
    st.caption(
        "Each point closes a period with an equal share of the signals. Bands are 95% intervals."
    )
    if len(alerts):
        widgets.table(alerts, "alerts")
    with st.expander("The scores as a table"):
        widgets.table(reports.trends, "trends")
