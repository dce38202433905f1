"""Gives columns their roles: by `--map`, or by a usual name that their values bear out."""

from collections.abc import Sequence

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.io.columns import cells
from trackrecord.io.columns.cells import cell_label
from trackrecord.io.columns.names import NAMES, find, is_unnamed, plain
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import Sheet
from trackrecord.signals.signal import USAGE

_TRIED = 5000
"""Values are checked in so many rows."""
_MOST_DRAWS = 1000
_YIELDING = {"answer": ("response", "output"), "truth": ("y", "obs", "observed")}
"""Names that often mean something else, and so give way to any other."""
_MODELS = "model", "modelname", "modelid", "llm"
_SPREADSHEET_DAYS, _LONG_NUMBER = (25_000, 70_000), 10**7


def roles_of(sheet: Sheet, options: ReadOptions) -> tuple[dict[str, str], list[str]]:
    """Return each role's column, and notes on the guesses that were dropped."""
    roles = _mapped(sheet.columns, options)
    free = [column for column in sheet.columns if column not in roles.values()]
    guessed: dict[str, list[str]] = {}
    for role, names in NAMES.items():
        if role not in roles and options.columns.get(role) != "":  # type: ignore[call-overload]
            guessed[role] = (
                [role] if sheet.is_of_a_tool and role in free else _named(role, names, free, sheet)
            )
    roles |= {role: found[0] for role, found in guessed.items() if found}
    if (
        "schema_id" in roles and "subject" in free and "subject" not in options.columns
    ):  # An export.
        roles["subject"] = "subject"
    _find_the_id(roles, sheet)
    if sheet.is_of_a_tool:
        return roles, []
    for role in ("truth", "answer", "confidence", "source"):
        if len(guessed.get(role, ())) > 1:
            roles[role] = _settled(role, guessed[role], roles, sheet)
    if guessed.get("answer"):
        _check_answers(roles, sheet)
    notes = []
    for role, fits in (
        ("sample", _holds_draws),
        ("probabilities", _holds_objects),
        *((name, _holds_usage) for name in USAGE),
        ("at", _holds_times),
        ("resolved_at", _holds_times),
    ):
        if guessed.get(role) and not fits(sheet.rows, roles, role):
            column = roles.pop(role)
            if fits is _holds_times:
                notes.append(
                    f"{sheet.name}: the column {column} was ignored, as it looks like a duration or a "
                    "flag and not a date"
                )
    return roles, notes


def _mapped(columns: Sequence[str], options: ReadOptions) -> dict[str, str]:
    found = {
        role: wanted if wanted in columns else find(columns, plain(wanted))
        for role, wanted in options.columns.items()
    }
    return {role: column for role, column in found.items() if column}


def _named(role: str, names: Sequence[str], free: Sequence[str], sheet: Sheet) -> list[str]:
    """Return the columns that have one of the role's names, the plainest first."""
    by_name = [alike for name in names if (alike := [c for c in free if plain(c) == name])]
    if by_name and len(by_name[0]) > 1:
        raise Invalid(
            f"{sheet.name} has {shown(by_name[0])}; choose with --map {role}=COLUMN", role
        )
    return [] if sheet.is_of_a_tool else [alike[0] for alike in by_name]


def _find_the_id(roles: dict[str, str], sheet: Sheet) -> None:
    if "case_id" not in roles and sheet.columns and is_unnamed(sheet.columns[0]):
        roles["case_id"] = sheet.columns[0]
    if "case_id" not in roles:
        have = shown(sheet.columns, 300)
        raise Invalid(
            f"{sheet.name} has no case_id among {have}; name it with --map case_id=COLUMN",
            "case_id",
        )


