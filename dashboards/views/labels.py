"""What is true of all cases? The label queue, and the estimates that rest on it."""

from typing import Any

import polars as pl
import streamlit as st

from trackrecord.charts import comparison, findings
from trackrecord.charts.findings import several
from trackrecord.constrainer.explanation import value
from trackrecord.dashboards import address, dossier, widgets
from trackrecord.dashboards.answer_form import AnswerForm, given_name, name_input
from trackrecord.dashboards.context import Context
from trackrecord.errors import Conflict
from trackrecord.ledger.dossiers import Dossier
from trackrecord.ledger.reviewing import Reviewed, label_if_first
from trackrecord.reports.reports import Reports

_KEYS, _MOST_DRAWN = 9, 40
_KEY = "labeller"


def prepare(reports: Reports) -> object:
    return reports.status, reports.estimates, reports.common_answers


def draw(context: Context) -> None:
    with st.container():
        asked, labelled = (
            context.ledger.labels.status(version=context.version)
            .select(pl.sum("asked", "labelled"))
            .row(0)
        )
        status = context.reports.status
        queued = f"{status.audits_waiting:,} audits and {status.escalations_waiting:,} escalations wait for a label. "
        drawn = f"{labelled:,} of the {asked:,} labels that were asked for have come."
        is_looping = status.state != "no_bound"
        widgets.finding(
            queued * is_looping
            + (drawn if asked else "" if is_looping else "No label has been asked for yet.")
        )
        if context.may_write("ask for labels and give them", "reviewer"):
            _queue(context)
    _estimates(context)


def _queue(context: Context) -> None:
    skipped = st.session_state.setdefault("skipped", set())
    pending = context.ledger.labels.pending()
    if domain := context.filters.get("domain"):
        pending = pending.filter(
            pl.col("domain").is_in([domain] if isinstance(domain, str) else domain)
        )
    row = st.container(horizontal=True, vertical_alignment="bottom")
    with row.container(width=260):
        name_input(_KEY)
    row.number_input("Labels to ask for", 1, 100_000, 200, key="to-ask", width=160)
    row.button(
        "Draw more cases" if "asked" in pending["why"] else "Draw cases",
        on_click=_ask,
        args=(context,),
    )
    if skipped and len(pending):
        row.button("Bring back the skipped", on_click=skipped.clear)
    if found := dossier.opened(context, pending.filter(~pl.col("case_id").is_in(list(skipped)))):
        dossier.heading(found)
        _entry(context, found)


def _entry(context: Context, found: Dossier) -> None:
    """Draw the inputs for a label. They offer the store's commonest answers, so as to hide what sources gave here."""
    form = AnswerForm(found.task, "label", found.file.id, found.subject)
    keys = st.container(horizontal=True)
    for number, answer in enumerate(
        sorted(context.reports.common_answers[:_KEYS]) if found.task.is_plain else (), 1
    ):
        pick = {
            "key": f"label-{form.key}-{answer}",
            "on_click": _label,
            "args": (context, found, answer),
        }
        keys.button(widgets.as_label(answer), shortcut=str(number), **pick)  # type: ignore[arg-type]
    keys.button("Skip", shortcut="0", key=f"skip-{form.key}", on_click=_skip, args=(found,))
    with st.form(form.key, border=False):
        for fact in found.task.schema.required:
            form.field(fact)
        st.form_submit_button("Record label", on_click=_label, args=(context, found, form))


def _ask(context: Context) -> None:
    with widgets.acting():
        scope: dict[str, Any] = {name: context.filters.get(name) for name in ("domain", "schema")}
        drawn = context.ledger.labels.ask(st.session_state["to-ask"], **scope)
        widgets.later(
            f"Drew {several(len(drawn), 'case')}. Label them in the order given, and skip as few as you can."
        )


def _label(context: Context, found: Dossier, said: str | AnswerForm) -> None:
    with widgets.acting():
        if found.file.id != address.one("case"):  # Its keys work until the browser has redrawn.
            raise Conflict(f"nothing was recorded for {found.title}, which is no longer open")
        answer = said.answer() if isinstance(said, AnswerForm) else said
        if isinstance(answer, str) and answer not in (known := context.reports.common_answers):
            answer = next((own for own in known if own.casefold() == answer.casefold()), answer)
        given = Reviewed(given_name(_KEY), answer, found.subject)
        dossier.close_case()
        label_if_first(context.ledger.cases, found.file.id, given)
        widgets.later(f"Recorded {value(answer)} for {found.title}.")


def _skip(found: Dossier) -> None:
    st.session_state["skipped"].add(found.file.id)
    dossier.close_case()


def _estimates(context: Context) -> None:
    st.subheader("Estimates", anchor=False)
    estimates = context.reports.estimates
    widgets.finding(findings.estimated(estimates))
    widgets.notes(estimates["note"].drop_nulls().unique())
    rows = (
        estimates.drop("note")
        .drop_nulls("estimate")
        .rename({"low": "estimate_low", "high": "estimate_high"})
    )
    for kind, title in (("source", "accuracy"), ("answer", "true share")):
        if len(own := rows.filter(of=kind).drop("of").rename({"name": kind})):
            drawn = own.head(_MOST_DRAWN).with_columns(n="labels")
            widgets.chart(
                comparison.intervals(
                    drawn,
                    kind,
                    "estimate",
                    f"{title} over all cases, with its 95% interval",
                    context.sources,
                ),
                own,
                f"estimates-{kind}",
            )
