"""One case in full: its input, each source's part, its evidence and its story."""

from typing import Any

import polars as pl
import streamlit as st

from trackrecord.charts import comparison
from trackrecord.dashboards import address, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import TrackrecordError
from trackrecord.ledger.dossiers import Dossier, dossier, precedents_of
from trackrecord.signals.signal import CASES

_MOST_CITED = 20


def open_case(row: dict[str, Any]) -> None:
    address.keep(case=row["case_id"], subject=row.get("subject"))


def close_case() -> None:
    address.keep(case=None, subject=None)


def opened(context: Context, listed: pl.DataFrame) -> Dossier | None:
    """Return the case that the URL names. If it names none, put the first listed there, so that it stays open."""
    if address.one("case") is None and len(listed):
        open_case(listed.row(0, named=True))
    if (case_id := address.one("case")) is None:
        return None
    try:
        return dossier(context.ledger.cases, case_id, address.one("subject"), context.version)
    except TrackrecordError as error:
        widgets.problem(f"{error}.")
        st.button("Go on", on_click=close_case)
        return None


def heading(found: Dossier) -> None:
    details = found.file.details
    widgets.finding(f"Case {found.title}" + f", in {details.domain}" * bool(details.domain))
    if details.text:
        widgets.quotation(details.text)


def grounds(context: Context, found: Dossier) -> None:
    widgets.lines(found.story())
    if (decision := found.decision) is None:
        st.subheader("The answers, not yet decided", anchor=False)
        widgets.table(found.answers, "answers")
        return
    widgets.notes(
        [
            decision.caveat,
            decision.limit.note if decision.limit else None,
            *(miss.note for miss in decision.misses),
        ]
    )
    st.subheader("Each source's part", anchor=False)
    if (parts := found.parts)["contribution"].count():
        widgets.chart(
            comparison.contributions(parts.drop_nulls("contribution"), context.sources),
            parts,
            "attribution",
        )
    else:
        widgets.table(parts, "attribution")
    if len(rivals := found.rivals):
        st.subheader("Conflicts", anchor=False)
        widgets.table(rivals, "conflicts")
    if decision.prices:
        st.subheader("What each answer is expected to cost", anchor=False)
        rows = [
            (str(price.value), price.probability, price.expected_cost) for price in decision.prices
        ]
        widgets.table(
            pl.DataFrame(rows, ["answer", "probability", "expected_cost"], orient="row"), "prices"
        )
    _evidence(context, found)
    if len(precedents := precedents_of(context.ledger.cases, found, context.version)):
        st.subheader("Precedents", anchor=False)
        st.caption(
            "The similar cases whose truth the precedent gave, the nearest first. A blank one was erased."
        )
        widgets.table(precedents, "precedents")


def _evidence(context: Context, found: Dossier) -> None:
    if cited := [(source, pointer) for source, pointer in found.cited if pointer.store != CASES]:
        st.subheader("Evidence", anchor=False)
    for source, pointer in cited[:_MOST_CITED]:
        st.text(
            f"{source} cites a {pointer.kind} of {pointer.id} in {pointer.store} {pointer.locator or ''}"
        )
        if (evidence := context.ledger.case(found.file.id).evidence(pointer)) is None:
            widgets.problem("It is gone, or in a store that this dashboard was not given.")
        elif evidence.text:
            at = pointer.locator
            span = (int(at["start"]), int(at["end"])) if pointer.kind == "span" else None
            widgets.quotation(evidence.text[: None if span else 100_000], span)
