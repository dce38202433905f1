"""Finds the table in a JSON or JSON Lines file, in whichever way pandas or a script laid it out."""

import json
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.io.columns.names import is_known
from trackrecord.io.formats.packing import Content
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import Sheet, of_records

_INDEX = "unnamed 1"
"""As the index of a frame is named when it is read from CSV."""


def values_of(content: Content, options: ReadOptions) -> list[Any]:
    """Return the items of a list, the value of each line, or the one value of the file."""
    data, number = content.utf8(options.encoding), 1
    try:
        if content.suffix == ".json" and not _has_a_value_per_line(data):
            whole = json.loads(data)
            return whole if isinstance(whole, list) else [whole]
        values = []
        for number, line in enumerate(data.split(b"\n"), 1):  # noqa: B007  The error below names it.
            values += [json.loads(line)] if line.strip() else []
        return values
    except json.JSONDecodeError as error:
        place = f"line {number + error.lineno - 1}, column {error.colno}"
        raise Invalid(f"{content.path} is not JSON at {place}: {error.msg}", "file") from None
    except (ValueError, RecursionError) as error:
        raise Invalid(f"cannot read {content.path} as JSON: {error}", "file") from None


def read_table(values: list[Any], content: Content, options: ReadOptions) -> Sheet:
    if len(values) == 1 and content.suffix == ".json" and isinstance(values[0], dict):
        values = _records(values[0], content.name, options)
    for number, value in enumerate(values, 1):
        if not isinstance(value, dict):
            raise Invalid(
                f"row {number} of {content.name} is {shown(value)}, and not an object", "file"
            )
    return of_records(values, content.name, "JSON" if content.suffix == ".json" else "JSON Lines")


def _has_a_value_per_line(data: bytes) -> bool:
    return data.startswith(b"{") and b"}\n{" in data[:1_000_000]


def _records(whole: dict[str, Any], name: str, options: ReadOptions) -> list[Any]:
    parts, names = list(whole.values()), sum(is_known(key, options) for key in whole)
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        rows = (
            zip(whole["columns"], row, strict=False) if isinstance(row, list) else ()
            for row in whole["data"]
        )
        return [
            {_INDEX: place} | dict(row)
            for row, place in zip(
                rows, whole.get("index") or range(len(whole["data"])), strict=False
            )
        ]
    if parts and all(isinstance(part, dict) for part in parts):
        if not names:
            return [{_INDEX: key} | record for key, record in whole.items()]
        places = dict.fromkeys(place for column in parts for place in column)
        return [
            {_INDEX: place} | {key: column.get(place) for key, column in whole.items()}
            for place in places
        ]
    if names > 1 and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(whole, row, strict=True)) for row in zip(*parts, strict=True)]
    lists = [
        key
        for key, part in whole.items()
        if part and isinstance(part, list) and isinstance(part[0], dict)
    ]
    if names > 1 or not lists:
        return [whole]
    if len(lists) > 1:
        raise Invalid(
            f"{name} has tables under {shown(lists)}; save the one to import on its own", "file"
        )
    beside = {key: part for key, part in whole.items() if isinstance(part, str)}
    return [beside | row if isinstance(row, dict) else row for row in whole[lists[0]]]
