"""What waits for a person?"""

import json

import streamlit as st

from trackrecord.constrainer.decision import Decision
from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context
from trackrecord.dashboards.views.decisions import dossier
from trackrecord.errors import Invalid
from trackrecord.ledger.case import Case
from trackrecord.record import to_json
from trackrecord.signals.signal import PLAIN


def draw(context: Context) -> None:
    if done := st.session_state.pop("reviewed", None):
        widgets.finding(done)
    queue = context.reports.decisions(action="escalate")
    waiting = context.reports.automation["waiting"].item()
    widgets.finding(
        f"Escalated cases with no review or outcome: {waiting:,}."
        if waiting
        else "No case waits for a review."
    )
    if queue.is_empty() or not (
        row := widgets.table(
            queue, "queue", ["case_id", "leading", "probability", "domain", "text"], pick=True
        )
    ):
        return
    case = context.ledger.case(row["case_id"])
    decision = [d for d in case.decisions if d.id == row["decision_id"]][-1]
    form = st.container()
    dossier(context, case, decision)
    with form:
        if context.may_write:
            _form(case, decision)
        else:
            st.info("To record reviews, start the dashboard with `--allow-writes`.")


def _form(case: Case, decision: Decision) -> None:
    proposed = [p.answer for p in decision.attribution if p.schema_id == decision.schema_id]
    options = {
        to_json(answer): answer for answer in [decision.leading, *proposed] if answer is not None
    }
    with st.form(f"review-{decision.id}"):
        left, middle, right = st.columns(3)
        chosen = left.selectbox("Answer", list(options))
        other = middle.text_input(
            "Or another answer", placeholder="" if decision.schema_id == PLAIN else "as JSON"
        )
        reviewer = right.text_input("Your name", st.session_state.get("reviewer", ""))
        note = st.text_input("Note")
        as_truth = st.checkbox("This is also the truth, to grade the sources by")
        if not st.form_submit_button("Record review", type="primary"):
            return
    if not reviewer.strip():
        widgets.problem("Give your name: it is recorded with the review.")
        return
    answer = (
        _typed(other.strip(), decision.schema_id) if other.strip() else options.get(chosen or "")
    )
    case.review(
        reviewer.strip(), answer, subject=decision.subject, note=note or None, as_truth=as_truth
    )
    st.session_state.update(
        reviewer=reviewer, reviewed=f"Recorded {to_json(answer)} for {case.id}."
    )
    st.rerun()


def _typed(text: str, schema_id: str) -> object:
    try:
        return text if schema_id == PLAIN else json.loads(text)
    except ValueError as error:
        raise Invalid(f"an answer under {schema_id} is written as JSON: {error}") from None
