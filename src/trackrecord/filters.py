"""The filters that reads take, in Python and in the client."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

Names = str | Sequence[str] | None


class CaseFilters(TypedDict, total=False):
    """Which records to read. What is left out allows all."""

    domain: Names
    schema: str | None
    case_id: Names
    since: datetime | None
    until: datetime | None
    """The first time that is left out."""
    version: int | None
    """Read the store as it was at this `Ledger.version`."""
    others_than: str | None
    """Every source but this one."""
    correct: bool | None
    """Only the answers that were right, or only those that were wrong."""


class Filters(CaseFilters, total=False):
    """`CaseFilters`, and the sources to keep."""

    source: Names
