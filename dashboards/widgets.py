"""Ways to put users' text on a page as text. Streamlit reads most strings as Markdown."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import polars as pl
import streamlit as st

from trackrecord.charts.findings import sentence
from trackrecord.charts.rendering import drawable
from trackrecord.tables.exporting import for_spreadsheets, in_seconds

_PERCENT = ("accuracy", "confidence", "probability", "error", "share", "threshold", "calibrated")
_TALLEST = 14


def finding(sentence: str) -> None:
    st.html(f'<p class="finding" style="font-size:1.12rem;margin:0">{escape(sentence)}</p>')


def notes(said: Iterable[str | None]) -> None:
    """What the library says that a figure leaves out or assumes."""
    style = "border-left:4px solid #c98a00;padding:.2rem .8rem;margin:0"
    for note in filter(None, said):
        st.html(f'<p role="note" style="{style}">{escape(sentence(note))}</p>')


def problem(message: str) -> None:
    st.html(
        f'<p role="alert" style="border-left:4px solid #d1491f;padding:.4rem .8rem">{escape(message)}</p>'
    )


def quotation(text: str, span: tuple[int, int] | None = None, reach: int = 1500) -> None:
    """With `span`, that part is highlighted, and the text is cut to `reach` around it."""
    start, end = span or (0, 0)
    mark = f"<mark>{escape(text[start:end][:reach])}</mark>" if span else ""
    before = "…" * (start > reach) + text[max(start - reach, 0) : start]
    after = text[end : end + reach] + "…" * (len(text) > end + reach)
    style = "white-space:pre-wrap;overflow-wrap:anywhere;border-left:3px solid #8a8f98;padding:.2rem .8rem"
    st.html(f'<div style="{style}">{escape(before)}{mark}{escape(after)}</div>')


def chart(drawn: Any) -> None:
    # Charts set their own size. Without this, Streamlit squeezes them to fit a fixed height.
    st.vega_lite_chart(spec=drawable(drawn.properties(autosize="pad")), width="content")


def table(
    rows: pl.DataFrame, name: str, columns: Sequence[str] | None = None, pick: bool = False
) -> dict[str, Any] | None:
    """A table with its download. With `pick`, gives the row that is selected, or else the first."""
    visible = rows.select(columns or rows.columns)
    config = {column: _column(column, kind) for column, kind in visible.schema.items()}
    shares = pl.selectors.float() & pl.selectors.contains(*_PERCENT)
    shown = visible.with_columns(pl.selectors.string().str.head(300), shares * 100)
    options: dict[str, Any] = {"on_select": "rerun", "selection_mode": "single-row"} if pick else {}
    height = 38 + 35 * min(len(rows), 7 if pick else _TALLEST)
    event: Any = st.dataframe(
        shown, hide_index=True, column_config=config, height=height, placeholder="", **options
    )
    # The grid's own export would hand formulas to a spreadsheet.
    st.html(
        '<style>[data-testid="stElementToolbarButton"]:has([aria-label="Download as CSV"]){display:none}</style>'
    )
    csv = for_spreadsheets(in_seconds(rows.lazy())).collect().write_csv(include_bom=True)
    st.download_button(
        "Download CSV",
        csv,
        f"{name}.csv",
        "text/csv",
        key=f"download-{name}",
        on_click="ignore",
        type="tertiary",
    )
    if not pick or rows.is_empty():
        return None
    return rows.row(next((i for i in event.selection.rows if i < len(rows)), 0), named=True)


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def _column(name: str, kind: pl.DataType) -> Any:
    label = name.replace("_", " ")
    if kind.is_float():
        is_share = any(word in name for word in _PERCENT)
        return st.column_config.NumberColumn(label, format="%.1f%%" if is_share else "%.3f")
    return st.column_config.Column(label)
