"""The interface of a tool's module, and what such modules share."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from trackrecord.errors import Invalid
from trackrecord.io.formats.file import File
from trackrecord.io.sheet import Fault, Sheet
from trackrecord.outcomes.outcome import LARGEST_SCORE
from trackrecord.record import MAX_NAME, fingerprint

Row = dict[str, Any]
"""Its keys are roles, the columns of `sheet.ORIGIN`, and whatever else `--map` may reach into."""
MISSHAPEN = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    StopIteration,
    RecursionError,
)
"""What reading a record raises if it is not as its tool writes them."""


class Tool(Protocol):
    """A module that reads one tool's files, by that tool's rules. `files.py` lists them."""

    NAME: str

    def wrote(self, file: File) -> bool: ...

    def read(self, file: File) -> Sheet: ...


def rows_of(
    records: Iterable[Any], read: Callable[[Any], Iterable[Row]], name: str
) -> tuple[list[Row], tuple[Fault, ...]]:
    """Return the rows that records give. A misshapen record is a fault, and costs only itself."""
    rows: list[Row] = []
    faults = []
    for number, record in enumerate(records, 1):
        try:
            rows += list(read(record))
        except Invalid:
            raise
        except MISSHAPEN as error:
            faults.append(
                Fault(
                    "file", f"record {number} of {name} is not as its tool writes them: {error!r}"
                )
            )
    if faults and not rows:
        raise Invalid(faults[0].reason, "file")
    return rows, tuple(faults)


def digest(value: Any) -> str:
    """Return a short hash of any JSON value, whatever the order of its keys."""
    return fingerprint(json.dumps(value, sort_keys=True))[:16]


def as_text(value: Any) -> Any:
    """Return an object or a list as JSON with sorted keys, so that equal ones are spelt alike. Others stay."""
    if not isinstance(value, dict | list):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def text_of(inputs: Mapping[str, Any]) -> str | None:
    """Return a case's text from its named inputs: the only one, or each on a line with its name."""
    if len(inputs) == 1:
        return str(as_text(*inputs.values()))
    return "\n".join(f"{name}: {as_text(inputs[name])}" for name in sorted(inputs)) or None


def numeric(scores: Mapping[str, Any], but: str | None = None) -> dict[str, float] | None:
    """Return the finite numbers among a tool's scores, without the one that is the grade."""
    found = {
        name[:MAX_NAME]: float(value)
        for name, value in scores.items()
        if name and name != but and isinstance(value, int | float) and abs(value) <= LARGEST_SCORE
    }
    return found or None
