"""The store and the filters that every page works with. The filters live in the URL."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import streamlit as st

from trackrecord.analysis.reports import Reports
from trackrecord.ledger.ledger import Ledger
from trackrecord.ledger.opening import open_ledger

_WATCH_SECONDS = 10


@dataclass(frozen=True)
class Context:
    ledger: Ledger
    reports: Reports
    filters: dict[str, Any]
    sources: list[str]
    """All of the store's, in the order that fixes their colours."""
    may_write: bool
    version: int


def sidebar(store: str, may_write: bool) -> Context:
    ledger = _ledger(store, may_write)
    head = ledger.version
    st.session_state["watched"] = None
    choices = _reports(store, head, (), ledger).choices
    with st.sidebar:
        filters: dict[str, Any] = {
            name: _several(name, choices[name]) for name in ("source", "domain")
        }
        _restore(
            "schema",
            next((s for s in choices["schema"] if s == st.query_params.get("schema")), None),
        )
        filters["schema"] = st.selectbox(
            "Schema", choices["schema"], None, key="schema", placeholder="All"
        )
        since, until = _day("since", "From"), _day("until", "To")
        asked = st.query_params.get("version", "")
        _restore(
            "version", min(int(asked), head) if asked.isdecimal() and len(asked) < 10 else None
        )
        filters["version"] = st.number_input(
            "Store version", 0, None, None, key="version", placeholder=f"Newest ({head:,})"
        )
        _watch(ledger, head, filters["version"] is None)
        st.caption("Writing is allowed." if may_write else "Read-only.")
    _publish(filters | {"since": since, "until": until})
    filters["since"] = since and datetime.combine(since, time(), UTC)
    filters["until"] = until and datetime.combine(until, time(), UTC) + timedelta(days=1)
    filters = {name: value for name, value in filters.items() if value not in (None, ())}
    version = filters.get("version", head)
    return Context(
        ledger,
        _reports(store, version, tuple(filters.items()), ledger),
        filters,
        choices["source"],
        may_write,
        version,
    )


@st.cache_resource(show_spinner=False)
def _ledger(store: str, may_write: bool) -> Ledger:
    return open_ledger(store, create=False, mlflow=may_write)


@st.cache_resource(max_entries=4, show_spinner=False)
def _reports(
    store: str, version: int, filters: tuple[tuple[str, Any], ...], _ledger: Ledger
) -> Reports:
    return _ledger.reports(**dict(filters))


@st.fragment(run_every=_WATCH_SECONDS)
def _watch(ledger: Ledger, drawn: int, following: bool) -> None:
    """Draw the page again when the store has moved on."""
    # The first call is part of drawing the page, which a busy store must not keep restarting.
    if following and st.session_state.get("watched") == drawn and ledger.version != drawn:
        st.rerun()
    st.session_state["watched"] = drawn


def _several(name: str, options: Sequence[str]) -> tuple[str, ...]:
    _restore(name, [value for value in st.query_params.get_all(name) if value in options])
    return tuple(st.multiselect(name.capitalize(), sorted(options), key=name, placeholder="All"))


def _day(name: str, label: str) -> date | None:
    with suppress(ValueError):
        _restore(name, date.fromisoformat(st.query_params.get(name, "")))
    return st.date_input(
        label, None, date(1970, 1, 1), date(2200, 1, 1), key=name, format="YYYY-MM-DD"
    )


def _restore(name: str, from_url: Any) -> None:
    """A widget starts from the URL. Storing its value again carries it over a change of page."""
    st.session_state[name] = st.session_state.get(name, from_url)


def _publish(filters: dict[str, Any]) -> None:
    for name, value in filters.items():
        words = [str(v) for v in (value if isinstance(value, tuple) else [value]) if v is not None]
        if words != st.query_params.get_all(name):
            st.query_params[name] = words
