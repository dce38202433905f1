"""Reads and writes the model output of forecasting hubs that follow hubverse, and reads their target data.

A case's id is its task columns, as in `horizon=0&location=01`, so that an export can give them back.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.io.columns import cells
from trackrecord.io.formats.file import File
from trackrecord.io.sheet import LINE, PART_OF_AN_ID, Sheet

NAME = "a file of hubverse"
_OUTPUT = "output_type", "output_type_id", "value"
_OBSERVED = "oracle_value", "observation"
_NO_TASK = *_OUTPUT, *_OBSERVED, "model_id", "team_abbr", "model_abbr", "as_of"
_ROUND, _END = ("reference_date", "origin_date", "forecast_date"), ("target_end_date", "date")
_FILE = re.compile(
    r"(?:(\d{4}-\d\d-\d\d)-)?(.+?)(?:\.(?:csv|parquet|pq|arrow|gz|zip|xlsx))*", re.IGNORECASE
)
_ESCAPES = {"%": "%25", "&": "%26", "=": "%3D"}
_PMF = "output_type=pmf"


def wrote(file: File) -> bool:
    columns = set(file.table.columns)
    is_target_data = (
        bool(columns & {*_OBSERVED}) and bool(columns & {*_END}) and "case_id" not in columns
    )
    return {*_OUTPUT} <= columns or is_target_data


def read(file: File) -> Sheet:
    sheet = file.table
    rows = sheet.rows.select(
        LINE, *(cells.text(sheet.rows[name], ["NA"]).alias(name) for name in sheet.columns)
    )
    tasks = sorted(set(sheet.columns) - {*_NO_TASK})
    if "output_type" not in rows.columns:
        rows = rows.with_columns(output_type=pl.lit("mean"), output_type_id=None)
    rows = rows.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    rows = rows.with_columns(pl.col("output_type").str.to_lowercase())
    is_read = pl.col("output_type").is_in(["quantile", "median", "mean", "pmf"]).fill_null(False)
    skipped = rows.filter(~is_read)["output_type"].fill_null("(blank)")
    notes = (
        f"{sheet.name}: {len(skipped):,} rows of the output type {', '.join(skipped.unique().sort())} were skipped; "
        "only quantile, median, mean and pmf are read",
    )
    rows = rows.filter(is_read)
    found = _forecasts(rows, tasks, sheet) if "value" in rows.columns else _truths(rows, tasks)
    return replace(sheet, rows=found, description=NAME, notes=notes * bool(len(skipped)))


def _forecasts(rows: pl.DataFrame, tasks: Sequence[str], sheet: Sheet) -> pl.DataFrame:
    """Return a row for each model and case. A pmf is a case of its own, whose answer is a label."""
    day, model = _FILE.fullmatch(PurePath(sheet.name).name).groups()  # type: ignore[union-attr]
    kind, value = pl.col("output_type"), pl.col("value")
    if sheet.separator == ";":
        rows = rows.with_columns(
            pl.col("value", "output_type_id").str.replace(r"^(-?\d+),(\d)", "$1.$2")
        )
    number = value.cast(pl.Float64, strict=False)
    # What is no number stays as text, so that the checks of any table name it.
    spelt = pl.when(number.is_finite()).then(number.cast(pl.String)).otherwise(_quoted(value))
    entry = pl.format("{}:{}", _quoted(pl.col("output_type_id")), spelt)

    def listed(output_type: str) -> pl.Expr:
        own = entry.filter(kind == output_type)
        return pl.when(own.len() > 0).then(pl.lit("{") + own.str.join(",") + pl.lit("}"))

    given = pl.selectors.by_name
    return (
        rows.with_columns(
            case_id=_id(tasks),
            source=pl.coalesce(given("model_id", require_all=False), pl.lit(model)),
            at=pl.coalesce(given(*_ROUND, require_all=False), pl.lit(day, pl.String)),
            domain=_domain(tasks),
        )
        .group_by("case_id", "source", maintain_order=True)
        .agg(
            pl.first(LINE, "at", "domain"),
            quantiles=listed("quantile"),
            probabilities=listed("pmf"),
            answer=pl.coalesce(
                value.filter(kind == "median").first(),
                pl.when((kind != "quantile").all()).then(value.filter(kind == "mean").first()),
            ),
        )
    )


def _truths(rows: pl.DataFrame, tasks: Sequence[str]) -> pl.DataFrame:
    """Return the latest observations. Each names only some task columns, and is the truth of all cases with those."""
    value = pl.coalesce(pl.selectors.by_name(*_OBSERVED, require_all=False))
    is_pmf = pl.col("output_type") == "pmf"
    if "as_of" in rows.columns:
        rows = rows.sort("as_of", maintain_order=True)
    if "target_end_date" not in tasks:
        rows = rows.rename({"date": "target_end_date"})
        tasks = sorted({*tasks, "target_end_date"} - {"date"})
    rows = rows.filter(~is_pmf | (value.cast(pl.Float64, strict=False) == 1)).select(
        LINE,
        pl.lit(True).alias(PART_OF_AN_ID),
        case_id=_id(tasks),
        truth=pl.when(is_pmf).then("output_type_id").otherwise(value),
        resolved_at="target_end_date",
    )
    return rows.unique("case_id", keep="last", maintain_order=True)


def _id(tasks: Sequence[str]) -> pl.Expr:
    pmf = pl.when(pl.col("output_type") == "pmf").then(pl.lit(_PMF))
    if list(tasks) == ["case_id"]:
        return pl.col("case_id")
    parts = (pl.lit(f"{name}=") + pl.col(name).str.replace_many(_ESCAPES) for name in tasks)
    return pl.concat_str(*parts, pmf, separator="&", ignore_nulls=True)


def _domain(tasks: Sequence[str]) -> pl.Expr:
    """Return a case's target and horizon, by which errors differ most."""
    parts = [pl.col("target")] * ("target" in tasks)
    parts += [pl.format("horizon {}", "horizon")] * ("horizon" in tasks)
    parts += [pl.when(pl.col("output_type") == "pmf").then(pl.lit("pmf"))]
    return pl.concat_str(parts, separator=", ", ignore_nulls=True).replace("", None)


def _quoted(text: pl.Expr) -> pl.Expr:
    wrapped = pl.struct(text=text.fill_null("")).struct.json_encode()
    return wrapped.str.strip_prefix('{"text":').str.strip_suffix("}")


def task_of(case_id: str) -> dict[str, str] | None:
    """Return the task columns that an id holds, or None if it is not of a hub."""
    parts = [part.split("=") for part in case_id.split("&")]
    if any(len(part) != 2 for part in parts):
        return None
    return {
        name: re.sub("%25|%26|%3D", lambda sign: chr(int(sign[0][1:], 16)), own)
        for name, own in parts
    }


def model_output(decisions: Iterable[Decision]) -> pl.DataFrame:
    """Return the decisions' quantiles, or their point if they have none, as the rows of a hub's file."""
    rows = [
        (task_of(own.case_id) or {"case_id": own.case_id})
        | ({"subject": own.subject} if own.subject else {})
        | dict(zip(_OUTPUT, output, strict=True))
        for own in decisions
        if (forecast := own.forecasts.get("answer"))
        for output in [("quantile", *each) for each in forecast.quantiles.items()]
        or [("median", "NA", forecast.point)]
    ]
    tasks = sorted({name for row in rows for name in row} - {*_OUTPUT})
    columns = dict.fromkeys((*tasks, *_OUTPUT), pl.String) | {"value": pl.Float64}
    return pl.DataFrame(rows, columns)
