"""The parts of pages that show quantities."""

import polars as pl
import streamlit as st

from trackrecord.calibration.metrics.errors import FIGURES
from trackrecord.charts import quantities
from trackrecord.dashboards import widgets
from trackrecord.reports.quantities import Forecasting


def against_truths(replayed: Forecasting) -> None:
    st.subheader("How near are the forecasts?", anchor=False)
    widgets.finding(quantities.blending(replayed.methods))
    widgets.chart(quantities.forecasts_against_truths(replayed.cases), replayed.cases, "forecasts")
    st.caption(
        "Each forecast was made from the truths known by then. On the dashed line it would be exact."
    )
    widgets.table(replayed.methods, "forecast-methods")


def coverage(card: pl.DataFrame, replayed: Forecasting | None) -> None:
    widgets.finding(quantities.nearest_source(card))
    if replayed:
        st.subheader("Do the intervals hold?", anchor=False)
        widgets.chart(
            quantities.stated_against_real(replayed.coverage), replayed.coverage, "coverage"
        )
        st.caption("An interval under the dashed line is too narrow, and one above it too wide.")
    st.subheader("Errors of each source", anchor=False)
    widgets.table(card, "errors", ("source", "n", "pending", *FIGURES, "note"))
