"""Is the new embedding model safe?"""

import polars as pl
import streamlit as st

from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context
from trackrecord.dashboards.watching import watch
from trackrecord.memory.migration.agreement import AgreementReport

_QUICK = 3000
"""The report on so few cases runs unasked."""


def draw(context: Context) -> None:
    embeddings, headline = context.ledger.embeddings, st.container()
    status = embeddings.status()
    with st.sidebar:  # A backfill makes no commit.
        watch("embeddings", lambda: not embeddings.status().equals(status))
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
    behind = status.select((pl.col("cases") - pl.col("embedded")).max()).item()
    # A report on other models, or on a backfill that has ended since, is dropped.
    key, state = (
        f"agreement-{status.select('model', 'revision').rows()}-{bool(behind)}",
        st.session_state,
    )
    if st.button("Run the agreement report") or (
        key not in state and not behind and status["cases"][0] <= _QUICK
    ):
        with st.spinner("Clustering under both models"):
            state[key] = embeddings.report(), context.ledger.version
    report, version = state.get(key, (None, 0))
    with headline:
        if report is None:
            partial = (
                f"The backfill is partial, with {behind:,} cases to go, so nothing can be said yet."
            )
            widgets.finding(partial if behind else "Run the report to compare the two models.")
            return
        widgets.finding(report.verdict)
        widgets.lines([report.finding])
        if version != context.ledger.version:
            widgets.notes(
                [f"this report is of version {version:,}; run it again for what has come since"]
            )
    _report(context, report)


def _report(context: Context, report: AgreementReport) -> None:
    gate = (
        "partial"
        if report.unembedded
        else f"{'passes' if report.passed else 'fails'} the gate of {report.threshold:g}"
    )
    agreement, overlap, cases = st.columns(3)
    agreement.metric(f"Agreement ({gate})", f"{report.agreement:.3f}", border=True)
    overlap.metric("Neighbour overlap", f"{report.neighbour_overlap:.3f}", border=True)
    cases.metric("Cases compared", f"{report.cases:,}", border=True)

    def text(case_id: str) -> str:
        return context.ledger.case(case_id).details.text or case_id

    moved = [
        dict(own)
        | {
            "text": text(own.case_id),
            "nearest_before": text(own.nearest_before),
            "nearest_after": text(own.nearest_after),
        }
        for own in report.moved
    ]
    if report.usefulness:
        st.subheader("Different, or worse?", anchor=False)
        widgets.table(
            pl.DataFrame(map(dict, report.usefulness)).rename(
                {"low": "lead_low", "high": "lead_high"}
            ),
            "usefulness",
        )
    st.subheader("By domain", anchor=False)
    widgets.table(pl.DataFrame(map(dict, report.domains), infer_schema_length=None), "agreement")
    if moved:
        st.subheader("The cases that moved most", anchor=False)
        widgets.table(
            pl.DataFrame(moved),
            "moved",
            ["text", "nearest_before", "nearest_after", "neighbour_overlap", "case_id"],
        )
