"""Shows how dropped files would be read, and imports them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl
import streamlit as st

from trackrecord.dashboards import tables, uploads, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import TrackrecordError, several
from trackrecord.io.importing.importer import Imported
from trackrecord.io.options import ReadOptions
from trackrecord.io.reading import columns_of


class _Trial(NamedTuple):
    """What an import would do, or why it would be refused."""

    asked: object
    columns: list[str]
    result: Imported | str


def draw(context: Context) -> None:
    state = st.session_state
    batch = state.setdefault("batch", 0)
    files = st.file_uploader(
        "Drop tables of answers, truths or feedback, or an evaluation tool's logs",
        accept_multiple_files=True,
        key=f"files-{batch}",
    )
    if not files:
        if imported := state.get("imported"):
            _counts(imported)
        return
    names, options = uploads.names_of(files), uploads.chosen_options(batch)
    asked = [file.file_id for file in files], names, options
    if "trial" not in state or state["trial"].asked != asked:
        with st.spinner("Reading"):
            state["trial"] = _Trial(asked, *_tried(context, files, names, options))
    trial: _Trial = state["trial"]
    with st.container():
        if isinstance(trial.result, str):
            widgets.problem(trial.result)
        else:
            _layouts(trial.result)
            _counts(trial.result)
    with st.expander("Correct how the files are read", key=f"correcting-{batch}"):
        uploads.option_widgets(batch, files, names, trial.columns)
    st.button(
        "Import",
        type="primary",
        disabled=isinstance(trial.result, str),
        on_click=_import,
        args=(context, files, names, options),
    )


def _tried(
    context: Context, files: Sequence[Any], names: Sequence[str], options: dict[str, Any]
) -> tuple[list[str], Imported | str]:
    columns: list[str] = []
    with uploads.saved(files, names) as paths:
        try:
            columns = columns_of(
                paths, ReadOptions.of(**{k: v for k, v in options.items() if k != "skip_invalid"})
            )
            return columns, context.ledger.import_tables(*paths, dry_run=True, **options)
        except TrackrecordError as error:
            return columns, uploads.without_flags(str(error), paths)


def _layouts(imported: Imported) -> None:
    for number, table in enumerate(imported.tables, 1):
        roles = ", ".join(
            role if role == column else f"{role} from {column}"
            for role, column in table.columns.items()
        )
        ignored = f" Ignored: {', '.join(table.ignored)}." * bool(table.ignored)
        widgets.lines(
            [
                f"{table.name}: {several(table.rows, 'row')}, {table.shape}. Read as {roles}.{ignored}"
            ]
        )
        if table.first_rows:
            tables.table(pl.DataFrame(table.first_rows), f"first-rows-{number}")


def _counts(imported: Imported) -> None:
    added = f"{several(imported.signals, 'signal')}, {several(imported.cases, 'case')}"
    added += f" and {several(imported.outcomes, 'outcome')}"
    left = several(imported.repeated_signals, "repeat")
    left += f", {several(imported.abstentions, 'blank answer')}"
    left += f" and {several(imported.rejected, 'invalid cell')}"
    widgets.finding(
        f"{'This would import' if imported.dry_run else 'Imported'} {added}, passing over {left}."
    )
    widgets.notes(
        f"note: {uploads.without_flags(note)}" for note in (*imported.notes, *imported.reasons)
    )


def _import(
    context: Context, files: Sequence[Any], names: Sequence[str], options: dict[str, Any]
) -> None:
    with widgets.acting(), uploads.saved(files, names) as paths:
        st.session_state["imported"] = context.ledger.import_tables(*paths, **options)
        st.session_state["batch"] += 1
        st.session_state.pop("told", None)
        st.session_state["waits"] = True
