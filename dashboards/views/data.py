"""From dropped files to downloaded decisions."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import polars as pl
import streamlit as st

from trackrecord.charts.findings import several
from trackrecord.constrainer.policy import Policy
from trackrecord.dashboards import bound, uploads, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import TrackrecordError
from trackrecord.io.importing.importer import Imported
from trackrecord.io.options import ReadOptions
from trackrecord.io.reading import columns_of
from trackrecord.reports.reports import Reports

_MOST_DAYS = 3650.0


class _Trial(NamedTuple):
    """What an import would do, or why it would be refused."""

    asked: object
    columns: list[str]
    result: Imported | str


def prepare(reports: Reports) -> object:
    return (
        reports.calibration
        and reports.calibration.schemas
        and reports.certify(bound.default_bound(reports))
    )


def draw(context: Context) -> None:
    with st.container():
        if context.sources:
            widgets.finding(
                f"The store has the answers of {several(len(context.sources), 'source')}. "
                "More files can be added at any time."
            )
        else:
            widgets.finding(
                "This store has no signals yet. Give it a table of what your models answered."
            )
            st.code(
                "case_id,source,answer,confidence,truth\nticket-1,llm,refund,0.95,refund",
                language=None,
            )
            st.markdown("Or see it filled, with `trackrecord demo`.")
    if not context.may_write("import, calibrate and decide"):
        return
    with st.container():
        _files(context)
    if context.sources:
        _calibration(context)
        _decisions(context)


def _files(context: Context) -> None:
    st.subheader("1. Import", anchor=False)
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
            [f"{table.name}: {table.rows:,} rows, {table.shape}. Read as {roles}.{ignored}"]
        )
        if table.first_rows:
            widgets.table(pl.DataFrame(table.first_rows), f"first-rows-{number}")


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


def _calibration(context: Context) -> None:
    st.subheader("2. Calibrate", anchor=False)
    with st.container():
        if active := context.records.calibration:
            widgets.finding(
                f"Calibration {active.number} is in force. "
                f"It learnt from {active.cases:,} outcomes, at version {active.version:,}."
            )
            widgets.notes(active.notes)
        else:
            widgets.finding(
                "There is no calibration yet, so a decision needs two sources that agree."
            )
    days = _general_policy(context).horizon / timedelta(days=1)
    st.number_input(
        "Days that outcomes take",
        0.0,
        max(days, _MOST_DAYS),
        value=days,
        step=1.0,
        format="%g",
        key=(key := f"horizon-{days}"),
        width=220,
        help="A dated case that is older, and has no outcome, counts as an error under a bound.",
    )
    st.button("Calibrate", on_click=_calibrate, args=(context, key, days))


def _general_policy(context: Context) -> Policy:
    policies = context.ledger.policies.values()
    return next(own for own in policies if own.schema_id is own.domain is None)


def _calibrate(context: Context, key: str, days: float) -> None:
    with widgets.acting(), st.spinner("Calibrating"):
        if (chosen := st.session_state[key]) != days:
            context.ledger.set_policy(_general_policy(context).but(horizon=timedelta(days=chosen)))
        widgets.later(f"Fitted calibration {context.ledger.calibrate().number}.")


def _decisions(context: Context) -> None:
    st.subheader("3. Choose a bound, and decide", anchor=False)
    calibration, max_error = context.records.calibration, None
    with st.container():
        if held := context.records.max_error:
            st.caption(
                f"A bound of {held * 100:g}% is in force. Deciding under another replaces it."
            )
            st.button("Lift the bound", on_click=_lift, args=(context,))
        if (
            calibration
            and calibration.schemas
            and (held or st.checkbox("Accept only what is certified under a bound", True))
        ):
            chosen = bound.slider(context.reports).max_error
            max_error = None if chosen == held else chosen
    st.button("Decide the pending cases", on_click=_decide, args=(context, max_error))
    if "decided" in st.session_state and st.session_state["decided"][1] == context.figures.erasures:
        decided = st.session_state["decided"][0]
        counts = ", ".join(
            f"{count:,} {action or 'undecided'}"
            for action, count in decided["action"].value_counts(sort=True).rows()
        )
        widgets.finding(
            f"Decided {several(len(decided), 'case')}: {counts}."
            if len(decided)
            else "No case is pending."
        )
        if len(decided):
            widgets.table(decided, "decisions")


def _lift(context: Context) -> None:
    with widgets.acting():
        context.ledger.set_bound(None)
        widgets.later("No error bound is in force.")


def _decide(context: Context, max_error: float | None) -> None:
    with widgets.acting(), st.spinner("Deciding"):
        st.session_state["decided"] = (
            context.ledger.decide(max_error=max_error),
            context.figures.erasures,
        )
        st.session_state.pop("told", None)
