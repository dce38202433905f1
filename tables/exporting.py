"""A store's records as tables, in memory or in a file."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.record import to_json
from trackrecord.signals.signal import PLAIN
from trackrecord.store.derived_table import key_spans
from trackrecord.store.history_rows import PUBLIC, display
from trackrecord.store.rows import Row
from trackrecord.store.store import Workspace

Kind = Literal["signals", "decisions", "outcomes", "history", "rejections"]
_ROWS_AT_ONCE = 500_000
_SUFFIXES = ".parquet", ".csv", ".jsonl"


def export(workspace: Workspace, kind: Kind, path: Path, version: int | None) -> int:
    """Returns the number of rows. They pass through temporary files, so any size fits in memory."""
    check_destination(path)
    with TemporaryDirectory() as folder:
        files, rows = [], 0
        for number, part in enumerate(_parts(workspace, kind, workspace.log.pin(version))):
            part.write_parquet(file := Path(folder, f"{number}.parquet"))
            files.append(file)
            rows += len(part)
        write_table(pl.scan_parquet(files, glob=False), path)
    return rows


def rejections(workspace: Workspace, version: int) -> pl.DataFrame:
    rows = workspace.log.frame(version, ["rejection"]).drop_nulls("id").sort("seq", "pos")
    case_id = pl.when(~pl.col("key").str.starts_with("entity/")).then("key")
    return rows.select(
        case_id.alias("case_id"),
        "source",
        field=pl.coalesce(pl.col("facts").str.json_path_match("$.field"), "status"),
        reason="text",
        offered="body",
        at="recorded_at",
        version="seq",
    )


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise Invalid(f"{path} must end in {', '.join(_SUFFIXES)}", "out")
    if not path.parent.is_dir():
        raise Invalid(f"cannot write {path}: {path.parent} is not a folder", "out")


def write_table(rows: pl.LazyFrame, path: Path) -> None:
    check_destination(path)
    try:
        match path.suffix.lower():
            case ".parquet":
                rows.sink_parquet(path)
            case ".csv":
                for_spreadsheets(in_seconds(rows)).sink_csv(path)
            case ".jsonl":
                in_seconds(rows).sink_ndjson(path)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise Invalid(f"cannot write {path}: {error}", "out") from None


def in_seconds(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.with_columns(pl.selectors.duration().dt.total_microseconds() / 1e6)


def for_spreadsheets(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Numbers stay."""
    cell = pl.selectors.string()
    formula = cell.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~cell.str.contains(
        r"^[+-]?[\d.,]+([eE][+-]?\d+)?%?$"
    )
    return rows.with_columns(pl.when(formula).then(cell.str.replace("^", "'")).otherwise(cell))


def _parts(workspace: Workspace, kind: Kind, version: int) -> Iterator[pl.DataFrame]:
    if kind not in get_args(Kind):
        raise Invalid(f"{shown(kind)} is not one of {', '.join(get_args(Kind))}", "kind")
    log = workspace.log
    if kind == "rejections":
        yield rejections(workspace, version)
    elif kind == "history":
        for rows in workspace.history.from_the_log(version):
            yield rows.filter(~pl.col("superseded")).select(list(PUBLIC))
    else:
        for span in key_spans(log, version, _ROWS_AT_ONCE) or [("", "")]:
            rows = log.frame(version, [kind[:-1], "case"], Row._fields, between=span)
            yield _records(rows.drop_nulls("id").sort("seq", "pos"), kind)


def _records(rows: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    cases = rows.filter(kind="case").unique("key", keep="last")
    details = cases.select(
        "key", "text", "domain", case_schema=pl.col("schema_id").fill_null(PLAIN)
    )
    rows = (
        rows.filter(kind=kind[:-1])
        .drop("text", "domain")
        .join(details, on="key", maintain_order="left")
    )
    if kind == "decisions":
        rows = rows.hstack(_rulings(rows["body"]))
    body, facts = pl.col("body").str.json_path_match, display("facts", "case_schema")
    columns: dict[str, dict[str, pl.Expr | str]] = {
        "signals": {
            **{name: name for name in ("source", "source_version", "schema_id")},
            "answer": display("facts"),
            **{name: name for name in ("confidence", "at", "domain", "text")},
            "attachments": "body",
        },
        "decisions": {
            "action": "status",
            "answer": display("decided", "case_schema"),
            "leading": facts,
            "probability": "confidence",
            "reason": "reason",
            "at": "at",
            "record": "body",
        },
        "outcomes": {
            "schema_id": "case_schema",
            "truth": pl.when(pl.col("status") == "truth").then(facts),
            "success": pl.when(pl.col("status") != "truth").then(pl.col("status") == "success"),
            "metrics": body("$.metrics"),
            "measurer": "source",
            "resolved_at": "at",
        },
    }
    return rows.select(
        case_id="key",
        subject="subject",
        **columns[kind],
        **{f"{kind[:-1]}_id": "id"},
        version="seq",
    )


def _rulings(bodies: pl.Series) -> pl.DataFrame:
    """Read by Python, as Polars would round an answer of more than 64 bits."""
    decisions = map(json.loads, bodies)
    rows = [(to_json(d["facts"]) if "facts" in d else None, d["reason"]) for d in decisions]
    return pl.DataFrame(rows, {"decided": pl.String, "reason": pl.String}, orient="row")
