"""What changed?"""

import polars as pl
import streamlit as st

from trackrecord.charts import calibration, comparison, findings
from trackrecord.dashboards import address, tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import several
from trackrecord.reports.reports import Reports

_MOST_LINES = 4
_SCORES = {"accuracy": "Accuracy", "mean_confidence": "Mean confidence", "brier": "Brier score"}


def prepare(reports: Reports) -> object:
    return (
        reports.notes,
        reports.versions,
        reports.scorecard,
        reports.alerts(),
        len(reports.trends) and reports.events,
    )


def draw(context: Context) -> None:
    reports = context.reports
    if reports.trends.is_empty() and not reports.scorecard["mae"].count():
        widgets.finding("No signal has been graded yet.")
        return
    widgets.finding(findings.change(alerts := reports.alerts()))
    widgets.lines(findings.other_changes(alerts)[:_MOST_LINES])
    if len(trends := reports.trends):
        scores = [name for name in _SCORES if trends[name].count()]
        look = {"format_func": _SCORES.get, "horizontal": True, "label_visibility": "collapsed"}
        score = address.choice(st.radio, "Score", "score", scores, **look)
        tables.chart(
            calibration.trend_lines(trends, reports.events, context.sources, score),
            trends,
            "trends",
        )
        st.caption(
            "Each point closes a period with an equal share of the signals. Bands are 95% intervals."
        )
    widgets.notes(reports.notes)
    if len(alerts):
        st.subheader("Every change", anchor=False)
        tables.table(alerts, "alerts")
    if len(reports.versions) > 1:
        _compare(context)


def _compare(context: Context) -> None:
    st.subheader("Is one better than another?", anchor=False)
    names = context.reports.versions
    a, b = (
        column.selectbox(
            label,
            list(dict.fromkeys([*names, *address.every(side)])),
            None,
            placeholder="A source, or a version of one",
            **address.bound_to(side, address.one(side)),
        )
        for column, side, label in zip(st.columns(2), "ab", ("Compare", "With"), strict=True)
    )
    if not (a and b) or a == b:
        return
    filters = {name: own for name, own in context.filters.items() if name != "source"}
    found = context.ledger.compare(a, b, version=context.version, **filters)
    widgets.finding(findings.better(found))
    widgets.notes(found.notes)
    if not found.score and len(domains := found.domains.drop_nulls("difference_low")) > 1:
        drawn = (
            domains.with_columns(pl.col("domain").fill_null("(none)"))
            .sort("n", descending=True)
            .head(40)
        )
        tables.chart(
            comparison.intervals(
                drawn, "domain", "difference", "lead of the first, with its 95% interval"
            ),
            found.domains,
            "comparison",
        )
    if len(found.cases) and not found.score:
        st.caption(
            f"The {several(len(found.cases), 'case')} that one got right and the other wrong:"
        )
        tables.table(found.cases, "split-cases")
