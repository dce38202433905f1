"""What a column holds, going by its first rows. A column whose values cannot play a role is not given it."""

import polars as pl

from trackrecord.io.columns import cells
from trackrecord.io.columns.cells import cell_label
from trackrecord.signals.signal import USAGE

_TRIED = 5000
_MOST_DRAWS = 1000
SPREADSHEET_DAYS, _LONG_NUMBER = (25_000, 70_000), 10**7
_SENTENCE = 6
"""So many words."""


def is_prose(column: pl.Series) -> bool:
    """Whether most of a column's cells are sentences."""
    words = cells.text(column.head(_TRIED)).drop_nulls().str.count_matches(r"\S+")
    return 2 * (words >= _SENTENCE).sum() > len(words)


def _holds_draws(rows: pl.DataFrame, roles: dict[str, str], role: str) -> bool:
    """Whether a column numbers draws: it holds small whole numbers that are not just another name for the case."""
    draws = cells.text(rows[roles[role]]).drop_nulls()
    distinct, cases = draws.n_unique(), rows[roles["case_id"]].n_unique()
    names_the_case = 2 < distinct == cases == rows.select(roles["case_id"], roles[role]).n_unique()
    are_small = bool(draws.str.contains(r"^\d{1,6}(\.0)?$").all())
    return 0 < distinct <= _MOST_DRAWS and are_small and not names_the_case


def _holds_usage(rows: pl.DataFrame, roles: dict[str, str], role: str) -> bool:
    """Whether a column holds what each answer took, and not one amount that all of a case's sources share."""
    rows = rows.filter(cells.filled(rows[roles["case_id"]]).is_not_null())  # Not a row of units.
    filled = cells.filled(rows[roles[role]]).drop_nulls()
    if "answer" not in roles or cells.amounts(filled, role).has_nulls():
        return False
    cases = rows[roles["case_id"]].n_unique()
    is_the_cases = len(rows) > cases == rows.select(roles["case_id"], roles[role]).n_unique()
    return not is_the_cases or filled.n_unique() == 1


def _holds_objects(rows: pl.DataFrame, roles: dict[str, str], role: str) -> bool:
    is_an_object = cells.filled(rows[roles[role]]).cast(pl.String).str.starts_with("{").any()
    return bool(is_an_object) or "answer" not in roles


def _holds_times(rows: pl.DataFrame, roles: dict[str, str], role: str) -> bool:
    """Whether a column holds times. A number is one only as a spreadsheet's day, as yyyymmdd or as a Unix time."""
    column = rows[roles[role]]
    if column.dtype.is_temporal():
        return column.dtype != pl.Duration
    texts = cells.text(cells.filled(column.head(_TRIED))).drop_nulls()
    if (
        len(texts)
        and texts.str.contains(r"(?i)^([\d.,]+ ?(ms|s|sec|min)|true|false|yes|no)$").all()
    ):
        return False
    found = numbers(column)
    are_dates = found.is_between(*SPREADSHEET_DAYS) | (found > _LONG_NUMBER)
    return are_dates.sum() >= 0.9 * len(found)


def numbers(column: pl.Series) -> pl.Series:
    """Return the numbers in a column's first rows, or none of them if any filled cell is not a number."""
    filled = cells.filled(cells.text(column.head(_TRIED))).drop_nulls()
    found = cells.shares(filled, 1)
    return found.clear() if found.has_nulls() else found


def labels(column: pl.Series) -> list[str | None]:
    return [cell and cell_label(cell).lower() for cell in cells.text(column.head(_TRIED))]


TESTS = {
    "sample": _holds_draws,
    "probabilities": _holds_objects,
    "quantiles": _holds_objects,
    **dict.fromkeys(USAGE, _holds_usage),
    **dict.fromkeys(("at", "resolved_at"), _holds_times),
}
"""For each role, whether the column that it was given by name can play it."""
