"""Why this decision?"""

import streamlit as st

from trackrecord.charts import comparison, findings
from trackrecord.dashboards import address, dossier, tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import several
from trackrecord.ledger.dossiers import Dossier
from trackrecord.reports.reports import Reports

_COLUMNS = (
    *("case_id", "subject", "action", "answer", "reviewer", "leading", "probability", "truth"),
    *("domain", "text"),
)


def prepare(reports: Reports) -> object:
    return reports.probabilities


def draw(context: Context) -> None:
    with st.container():
        widgets.finding(findings.decided(counts := context.reports.probabilities))
        if counts["bin"].count():
            tables.chart(comparison.decided_by_probability(counts), counts, "probabilities")
    search = address.one("search") or ""
    binding = address.bound_to("search", search, case=None, subject=None)
    st.text_input("Search all cases by id, or by words of their text", width=640, **binding)
    with st.container():
        if (listed := context.records.cases(search)).total:
            tables.table(listed, "decisions", _COLUMNS, dossier.open_case)
        elif search:
            widgets.finding("No case matches.")
    if found := dossier.opened(context, listed.first, (search, context.key)):
        dossier.heading(found)
        dossier.grounds(context, found)
        for difference in (differences := context.ledger.case(found.file.id).verify()):
            widgets.problem(difference)
        if found.decision and not differences:
            widgets.lines(["Replayed from the log just now, its decisions come out the same."])
        if context.can_write():
            _erasing(context, found)
    if len(rejections := context.ledger.rejections(version=context.version)):
        st.subheader("Refused answers", anchor=False)
        widgets.finding(
            f"In the whole store, {several(len(rejections), 'answer')} did not pass the checks."
        )
        tables.table(rejections.reverse(), "rejections")


def _erasing(context: Context, found: Dossier) -> None:
    def erase() -> None:
        with widgets.acting(), st.spinner("Erasing"):
            erased = context.ledger.erase([found.file.id], reason="erased on the dashboard")
            widgets.later(f"Erased {several(erased.records, 'record')} of {found.file.id}.")
            dossier.close_case()

    with st.expander("Erase this case", key=f"erasing-{found.key}"):
        st.caption(
            "Its text, answers and truths leave every file of the store. That cannot be undone."
        )
        st.button("Erase it for good", key=f"erase-{found.key}", on_click=erase)
