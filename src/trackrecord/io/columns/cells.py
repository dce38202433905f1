"""Reads cells as text, as numbers and as times. What has two readings is an error, not a guess."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import polars as pl
from dateutil import parser

from trackrecord.errors import Invalid, shown
from trackrecord.io.ambiguity import Ambiguous
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import reals_as_text
from trackrecord.signals.signal import EPOCH, MAX_USAGE
from trackrecord.signals.values.labels import as_whole_number, label

NO_VALUE = ["na", "n/a", "#n/a", "null", "none", "nat", "-", "–", "—"]
"""What stands for an empty cell among numbers and times. Among answers these may be labels."""

GAPS = ["NA", "N/A", "n/a", "nan", "NaN", "NULL", "null", "<NA>", "\\N"]
"""What programs write for an empty cell of any column."""

_LONGEST_MAPPING = 2_000_000
OVER_BY_ROUNDING = 0.001
UNCALCULATED = "#FORMULA!"
"""Stands for the result of a formula, where a workbook holds none."""
SPREADSHEET_ERROR = (
    r"^#((REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|BUSY|FORMULA)!|NAME\?)$|^Err:5\d\d$"
)
UNPARSED = ValueError, SyntaxError, TypeError, RecursionError, MemoryError
"""What `json.loads` and `ast.literal_eval` raise."""
_LONGEST_LIST = 100_000
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d[\d.e+-]*+"""
_OF_NUMPY = re.compile(rf"\[\s*+(?:(?:{_ITEM})\s*+)++\]")
_TIME = pl.Datetime("us", "UTC")
_ISO = "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f%#z"
_TWO_WAYS = re.compile(r"(?:^|\s)(\d{1,2})([/.-]) ?(\d{1,2})\2 ?(?:\d{4}|\d{2})(?!\d)")
_RESPELLINGS = (
    (re.compile(r"\s*(\([^()]*\)|\[[\w/+-]+\]|m=[+-][\d.]+)$"), ""),  # JavaScript, Java and Go.
    (re.compile(r"(?:GMT|UTC)\s*([+-]\d)"), r"\1"),  # dateutil would invert GMT+2.
    (re.compile(r"([+-]\d{4}) [A-Z]{3,5}$"), r"\1"),  # Go.
    (re.compile(r"^(\d\d/[A-Z][a-z]{2}/\d{4}):"), r"\1 "),  # Web servers' logs.
)
_HOURS = {
    "PST": -8,
    "PDT": -7,
    "MST": -7,
    "MDT": -6,
    "CDT": -5,
    "EST": -5,
    "EDT": -4,
    "CET": 1,
    "CEST": 2,
    "JST": 9,
}
_ZONES = {name: hours * 3600 for name, hours in _HOURS.items()}
"""The names that have one meaning, which CST, BST and IST do not."""
_EXCEL_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001  Excel's days have no zone.


def text(column: pl.Series, missing: Sequence[str] = ()) -> pl.Series:
    """Return a column as text, trimmed and in one Unicode form, with null for blank."""
    if column.dtype.is_float():
        column = reals_as_text(column)
    elif column.dtype == pl.Datetime and (column.dt.time() == time()).all():
        column = column.dt.date()
    elif column.dtype == pl.Duration:
        column = reals_as_text(column.dt.total_microseconds() / 1e6)
    elif column.dtype.is_nested():
        wrapped = column.to_frame("v").select(pl.struct("v").struct.json_encode()).to_series()
        column = wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None)
    try:
        column = column.cast(pl.String)
    except pl.exceptions.ComputeError:
        remedy = "write them as hexadecimal"
        raise Invalid(f"the column {column.name} holds bytes that are no text; {remedy}") from None
    if column.str.contains(r"^\s|\s$").any():  # Trimming copies the column.
        column = column.str.strip_chars()
    if (column.str.len_bytes() != column.str.len_chars()).any():
        column = column.str.normalize("NFC")
    blank = column.is_in(["", "#N/A", *missing])
    return column.set(blank.fill_null(False), None) if blank.any() else column


