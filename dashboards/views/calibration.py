"""Can I believe this model's 90%?"""

import streamlit as st

from trackrecord.calibration.metrics.errors import FIGURES
from trackrecord.charts import calibration, comparison, findings, quantities
from trackrecord.dashboards import tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.reports.reports import Reports

_COLUMNS = (
    *("source", "verdict", "gap", "mean_confidence", "accuracy", "accuracy_low", "accuracy_high"),
    *("n", "pending", "brier", "smooth_ece", "auroc", "note"),
)


def prepare(reports: Reports) -> object:
    return (
        reports.notes,
        reports.by_version,
        reports.reliability,
        reports.fields,
        reports.forecasting,
    )


def draw(context: Context) -> None:
    reports = context.reports
    card, bins = reports.by_version, reports.reliability
    if len(measured := card.drop_nulls("mae")):
        widgets.finding(quantities.nearest_source(measured))
        if replayed := reports.forecasting:
            tables.chart(
                quantities.stated_against_real(replayed.coverage), replayed.coverage, "coverage"
            )
            st.caption(
                "An interval under the dashed line is too narrow, and one above it too wide."
            )
        st.subheader("Errors of each source", anchor=False)
        tables.table(measured, "errors", ("source", "n", "pending", *FIGURES, "note"))
        if not card["accuracy_low"].count():
            return
    widgets.finding(findings.belief(card))
    if len(bins):
        tables.chart(calibration.reliability_diagrams(bins, context.sources), bins, "reliability")
        st.caption(
            "Points under the diagonal are overconfident. Bands are 95% intervals, and the bars show how often "
            "each confidence is claimed. Calibrated points come from curves that did not see the case."
        )
    elif len(graded := card.drop_nulls("accuracy")):
        drawn = comparison.intervals(
            graded, "source", "accuracy", "right, with its 95% interval", context.sources
        )
        tables.chart(
            drawn,
            graded,
            "accuracies",
            ("source", "n", "accuracy", "accuracy_low", "accuracy_high"),
        )
    widgets.notes([*reports.notes, *findings.of_sources(card)])
    st.subheader("Scorecard", anchor=False)
    tables.table(card, "scorecard", _COLUMNS)
    if len(fields := reports.fields):
        st.subheader("By field", anchor=False)
        tables.table(fields, "fields")
