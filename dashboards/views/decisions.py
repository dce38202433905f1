"""Why this decision?"""

import polars as pl
import streamlit as st

from trackrecord.charts import comparison
from trackrecord.constrainer.decision import Decision
from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context
from trackrecord.ledger.case import Case
from trackrecord.record import to_json
from trackrecord.signals.signal import CASES

_MOST_REJECTIONS = 500


def draw(context: Context) -> None:
    search = st.text_input("Search by case id or text", width=640)
    found = context.reports.decisions(search)
    if found.is_empty():
        widgets.finding(
            "No decided case matches."
            if search
            else "No case has been decided yet. Run trackrecord decide."
        )
    elif row := widgets.table(
        found,
        "decisions",
        ["case_id", "action", "leading", "probability", "truth", "domain", "text"],
        pick=True,
    ):
        case = context.ledger.case(row["case_id"])
        decision = [d for d in case.decisions if d.id == row["decision_id"]][-1]
        dossier(context, case, decision)
        _aftermath(case, row)
    st.subheader("Rejected signals", anchor=False)
    rejections = context.ledger.rejections(version=context.filters.get("version"))
    widgets.finding(
        f"The gate has refused {len(rejections):,}."
        if len(rejections)
        else "The gate has refused nothing."
    )
    if len(rejections):
        widgets.table(rejections.tail(_MOST_REJECTIONS).reverse(), "rejections")


def dossier(context: Context, case: Case, decision: Decision) -> None:
    """The input, each source's part, and the evidence."""
    said = "" if decision.answer is None else f" {to_json(decision.answer)}"
    widgets.finding(f"{case.id}: {decision.action}{said}, because {decision.reason}.")
    if text := case.details.text:
        widgets.quotation(text)
    parts = pl.DataFrame(
        [
            (
                p.source,
                to_json(p.answer),
                p.confidence,
                p.calibrated,
                p.contribution,
                p.agreed,
                p.excluded,
            )
            for p in decision.attribution
        ],
        {
            "source": pl.String,
            "answer": pl.String,
            **dict.fromkeys(("confidence", "calibrated", "contribution"), pl.Float64),
            "agreed": pl.Boolean,
            "left_out": pl.String,
        },
        orient="row",
    )
    if parts["contribution"].count():
        widgets.chart(comparison.contributions(parts.drop_nulls("contribution"), context.sources))
    widgets.table(parts, "attribution")
    if decision.conflicts:
        st.subheader("Conflicts", anchor=False)
        rivals = [
            (f.fact, to_json(c.value), ", ".join(c.sources), c.probability)
            for f in decision.conflicts
            for c in f.candidates
        ]
        widgets.table(
            pl.DataFrame(rivals, ["fact", "value", "sources", "probability"], orient="row"),
            "conflicts",
        )
    _evidence(case, decision)
    _precedents(context, case, decision)


def _evidence(case: Case, decision: Decision) -> None:
    used = {part.signal_id for part in decision.attribution}
    cited = [
        (signal.source, pointer)
        for signal in case.signals
        if signal.id in used
        for pointer in signal.evidence
        if pointer.store != CASES
    ]
    if cited:
        st.subheader("Evidence", anchor=False)
    for source, pointer in cited[:20]:
        st.text(
            f"{source} cites a {pointer.kind} of {pointer.id} in {pointer.store} {pointer.locator or ''}"
        )
        found = case.evidence(pointer)
        if found is None:
            widgets.problem("It is gone, or in a store that this dashboard was not given.")
        elif found.text:
            at = pointer.locator
            widgets.quotation(
                found.text, (int(at["start"]), int(at["end"])) if pointer.kind == "span" else None
            )


def _precedents(context: Context, case: Case, decision: Decision) -> None:
    used = {part.signal_id for part in decision.attribution}
    own = (signal for signal in case.signals if signal.id in used)
    if cited := [p.id for signal in own for p in signal.evidence if p.store == CASES]:
        st.subheader("Precedents", anchor=False)
        st.text(f"The precedent is the truth of {len(cited)} similar cases. The nearest:")
        for case_id in cited[:3]:
            text = context.ledger.case(case_id).details.text
            widgets.quotation(f"{case_id}: {text[:300]}" if text else case_id)


def _aftermath(case: Case, row: dict[str, object]) -> None:
    st.subheader("Outcome and replay", anchor=False)
    if row["outcome"] is None:
        widgets.finding("The outcome is pending.")
    else:
        grade = {
            True: " The leading answer was right.",
            False: " The leading answer was wrong.",
        }.get(row["decision_correct"], "")  # type: ignore[call-overload]
        said = [o.describe() for o in case.outcomes if o.subject == row["subject"] and not o.truth]
        if row["outcome"] == "truth":
            widgets.finding(f"The truth was {row['truth']}.{grade}")
        else:
            widgets.finding(f"Feedback: {'; '.join(said)}.{grade}")
    for difference in (differences := case.verify()):
        widgets.problem(difference)
    if not differences:
        widgets.finding("Replayed from the log just now, the decision comes out the same.")
