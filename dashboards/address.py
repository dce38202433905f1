"""What a visitor has chosen. The URL alone holds it, so a link, a reload and Back all show the same."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

_LASTING = "source", "domain", "schema", "since", "until", "version", "bound"
"""The choices that last from page to page. The others belong to one page."""


def every(name: str) -> list[str]:
    return st.query_params.get_all(name)


def one(name: str) -> str | None:
    return next(iter(every(name)), None)


def lasting() -> dict[str, list[str]]:
    return {name: every(name) for name in _LASTING if every(name)}


def keep(**chosen: Any) -> None:
    """Change some choices, as one step of the browser's history. None unsets one."""
    wanted = dict(held := {name: every(name) for name in st.query_params})
    for name, value in chosen.items():
        values = value if isinstance(value, list | tuple) else [value]
        wanted[name] = [str(own) for own in values if own not in (None, "")]
    if (wanted := {name: own for name, own in wanted.items() if own}) != held:
        st.query_params.from_dict(wanted)


def bound_to(
    name: str, value: Any, spelt: Callable[[Any], Any] = lambda value: value, **also: None
) -> dict[str, Any]:
    """Return the arguments that make a widget show `value`, and keep what is chosen with it under `name`.

    A change unsets the choices named in `also`.
    """
    key = f"address-{name}"
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
    return {"key": key, "on_change": lambda: keep(**{name: spelt(st.session_state[key])}, **also)}


def among(name: str, options: Sequence[str]) -> str:
    """Return the option that the URL names, or else the first."""
    return chosen if (chosen := one(name)) in options and chosen else options[0]


def choice(
    widget: Callable[..., Any], label: str, name: str, options: Sequence[str], **more: Any
) -> str:
    """Draw a radio or a select box whose choice lives in the URL."""
    return str(widget(label, options, **more, **bound_to(name, among(name, options))))
