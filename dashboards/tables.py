"""Tables and charts. Each table has plain headers and a download, and each chart has its table."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
import streamlit as st

from trackrecord.charts.headers import header
from trackrecord.charts.rendering import drawable
from trackrecord.dashboards.downloads import download
from trackrecord.io.exporting import in_seconds
from trackrecord.io.formulas import for_spreadsheets
from trackrecord.reports.listings import Listing

Pick = Callable[[dict[str, Any]], object]
_TALLEST, _MOST_SHOWN, _LONGEST_CELL = 14, 2000, 300
_PIXELS_A_LETTER, _WIDEST = 7.5, 320


def chart(drawn: Any, rows: pl.DataFrame, name: str, columns: Sequence[str] | None = None) -> None:
    """Draw a chart, and below it the rows that it shows as a table."""
    # Charts set their own size. Without this, Streamlit squeezes them to fit a fixed height.
    st.vega_lite_chart(spec=drawable(drawn.properties(autosize="pad")), width="content")
    with st.expander("As a table"):
        table(rows, name, columns)


def table(
    rows: pl.DataFrame | Listing,
    name: str,
    columns: Sequence[str] | None = None,
    pick: Pick | None = None,
) -> None:
    """Draw a table, and a download of all its rows. `pick` is called with the clicked row, as it was drawn."""
    listing = rows if isinstance(rows, Listing) else Listing(rows, len(rows), lambda: rows)
    first = listing.first.head(_MOST_SHOWN)
    wanted = [own for own in columns or first.columns if own in first.columns]
    visible = first.select([own for own in wanted if first[own].count()] or wanted)
    shares = [own.name for own in visible if own.dtype.is_float() and header(own.name).is_share]
    visible = visible.with_columns(
        pl.selectors.string().str.head(_LONGEST_CELL), pl.col(shares) * 100
    )
    st.dataframe(
        visible,
        hide_index=True,
        column_config={own.name: _column(own) for own in visible},
        height=38 + 35 * min(len(first), 6 if pick else _TALLEST),
        placeholder="",
        **_picking(first, name, pick),
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        download(
            "Download CSV",
            lambda: _csv(listing.everything()),
            f"{name}.csv",
            "text/csv",
            type="tertiary",
        )
        if listing.total > len(first):
            st.caption(f"{len(first):,} of {listing.total:,} rows are shown. The download has all.")


def _picking(rows: pl.DataFrame, name: str, pick: Pick | None) -> dict[str, Any]:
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


def _column(cells: pl.Series) -> Any:
    words, help, is_share = header(cells.name)
    if cells.dtype.is_float():
        is_small = bool((cells.abs() < 0.1).all())
        form = "%.1f%%" if is_share else "%.2g" if is_small else "%,.3f"
        return st.column_config.NumberColumn(words, help=help, format=form)
    if cells.dtype.is_integer():
        return st.column_config.NumberColumn(words, help=help, format="%,d")
    if cells.dtype == pl.Datetime:
        return st.column_config.DatetimeColumn(
            words, help=help or "In UTC.", format="YYYY-MM-DD HH:mm"
        )
    if (
        cells.dtype == pl.String
    ):  # The grid would squeeze a short word to fit a long note beside it.
        letters = max(len(words), cells.str.len_chars().quantile(0.95, "higher") or 0)
        width = min(int(24 + _PIXELS_A_LETTER * letters), _WIDEST)
        return st.column_config.TextColumn(words, help=help, width=width)
    return st.column_config.Column(words, help=help)
