"""What does a source know of its past?"""

from typing import Any

import polars as pl
import streamlit as st

from trackrecord.charts import findings
from trackrecord.dashboards import address, widgets
from trackrecord.dashboards.context import Context
from trackrecord.memory.briefings.briefing import STRATEGIES
from trackrecord.reports.reports import Reports

_COLUMNS = (
    "case_id",
    "subject",
    "source",
    "answer",
    "confidence",
    "correct",
    "truth",
    "domain",
    "text",
)
_GRADES = {"All": None, "Wrong": False, "Right": True}
_MOST_ROWS = 2000


def prepare(reports: Reports) -> object:
    return reports.scorecard


def draw(context: Context) -> None:
    query = address.one("query") or ""
    example = "decisions WHERE Confidence > 0.9 AND ObjectiveSuccess = false ORDER BY At DESC"
    st.text_input("Query", placeholder=example, **address.bound_to("query", query))
    if query.strip():
        rows = context.ledger.query(query, limit=_MOST_ROWS, version=context.version)
        cut = ", which is the most that is shown" * (len(rows) == _MOST_ROWS)
        widgets.finding(f"{findings.several(len(rows), 'row')}{cut}. A query ignores the filters.")
    else:
        rows = _browsed(context)
    if len(rows):
        st.caption("Click a row for the briefing that its source gets on that case.")
        widgets.table(
            rows,
            "history",
            _COLUMNS if query.strip() else [name for name in _COLUMNS if name != "source"],
            lambda row: address.keep(case=row["case_id"], of=row["source"]),
        )
    if (case_id := address.one("case")) and (source := address.one("of")):
        _briefing(context, case_id, source)


def _browsed(context: Context) -> pl.DataFrame:
    left, middle, right = st.columns([2, 2, 3])
    names = sorted(context.filters.get("source") or context.sources)
    source = left.selectbox(
        "Whose history", names, **address.bound_to("of", address.among("of", names, names[0]))
    )
    correct = _GRADES[middle.radio("Answers", list(_GRADES), horizontal=True)]
    like = right.text_input("Cases like", placeholder="Any text")
    filters: dict[str, Any] = context.filters | {"source": source, "version": context.version}
    rows = context.ledger.history(
        correct=correct, like=like or None, limit=25 if like else 200, **filters
    )
    widgets.finding(
        findings.record(context.reports.scorecard, source) + " No answer matches." * rows.is_empty()
    )
    if like and len(rows) and not rows["found_by"].str.contains("meaning").any():
        st.caption(
            "These were found by their words alone: no embedder is at hand, or the cases are not embedded yet."
        )
    return rows


def _briefing(context: Context, case_id: str, source: str) -> None:
    st.subheader("The briefing", anchor=False)
    widgets.finding(f"What {source} gets today on the case {case_id}:")
    if text := context.ledger.case(case_id).details.text:
        widgets.quotation(text)
    loop = context.ledger.loop(source, st.radio("Strategy", list(STRATEGIES), horizontal=True))
    st.code(
        loop.preview(case_id).render() or "It has nothing to be told of earlier cases.",
        language=None,
        wrap_lines=True,
    )
    if len(similar := loop.similar(case_id)):
        st.subheader("Similar cases", anchor=False)
        widgets.finding(
            f"It was right in {similar['correct'].sum()} of the {len(similar)} most similar earlier cases."
        )
        widgets.table(similar, "similar", [name for name in _COLUMNS if name in similar.columns])
