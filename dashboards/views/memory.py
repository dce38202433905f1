"""What does a source know of its past?"""

import streamlit as st

from trackrecord.charts import findings
from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context
from trackrecord.memory.briefing import STRATEGIES

_COLUMNS = "case_id", "answer", "confidence", "correct", "truth", "domain", "text"
_GRADES = {"All": None, "Wrong": False, "Right": True}


def draw(context: Context) -> None:
    left, middle, right = st.columns([2, 2, 3])
    source = left.selectbox(
        "Whose history", sorted(context.filters.get("source") or context.sources)
    )
    correct = _GRADES[middle.radio("Answers", list(_GRADES), horizontal=True)]
    like = right.text_input("Cases like", placeholder="Any text")
    filters = {name: value for name, value in context.filters.items() if name != "source"}
    rows = context.ledger.history(
        source, correct=correct, like=like or None, limit=25 if like else 200, **filters
    )
    widgets.finding(findings.record(context.reports.scorecard, source))
    if like and len(rows) and not rows["found_by"].str.contains("meaning").any():
        st.caption(
            "These were found by their words alone: no embedder is at hand, or the cases are not embedded yet."
        )
    if rows.is_empty() or not (row := widgets.table(rows, "history", _COLUMNS, pick=True)):
        widgets.finding("No answer matches.")
        return
    st.subheader("The briefing for this case", anchor=False)
    widgets.quotation(row["text"] or row["case_id"])
    strategy = st.radio("Strategy", list(STRATEGIES), horizontal=True)
    briefing = context.ledger.loop(source, strategy).briefing(row["case_id"])
    st.code(
        briefing.render() or "It had no graded answers before this case.",
        language=None,
        wrap_lines=True,
    )
    st.subheader("Similar cases", anchor=False)
    similar = context.ledger.loop(source).similar(row["case_id"])
    widgets.finding(
        f"It was right in {similar['correct'].sum()} of the {len(similar)} most similar earlier cases."
    )
    if len(similar):
        widgets.table(similar, "similar", _COLUMNS)
