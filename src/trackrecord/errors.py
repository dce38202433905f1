"""Every error that trackrecord raises on purpose."""

import re


class TrackrecordError(Exception):
    """The base class. `field` names the argument or column at fault, where there is one."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class Invalid(TrackrecordError, ValueError):
    """An argument, file or record breaks the contract. Nothing was written."""


class Rejected(Invalid):
    """The gate refused a signal or an edge. The refusal is recorded; mend it and try again."""


class NotFound(TrackrecordError, LookupError):
    """The store has no such case, version, calibration or other record."""


class Conflict(TrackrecordError):
    """The write contradicts what the store already holds. Nothing was written."""


class Forbidden(TrackrecordError):
    """The caller's role does not allow this."""


class StoreError(TrackrecordError):
    """The store cannot be read or written. Nothing was acknowledged."""


STATUSES: dict[type[TrackrecordError], tuple[int, str]] = {
    Rejected: (422, "rejected"),
    Invalid: (422, "invalid"),
    Forbidden: (403, "forbidden"),
    NotFound: (404, "not_found"),
    Conflict: (409, "conflict"),
    StoreError: (503, "store_unavailable"),
    TrackrecordError: (503, "unavailable"),
}
"""The HTTP status and the code of each error, the most specific first."""


def shown(value: object, width: int = 80) -> str:
    """A value as an error message quotes it."""
    text = repr(value)
    return text if len(text) <= width else f"{text[: width - 1]}…"


def is_unicode(text: str) -> bool:
    """Whether a text is free of lone surrogates, which Python makes of bytes that are not UTF-8."""
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def amount(value: float) -> str:
    """Format a number of any size for people, to four digits or to its units."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def several(count: int, one: str, many: str | None = None) -> str:
    """Return a count with the words that agree with it, as in "1 case" and "1,200 cases are"."""
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"
