"""The error bound that a visitor has chosen, which lives in the URL."""

import streamlit as st

from trackrecord.charts import findings
from trackrecord.constrainer.audits import USUAL_BOUND
from trackrecord.dashboards import address, widgets
from trackrecord.dashboards.context import from_address
from trackrecord.reports.reports import Reports


def default_bound(reports: Reports) -> float:
    return reports.max_error or USUAL_BOUND


def chosen_bound(reports: Reports) -> float:
    return from_address("bound", _share, "a share such as 0.05") or default_bound(reports)


def slider(reports: Reports) -> float:
    """Draw the slider of the error bound below what it would certify, and return the bound."""
    headline, percent = st.container(), round((max_error := chosen_bound(reports)) * 100, 6)
    binding = address.bound_to("bound", percent, lambda chosen: round(chosen / 100, 8))
    st.slider(
        "Most errors allowed",
        min(0.5, percent),
        max(30.0, percent),
        step=0.5,
        format="%g%%",
        width=640,
        **binding,
    )
    if reports.calibration and reports.calibration.schemas:
        with headline:
            widgets.finding(findings.bound(bound := reports.certify(max_error)))
            widgets.notes([*findings.domains_over(reports.bounds(max_error)), bound.note])
    return max_error


def _share(text: str) -> float:
    if not 0 < (share := float(text)) < 1:
        raise ValueError
    return share