def _settled(role: str, rivals: list[str], roles: dict[str, str], sheet: Sheet) -> str:
    """Choose among a role's rival columns by their values, or raise `Invalid` if two readings remain."""
    values = {column: _labels(sheet.rows[column]) for column in rivals}
    truth = roles.get("truth") or find(sheet.columns, "label")
    may_be_the_key = (
        role == "answer" and not truth and plain(rivals[0]) == "answer" and "correct" not in roles
    )
    left = [column for column in rivals if any(values[column])] or rivals[:1]
    if role == "source":
        left = _of_sources(left, sheet)
    elif role == "answer" and truth:
        left = _like_answers(left, values, _labels(sheet.rows[truth]))
    elif plain(left[0]) == role != "answer":
        left = left[:1]
    if not may_be_the_key:
        left = [column for column in left if plain(column) not in _YIELDING.get(role, ())] or left
    if all(values[column] == values[left[0]] for column in left):
        return left[0]
    also = (
        f", and if {rivals[0]} holds the right answers, add --map truth={rivals[0]}"
        * may_be_the_key
    )
    raise Invalid(
        f"{sheet.name} may have its {role} in {shown(left)}; choose with --map {role}=COLUMN{also}",
        role,
    )


def _of_sources(rivals: list[str], sheet: Sheet) -> list[str]:
    """Narrow the columns that may hold the source. Beside `model`, `source` is often where the input came from."""
    models = [column for column in rivals[1:] if plain(column) in _MODELS]
    if plain(rivals[0]) != "source" or not models:
        return rivals[:1]
    pairs = sheet.rows.select(
        cells.text(sheet.rows[name]) for name in (rivals[0], models[0])
    ).unique()
    is_another_name = all(column.n_unique() == len(pairs) for column in pairs)
    return rivals[:1] if is_another_name else [rivals[0], models[0]]


def _like_answers(
    rivals: list[str], values: dict[str, list[str | None]], truths: list[str | None]
) -> list[str]:
    """Return the rival columns that take the truth's values without being a copy of it."""
    known = set(filter(None, truths))

    def share(column: str) -> float:
        given = list(filter(None, values[column]))
        return sum(value in known for value in given) / max(len(given), 1)

    alike = [
        column
        for column in rivals
        if share(column) > 0 and share(column) >= max(map(share, rivals)) / 2
    ]
    if len(alike) < 2:
        is_a_key = alike and plain(alike[0]) == "answer" and values[alike[0]] == truths
        return rivals if is_a_key or not alike else alike
    return [column for column in alike if plain(column) != "answer" or values[column] != truths]


def _check_answers(roles: dict[str, str], sheet: Sheet) -> None:
    """Raise `Invalid` if the column that is named as a prediction holds the probability of an event."""
    if not (truth := roles.get("truth") or find(sheet.columns, "label")):
        return
    numbers = _numbers(sheet.rows[column := roles["answer"]])
    is_an_event = {*filter(None, _labels(sheet.rows[truth]))} in (
        {"0", "1"},
        {"true", "false"},
        {"yes", "no"},
    )
    if (
        is_an_event
        and len(numbers)
        and numbers.is_between(0, 1).all()
        and 2 * (numbers % 1 != 0).sum() > len(numbers)
    ):
        raise Invalid(
            f"{sheet.name} has probabilities in {column}, and a truth of two values; pass --map probability={column}, "
            f"or --map answer={column} if they are answers",
            "answer",
        )


def _holds_draws(rows: pl.DataFrame, roles: dict[str, str], role: str) -> bool:
    """Whether a column numbers draws: it holds small whole numbers that are not just another name for the case."""
    numbers = cells.text(rows[roles[role]]).drop_nulls()
    distinct, cases = numbers.n_unique(), rows[roles["case_id"]].n_unique()
    names_the_case = 2 < distinct == cases == rows.select(roles["case_id"], roles[role]).n_unique()
    is_an_export = "signal_id" in rows.columns and distinct > 0
    return is_an_export or (
        0 < distinct <= _MOST_DRAWS
        and numbers.str.contains(r"^\d{1,6}(\.0)?$").all()
        and not names_the_case
    )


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
    numbers = _numbers(column)
    are_dates = numbers.is_between(*_SPREADSHEET_DAYS) | (numbers > _LONG_NUMBER)
    return are_dates.sum() >= 0.9 * len(numbers)


def _numbers(column: pl.Series) -> pl.Series:
    """Return the numbers in a column's first rows, or none of them if any filled cell is not a number."""
    filled = cells.filled(cells.text(column.head(_TRIED))).drop_nulls()
    numbers = cells.shares(filled, 1)
    return numbers.clear() if numbers.has_nulls() else numbers


def _labels(column: pl.Series) -> list[str | None]:
    return [cell and cell_label(cell).lower() for cell in cells.text(column.head(_TRIED))]
