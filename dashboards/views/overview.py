"""Is it working, and does it need me?"""

import streamlit as st

from trackrecord.charts import findings
from trackrecord.charts.loop import loop_history
from trackrecord.constrainer.explanation import sentence
from trackrecord.dashboards import bound, tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.dashboards.downloads import download
from trackrecord.errors import several
from trackrecord.learning.loop.status import Status, settings_to_check
from trackrecord.learning.loop.wording import details, headline
from trackrecord.reports.page import report_page
from trackrecord.reports.reports import Reports


def prepare(reports: Reports) -> object:
    return reports.status, reports.timeline, reports.queue, reports.next_step


def draw(context: Context) -> None:
    reports = context.reports
    widgets.finding(headline(status := reports.status))
    _needs(reports)
    if status.state != "no_bound":
        _figures(status, len(reports.queue))
    if len((timeline := reports.timeline).periods) > 1:
        tables.chart(loop_history(*timeline, status.max_error), timeline.periods, "loop")
    widgets.lines(details(status))
    filtered = context.figures.at(context.version, context.chosen)
    max_error = bound.chosen_bound(reports)
    download(
        "Download the report", lambda: report_page(filtered, max_error), "report.html", "text/html"
    )


def _needs(reports: Reports) -> None:
    """Say what a person should do, each with a link to where it is done."""
    status = reports.status
    for alert in status.alerts:
        widgets.problem(sentence(alert.message))
    if status.alerts:
        widgets.link("Trends", "See what changed")
    if step := reports.next_step:
        widgets.finding(f"Next: {step}.")
        widgets.link("Data", "Go on with setting up")
    if waiting := len(reports.queue):
        widgets.finding(f"It needs you: {findings.waiting(reports.queue)}")
        widgets.link("Review", f"Answer {several(waiting, 'case')}")
    elif not (status.alerts or step):
        widgets.finding("It needs nobody now.")
    widgets.notes(settings_to_check(status))


def _figures(status: Status, waiting: int) -> None:
    automated, errors, people = (
        own.container(border=True, height="stretch") for own in st.columns(3)
    )
    automated.metric("Automated", widgets.percent(status.automated))
    automated.caption(f"of the last {several(status.cases, 'decided case')}")
    errors.metric("Estimated errors among them", widgets.percent(status.error))
    low, high = map(widgets.percent, (status.error_low, status.error_high))
    errors.caption(
        f"{low} to {high}, from {several(status.labels, 'label')}"
        if status.labels
        else "See each policy below"
        if len(status.bounds) > 1
        else "No audit counts yet"
    )
    people.metric("Waiting for people", f"{waiting:,}")
    people.caption("on the page Review")
