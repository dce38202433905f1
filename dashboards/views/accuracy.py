"""How good are the answers: combined and alone, as labels, sentences, quantities and scores?"""

import streamlit as st

from trackrecord.charts import comparison, findings, quantities
from trackrecord.dashboards import address, tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.reports.reports import Reports

_MOST_DRAWN = 40


def prepare(reports: Reports) -> object:
    return (
        *(reports.notes, reports.methods, reports.forecasting, reports.scores, reports.backing),
        reports.scorecard["pending"].sum() and reports.estimates,
    )


def draw(context: Context) -> None:
    reports = context.reports
    if replayed := reports.forecasting:
        widgets.finding(quantities.blending(replayed.methods))
        tables.chart(
            quantities.forecasts_against_truths(replayed.cases), replayed.cases, "forecasts"
        )
        st.caption(
            "Each forecast was made from the truths known by then. On the dashed line it would be exact."
        )
        tables.table(replayed.methods, "forecast-methods")
    if len(methods := reports.methods):
        widgets.finding(f"Does combining pay off? {findings.payoff(methods)}")
        drawn = comparison.intervals(methods, "method", "accuracy", "right, with its 95% interval")
        tables.chart(drawn, methods, "methods")
        st.caption(
            "On the latest resolved cases, with all sources. The best source is chosen in hindsight."
        )
    elif not (replayed or len(reports.scores)):
        widgets.finding(findings.payoff(methods))
    _scores(context)
    widgets.notes(reports.notes)
    if len(backing := reports.backing) > 1:
        st.subheader("Does agreement show a right sentence?", anchor=False)
        widgets.finding(findings.backed(backing))
        tables.chart(comparison.by_backing(backing), backing, "backing")
    if reports.scorecard["pending"].sum() and reports.estimates["labels"].sum():
        _estimates(context)


def _scores(context: Context) -> None:
    if (scores := context.reports.scores).is_empty():
        return
    st.subheader("Scores", anchor=False)
    names = scores["score"].unique(maintain_order=True).to_list()
    chosen = (
        address.choice(st.selectbox, "Score", "score", names, width=320)
        if len(names) > 1
        else names[0]
    )
    widgets.finding(findings.best_score(card := scores.filter(score=chosen)))
    tables.chart(comparison.mean_scores(card, context.sources), card.drop("note"), "scores")
    widgets.notes(card["note"].unique(maintain_order=True).head(4))


def _estimates(context: Context) -> None:
    st.subheader("What is true of all cases, labelled or not?", anchor=False)
    widgets.finding(findings.estimated(estimates := context.reports.estimates))
    rows = estimates.drop("note").drop_nulls("estimate")
    rows = rows.rename({"low": "estimate_low", "high": "estimate_high"})
    for kind, title in (("source", "right"), ("answer", "true share")):
        if len(own := rows.filter(of=kind).drop("of").rename({"name": kind})):
            first, axis = (
                own.head(_MOST_DRAWN).with_columns(n="labels"),
                f"{title} over all cases, with its 95% interval",
            )
            drawn = comparison.intervals(first, kind, "estimate", axis, context.sources)
            tables.chart(drawn, own, f"estimates-{kind}")
    widgets.notes(estimates["note"].drop_nulls().unique(maintain_order=True))
