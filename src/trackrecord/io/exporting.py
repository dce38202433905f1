"""A store's records as tables, in memory or in a file."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.errors import Invalid, shown
from trackrecord.io.formulas import for_spreadsheets
from trackrecord.io.tools.hubverse import model_output
from trackrecord.store.history.columns import PUBLIC
from trackrecord.store.history.exports import listed
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.rejections import rejections
from trackrecord.store.store import Store

Kind = Literal["signals", "decisions", "outcomes", "history", "rejections", "hubverse"]
_SUFFIXES = ".parquet", ".csv", ".jsonl"


def export(store: Store, kind: Kind, path: Path, version: int | None) -> int:
    """Write records to a file and return how many. They pass through temporary files, so any size fits in memory."""
    check_destination(path)
    with TemporaryDirectory() as folder:
        files, rows = [], 0
        for number, part in enumerate(_parts(store, kind, store.pin(version))):
            write_table(part.lazy(), file := Path(folder, f"{number}.parquet"))
            files.append(file)
            rows += len(part)
        write_table(pl.scan_parquet(files, glob=False), path)
    return rows


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise Invalid(f"{path} must end in {', '.join(_SUFFIXES)}", "out")
    if not path.parent.is_dir():
        raise Invalid(f"cannot write {path}: {path.parent} is not a folder", "out")


def write_table(rows: pl.LazyFrame, path: Path, for_excel: bool = False) -> None:
    """Write rows as Parquet, CSV or JSON Lines. `for_excel` adds the byte order mark that Excel needs for UTF-8."""
    check_destination(path)
    try:
        # Beside its place, so that a full disk leaves no half file, and spares the one that was there.
        with TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            draft = Path(folder, "draft")
            match path.suffix.lower():
                case ".parquet":
                    rows.sink_parquet(draft)
                case ".csv":
                    for_spreadsheets(in_seconds(rows)).sink_csv(draft, include_bom=for_excel)
                case ".jsonl":
                    in_seconds(rows).sink_ndjson(draft)
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path.resolve())
    except (OSError, pl.exceptions.PolarsError) as error:
        raise Invalid(f"cannot write {path}: {error}", "out") from None


def in_seconds(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.with_columns(pl.selectors.duration().dt.total_microseconds() / 1e6)


def _for_a_hub(store: Store, version: int) -> pl.DataFrame:
    """Return the forecasts in force on the cases that have no truth yet."""
    pending = store.history.frame(
        Selection(version=version, pending=True), ["decision_id"]
    ).drop_nulls()
    records = (
        part.join(pending, "decision_id", "semi")["record"]
        for part in listed(store.log, "decisions", version)
    )
    if (
        rows := model_output(Decision.model_validate_json(own) for part in records for own in part)
    ).is_empty():
        raise Invalid(
            "no case that awaits its truth has a decision on a quantity; run decide first", "kind"
        )
    return rows


def _parts(store: Store, kind: Kind, version: int) -> Iterator[pl.DataFrame]:
    if kind not in get_args(Kind):
        raise Invalid(f"{shown(kind)} is not one of {', '.join(get_args(Kind))}", "kind")
    if kind == "rejections":
        yield rejections(store.log, version)
    elif kind == "hubverse":
        yield _for_a_hub(store, version)
    elif kind == "history":
        for rows in store.history.from_the_log(version):
            yield rows.filter(~pl.col("superseded") | pl.col("counted")).select(list(PUBLIC))
    else:
        yield from listed(store.log, kind, version)
