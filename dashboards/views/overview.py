"""Is combining paying off?"""

import streamlit as st

from trackrecord.charts import comparison, findings
from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context


def draw(context: Context) -> None:
    reports = context.reports
    widgets.finding(findings.payoff(reports.methods))
    if len(reports.methods):
        widgets.chart(
            comparison.intervals(
                reports.methods, "method", "accuracy", "accuracy, with its 95% interval"
            )
        )
        st.caption(
            "On the latest resolved cases, with all sources. The best source is chosen in hindsight."
        )
    _figures(context)
    st.subheader("Alerts", anchor=False)
    widgets.finding(findings.change(alerts := reports.alerts()))
    if len(alerts):
        widgets.table(alerts, "alerts")
    if len(reports.methods):
        with st.expander("The comparison as a table"):
            widgets.table(reports.methods, "methods")


def _figures(context: Context) -> None:
    counts, bound = context.reports.automation.row(0, named=True), context.reports.max_error
    automated, errors, pending = (
        column.container(border=True, height="stretch") for column in st.columns(3)
    )
    automated.metric(
        "Automated",
        widgets.percent(counts["accepted"] / counts["decided"] if counts["decided"] else None),
    )
    automated.caption(
        f"{counts['accepted']:,} of {counts['decided']:,} decided cases"
        if counts["decided"]
        else "No case has been decided yet"
    )
    errors.metric("Errors among them", widgets.percent(counts["error"]))
    against = f"The bound is {bound * 100:g}%." if bound else "No bound is set."
    low, high = (widgets.percent(counts[end]) for end in ("error_low", "error_high"))
    spread = f"{low} to {high}, of {counts['graded']:,} graded."
    errors.caption(
        f"{spread if counts['graded'] else 'No accepted case has an outcome.'} {against}"
    )
    if counts["note"]:
        errors.caption(
            "Those with an outcome are not representative, so the range allows for any result on the rest."
        )
    pending.metric("Pending outcomes", f"{counts['pending']:,}")
    pending.caption(
        f"of {counts['cases']:,} cases"
        + f"; {counts['ungradable']:,} more grade only some sources" * bool(counts["ungradable"])
    )