def filled(column: pl.Series, missing: Sequence[str] = (), keep_nan: bool = False) -> pl.Series:
    """Return a column of numbers or times with null wherever it holds no value, which NumPy writes as NaN."""
    if column.dtype.is_float() and not keep_nan:
        return column.fill_nan(None)
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return column
    column = text(column, missing)
    return column.set(
        column.str.to_lowercase().is_in(NO_VALUE + ["nan"] * (not keep_nan)).fill_null(False), None
    )


def mapping_in(cell: str) -> dict[Any, Any] | None:
    """Parse a JSON object, or a dict as pandas writes it to CSV. A key whose value is None is left out."""
    for parse in (json.loads, ast.literal_eval) if len(cell) <= _LONGEST_MAPPING else ():
        try:
            found = parse(cell)
        except UNPARSED:
            continue
        if isinstance(found, dict):
            return {key: value for key, value in found.items() if value is not None}
    return None


def listed_values(cell: str) -> list[Any] | None:
    """Parse a flat list of texts and numbers, as JSON, Python or NumPy prints it. Return None for anything else."""
    if len(cell) < _LONGEST_LIST and _OF_NUMPY.fullmatch(
        cell
    ):  # Python would glue its texts together.
        cell = f"[{','.join(re.findall(_ITEM, cell))}]"
    for parse in (
        (json.loads, ast.literal_eval) if cell.startswith("[") and len(cell) < _LONGEST_LIST else ()
    ):
        with suppress(*UNPARSED):
            found = parse(cell)
            is_flat = isinstance(found, list) and all(
                isinstance(own, str | int | float) for own in found
            )
            return found if is_flat else None
    return None


def amounts(column: pl.Series, role: str) -> pl.Series:
    """Parse costs, seconds or whole tokens, with null for a cell that is no such amount."""
    if not column.dtype.is_numeric():
        column = text(column).str.strip_prefix("$")
        is_unclear = column.str.contains(r"^[1-9]\d{0,2},\d{3}$").fill_null(False)
        column = (
            column.str.replace_all(",", "") if role == "tokens" else column.set(is_unclear, None)
        )
    numbers = shares(column, 1)
    fits = numbers.is_between(0, MAX_USAGE) & ((numbers % 1 == 0) | (role != "tokens"))
    return (
        pl.select(pl.when(fits).then(numbers))
        .to_series()
        .cast(pl.Int64 if role == "tokens" else pl.Float64)
    )


def shares(column: pl.Series, scale: float) -> pl.Series:
    """Parse `0.85`, `0,85` and `85%` as 0.85, with null for a cell that is no number."""
    if column.dtype == pl.Float32:  # By its digits, so that 0.9 does not become 0.89999998.
        column = column.cast(pl.String)
    if column.dtype.is_numeric():
        number = column.cast(pl.Float64)
        return number if scale == 1 else (number / scale).round(12)
    cell = pl.first().cast(pl.String)
    digits = cell.str.strip_suffix("%").str.strip_chars().str.replace_many({",": ".", "−": "-"})
    value = digits.cast(pl.Float64, strict=False)
    scaled = value if scale == 1 else (value / scale).round(12)
    share = pl.when(cell.str.ends_with("%")).then((value / 100).round(12)).otherwise(scaled)
    return column.to_frame().select(share).to_series()


def is_share(shares: pl.Series) -> pl.Series:
    """Whether each number is from 0 to 1, or above 1 by no more than rounding."""
    return shares.is_between(0, 1 + OVER_BY_ROUNDING).fill_null(False)


