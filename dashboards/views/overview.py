"""Is the loop working, does it need anyone, and is combining paying off?"""

import streamlit as st

from trackrecord.charts import comparison, findings
from trackrecord.charts.findings import sentence
from trackrecord.charts.report import report_page
from trackrecord.dashboards import bound, forecasts, widgets
from trackrecord.dashboards.context import Context
from trackrecord.learning.loop.status import Status
from trackrecord.learning.loop.wording import details, headline
from trackrecord.reports.reports import Reports


def prepare(reports: Reports) -> object:
    return (
        reports.status,
        reports.notes,
        reports.methods,
        reports.automation,
        reports.max_error,
        reports.alerts(),
        reports.scores,
        reports.forecasting,
    )


def draw(context: Context) -> None:
    reports = context.reports
    if (status := reports.status).state != "no_bound":
        _loop(status)
    _scores(context)
    if replayed := reports.forecasting:
        forecasts.against_truths(replayed)
    if len(methods := reports.methods) or not replayed:
        st.subheader("Is combining paying off?", anchor=False)
        widgets.finding(findings.payoff(methods))
    if len(methods):
        widgets.chart(
            comparison.intervals(methods, "method", "accuracy", "accuracy, with its 95% interval"),
            methods,
            "methods",
        )
        st.caption(
            "On the latest resolved cases, with all sources. The best source is chosen in hindsight."
        )
    if status.state == "no_bound":
        _figures(context)
    st.subheader("Alerts", anchor=False)
    widgets.finding(findings.change(alerts := reports.alerts()))
    if len(alerts):
        widgets.table(alerts, "alerts")
    max_error = bound.chosen_bound(reports)
    st.download_button(
        "Download the report",
        lambda: report_page(reports, max_error),
        "report.html",
        "text/html",
        on_click="ignore",
    )


def _loop(status: Status) -> None:
    widgets.finding(headline(status))
    for alert in status.alerts:
        widgets.problem(sentence(alert.message))
    automated, errors, waiting = (
        column.container(border=True, height="stretch") for column in st.columns(3)
    )
    automated.metric("Automated", widgets.percent(status.automated))
    automated.caption(f"of the last {status.cases:,} decided cases")
    errors.metric("Estimated errors among them", widgets.percent(status.error))
    low, high = map(widgets.percent, (status.error_low, status.error_high))
    errors.caption(
        f"{low} to {high}, from {status.labels:,} labels"
        if status.labels
        else "See each policy below"
        if len(status.bounds) > 1
        else "No audit counts yet"
    )
    waiting.metric("Waiting for people", f"{status.audits_waiting + status.escalations_waiting:,}")
    waiting.caption("on the Labels page")
    widgets.lines([*details(status), *(f"To do: {advice}." for advice in status.advice)])


def _scores(context: Context) -> None:
    if (scores := context.reports.scores).is_empty():
        return
    st.subheader("Scores", anchor=False)
    names = scores["score"].unique(maintain_order=True)
    card = scores.filter(score=st.selectbox("Score", names) if len(names) > 1 else names[0])
    widgets.finding(findings.best_score(card))
    widgets.notes(card["note"].unique(maintain_order=True).head(4))
    widgets.chart(comparison.mean_scores(card, context.sources), card.drop("note"), "scores")


def _figures(context: Context) -> None:
    counts = context.reports.automation.row(0, named=True)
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
    low, high = (widgets.percent(counts[end]) for end in ("error_low", "error_high"))
    spread = f"{low} to {high}, of {counts['graded']:,} graded."
    errors.caption(
        f"{spread if counts['graded'] else 'No accepted case has an outcome.'} No bound is set."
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
