"""Why this decision?"""

import streamlit as st

from trackrecord.dashboards import address, dossier, widgets
from trackrecord.dashboards.context import Context

_COLUMNS = "case_id", "subject", "action", "leading", "probability", "truth", "domain", "text"


def _searched(search: str) -> str:
    dossier.close_case()
    return search


def draw(context: Context) -> None:
    search = address.one("search") or ""
    st.text_input(
        "Search by case id, or by words of its text",
        width=640,
        **address.bound_to("search", search, _searched),
    )
    with st.container():
        if len(listed := context.records.decisions(search)):
            st.caption(
                f"The latest {len(listed):,} decided cases{' that match' * bool(search)}. Click one to open it."
            )
            widgets.table(listed, "decisions", _COLUMNS, dossier.open_case)
        else:
            widgets.finding(
                "No decided case matches."
                if search or context.filters
                else "No case has been decided yet. See the page Data."
            )
    if found := dossier.opened(context, listed):
        dossier.heading(found)
        dossier.grounds(context, found)
        for difference in (differences := context.ledger.case(found.file.id).verify()):
            widgets.problem(difference)
        if found.decision and not differences:
            widgets.finding("Replayed from the log just now, its decisions come out the same.")
    st.subheader("Rejected signals", anchor=False)
    rejections = context.ledger.rejections(version=context.version)
    widgets.finding(
        f"In the whole store, the gate has refused {f'{len(rejections):,}' if len(rejections) else 'nothing'}."
    )
    if len(rejections):
        widgets.table(rejections.reverse(), "rejections")
