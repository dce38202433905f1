"""What does a source know of its past?"""

from typing import Any

import polars as pl
import streamlit as st

from trackrecord.charts import comparison, findings
from trackrecord.dashboards import address, tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import several
from trackrecord.memory.briefings.briefing import STRATEGIES
from trackrecord.reports.listings import Listing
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
_MOST_SIMILAR, _MOST_DOMAINS = 25, 20


def prepare(reports: Reports) -> object:
    return reports.scorecard, reports.specialisation


def draw(context: Context) -> None:
    names = sorted(context.filters.get("source") or context.sources)
    with st.container():
        _record(context, source := address.among("of", names))
    left, middle, right = st.columns([2, 2, 3])
    address.choice(left.selectbox, "Whose history", "of", names)
    correct = _GRADES[
        address.choice(middle.radio, "Answers", "answers", list(_GRADES), horizontal=True)
    ]
    like, query = (address.one(name) or "" for name in ("like", "query"))
    right.text_input("Cases like", placeholder="Any text", **address.bound_to("like", like))
    example = "decisions WHERE Confidence > 0.9 AND ObjectiveSuccess = false ORDER BY At DESC"
    st.text_input("Query", placeholder=example, **address.bound_to("query", query))
    with st.container():
        if query.strip():
            listed = _queried(context, query)
        else:
            listed = (
                _similar(context, source, correct, like)
                if like
                else context.records.answers(source, correct)
            )
        if listed.total:
            st.caption("Click a row for the briefing that its source gets on that case.")
            tables.table(
                listed,
                "history",
                _COLUMNS,
                lambda row: address.keep(case=row["case_id"], of=row["source"]),
            )
        else:
            widgets.lines(["No answer matches."])
    if case_id := address.one("case"):
        _briefing(context, case_id, address.one("of") or source)


def _record(context: Context, source: str) -> None:
    widgets.finding(findings.record(context.reports.scorecard, source))
    cells = context.reports.specialisation.filter(source=source).drop("weight")
    if len(cells):
        largest = cells.with_columns(pl.col("domain").fill_null("(none)")).top_k(
            _MOST_DOMAINS, by="n"
        )
        drawn = comparison.intervals(
            largest.sort("accuracy", descending=True), "domain", "accuracy", "right, by domain"
        )
        tables.chart(drawn, cells, "record")


def _queried(context: Context, query: str) -> Listing:
    listed = context.records.query(query)
    widgets.lines([f"{several(listed.total, 'row')}. A query ignores the filters."])
    return listed


def _similar(context: Context, source: str, correct: bool | None, like: str) -> Listing:
    filters: dict[str, Any] = context.filters | {"source": source, "version": context.version}
    rows = context.ledger.history(correct=correct, like=like, limit=_MOST_SIMILAR, **filters)
    by_words = len(rows) and not rows["found_by"].str.contains("meaning").any()
    how = " They were found by their words alone, as the cases are not embedded." * bool(by_words)
    st.caption(f"The {several(len(rows), 'most similar case')}.{how}")
    return Listing(rows, len(rows), lambda: rows)


def _briefing(context: Context, case_id: str, source: str) -> None:
    st.subheader("The briefing", anchor=False)
    widgets.finding(f"What {source} gets today on the case {case_id}:")
    if text := context.ledger.case(case_id).details.text:
        widgets.quotation(text)
    loop = context.ledger.loop(
        source, address.choice(st.radio, "Strategy", "strategy", list(STRATEGIES), horizontal=True)
    )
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
        tables.table(similar, "similar", [name for name in _COLUMNS if name in similar.columns])
