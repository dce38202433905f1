"""What does the system hold true?"""

from collections.abc import Sequence

import polars as pl
import streamlit as st

from trackrecord.charts import comparison
from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context
from trackrecord.graph.edge import Edge

_MOST_DRAWN, _MOST_LISTED = 24, 500


def draw(context: Context) -> None:
    graph = context.ledger.graph
    if not graph.schema.edge_types:
        widgets.finding("No edge types are defined. Define some with:")
        st.code("trackrecord graph define edges.yaml", language=None)
        return
    snapshot = graph.snapshot(context.version)
    queue = snapshot.quarantine()
    escalated = sum(edge.escalated for edge in queue)
    widgets.finding(
        f"{len(queue):,} edges are in quarantine, {escalated:,} of them escalated to people."
        if queue
        else "No fact is contested."
    )
    row = widgets.table(_frame(queue[:_MOST_LISTED]), "quarantine", pick=True) if queue else None
    if row and context.may_write:
        _settle(context, row)
    st.subheader("Around an entity", anchor=False)
    if not (entity := st.text_input("Entity", row["subject"] if row else "", width=400)):
        return
    if edges := snapshot.neighbours(entity, contested=True):
        widgets.finding(
            f"{entity} has {len(edges):,} edges."
            + f" The first {_MOST_DRAWN} are drawn." * (len(edges) > _MOST_DRAWN)
        )
        widgets.chart(comparison.neighbourhood(entity, _frame(edges[:_MOST_DRAWN])))
    else:
        widgets.finding(f"{entity} has no edges at this version.")
    if changes := snapshot.history(entity):
        st.subheader("The history of its edges", anchor=False)
        widgets.table(_frame(changes[::-1][:_MOST_LISTED]), "edges")


def _settle(context: Context, row: dict[str, str]) -> None:
    triple = row["subject"], row["edge_type"], row["object"]
    with st.form(f"settle-{triple}"):
        st.text(" ".join(triple))
        name = st.text_input("Your name", st.session_state.get("reviewer", ""), width=400)
        buttons = st.container(horizontal=True)
        holds = buttons.form_submit_button("It holds")
        is_false = buttons.form_submit_button("It is false")
    if (holds or is_false) and not name.strip():
        widgets.problem("Give your name: it is recorded with the settlement.")
    elif holds or is_false:
        context.ledger.graph.settle(*triple, by=name.strip(), holds=holds)
        st.session_state["reviewer"] = name
        st.rerun()


def _frame(edges: Sequence[Edge]) -> pl.DataFrame:
    rows = [
        (*e.triple, e.status, ", ".join(v.agent for v in e.supporters), e.reason, e.version)
        for e in edges
    ]
    return pl.DataFrame(
        rows,
        ["subject", "edge_type", "object", "status", "backed_by", "reason", "version"],
        orient="row",
    )
