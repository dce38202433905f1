"""What does a stricter bound cost?"""

import streamlit as st

from trackrecord.charts import comparison, findings
from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context


def draw(context: Context) -> None:
    reports = context.reports
    if (curve := reports.error_coverage).is_empty():
        widgets.finding(
            "A bound needs a calibration and resolved cases. Run trackrecord calibrate."
        )
        return
    headline = st.container()
    start = min(max((reports.max_error or 0.05) * 100, 0.5), 30.0)
    max_error = (
        st.slider("Most errors allowed", 0.5, 30.0, start, 0.5, format="%g%%", width=640) / 100
    )
    bound = reports.certify(max_error)
    with headline:
        widgets.finding(
            findings.bound(max_error, bound.cases, bound.accepted, bound.errors, bound.reason)
        )
        widgets.notes([bound.note])
    widgets.chart(
        comparison.error_against_coverage(curve, max_error, bound.accepted / max(bound.cases, 1))
    )
    st.caption(
        "The dashed line is the bound, and the upright one what decide would accept under it. "
        "A case whose outcome is overdue counts as an error."
    )
    if len(domains := reports.bounds(max_error)):
        with st.expander("By domain, under the policies in force"):
            widgets.table(
                domains,
                "bounds",
                [
                    "domain",
                    "threshold",
                    "cases",
                    "accepted",
                    "error",
                    "error_low",
                    "error_high",
                    "reason",
                ],
            )
    if reports.methods.is_empty():
        return
    st.subheader("Accuracy against cost", anchor=False)
    with st.spinner("Replaying history"):
        costs = reports.backtest.costs
    widgets.finding(findings.thrift(costs))
    if len(costs):
        widgets.chart(comparison.accuracy_against_cost(costs))
