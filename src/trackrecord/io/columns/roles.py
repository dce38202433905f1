"""Gives columns their roles. `--map` is never doubted; a usual name counts only if its values leave one reading."""

from collections.abc import Sequence

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.io.ambiguity import Ambiguous, map_flag, mappings
from trackrecord.io.columns import cells, contents
from trackrecord.io.columns.names import NAMES, find, is_unnamed, plain
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import Sheet

_YIELDING = {"answer": ("forecast", "response", "output"), "truth": ("y", "obs", "observed")}
"""Names that often mean something else, and so give way to any other."""
_SETS = "dataset", "split", "subset", "benchmark", "task", "taskname", "suite", "language", "lang"
_EVENTS = {"0", "1"}, {"true", "false"}, {"yes", "no"}


def roles_of(sheet: Sheet, options: ReadOptions) -> dict[str, str]:
    """Return each role's column, or raise `Ambiguous`. A tool's columns have the roles' own names."""
    roles = _mapped(sheet.columns, options)
    free = [column for column in sheet.columns if column not in roles.values()]
    unstated = [role for role in NAMES if role not in roles and options.columns.get(role) != ""]  # type: ignore[call-overload]
    if sheet.is_of_a_tool:
        return roles | {role: role for role in unstated if role in free}
    named = {role: found for role in unstated if (found := _named(role, free, sheet))}
    roles |= {role: found[0] for role, found in named.items()}
    if "schema_id" in roles and "subject" in free and "subject" not in options.columns:
        roles["subject"] = "subject"
    if "case_id" not in roles:
        roles["case_id"] = _index_column(sheet)
    for role in ("truth", "answer", "confidence", "source"):
        if len(named.get(role, ())) > 1:
            roles[role] = _settled(role, named[role], roles, sheet)
    for role in filter(named.__contains__, contents.TESTS):
        if not contents.TESTS[role](sheet.rows, roles, role):
            del roles[role]
    for role, check in _CHECKS.items():
        if role in roles and role not in options.columns:
            check(roles, sheet)
    return roles


def _mapped(columns: Sequence[str], options: ReadOptions) -> dict[str, str]:
    found = {
        role: wanted if wanted in columns else find(columns, plain(wanted))
        for role, wanted in options.columns.items()
    }
    return {role: column for role, column in found.items() if column}


def _named(role: str, free: Sequence[str], sheet: Sheet) -> list[str]:
    """Return the columns that have one of the role's names, the plainest first."""
    by_name = [alike for name in NAMES[role] if (alike := [c for c in free if plain(c) == name])]
    if by_name and len(by_name[0]) > 1:
        raise Ambiguous(f"{sheet.name} has {shown(by_name[0])}", role, mappings(role, by_name[0]))
    return [alike[0] for alike in by_name]


def _index_column(sheet: Sheet) -> str:
    if sheet.columns and is_unnamed(sheet.columns[0]):
        return sheet.columns[0]
    if not sheet.columns:
        raise Invalid(f"{sheet.name} is empty", "file")
    problem = f"{sheet.name} has no case_id among {shown(sheet.columns, 300)}"
    likely = sorted(sheet.columns, key=lambda column: not _may_name_a_case(column))
    raise Ambiguous(problem, "case_id", mappings("case_id", likely[:3]))


def _may_name_a_case(column: str) -> bool:
    return plain(column).endswith("id") or plain(column) in (
        *NAMES["text"],
        *NAMES["case_id"],
        "instruction",
    )


def _settled(role: str, rivals: list[str], roles: dict[str, str], sheet: Sheet) -> str:
    """Choose among a role's rival columns by their values, or raise `Ambiguous` if two readings remain."""
    values = {column: contents.labels(sheet.rows[column]) for column in rivals}
    truth = roles.get("truth") or find(sheet.columns, "label")
    may_be_the_key = (
        role == "answer" and not truth and plain(rivals[0]) == "answer" and "correct" not in roles
    )
    left = [column for column in rivals if any(values[column])] or rivals[:1]
    if role == "source":
        left = _of_sources(left, sheet)
    elif role == "answer" and truth:
        left = _like_answers(left, values, contents.labels(sheet.rows[truth]))
    elif plain(left[0]) == role != "answer":
        left = left[:1]
    if not may_be_the_key:
        left = [column for column in left if plain(column) not in _YIELDING.get(role, ())] or left
    if all(values[column] == values[left[0]] for column in left):
        return left[0]
    choices = mappings(role, left)
    if may_be_the_key:
        choices[map_flag("truth", rivals[0])] = f"if {rivals[0]} holds the right answers"
    raise Ambiguous(f"{sheet.name} may have its {role} in {shown(left)}", role, choices)


