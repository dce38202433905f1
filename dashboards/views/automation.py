"""What can be automated, and at what cost?"""

import streamlit as st

from trackrecord.charts import comparison, findings, plans
from trackrecord.charts.learning import learning_curves
from trackrecord.dashboards import bound, tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.reports.reports import Reports

_BOUNDS = (
    "domain",
    "max_error",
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
        len(reports.error_coverage) and reports.bounds(),
        reports.costs,
        reports.scorecard,
        len(reports.methods) and (reports.plans, reports.learning),
    )


def draw(context: Context) -> None:
    reports = context.reports
    if reports.error_coverage.is_empty():
        widgets.finding(findings.why_no_bound(reports.scorecard))
        widgets.link("Data", "Set it up")
    else:
        _bound(reports)
    widgets.notes(reports.notes)
    for costs in reports.costs.partition_by("policy"):
        st.subheader("What the errors cost", anchor=False)
        widgets.finding(findings.cheapest(costs))
        tables.table(costs.drop("policy"), f"costs-{costs['policy'][0]}")
    if len(priced := reports.scorecard.drop_nulls(["cost", "accuracy"])):
        st.subheader("What each source costs", anchor=False)
        tables.chart(
            comparison.sources_by_cost(priced),
            priced.select("source", "n", "accuracy", "cost", "tokens", "latency"),
            "usage",
        )
    if len(reports.methods):
        _plans(context)


def _bound(reports: Reports) -> None:
    found, curve = reports.certify(bound.slider(reports)), reports.error_coverage
    tables.chart(
        comparison.error_against_coverage(
            curve, found.max_error, found.accepted / max(found.cases, 1)
        ),
        curve,
        "error-coverage",
    )
    st.caption(
        "The dashed line is the bound, and the upright one what would be accepted under it. "
        "A case whose outcome is overdue counts as an error."
    )
    if len(in_force := reports.bounds()):
        st.subheader("By domain, under the policies in force", anchor=False)
        widgets.notes(
            findings.domains_over(in_force) if found.max_error != reports.max_error else ()
        )
        tables.table(in_force, "bounds", _BOUNDS)
    if len(supposed := reports.bounds(found.max_error)) and not supposed.equals(in_force):
        st.subheader(f"By domain, were the bound {found.max_error * 100:g}%", anchor=False)
        tables.table(supposed, "supposed-bounds", _BOUNDS)


def _plans(context: Context) -> None:
    menu, learning = context.reports.plans, context.reports.learning
    st.subheader("Asking fewer sources", anchor=False)
    widgets.finding(plans.thrift(menu.costs, menu.spare))
    if len(menu.costs):
        widgets.notes(
            ["no application follows a plan yet; `next_sources` does"] * (not menu.is_followed)
        )
        tables.chart(plans.automation_against_cost(menu.costs), menu.costs, "plans")
        st.caption(
            "The plan, step by step. Each bar is for the sources that have been asked so far."
        )
        tables.chart(plans.plan_steps(menu.steps, context.sources), menu.steps, "steps")
    if len(learning):
        st.subheader("What more outcomes buy", anchor=False)
        widgets.finding(findings.remembered(learning))
        tables.chart(learning_curves(learning), learning, "learning")
