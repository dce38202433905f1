"""The options that commands share, and the opening of a store."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trackrecord.cli.output import progress

if TYPE_CHECKING:
    from trackrecord.ledger.ledger import Ledger

DEFAULT_STORE = "trackrecord-store"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhdw])|0", text)):
        raise typer.BadParameter(f"{text!r} is not a duration such as 90s, 15m, 12h, 30d or 2w")
    return timedelta(**{_UNITS[found[2] or "s"]: float(found[1] or 0)})


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a time such as 2026-01-31 or 2026-01-31T09:30Z"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def duration(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, parser=_duration, metavar="DURATION")


def moment(help: str) -> Any:
    return typer.Option(help=help, parser=_moment, metavar="TIME")


Store = Annotated[
    str, typer.Option(envvar="TRACKRECORD_STORE", help="A folder, or an s3:// address.")
]
LAST_PORT = 65_535
Port = Annotated[int, typer.Option(min=1, max=LAST_PORT, help="The port to listen on.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
Version = Annotated[int | None, typer.Option(help="Read the store as it was at this version.")]
Domain = Annotated[str | None, typer.Option(help="Only cases of this domain.")]
Schema = Annotated[str | None, typer.Option(help="Only cases of this schema.")]
Score = Annotated[str | None, typer.Option(help="Go by this score, and not by right and wrong.")]
Since = Annotated[datetime | None, moment("Only signals from this time on.")]
Until = Annotated[datetime | None, moment("Only signals before this time.")]
HalfLife = Annotated[
    timedelta | None, duration("Halve an outcome's weight at this age, such as 90d.")
]
Ray = Annotated[str | None, typer.Option(help="Do the work on the Ray cluster at this address.")]
Mapping = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="ROLE=COLUMN",
        help="Such as answer=pred, answer=output.label or case_id=day,home.",
    ),
]
DateOrder = Annotated[str | None, typer.Option(metavar="dmy|mdy", help="How to read 01/02/2026.")]
Timezone = Annotated[str, typer.Option(help="The zone of times that name none.")]
Encoding = Annotated[str, typer.Option(help="Of text files, such as cp1252 or utf-16.")]


@contextmanager
def opened(store: str, create: bool = False, **options: Any) -> Iterator["Ledger"]:
    """Open a ledger that shows its progress until the block ends. Print only after the block."""
    from trackrecord.ledger.opening import open_ledger

    with progress() as advance:
        yield open_ledger(store, create=create, progress=advance, **options)


def pairs(entries: list[str] | None, option: str) -> dict[str, str]:
    if bad := [entry for entry in entries or () if "=" not in entry]:
        raise typer.BadParameter(f"{bad[0]!r} is not of the form NAME=VALUE", param_hint=option)
    found = dict(entry.split("=", 1) for entry in entries or ())
    if len(found) < len(entries or ()):
        raise typer.BadParameter("a name is given twice", param_hint=option)
    return found


def mapping(entries: list[str] | None) -> dict[str, list[str]]:
    """Parse `--map` entries into each role's columns. A role that is mapped again gets both."""
    found: dict[str, list[str]] = {}
    for entry in entries or ():
        for role, column in pairs([entry], "--map").items():
            found.setdefault(role, []).append(column)
    return found


def answer(text: str | None) -> Any:
    """Parse an answer: a JSON object is typed facts, and anything else is a plain answer, as text."""
    if text is None or not text.lstrip().startswith("{"):
        return text
    try:
        return json.loads(text)
    except ValueError as error:
        raise typer.BadParameter(f"{text!r} is not JSON: {error}") from None