def _of_sources(rivals: list[str], sheet: Sheet) -> list[str]:
    """Keep the first column that may hold the source, and those that are more than another name for it.

    Beside `model`, `source` is often where the input came from.
    """
    names = pl.DataFrame(cells.text(sheet.rows[name]) for name in rivals).unique()
    first, count = rivals[0], names[rivals[0]].n_unique()

    def differs(other: str) -> bool:
        pairs = names.select(first, other).n_unique()
        may_be_coarser = plain(first) == "source" and plain(other).startswith(("model", "llm"))
        is_finer = pairs > count and not contents.is_prose(names[other])
        return is_finer or (may_be_coarser and names[other].n_unique() < pairs)

    return [first, *filter(differs, rivals[1:])]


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


def _check_ids(roles: dict[str, str], sheet: Sheet) -> None:
    """Refuse an id that names rows, where another column would bring several sources to one case."""
    _check_ids_across_sets(roles, sheet)
    rows, column = sheet.rows, roles["case_id"]
    if "source" not in roles or column == "case_id" or rows[column].n_unique() < len(rows):
        return
    taken = {own for role, own in roles.items() if role != "text"}
    rivals = [
        rival
        for rival in filter(_may_name_a_case, sheet.columns)
        if rival not in taken
        and not rows[rival].has_nulls()
        and rows[rival].n_unique() <= 0.75 * len(rows)
        and rows.select(rival, roles["source"]).n_unique() >= 0.9 * len(rows)
    ]
    if rivals:
        raise Ambiguous(
            f"{column} differs in every row of {sheet.name}, so no two sources would meet on a case",
            "case_id",
            mappings("case_id", rivals)
            | {map_flag("case_id", column): "if each row is a case of its own"},
        )


def _check_ids_across_sets(roles: dict[str, str], sheet: Sheet) -> None:
    """Refuse ids that start again in each data set."""
    rows, column = sheet.rows, roles["case_id"]
    voice = [
        roles[role] for role in ("case_id", "source", "source_version", "sample") if role in roles
    ]
    for rival in (own for own in sheet.columns if plain(own) in _SETS and own not in voice):
        if rows.select(*voice, rival).n_unique() > 1.1 * rows.select(voice).n_unique():
            raise Ambiguous(
                f"{sheet.name} has the same {column} under several values of {rival}",
                "case_id",
                {
                    map_flag("case_id", f"{rival},{column}"): "if those are other cases",
                    map_flag("case_id", column): "if they are one",
                },
            )


def _check_sources(roles: dict[str, str], sheet: Sheet) -> None:
    """Refuse a source that is a sentence to translate, or a system prompt."""
    if contents.is_prose(sheet.rows[column := roles["source"]]):
        raise Ambiguous(
            f"the column {column} of {sheet.name} holds sentences, and not the names of sources",
            "source",
            {
                map_flag("source", ""): "to name the source after the file",
                map_flag("source", column): "if they are names",
            },
        )


def _check_answers(roles: dict[str, str], sheet: Sheet) -> None:
    """Refuse a column that is named as a prediction, and holds the probability of an event."""
    if not (truth := roles.get("truth") or find(sheet.columns, "label")):
        return
    numbers = contents.numbers(sheet.rows[column := roles["answer"]])
    are_shares = numbers.is_between(0, 1).all() and 2 * (numbers % 1 != 0).sum() > len(numbers)
    if are_shares and {*filter(None, contents.labels(sheet.rows[truth]))} in _EVENTS:
        raise Ambiguous(
            f"{sheet.name} has probabilities in {column}, and a truth of two values",
            "answer",
            {
                map_flag("probability", column): "",
                map_flag("answer", column): "if they are answers",
            },
        )


def _check_times(roles: dict[str, str], sheet: Sheet) -> None:
    """Refuse a `time` whose numbers may be a spreadsheet's days, or milliseconds."""
    column = roles["at"]
    if (
        plain(column) == "time"
        and contents.numbers(sheet.rows[column]).is_between(*contents.SPREADSHEET_DAYS).any()
    ):
        raise Ambiguous(
            f"the numbers in {column} of {sheet.name} may be dates or durations",
            "at",
            {
                map_flag("at", column): "for a spreadsheet's days",
                map_flag("at", ""): "for durations",
            },
        )


_CHECKS = {
    "source": _check_sources,
    "case_id": _check_ids,
    "answer": _check_answers,
    "at": _check_times,
}
