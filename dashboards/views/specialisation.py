"""Who is good at what?"""

import streamlit as st

from trackrecord.charts import comparison, findings
from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context


def draw(context: Context) -> None:
    reports = context.reports
    widgets.finding(findings.specialists(cells := reports.specialisation))
    if cells.is_empty():
        return
    widgets.chart(comparison.heatmap(cells, "domain", "accuracy", "accuracy"))
    if (cells["n"] < comparison.FEW).any():
        st.caption(f"Faint cells have fewer than {comparison.FEW} graded answers.")
    with st.expander("Counts and intervals"):
        widgets.table(cells, "specialisation")
    if cells["weight"].count():
        st.subheader("Weights", anchor=False)
        widgets.finding(
            "What a typical answer adds to its candidate, in log-odds. A source that repeats others gets little."
        )
        widgets.chart(comparison.heatmap(cells, "domain", "weight", "weight", ".2f"))
    if len(pairs := reports.shared_mistakes):
        st.subheader("Who shares mistakes", anchor=False)
        widgets.finding(findings.overlap(pairs))
        widgets.chart(comparison.heatmap(pairs, "other", "share", "same mistake"))
    if len(context.sources) == 1:
        return
    st.subheader("What each adds", anchor=False)
    with st.spinner("Refitting without each source"):
        lost = reports.added_value
    widgets.finding(findings.value(lost) if len(lost) else "Too few cases have outcomes to tell.")
    if len(lost):
        widgets.chart(
            comparison.intervals(
                lost, "source", "accuracy_lost", "accuracy lost without it", context.sources
            )
        )
