"""What waits for a person?"""

import streamlit as st

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.explanation import value
from trackrecord.constrainer.parts import Review
from trackrecord.dashboards import dossier, widgets
from trackrecord.dashboards.answer_form import AnswerForm, given_name, name_input
from trackrecord.dashboards.context import Context
from trackrecord.ledger.dossiers import Dossier
from trackrecord.ledger.reviewing import Reviewed, review_if_first
from trackrecord.reports.reports import Reports

_COLUMNS = "case_id", "subject", "leading", "probability", "domain", "text"


def prepare(reports: Reports) -> object:
    return reports.automation


def draw(context: Context) -> None:
    queue = context.records.decisions(action="escalate")
    with st.container():
        waiting = max(context.reports.automation["waiting"].item(), len(queue))
        widgets.finding(
            f"Escalated cases with no review or outcome: {waiting:,}."
            if len(queue)
            else "No case waits for a review."
        )
        if len(queue):
            widgets.table(queue, "queue", _COLUMNS, dossier.open_case)
    if not (found := dossier.opened(context, queue)):
        return
    with st.container():
        dossier.heading(found)
        if found.decision and context.may_write("record reviews", "reviewer"):
            _form(context, found, found.decision)
    dossier.grounds(context, found)


def _form(context: Context, found: Dossier, decision: Decision) -> None:
    form, standing = (
        AnswerForm(found.task, "review", found.file.id, found.subject),
        found.file.review(found.subject),
    )
    by_field = found.task.by_field
    with st.container():
        if standing:
            widgets.notes(
                [
                    f"the review of {standing.reviewer} stands: {value(decision.answer or standing.facts)}"
                ]
            )
            st.button("Go to the next case", on_click=dossier.close_case)
    with st.form(form.key, enter_to_submit=False):
        if by_field and decision.accepted:
            st.text(f"Settled: {value(decision.accepted)}")
        for fact in decision.agreement:
            form.field(fact.fact, [own.value for own in fact.candidates], is_optional=by_field)
        left, right = st.columns(2)
        with left:
            name_input(form.key)
        right.text_input("Note", key=f"note-{form.key}")
        st.checkbox(
            "This is also the truth, to grade the sources by", True, key=f"truth-{form.key}"
        )
        if standing:
            st.checkbox("Replace the review that stands", key=_replacing(form, standing))
        st.form_submit_button(
            "Record review", type="primary", on_click=_record, args=(context, found, form, standing)
        )


def _record(context: Context, found: Dossier, form: AnswerForm, standing: Review | None) -> None:
    state = st.session_state
    leading = found.decision.leading_facts if found.decision and not found.task.by_field else None
    with widgets.acting():
        answer, name = form.answer(leading), given_name(form.key)
        given = Reviewed(
            name,
            answer,
            found.subject,
            state[f"note-{form.key}"] or None,
            state[f"truth-{form.key}"],
        )
        replacing = standing if standing and state[_replacing(form, standing)] else None
        review_if_first(context.ledger.cases, found.file.id, given, replacing)
        widgets.later(f"Recorded {value(answer)} for {found.title}.")
        dossier.close_case()


def _replacing(form: AnswerForm, standing: Review) -> str:
    return f"replace-{form.key}-{standing.at}"