def times(columns: Sequence[pl.Series], options: ReadOptions, file: str) -> list[pl.Series]:
    """Parse columns as UTC times, with null for what is no time. A file's dates share one order of day and month."""
    texts = [None if c.dtype.is_temporal() else text(c) for c in columns]
    quick = [
        _typed(c, options) if t is None else _iso(t) for c, t in zip(columns, texts, strict=True)
    ]
    rest = {
        cell
        for cells, read in zip(texts, quick, strict=True)
        if cells is not None
        for cell in cells.filter(read.is_null()).drop_nulls().unique()
    }
    day_first = _day_first(rest, options, file)
    slow = {cell: _time(cell, day_first, options) for cell in rest}
    return [
        read
        if cells is None or not slow
        else read.fill_null(cells.replace_strict(slow, default=None, return_dtype=_TIME))
        for cells, read in zip(texts, quick, strict=True)
    ]


def _typed(column: pl.Series, options: ReadOptions) -> pl.Series:
    if getattr(column.dtype, "time_zone", None) is None:
        column = column.cast(pl.Datetime("us"), strict=False).dt.replace_time_zone(
            options.timezone.key, ambiguous="earliest", non_existent="null"
        )
    return column.dt.convert_time_zone("UTC").cast(_TIME)


def _iso(cells: pl.Series) -> pl.Series:
    first, second = (cells.str.to_datetime(form, time_zone="UTC", strict=False) for form in _ISO)
    # A two-digit year is not ISO 8601, though the parser would take it for the first century.
    return (
        first.fill_null(second)
        .cast(_TIME)
        .set(~cells.str.contains(r"^\d{4}-").fill_null(True), None)
    )


def _day_first(cells: Iterable[str], options: ReadOptions, file: str) -> bool:
    if options.date_order:
        return options.date_order == "dmy"
    dates = {c: (int(m[1]), int(m[3]), m[2]) for c in sorted(cells) if (m := _TWO_WAYS.search(c))}
    day_first = any(first > 12 or mark == "." for first, _, mark in dates.values())
    month_first = any(second > 12 for _, second, _ in dates.values())
    unclear = [cell for cell, (first, second, _) in dates.items() if first != second]
    if unclear and day_first == month_first:
        raise Ambiguous(
            f"{file} does not show whether {shown(unclear[0])} has its day or its month first",
            "date_order",
            {"--date-order dmy": "", "--date-order mdy": ""},
        )
    return day_first


def _time(cell: str, day_first: bool, options: ReadOptions) -> datetime | None:
    try:
        if unix := re.fullmatch(r"(\d{9,10}|\d{13}|\d{16}|\d{19})(\.\d+)?", cell):
            per_second = 1000 ** max((len(unix[1]) - 10) // 3, 0)
            return EPOCH + timedelta(microseconds=round(Decimal(cell) * 10**6 / per_second))
        if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
            moment = _EXCEL_EPOCH + timedelta(seconds=round(float(cell.replace(",", ".")) * 86_400))
        else:
            moment = _written(cell, day_first)
        return (moment if moment.tzinfo else moment.replace(tzinfo=options.timezone)).astimezone(
            UTC
        )
    except (ValueError, OverflowError, Warning):
        return None


def _written(cell: str, day_first: bool) -> datetime:
    for spelling, usual in _RESPELLINGS:
        cell = spelling.sub(usual, cell[:120])
    numeric = _TWO_WAYS.search(cell[:80])
    with warnings.catch_warnings(action="error"):  # An unknown zone is only a warning to dateutil.
        # It also fills in missing parts from a default, which two defaults expose.
        readings = {
            parser.parse(
                cell[:80], default=default, tzinfos=_ZONES, dayfirst=day_first and bool(numeric)
            )
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001
        }
    moment = readings.pop()
    # It swaps day and month where the given order gives no date.
    swapped = numeric and moment.day != int(numeric[1 if day_first else 3])
    if readings or swapped:
        raise ValueError(cell)
    return moment


def cell_label(cell: str) -> str:
    return label(as_whole_number(cell))
