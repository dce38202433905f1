"""What waits for a person? One queue of audits, escalations and the labels that were asked for."""

from typing import Any

import polars as pl
import streamlit as st

from trackrecord.charts import findings
from trackrecord.dashboards import answering, dossier, tables, visitor, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import several
from trackrecord.ledger.answering import still_waiting
from trackrecord.ledger.labels import MOST_ASKED
from trackrecord.reports.reports import Reports

_UNIT = ["case_id", "subject"]
_WHY = {
    "audit": "An audit: this case was automated. The sources' answers are hidden, so as not to sway you.",
    "asked": "A label that was asked for. The sources' answers are hidden, so as not to sway you.",
    "escalation": "An escalation: the sources were not sure enough.",
}


def prepare(reports: Reports) -> object:
    return reports.queue, reports.common_answers


def draw(context: Context) -> None:
    answering.forget_erased(context)
    queue, desk = context.reports.queue, answering.desk()
    if not context.is_pinned:
        queue = still_waiting(context.ledger.cases, queue, context.reports.version)
    with st.container():
        widgets.finding(
            findings.waiting(queue).capitalize() if len(queue) else "No case waits for a person."
        )
        if may_answer := context.may_write("answer cases", "reviewer"):
            visitor.ask_name()
    skipped = pl.DataFrame(list(desk.skipped), dict.fromkeys(_UNIT, pl.String), orient="row")
    unseen = queue.join(skipped, _UNIT, "anti", nulls_equal=True, maintain_order="left")
    with st.container():
        if found := dossier.opened(context, unseen, ("review", context.key)):
            own = queue.filter(pl.col("subject").eq_missing(found.subject), case_id=found.file.id)
            why = next(iter(own["why"]), None)
            is_blind = why in ("audit", "asked") and not found.is_escalated
            dossier.heading(found)
            st.caption(
                _WHY["escalation" if found.is_escalated else why]
                if why
                else "It is not in the queue."
            )
            if may_answer:
                answering.draw(context, found, is_blind)
        elif may_answer:
            answering.undo_button(context)
        if len(queue) > len(unseen):
            st.button("Bring back the skipped", on_click=desk.skipped.clear)
    with st.container():
        if found and not is_blind:
            dossier.grounds(context, found)
    _lists(context, queue)
    if may_answer:
        _asking(context)


def _lists(context: Context, queue: pl.DataFrame) -> None:
    with st.container():
        if recent := answering.desk().recent:
            st.subheader("Your recent answers", anchor=False)
            rows = [(own.case_id, own.subject, own.said) for own in reversed(recent)]
            given = pl.DataFrame(rows, dict.fromkeys((*_UNIT, "answer"), pl.String), orient="row")
            tables.table(given, "recent", pick=dossier.open_case)
    with st.container():
        if len(queue):
            st.subheader("The queue", anchor=False)
            tables.table(context.records.with_texts(queue), "queue", pick=dossier.open_case)


def _asking(context: Context) -> None:
    def ask() -> None:
        with widgets.acting():
            scope: dict[str, Any] = {
                name: context.filters.get(name) for name in ("domain", "schema")
            }
            drawn = context.ledger.labels.ask(st.session_state["to-ask"], **scope)
            widgets.later(
                f"Drew {several(len(drawn), 'case')}. Answer them in order, and skip as few as you can."
            )
            st.session_state["waits"] = True

    st.subheader("Ask for labels", anchor=False)
    st.caption("A random sample of the unlabelled cases gives the estimates on the page Accuracy.")
    row = st.container(horizontal=True, vertical_alignment="bottom")
    row.number_input("Labels to ask for", 1, MOST_ASKED, 200, key="to-ask", width=160)
    row.button("Draw cases", on_click=ask)
