"""Ways to put users' text on a page as text. Streamlit reads most strings as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import polars as pl
import streamlit as st

from trackrecord.charts.findings import sentence
from trackrecord.charts.rendering import drawable
from trackrecord.errors import TrackrecordError
from trackrecord.io.exporting import in_seconds
from trackrecord.io.formulas import for_spreadsheets

_PERCENT = (
    "accuracy",
    "confidence",
    "probability",
    "error",
    "share",
    "threshold",
    "calibrated",
    "estimate",
    "plain",
    "difference",
    "precision",
    "recall",
    "coverage",
    "claimed",
    "stated",
    "real",
    "automated",
    "escalated",
)
_TALLEST, _MOST_SHOWN = 14, 2000
_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 3.2rem 2.5rem 4rem }
[data-testid="stSidebarUserContent"] [data-testid="stVerticalBlock"] { gap: .5rem }
/* The grid's own export would hand formulas to a spreadsheet. */
[data-testid="stElementToolbarButton"]:has([aria-label="Download as CSV"]) { display: none }
.finding, .line, .lag, [role="note"], p[role="alert"], p[role="status"] { margin: 0; overflow-wrap: anywhere }
.finding { font-size: 1.12rem }
button code { color: inherit !important; font-size: 1em !important }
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
    st.html("".join(f'<p class="line">{escape(line)}</p>' for line in said))


def notes(said: Iterable[str | None]) -> None:
    """Draw the library's notes on what a figure leaves out or assumes."""
    for note in filter(None, said):
        st.html(f'<p role="note">{escape(sentence(note))}</p>')


def problem(message: str) -> None:
    st.html(f'<p role="alert">{escape(message)}</p>')


def later(message: str, is_problem: bool = False) -> None:
    """Keep the result of an action, to be shown at the top of this page until the next one."""
    st.session_state["told"] = st.session_state["page"], message, is_problem


def tell() -> None:
    page, message, is_problem = st.session_state.get("told", (None, "", False))
    if page == st.session_state["page"]:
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


def quotation(text: str, span: tuple[int, int] | None = None, reach: int = 1500) -> None:
    """Draw a text in a box that scrolls: all of it, or `span` highlighted with `reach` characters on each side."""
    shown = escape(text)
    if span:
        start, end = span
        before = "…" * (start > reach) + text[max(start - reach, 0) : start]
        after = text[end : end + reach] + "…" * (len(text) > end + reach)
        shown = f"{escape(before)}<mark>{escape(text[start:end])}</mark>{escape(after)}"
    st.html(f'<div class="quotation" tabindex="0">{shown}</div>')


def chart(drawn: Any, rows: pl.DataFrame, name: str) -> None:
    """Draw a chart, and below it the rows that it shows as a table."""
    # Charts set their own size. Without this, Streamlit squeezes them to fit a fixed height.
    st.vega_lite_chart(spec=drawable(drawn.properties(autosize="pad")), width="content")
    with st.expander("As a table"):
        table(rows, name)


def table(
    rows: pl.DataFrame,
    name: str,
    columns: Sequence[str] | None = None,
    pick: Callable[[dict[str, Any]], object] | None = None,
) -> None:
    """Draw a table and its download button. `pick` is called with the clicked row, as it was drawn."""
    filled = [column for column in columns or rows.columns if rows[column].count()]
    visible = rows.select(filled or columns or rows.columns).head(_MOST_SHOWN)
    config = {column: _column(column, kind) for column, kind in visible.schema.items()}
    shares = pl.selectors.float() & pl.selectors.contains(*_PERCENT)
    shown = visible.with_columns(pl.selectors.string().str.head(300), shares * 100)
    height = 38 + 35 * min(len(rows), 6 if pick else _TALLEST)
    st.dataframe(
        shown,
        hide_index=True,
        column_config=config,
        height=height,
        placeholder="",
        **_picking(rows, name, pick),
    )
    cut = f" (all {len(rows):,} rows)" * (len(rows) > _MOST_SHOWN)
    st.download_button(
        f"Download CSV{cut}",
        lambda: _csv(rows),
        f"{name}.csv",
        "text/csv",
        key=f"download-{name}",
        on_click="ignore",
        type="tertiary",
    )


def _picking(
    rows: pl.DataFrame, name: str, pick: Callable[[dict[str, Any]], object] | None
) -> dict[str, Any]:
    """Return the arguments that make rows clickable, keyed by the rows so no selection passes to a new one."""
    if pick is None:
        return {}
    key = f"pick-{name}-{rows.with_row_index().hash_rows().sum()}"

    def picked() -> None:
        for place, _ in st.session_state[key].selection.cells:
            pick(rows.row(place, named=True))

    return {"key": key, "on_select": picked, "selection_mode": "single-cell"}


def _csv(rows: pl.DataFrame) -> str:
    return for_spreadsheets(in_seconds(rows.lazy())).collect().write_csv(include_bom=True)


def as_label(text: str) -> str:
    """Wrap text in a code span, so that it stays text in a widget's label, which is always Markdown."""
    return "`{}`".format(" ".join(text[:60].replace("`", "'").split()))


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def _column(name: str, kind: pl.DataType) -> Any:
    label = name.replace("_", " ")
    if kind.is_float():
        is_share = any(word in name for word in _PERCENT)
        return st.column_config.NumberColumn(
            label, format="%.1f%%" if is_share else "%.3g" if name == "cost" else "%.3f"
        )
    return st.column_config.Column(label)
