"""Prints for people or as JSON. Users' text is never read as markup or as terminal codes."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from trackrecord.errors import amount

if TYPE_CHECKING:
    import polars as pl

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOST_ROWS, _WIDEST_CELL = 200, 70
_PERCENT = {
    "accuracy",
    "accuracy_a",
    "accuracy_b",
    "mean_confidence",
    "confidence",
    "probability",
    "error",
    "error_before",
    "error_since",
    "max_error",
    "threshold",
    "held_out_accuracy",
    "share",
    "estimate",
    "plain",
    "automated",
    "audited",
    "agreement",
    "precision",
    "recall",
    "missed",
    "coverage",
    "stated_coverage",
}
_AMOUNTS = {
    "mean",
    "median",
    "mean_a",
    "mean_b",
    "mean_before",
    "mean_since",
    "score",
    "score_a",
    "score_b",
    *("bias", "mae", "rmse", "wis", "width", "off_by"),
}


def say(text: str = "", err: bool = False) -> None:
    print(_inert(text), file=sys.stderr if err else sys.stdout, flush=True)


def noted(note: str) -> str:
    return f"Note: {note}."


def emit(value: Any) -> None:
    """Print a value as JSON. Frames become lists of rows, times ISO 8601, and durations seconds."""
    from pydantic_core import to_json

    encoded = to_json(
        value,
        indent=2,
        inf_nan_mode="null",
        timedelta_mode="float",
        fallback=lambda frame: frame.to_dicts(),
    )
    print(encoded.decode())


def tell(value: Any, as_json: bool, text: str) -> None:
    emit(value) if as_json else say(text)


def show(
    frame: "pl.DataFrame",
    as_json: bool,
    columns: Sequence[str] | None = None,
    empty: str = "Nothing found.",
) -> None:
    """Print a frame as JSON, or as a table of `columns`, each with its interval beside it."""
    if as_json:
        emit(frame)
        return
    if frame.is_empty():
        say(empty)
        return
    names = [name for name in columns or frame.columns if name in frame.columns]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in names:
        numeric = frame[name].dtype.is_numeric()
        table.add_column(
            Text(_inert(name if name.startswith("→") else name.replace("_", " "))),
            justify="right" if numeric else "left",
            no_wrap=numeric,
            overflow="fold",
        )
    for row in frame.head(_MOST_ROWS).iter_rows(named=True):
        table.add_row(*(Text(_cell(name, row)) for name in names))
    Console(width=None if sys.stdout.isatty() else 250).print(table)
    if len(frame) > _MOST_ROWS:
        say(f"{len(frame) - _MOST_ROWS:,} more rows; --json prints them all.")


@contextmanager
def progress() -> Iterator[Any]:
    """A callback that draws a bar on a terminal, and elsewhere names each stage once."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task, stages = bar.add_task(""), set()

    def advance(doing: str, done: int, total: int) -> None:
        if console.is_terminal:
            bar.update(task, description=doing, completed=done, total=total)
            bar.start()
        elif doing not in stages:
            stages.add(doing)
            say(f"{doing}...", err=True)

    try:
        yield advance
    finally:
        if console.is_terminal:
            bar.stop()


def _cell(name: str, row: Mapping[str, Any]) -> str:
    value, ends = row[name], [row.get(f"{name}_{end}") for end in ("low", "high")]
    points = [end * 100 for end in ends if end is not None]
    if value is None and name in _PERCENT and points:
        return "({:.1f}–{:.1f})".format(*points)
    if value is None or (name == "lead" and not any([value, *points])):
        return "-"
    if (name in _AMOUNTS and not isinstance(value, str)) or (
        name == "difference" and "mean_a" in row
    ):
        return amount(value) + (
            " ({} to {})".format(*(amount(end or 0) for end in ends)) if points else ""
        )
    if name in ("lead", "accuracy_lost", "difference"):
        return f"{value * 100:+.1f}" + (" ({:+.1f} to {:+.1f})".format(*points) if points else "")
    if name in _PERCENT:
        return f"{value:.1%}" + (" ({:.1f}–{:.1f})".format(*points) if points else "")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
    text = (
        value.strftime("%Y-%m-%d %H:%M")
        if hasattr(value, "strftime")
        else _inert(" ".join(str(value).split()))
    )
    return text if len(text) <= _WIDEST_CELL or name == "reason" else f"{text[: _WIDEST_CELL - 1]}…"


def _inert(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
