"""One case in full: its input, each source's part, its evidence and its story."""

from typing import Any

import polars as pl
import streamlit as st

from trackrecord.charts import comparison
from trackrecord.dashboards import address, tables, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import TrackrecordError
from trackrecord.ledger.dossiers import Dossier, dossier, precedents_of
from trackrecord.signals.signal import CASES

_MOST_CITED = 20


def open_case(row: dict[str, Any]) -> None:
    address.keep(case=row["case_id"], subject=row.get("subject"))


def show_next(case_id: str, subject: str | None) -> None:
    """Open a case with no step in the browser's history."""
    address.keep(case=None, subject=None)
    st.session_state["open"] = case_id, subject


def close_case() -> None:
    address.keep(case=None, subject=None)
    st.session_state.pop("open", None)


def is_open(found: Dossier) -> bool:
    unit = _named() or st.session_state.get("open")
    return unit in ((found.file.id, found.subject), (found.file.id, None))


def _named() -> tuple[str, str | None] | None:
    return (case_id, address.one("subject")) if (case_id := address.one("case")) else None


def opened(context: Context, listed: pl.DataFrame, asked: object) -> Dossier | None:
    """Return the case that the URL names, or else the first listed.

    That one stays open while others arrive, until what was `asked` for changes.
    """
    state = st.session_state
    if state.get("open-for") != asked:
        state["open-for"] = asked
        state.pop("open", None)
    if not (_named() or "open" in state) and len(listed):
        state["open"] = listed.select("case_id", "subject").row(0)
    if not (unit := _named() or state.get("open")):
        return None
    try:
        return dossier(context.ledger.cases, unit[0], unit[1], context.version)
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
        tables.table(found.answers, "answers")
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
        tables.chart(
            comparison.contributions(parts.drop_nulls("contribution"), context.sources),
            parts,
            "attribution",
        )
    else:
        tables.table(parts, "attribution")
    if len(rivals := found.rivals):
        st.subheader("Conflicts", anchor=False)
        tables.table(rivals, "conflicts")
    if decision.prices:
        st.subheader("What each answer is expected to cost", anchor=False)
        rows = [
            (str(price.value), price.probability, price.expected_cost) for price in decision.prices
        ]
        tables.table(
            pl.DataFrame(rows, ["answer", "probability", "expected_cost"], orient="row"), "prices"
        )
    _evidence(context, found)
    if len(precedents := precedents_of(context.ledger.cases, found, context.version)):
        st.subheader("Precedents", anchor=False)
        st.caption(
            "The similar cases whose truth the precedent gave, as it was then. A blank one was erased."
        )
        tables.table(precedents, "precedents")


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
