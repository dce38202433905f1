"""Is the new embedding model safe? Each state of a migration names its next step, and offers it."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

import polars as pl
import streamlit as st

from trackrecord.charts import comparison
from trackrecord.dashboards import tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.dashboards.watching import watch
from trackrecord.errors import several
from trackrecord.memory.embedders import DEFAULT
from trackrecord.memory.migration.agreement import AgreementReport
from trackrecord.memory.migration.embeddings import WAITING_PERIOD

_JOB, _QUICK = "embedding", 3000
"""The report on so few cases runs unasked."""
_ROLES = {"active": "In use", "candidate": "The candidate", "previous": "Kept for a rollback"}


def draw(context: Context) -> None:
    embeddings, jobs, headline = context.ledger.embeddings, context.figures.jobs, st.container()
    state, is_busy, status = embeddings.migration, jobs.is_running(_JOB), embeddings.status()
    with st.sidebar:  # A backfill makes no commit.
        watch(
            "embeddings",
            lambda: jobs.is_running(_JOB) != is_busy or not embeddings.status().equals(status),
        )
    with st.container():
        if failure := jobs.failure(_JOB):
            widgets.problem(f"{failure}.")
        for role, model, done, cases in status["role", "model", "embedded", "cases"].rows():
            st.text(f"{_ROLES[role]}: {model}, with {done:,} of {several(cases, 'case')} embedded")
            st.progress(done / max(cases, 1), width=640)
    is_migrating = bool(state.candidate or state.previous)
    report = _report(context, status) if is_migrating and not is_busy else None
    with headline:
        if is_busy:
            widgets.finding("Cases are being embedded. You may leave this page meanwhile.")
        elif report:
            widgets.finding(report.verdict.replace("--override", "a reason"))
            widgets.lines([report.finding])
        elif is_migrating:
            widgets.finding("Next: compare the two models.")
        elif state.active:
            widgets.finding("No migration is under way. To try another model, name it below.")
        else:
            widgets.finding(
                "No model is in use yet, so similar cases are found by their words. Next: name one."
            )
    with st.container():
        if not is_busy and context.may_write("change the embedding model"):
            _steps(context, status, report)
    if report:
        _details(context, report)


def _report(context: Context, status: pl.DataFrame) -> AgreementReport | None:
    """Return the report on the migration as it stands, which all visitors share until its next step."""
    embeddings, kept = context.ledger.embeddings, context.figures.kept
    about = embeddings.migration, context.figures.erasures
    held = kept.get("agreement")
    report, cases = held[1:] if held and held[0] == about else (None, 0)
    is_done = (status["embedded"] == status["cases"]).all()
    is_due = (report is None or bool(report.unembedded and is_done)) and status["cases"][
        0
    ] <= _QUICK
    if st.button("Compare again" if report or is_due else "Compare the models") or is_due:
        with st.spinner("Comparing the models"), widgets.showing_refusals():
            report, cases = embeddings.report(), status["cases"][0]
            kept["agreement"] = about, report, cases
    if report and (more := status["cases"][0] - cases) > 0:
        st.caption(f"The comparison was made before the last {several(more, 'case')} came.")
    return report


def _steps(context: Context, status: pl.DataFrame, report: AgreementReport | None) -> None:
    def step(label: str, work: Callable[[], object], done: str, is_next: bool = False) -> None:
        def run() -> None:
            with widgets.acting(), st.spinner(label):
                context.check_token()
                work()
                widgets.later(done)

        row.button(label, type="primary" if is_next else "secondary", on_click=run)

    embeddings, jobs = context.ledger.embeddings, context.figures.jobs
    state, row = embeddings.migration, st.container(horizontal=True, vertical_alignment="bottom")
    if behind := status.select((pl.col("cases") - pl.col("embedded")).max()).item():
        finish = partial(jobs.start, _JOB, embeddings.update)
        step(
            f"Embed {several(behind, 'more case')}",
            finish,
            "Embedding has begun.",
            bool(report and report.unembedded),
        )
    if state.candidate and report and not report.unembedded:
        if not report.passed:
            row.text_input("Why switch, though the gate is not passed?", key="override", width=360)

        def switch() -> None:
            embeddings.switch(override=None if report.passed else st.session_state["override"])

        step("Switch", switch, f"Switched to {state.candidate.name}.", report.passed)
    if state.candidate:
        step("Drop the candidate", embeddings.rollback, "The candidate was dropped.")
    elif state.previous:
        step("Roll back", embeddings.rollback, f"Rolled back to {state.previous.name}.")
    if not state.candidate and (state.previous or state.abandoned):
        step(
            "Delete the old vectors",
            partial(embeddings.prune, after=timedelta(0)),
            "The old vectors are gone.",
        )
        st.caption(
            f"Next: keep the old vectors for about {WAITING_PERIOD.days} days, and then delete them. "
            "That ends the chance to roll back."
        )
    if not state.candidate:
        _starting(context)


def _starting(context: Context) -> None:
    def start() -> None:
        with widgets.acting():
            typed = {name: st.session_state[name] for name in ("document_prefix", "query_prefix")}
            settings = {name: own for name, own in typed.items() if own}
            model = st.session_state["model"].strip() or DEFAULT
            context.figures.jobs.start(
                _JOB, partial(context.ledger.embeddings.start, model, as_first=True, **settings)
            )
            widgets.later(f"Began to embed the cases with {model}.")

    with st.form("new-model", width=640):
        help = "A model on Hugging Face, a folder, or `openai:MODEL@URL` for an endpoint."
        st.text_input("Model", placeholder=DEFAULT, key="model", help=help)
        left, right = st.columns(2)
        left.text_input("Prefix of a document", key="document_prefix")
        right.text_input("Prefix of a query", key="query_prefix")
        st.form_submit_button("Embed the cases with it", on_click=start)


def _details(context: Context, report: AgreementReport) -> None:
    gate = (
        "partial"
        if report.unembedded
        else f"{'passes' if report.passed else 'fails'} the gate of {report.threshold:g}"
    )
    agreement, overlap, cases = st.columns(3)
    agreement.metric(f"Agreement ({gate})", f"{report.agreement:.3f}", border=True)
    overlap.metric("Same neighbours", widgets.percent(report.neighbour_overlap), border=True)
    cases.metric("Cases compared", f"{report.cases:,}", border=True)
    domains = pl.DataFrame(map(dict, report.domains), infer_schema_length=None)
    drawn = comparison.shares(
        domains.head(40), "domain", "neighbour_overlap", "same neighbours under both models"
    )
    tables.chart(drawn, domains, "agreement")
    if report.usefulness:
        st.subheader("Different, or worse?", anchor=False)
        rows = pl.DataFrame(map(dict, report.usefulness))
        tables.table(rows.rename({"low": "change_low", "high": "change_high"}), "usefulness")

    def text(case_id: str) -> str:
        return context.ledger.case(case_id).details.text or case_id

    moved = [
        (
            *map(text, (own.case_id, own.nearest_before, own.nearest_after)),
            own.neighbour_overlap,
            own.case_id,
        )
        for own in report.moved
    ]
    if moved:
        st.subheader("The cases that moved most", anchor=False)
        columns = ["text", "nearest_before", "nearest_after", "neighbour_overlap", "case_id"]
        tables.table(pl.DataFrame(moved, columns, orient="row"), "moved")
