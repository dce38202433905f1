"""What a visitor has chosen. It is kept apart from the widgets, which Streamlit forgets, and shown in the URL."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

_LASTING = "source", "domain", "schema", "since", "until", "version", "bound"
"""The choices that last from page to page. The others belong to one page."""


def arrive(page: str) -> None:
    """Read the URL on a first visit, and drop the last page's own choices on moving to another."""
    state = st.session_state
    if "address" not in state:
        state["address"] = {name: st.query_params.get_all(name) for name in st.query_params}
    elif state["page"] != page:
        state["address"] = {name: own for name, own in state["address"].items() if name in _LASTING}
    state["page"] = page
    _publish()


def every(name: str) -> list[str]:
    return list(st.session_state["address"].get(name, ()))


def one(name: str) -> str | None:
    return next(iter(every(name)), None)


def keep(**chosen: Any) -> None:
    for name, value in chosen.items():
        values = value if isinstance(value, list | tuple) else [value]
        st.session_state["address"][name] = [str(own) for own in values if own not in (None, "")]
    _publish()


def bound_to(
    name: str, value: Any, spelt: Callable[[Any], Any] = lambda value: value
) -> dict[str, Any]:
    """Return the arguments that make a widget show `value`, and keep what is chosen with it under `name`."""
    key = f"address-{name}"
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
    return {"key": key, "on_change": lambda: keep(**{name: spelt(st.session_state[key])})}


def among(name: str, options: Sequence[str], usual: str | None = None) -> str | None:
    return chosen if (chosen := one(name)) in options else usual


def _publish() -> None:
    wanted = {name: own for name, own in st.session_state["address"].items() if own}
    if wanted != {name: st.query_params.get_all(name) for name in st.query_params}:
        st.query_params.from_dict(wanted)
