"""Who is good at what?"""

import polars as pl
import streamlit as st

from trackrecord.charts import comparison, findings
from trackrecord.dashboards import tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.reports.reports import Reports

_MOST_ACROSS = 40


def prepare(reports: Reports) -> object:
    is_several = len(reports.choices["source"]) > 1
    return (
        reports.notes,
        reports.specialisation,
        reports.shared_mistakes,
        reports.errors_by_domain,
        is_several and reports.added_value,
    )


def draw(context: Context) -> None:
    reports = context.reports
    cells = reports.specialisation
    if len(errors := reports.errors_by_domain):
        widgets.finding(findings.nearest_by_domain(errors))
        shown = _largest(errors, "domain", "n")
        tables.chart(
            comparison.heatmap(
                shown, "domain", "relative_error", "mean error", is_lower_better=True
            ),
            errors,
            "errors",
        )
    if len(cells) or errors.is_empty():
        widgets.finding(findings.specialists(cells, reports.has_domain_filter))
    if cells.is_empty():
        return
    drawn = _largest(cells, "domain", "n")
    tables.chart(
        comparison.heatmap(drawn, "domain", "accuracy", "accuracy"), cells, "specialisation"
    )
    if (cells["n"] < comparison.FEW).any():
        st.caption(f"Grey cells have fewer than {comparison.FEW} graded answers.")
    widgets.notes(reports.notes)
    if cells["weight"].count():
        st.subheader("Weights", anchor=False)
        widgets.finding(
            "What a typical answer adds to its candidate, in log-odds. A source that repeats others gets little."
        )
        tables.chart(
            comparison.heatmap(drawn, "domain", "weight", "weight", ".2f"),
            cells.select("source", "domain", "weight", "n"),
            "weights",
        )
    if len(pairs := reports.shared_mistakes):
        st.subheader("Who shares mistakes", anchor=False)
        widgets.finding(findings.overlap(pairs))
        tables.chart(
            comparison.heatmap(
                _largest(pairs, "other", "same_mistake"), "other", "share", "same mistake"
            ),
            pairs,
            "shared-mistakes",
        )
    if len(context.sources) > 1:
        st.subheader("What each adds", anchor=False)
        lost = reports.added_value
        widgets.finding(
            findings.value(lost) if len(lost) else "Too few cases have outcomes to tell."
        )
        if len(lost):
            tables.chart(comparison.added_value(lost, context.sources), lost, "added-value")


def _largest(cells: pl.DataFrame, across: str, size: str) -> pl.DataFrame:
    totals = cells.group_by(across).agg(pl.sum(size)).sort(size, across, descending=[True, False])
    if len(totals) > _MOST_ACROSS:
        st.caption(
            f"The {_MOST_ACROSS} largest of {len(totals):,} columns are drawn. The table has them all."
        )
    return cells.join(totals.head(_MOST_ACROSS), across, "semi", nulls_equal=True)
