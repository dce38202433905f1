"""Is the new embedding model safe?"""

import polars as pl
import streamlit as st

from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context
from trackrecord.memory.agreement import AgreementReport


def draw(context: Context) -> None:
    status = context.ledger.embeddings.status()
    headline = st.container()
    for model in status.iter_rows(named=True):
        st.text(
            f"{model['role'].capitalize()}: {model['model']}, "
            f"{model['embedded']:,} of {model['cases']:,} cases embedded"
        )
        st.progress(model["embedded"] / max(model["cases"], 1), width=640)
    if len(status) < 2:
        with headline:
            widgets.finding("No migration is under way. Begin one with:")
            st.code("trackrecord embeddings start MODEL", language=None)
        return
    key = f"agreement-{status['model'].to_list()}"
    # A small store's report is quick enough to run unasked.
    if st.button("Run the agreement report") or (
        key not in st.session_state and status["cases"][0] <= 3000
    ):
        with st.spinner("Clustering under both models"):
            st.session_state[key] = context.ledger.embeddings.report()
    with headline:
        widgets.finding(
            st.session_state[key].finding
            if key in st.session_state
            else "Run the report to compare the two models."
        )
    if key in st.session_state:
        _report(st.session_state[key])


def _report(report: AgreementReport) -> None:
    st.text(report.verdict)
    agreement, overlap, cases = st.columns(3)
    agreement.metric(
        f"Agreement ({'passes' if report.passed else 'fails'} the gate of {report.threshold:g})",
        f"{report.agreement:.3f}",
        border=True,
    )
    overlap.metric("Neighbour overlap", f"{report.neighbour_overlap:.3f}", border=True)
    cases.metric("Cases compared", f"{report.cases:,}", border=True)
    tables = {
        "Different, or worse?": report.usefulness,
        "By domain": report.domains,
        "The cases that moved most": report.moved,
    }
    for number, (title, rows) in enumerate(tables.items()):
        if rows:
            st.subheader(title, anchor=False)
            widgets.table(
                pl.DataFrame(map(dict, rows)).rename(
                    {"low": "lead_low", "high": "lead_high"}, strict=False
                ),
                f"agreement-{number}",
            )
