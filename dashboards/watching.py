"""Draws a page again when what it shows has changed."""

from collections.abc import Callable

import streamlit as st

_SECONDS = 3


def watch(name: str, has_changed: Callable[[], bool]) -> None:
    st.session_state[f"watching-{name}"] = False
    _look(name, has_changed)


@st.fragment(run_every=_SECONDS)
def _look(name: str, has_changed: Callable[[], bool]) -> None:
    # The first call is part of drawing the page, which a busy store must not keep restarting.
    if st.session_state[key := f"watching-{name}"] and has_changed():
        st.rerun()
    st.session_state[key] = True
