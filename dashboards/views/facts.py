"""What does the system hold true?"""

from collections.abc import Iterator, Sequence

import polars as pl
import streamlit as st

from trackrecord.charts import comparison
from trackrecord.dashboards import address, tables, visitor, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import Invalid, several
from trackrecord.graph.edge import Edge
from trackrecord.ledger.graph.snapshot import Snapshot
from trackrecord.record import fingerprint

_MOST_DRAWN = 24
_TRIPLE = "subject", "edge_type", "object"
_BECOMES = {"active": "becomes a known fact", "retired": "is retired"}
_VERDICTS = {"It holds": True, "It is false": False}


def draw(context: Context) -> None:
    graph = context.ledger.graph
    if not graph.schema.edge_types:
        widgets.finding("No edge types are defined. Define some with:")
        st.code("trackrecord graph define edges.yaml", language=None)
        return
    snapshot = graph.snapshot(context.version)
    queue, known = snapshot.quarantine(), snapshot.frame().sort(_TRIPLE)
    widgets.finding(_contested(queue) + f" The system holds {several(len(known), 'fact')} true.")
    if queue and not address.every("edge"):  # It then stays open while others write.
        address.keep(edge=queue[0].triple)
    triple = address.every("edge")
    with st.container():
        if entity := address.one("entity") or next(iter(triple or known["subject"]), None):
            _around(snapshot, entity)
    with st.container():
        if len(triple) == len(_TRIPLE) and context.may_write("settle facts", "reviewer"):
            _form(context, snapshot, triple)
    with st.container():
        if queue:
            st.subheader("Contested", anchor=False)
            tables.table(
                _frame(queue),
                "quarantine",
                pick=lambda row: address.keep(edge=[row[part] for part in _TRIPLE], entity=None),
            )
    st.subheader("What is known", anchor=False)
    binding = address.bound_to("search", search := address.one("search") or "")
    st.text_input("Search by any part of a name", width=400, **binding)
    names = pl.concat_str(_TRIPLE, separator=" ").str.to_lowercase()
    known = known.filter(
        True, *(names.str.contains(word, literal=True) for word in search.lower().split())
    )
    st.caption("Click a fact to see what is around its subject.")
    tables.table(known, "facts", _TRIPLE, lambda row: address.keep(entity=row["subject"]))
    if entity and (changes := snapshot.history(entity)):
        st.subheader("The history of the entity's edges", anchor=False)
        tables.table(_frame(changes[::-1]), "edges")


def _contested(queue: Sequence[Edge]) -> str:
    if not queue:
        return "No fact is contested."
    escalated = sum(edge.escalated for edge in queue)
    return f"Contested edges: {len(queue):,}, of which {escalated:,} escalated to people."


def _form(context: Context, snapshot: Snapshot, triple: list[str]) -> None:
    states = [edge for edge in snapshot.history(triple[0], triple[1]) if edge.object == triple[2]]
    with st.container():
        if not states or states[-1].status != "quarantined":
            widgets.notes(
                [
                    f"this edge is {states[-1].status}: {states[-1].reason}"
                    if states
                    else "there is no such edge"
                ]
            )
            st.button("Go to the next edge", on_click=lambda: address.keep(edge=None))
    visitor.ask_name()
    with st.form(key := fingerprint("settle", *triple), enter_to_submit=False):
        widgets.finding(" ".join(triple))
        with st.container():
            if states and states[-1].status == "quarantined":
                widgets.lines(_effects(context, states[-1]))
        st.radio("Your verdict", list(_VERDICTS), None, horizontal=True, key=f"verdict-{key}")
        st.caption("A settlement also grades the writers.")
        st.form_submit_button(
            "Confirm the settlement", type="primary", on_click=_settle, args=(context, triple, key)
        )


def _effects(context: Context, edge: Edge) -> Iterator[str]:
    """Say what each verdict would do to this edge and its rivals."""
    for verdict, holds in _VERDICTS.items():
        changed = context.ledger.graph.effects_of_settling(edge.triple, holds)
        each = (
            f"“{' '.join(own.triple)}” {_BECOMES.get(own.status, own.status)}" for own in changed
        )
        yield f"If {verdict.lower()}: {'; '.join(each)}."


def _settle(context: Context, triple: list[str], key: str) -> None:
    with widgets.acting():
        if (verdict := st.session_state[f"verdict-{key}"]) is None:
            raise Invalid("Choose a verdict")
        edge = context.ledger.graph.settle(*triple, by=visitor.name(), holds=_VERDICTS[verdict])
        widgets.later(f"Settled: {' '.join(triple)} is {edge.status}.")
        address.keep(edge=None)


def _around(snapshot: Snapshot, entity: str) -> None:
    edges = snapshot.neighbours(entity, contested=True)
    widgets.finding(
        f"{entity} has {several(len(edges), 'edge')}."
        + f" The first {_MOST_DRAWN} are drawn." * (len(edges) > _MOST_DRAWN)
    )
    if edges:
        tables.chart(
            comparison.neighbourhood(entity, _frame(edges[:_MOST_DRAWN])),
            _frame(edges),
            "neighbours",
        )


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
