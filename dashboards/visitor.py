"""Who is visiting. Beyond loopback a visitor logs in with a token, which gives their name and role."""

import streamlit as st

from trackrecord.dashboards import widgets
from trackrecord.errors import Forbidden, Invalid
from trackrecord.ledger.tokens import Tokens
from trackrecord.store.records.tokens import Identity

_READERS = "analyst", "reviewer", "admin"
"""The other roles may not read all that the pages show."""
_SECRET, _IDENTITY, _NAME = "secret", "identity", "person"


def log_in(tokens: Tokens) -> bool:
    """Whether the visitor has a token that is still valid. If not, this draws the form that asks for one."""
    secret = st.session_state.get(_SECRET)
    identity = tokens.identify(secret) if secret else None
    if identity and identity.role in _READERS:
        st.session_state[_IDENTITY] = identity
        return True
    st.header("Log in", anchor=False)
    with st.form("log-in", width=480):
        st.text_input("Token", type="password", key="typed-secret")
        st.form_submit_button("Log in", type="primary", on_click=_keep_secret)
    if secret:
        fault = f"is of the role {identity.role}" if identity else "is unknown, or was revoked"
        widgets.problem(f"That token {fault}. These roles can log in: {', '.join(_READERS)}.")
    return False


def identity() -> Identity | None:
    """Return who is logged in, or None where the dashboard asks for no token."""
    return st.session_state.get(_IDENTITY)


def check_token(tokens: Tokens) -> None:
    """Raise `Forbidden` if the visitor's token was revoked, as Streamlit runs a button's work before `log_in`."""
    if identity() and tokens.identify(st.session_state[_SECRET]) is None:
        raise Forbidden("Your token was revoked")


def _keep_secret() -> None:
    st.session_state[_SECRET] = st.session_state["typed-secret"].strip()


def ask_name() -> None:
    """Ask for the name that goes on the visitor's work, unless their token gives it."""

    def keep() -> None:
        st.session_state[_NAME] = st.session_state["typed-name"].strip()

    if identity():
        return
    if known := name_if_given():
        row = st.container(horizontal=True, vertical_alignment="center")
        row.text(f"You are {known}.")
        row.button("Change", type="tertiary", on_click=st.session_state.pop, args=(_NAME, None))
    else:
        st.text_input("Your name", key="typed-name", on_change=keep, width=260)


def name_if_given() -> str | None:
    return who.name if (who := identity()) else st.session_state.get(_NAME)


def name() -> str:
    if not (given := name_if_given()):
        raise Invalid("Give your name first: it is recorded with your answer")
    return given
