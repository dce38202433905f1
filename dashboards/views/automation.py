"""What can be automated, and at what cost?"""

import streamlit as st

from trackrecord.charts import comparison, findings, plans
from trackrecord.charts.learning import learning_curves
from trackrecord.dashboards import bound, widgets
from trackrecord.dashboards.context import Context
from trackrecord.reports.reports import Reports

_BOUNDS = (
    "domain",
    "threshold",
    "cases",
    "accepted",
    "error",
    "error_low",
    "error_high",
    "unknown",
    "reason",
)


def prepare(reports: Reports) -> object:
    bounds = len(reports.error_coverage) and reports.certify(bound.default_bound(reports))
    return (
        reports.notes,
        bounds,
        reports.costs,
        reports.scorecard,
        len(reports.methods) and reports.backtest,
    )


def draw(context: Context) -> None:
    reports = context.reports
    if reports.error_coverage.is_empty():
        widgets.finding("A bound needs a calibration and resolved cases. See the page Data.")
    else:
        _bound(reports)
    for costs in reports.costs.partition_by("policy"):
        st.subheader("What the errors cost", anchor=False)
        widgets.finding(findings.cheapest(costs))
        widgets.table(costs.drop("policy"), f"costs-{costs['policy'][0]}")
    if len(priced := reports.scorecard.drop_nulls(["cost", "accuracy"])):
        st.subheader("What each source costs", anchor=False)
        widgets.chart(
            comparison.sources_by_cost(priced),
            priced.select("source", "n", "accuracy", "cost", "tokens", "latency"),
            "usage",
        )
    if len(reports.methods):
        _replay(reports)


def _bound(reports: Reports) -> None:
    found, curve = bound.slider(reports), reports.error_coverage
    st.caption(
        "The dashed line is the bound, and the upright one what would be accepted under it. "
        "A case whose outcome is overdue counts as an error."
    )
    widgets.chart(
        comparison.error_against_coverage(
            curve, found.max_error, found.accepted / max(found.cases, 1)
        ),
        curve,
        "error-coverage",
    )
    if len(domains := reports.bounds(found.max_error)):
        with st.expander("By domain, under the policies in force"):
            widgets.table(domains, "bounds", _BOUNDS)


def _replay(reports: Reports) -> None:
    replay = reports.backtest
    st.subheader("Asking fewer sources", anchor=False)
    widgets.finding(plans.thrift(replay.costs, replay.spare))
    widgets.notes(note for note in replay.notes if note not in reports.notes)
    if len(replay.costs):
        widgets.chart(plans.automation_against_cost(replay.costs), replay.costs, "plans")
        widgets.chart(comparison.accuracy_against_cost(replay.costs), replay.costs, "accuracies")
    if len(replay.learning):
        st.subheader("What more outcomes buy", anchor=False)
        widgets.finding(findings.remembered(replay.learning))
        widgets.chart(learning_curves(replay.learning), replay.learning, "learning")
