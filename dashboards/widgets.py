"""Ways to put users' text on a page as text. Streamlit reads most strings as Markdown."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from html import escape

import streamlit as st

from trackrecord.constrainer.explanation import sentence
from trackrecord.dashboards import address
from trackrecord.errors import TrackrecordError

_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 3.2rem 2.5rem 4rem }
[data-testid="stSidebarUserContent"] [data-testid="stVerticalBlock"] { gap: .5rem }
/* The grid's own export would hand formulas to a spreadsheet. */
[data-testid="stElementToolbarButton"]:has([aria-label="Download as CSV"]) { display: none }
.finding, .line, .lag, [role="note"], p[role="alert"], p[role="status"] { margin: 0; overflow-wrap: anywhere }
.finding { font-size: 1.12rem }
.st-key-menu { gap: 0 !important; margin-bottom: .8rem }
.st-key-menu .group { margin: .7rem 0 .1rem; text-transform: uppercase; font-size: .7rem; opacity: .7 }
.st-key-menu [data-testid="stElementContainer"] { margin: 0 }
[data-testid="stSidebarHeader"] { height: 2rem; margin: 0 }
[data-testid="stVegaLiteChart"] svg.marks { max-width: 100%; height: auto }
[data-testid="stRadio"] code { white-space: pre-wrap; overflow-wrap: anywhere; color: inherit; font-size: 1em }
@media (max-width: 640px) { [data-testid="stMainBlockContainer"] { padding: 3.2rem 1rem 4rem } }
button code { color: inherit !important; background: none !important; font-size: 1em !important }
.lag { position: fixed; top: 1.1rem; z-index: 999990; font-size: .85rem }
[role="note"], p[role="alert"], p[role="status"], .quotation { border-left: 4px solid #c98a00; padding: .3rem .8rem }
p[role="alert"] { border-color: #d1491f } p[role="status"] { border-color: #00a07a }
.quotation { border-color: #8a8f98; white-space: pre-wrap; overflow-wrap: anywhere;
  max-height: 18rem; overflow-y: auto }
</style>"""


def style() -> None:
    st.html(_STYLE)


def finding(said: str) -> None:
    st.html(f'<p class="finding">{escape(said)}</p>')


def lines(said: Iterable[str]) -> None:
    if body := "".join(f'<p class="line">{escape(line)}</p>' for line in said):
        st.html(body)


def notes(said: Iterable[str | None]) -> None:
    """Draw the library's notes on what a figure leaves out or assumes."""
    for note in filter(None, said):
        st.html(f'<p role="note">{escape(sentence(note))}</p>')


def problem(message: str) -> None:
    st.html(f'<p role="alert">{escape(message)}</p>')


def later(message: str, is_problem: bool = False) -> None:
    """Keep the result of an action, to be shown at the top of this page until the next one."""
    st.session_state["told"] = st.session_state["page"], message, is_problem, None


def tell(erasures: int) -> None:
    """Draw the result of the last action, until the count of `erasures` grows: it may quote what is gone."""
    page, message, is_problem, then = st.session_state.get("told", (None, "", False, None))
    if page == st.session_state["page"] and then in (None, erasures):
        st.session_state["told"] = page, message, is_problem, erasures
        st.html(f'<p role="{"alert" if is_problem else "status"}">{escape(message)}</p>')
    else:
        st.session_state.pop("told", None)


@contextmanager
def acting() -> Iterator[None]:
    """Catch a refusal in a callback and show it, so that the form stays as it was typed."""
    try:
        yield
    except TrackrecordError as error:
        later(f"{error}.", is_problem=True)


@contextmanager
def showing_refusals() -> Iterator[None]:
    """Catch a refusal while drawing and show it in place, so that the rest of the page is drawn."""
    try:
        yield
    except TrackrecordError as error:
        problem(sentence(str(error)))


def quotation(text: str, span: tuple[int, int] | None = None, reach: int = 1500) -> None:
    """Draw a text in a box that scrolls: all of it, or `span` highlighted with `reach` characters on each side."""
    shown = escape(text)
    if span:
        start, end = span
        before = "…" * (start > reach) + text[max(start - reach, 0) : start]
        after = text[end : end + reach] + "…" * (len(text) > end + reach)
        shown = f"{escape(before)}<mark>{escape(text[start:end])}</mark>{escape(after)}"
    st.html(f'<div class="quotation" tabindex="0">{shown}</div>')


def link(page: str, label: str | None = None) -> None:
    """Draw a link to a page, which takes the filters along."""
    icon = ":material/arrow_forward:" if label else None
    st.page_link(
        st.session_state["links"][page], label=label, icon=icon, query_params=address.lasting()
    )


def focus(key: str) -> None:
    """Put the cursor in the box with this key, once it has been drawn. The key must be safe in a script."""
    script = f"""(function look(tries) {{
        const box = document.querySelector(".st-key-{key} input");
        if (box) box.focus({{preventScroll: true}}); else if (tries) setTimeout(look, 50, tries - 1);
    }})(100)"""
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)


def leave_checkbox() -> None:
    """Take the cursor off a box that was just ticked, as no shortcut works while it is there."""
    script = 'if (document.activeElement.type == "checkbox") document.activeElement.blur()'
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)


def as_label(text: str, longest: int | None = 60) -> str:
    """Wrap text in a code span, so that it stays text in a widget's label, which is always Markdown."""
    cut = text if longest is None or len(text) <= longest else f"{text[:longest]}…"
    return "`{}`".format(" ".join(cut.replace("`", "'").split()) or " ")


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"
