"""Can I believe this model's 90%?"""

import streamlit as st

from trackrecord.charts import calibration, findings
from trackrecord.dashboards import forecasts, widgets
from trackrecord.dashboards.context import Context
from trackrecord.reports.reports import Reports

_COLUMNS = (
    *("source", "n", "pending", "accuracy", "accuracy_low", "accuracy_high", "mean_confidence"),
    *("claims_accuracy", "verdict", "brier", "smooth_ece", "auroc", "note"),
)


def prepare(reports: Reports) -> object:
    return (
        reports.notes,
        reports.scorecard,
        reports.reliability,
        reports.fields,
        reports.forecasting,
    )


def draw(context: Context) -> None:
    card, bins = context.reports.scorecard, context.reports.reliability
    if len(measured := card.drop_nulls("mae")):
        forecasts.coverage(measured, context.reports.forecasting)
        if not card["accuracy"].count():
            return
    widgets.finding(findings.belief(card))
    widgets.notes(findings.of_sources(card))
    st.subheader("Scorecard", anchor=False)
    widgets.table(card, "scorecard", _COLUMNS)
    if len(bins):
        st.subheader("What each claim is worth", anchor=False)
        st.caption(
            "Points under the diagonal are overconfident. Bands are 95% intervals, and the bars show how often "
            "each confidence is claimed. Calibrated points come from curves that did not see the case."
        )
        widgets.chart(calibration.reliability_diagrams(bins, context.sources), bins, "reliability")
    if len(fields := context.reports.fields):
        st.subheader("By field", anchor=False)
        widgets.table(fields, "fields")
