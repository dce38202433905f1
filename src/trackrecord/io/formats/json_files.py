"""Finds the table in a JSON or JSON Lines file, in whichever way pandas or a script laid it out."""

import json
from typing import Any, NamedTuple

from trackrecord.errors import Invalid, shown
from trackrecord.io.columns.names import is_known
from trackrecord.io.formats.packing import Content
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import Fault, Padded, Sheet, check_size, of_records

SUFFIXES = ".json", ".jsonl", ".ndjson"
_INDEX = "unnamed 1"
"""As the index of a frame is named when it is read from CSV."""
_MOST_VALUES = 10_000_000
"""Any file may hold so many. A larger one may hold one for every two of its bytes on disk."""
_EXACT_DIGITS = 17


class Values(NamedTuple):
    """The items of a list, the value of each line, or the one value of a file."""

    items: list[Any]
    faults: tuple[Fault, ...] = ()
    """The lines that are not JSON."""


def values_of(content: Content, options: ReadOptions) -> Values:
    check_values(content.data, content)
    if not (data := content.utf8(options.encoding)).strip():
        return Values([])
    try:
        whole = _DECODER.decode(data.decode())
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" and content.suffix == ".json":
            raise Invalid(_not_json(content, error, 1), "file") from None
        return _by_line(data, content)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"cannot read {content.path} as JSON: {error}", "file") from None
    return Values(whole if isinstance(whole, list) else [whole])


def check_values(data: bytes, content: Content) -> None:
    """Refuse JSON that would make too many objects, before any is made."""
    count = sum(map(data.count, (b",", b"{", b"[", b"\n")))
    if count > (most := max(_MOST_VALUES, content.size // 2)):
        raise Invalid(f"{content.path} has over the limit of {most:,} values; split it", "file")


def read_table(values: Values, content: Content, options: ReadOptions) -> Sheet:
    if not (items := values.items):  # As is an export of no records.
        return of_records(
            [], content.name, "JSON", notes=(f"{content.name} is empty",), is_of_a_tool=True
        )
    if len(items) == 1 and content.suffix == ".json" and isinstance(items[0], dict):
        items = _records(items[0], content.name, options)
    faults = tuple(
        Fault("file", f"row {number} of {content.name} is {shown(item)}, and not an object")
        for number, item in enumerate(items, 1)
        if not isinstance(item, dict)
    )
    if len(faults) == len(items) > 0:
        raise Invalid(faults[0].reason, "file")
    records = [item if isinstance(item, dict) else {} for item in items]
    described = "JSON" if content.suffix == ".json" else "JSON Lines"
    return of_records(records, content.name, described, faults=faults)


def _real(spelling: str) -> float:
    is_padded = spelling.endswith("0") and "." in spelling and not spelling.endswith(".0")
    if not (is_padded or (len(spelling) > _EXACT_DIGITS and spelling != repr(float(spelling)))):
        return float(spelling)
    (number := Padded(spelling)).spelling = spelling
    return number


_DECODER = json.JSONDecoder(parse_float=_real)


def _by_line(data: bytes, content: Content) -> Values:
    items, faults = [], []
    for number, line in enumerate(data.decode().split("\n"), 1):
        try:
            items += [_DECODER.decode(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            faults.append(Fault("file", _not_json(content, error, number)))
            if len(faults) > max(len(items), 1):  # Then it is no file of JSON Lines.
                raise Invalid(faults[0].reason, "file") from None
    if not items:
        raise Invalid(faults[0].reason, "file")
    return Values(items, tuple(faults))


def _not_json(content: Content, error: Exception, line: int) -> str:
    if isinstance(error, json.JSONDecodeError):
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        return f"{content.name} is not JSON at {place}: {error.msg}"
    return f"{content.name} cannot be read at line {line}: {error}"


def _records(whole: dict[str, Any], name: str, options: ReadOptions) -> list[Any]:
    parts, names = list(whole.values()), sum(is_known(key, options) for key in whole)
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return _of_split(whole, name)
    if parts and all(isinstance(part, dict) for part in parts):
        if not names:
            return [{_INDEX: key} | record for key, record in whole.items()]
        places = dict.fromkeys(place for column in parts for place in column)
        check_size(name, len(places), len(whole))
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
    check_size(name, len(whole[lists[0]]), len(beside))
    return [beside | row if isinstance(row, dict) else row for row in whole[lists[0]]]


def _of_split(whole: dict[str, Any], name: str) -> list[Any]:
    """Return the rows of what pandas writes with `orient="split"`. Levels of names are joined by `_`."""
    columns = [
        "_".join(filter(None, map(str, own))) if isinstance(own, list) else str(own)
        for own in whole["columns"]
    ]
    rows, index = whole["data"], whole.get("index") or list(range(len(whole["data"])))
    if not isinstance(index, list) or len(index) != len(rows):
        raise Invalid(f"the index of {name} is not a list with an item for each row", "file")
    return [
        {_INDEX: place} | dict(zip(columns, row, strict=False)) if isinstance(row, list) else row
        for row, place in zip(rows, index, strict=True)
    ]
