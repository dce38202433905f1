"""What every page shows while the store has no signals."""

from pathlib import Path
from tempfile import TemporaryDirectory

import streamlit as st

from trackrecord.dashboards import widgets
from trackrecord.dashboards.context import Context


def draw(context: Context) -> None:
    widgets.finding("This store has no signals yet. Give it a table of what your models answered.")
    st.code(
        "case_id,source,answer,confidence,truth\nticket-1,llm,refund,0.95,refund", language=None
    )
    st.markdown(
        "Run `trackrecord import FILE` and `trackrecord calibrate`, or see it filled with `trackrecord demo`."
    )
    if not context.may_write:
        st.info("To drop files here, start the dashboard with `--allow-writes`.")
    files = st.file_uploader(
        "Or drop the files here",
        ["csv", "tsv", "txt", "xlsx", "parquet", "jsonl"],
        accept_multiple_files=True,
        disabled=not context.may_write,
    )
    if not (files and context.may_write):
        return
    with TemporaryDirectory() as folder, st.spinner("Importing and calibrating"):
        paths = [Path(folder, Path(file.name).name) for file in files]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file.getvalue())
        imported = context.ledger.import_tables(*paths)
        if context.ledger.scorecard()["n"].sum():
            context.ledger.calibrate()
    for note in imported.notes:
        widgets.problem(note)
    if imported.signals:
        st.rerun()
