"""Dropped files, and the widgets that say how to read them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import streamlit as st

from trackrecord.io.options import Role
from trackrecord.signals.values.canonical import Answers

_NONE = "(none)"
_CHOICES: dict[str, tuple[str, list[Any]]] = {
    "confidence_scale": ("Confidence scale", [100]),
    "encoding": ("Encoding", ["cp1252", "utf-16", "shift_jis"]),
    "date_order": ("Date order", ["dmy", "mdy"]),
    "decimal": ("Decimal mark", [",", "."]),
    "wide": ("Each other column is a source's", ["answers", "probabilities"]),
    "answers": ("Read answers as", [*get_args(Answers), "exact"]),
    "repeats": ("A source's repeated answers", ["last", "draws"]),
    "replaced": ("Rows that were since replaced", ["keep", "restore"]),
    "task": ("Name of the task", []),
    "sheet": ("Sheet", []),
    "metric": ("Metric", []),
    "harness_filter": ("Harness filter", []),
    "schema_id": ("Schema of the answers", []),
    "timezone": ("Time zone", []),
}
_LABELS = {name: label for name, (label, _) in _CHOICES.items()} | {
    "schema": "Schema of the answers",
    "sources": "Only these are sources",
    "scores": "These columns are scores",
    "score": "These columns are scores",
    "missing": "These mean no value",
    "skip_invalid": "Import the rest if some cells are invalid",
    "source": "Name",
}
_FLAG = re.compile(r"(?:pass )?--(?:map '?(\w+)=(?:COLUMN)?|([a-z-]+))")


def names_of(files: Sequence[Any]) -> list[str]:
    """Return the name typed for each file, or else its stem made unique. It is the source if no column gives one."""
    names: list[str] = []
    for file in files:
        usual = stem = _parts(file.name)[0]
        while usual in names:
            usual = f"{stem} ({len(names) + 1})" if usual == stem else f"{usual}'"
        names.append(st.session_state.get(f"file-{file.file_id}", "").strip() or usual)
    return names


@contextmanager
def saved(files: Sequence[Any], names: Sequence[str]) -> Iterator[list[Path]]:
    """Save the uploads in a temporary folder under `names`, and yield their paths.

    The samples of lm-evaluation-harness keep their file's name, and take their source from their folder's.
    """
    with TemporaryDirectory() as folder:
        paths = []
        for number, (file, name) in enumerate(zip(files, names, strict=True)):
            stem, ending = _parts(file.name)
            safe = re.sub(r"[/\\\x00]|^\.+", "_", name)[:60]
            path = Path(
                folder, str(number), safe, (stem if stem.startswith("samples_") else safe) + ending
            )
            path.parent.mkdir(parents=True)
            path.write_bytes(file.getvalue())
            paths.append(path)
        yield paths


def chosen_options(batch: int) -> dict[str, Any]:
    """Return the arguments of `Ledger.import_tables` that were chosen in `option_widgets`."""
    state = st.session_state
    options = {
        name: state.get(f"read-{batch}-{name}")
        for name in (*_CHOICES, "sources", "scores", "missing", "skip_invalid")
    }
    roles = {role: state.get(f"role-{batch}-{role}") for role in get_args(Role)}
    options["columns"] = {
        role: "" if column == _NONE else column for role, column in roles.items() if column
    }
    return {name: value for name, value in options.items() if value}


def option_widgets(
    batch: int, files: Sequence[Any], names: Sequence[str], columns: Sequence[str]
) -> None:
    for number, (file, name) in enumerate(zip(files, names, strict=True), 1):
        st.text_input(
            f"Name of file {number}, and of its source if it has no such column",
            placeholder=name,
            key=f"file-{file.file_id}",
        )
    st.caption(
        "Choose a column, or type several as `day,home`, or a path into JSON as `output.label`."
    )
    for role, place in zip(get_args(Role), _grid(), strict=False):
        place.selectbox(
            f"Column for {role}",
            [_NONE, *columns],
            None,
            key=f"role-{batch}-{role}",
            placeholder="By its name",
            accept_new_options=True,
        )
    for (name, (label, usual)), place in zip(_CHOICES.items(), _grid(), strict=False):
        place.selectbox(
            label,
            usual,
            None,
            key=f"read-{batch}-{name}",
            placeholder="As usual",
            accept_new_options=True,
        )
    left, middle, right = st.columns(3)
    middle.multiselect(_LABELS["scores"], columns, key=f"read-{batch}-scores")
    left.multiselect(_LABELS["sources"], columns, key=f"read-{batch}-sources")
    right.multiselect(
        _LABELS["missing"],
        ["NA", "nan", "null", ""],
        format_func=lambda word: word or "None of them",
        key=f"read-{batch}-missing",
        accept_new_options=True,
    )
    st.checkbox(_LABELS["skip_invalid"], key=f"read-{batch}-skip_invalid")


def without_flags(message: str, paths: Sequence[Path] = ()) -> str:
    """Reword a message of the library to name this page's widgets in place of the command's flags."""

    def widget(found: re.Match[str]) -> str:
        label = f"Column for {found[1]}" if found[1] else _LABELS.get(found[2].replace("-", "_"))
        return f"{'set ' * found[0].startswith('pass')}“{label}” " if label else found[0]

    message = message.replace(
        "run `trackrecord precedents on`, and calibrate again", "press “Turn precedents on”"
    )
    for path in paths:
        message = message.replace(str(path), path.name)
    return re.sub(r"” +(?=[ ,.;]|$)", "”", _FLAG.sub(widget, message))


def _parts(name: str) -> tuple[str, str]:
    stem, ending = re.fullmatch(
        r"(?s)(.*?)((?:\.\w+)?(?:\.(?:gz|bz2|xz|zst))?)", Path(name).name
    ).groups()  # type: ignore[union-attr]
    return stem or "file", ending


def _grid() -> Iterator[Any]:
    while True:
        yield from st.columns(4)
