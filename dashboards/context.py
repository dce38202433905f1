"""The store and the filters that every page works with."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, TypeVar

import streamlit as st

from trackrecord.dashboards import address, visitor, widgets
from trackrecord.dashboards.figures import Figures, Filters
from trackrecord.errors import shown
from trackrecord.ledger.ledger import Ledger
from trackrecord.reports.reports import Reports
from trackrecord.store.records.tokens import Role

T = TypeVar("T")
_FIRST_DAY, _LAST_DAY = date(1970, 1, 1), date(2200, 1, 1)


@dataclass(frozen=True)
class Context:
    figures: Figures
    reports: Reports
    """What the page prepared. On a large store it may be a few versions behind."""
    filters: dict[str, Any]
    choices: dict[str, list[str]]
    version: int
    """The store version at which records are read."""
    is_pinned: bool
    allows_writes: bool
    chosen: Filters = ()
    """The filters that are set, even on a page that ignores them."""

    @property
    def ledger(self) -> Ledger:
        self.check_token()
        return self.figures.ledger

    def check_token(self) -> None:
        visitor.check_token(self.figures.ledger.tokens)

    @property
    def sources(self) -> list[str]:
        """Return all of the store's sources, in the order that fixes their colours."""
        return self.choices["source"]

    @property
    def records(self) -> Reports:
        """Return the reports at this visit's version, for lists of cases, which must never lag."""
        return self.figures.at(self.version, self.key)

    @property
    def key(self) -> Filters:
        return tuple(self.filters.items())

    def may_write(self, doing: str, *roles: Role) -> bool:
        """Whether the visitor may write; if not, show why. One who logged in must be an admin or in `roles`."""
        if not self.allows_writes:
            st.info(f"This dashboard is read-only. To {doing}, start it with `--allow-writes`.")
        elif self.is_pinned:
            st.info(f"A past version is read-only. To {doing}, clear the store version.")
        elif not self.can_write(*roles):
            st.info(f"To {doing}, log in with the role {' or '.join((*roles, 'admin'))}.")
        return self.can_write(*roles)

    def can_write(self, *roles: Role) -> bool:
        has_the_role = (who := visitor.identity()) is None or who.role in (*roles, "admin")
        return self.allows_writes and not self.is_pinned and has_the_role


def choices(reports: Reports) -> object:
    return reports.choices


def chosen_version(head: int) -> int | None:
    def parse(text: str) -> int:
        if not 0 <= (version := int(text)) <= head:
            raise ValueError
        return version

    return from_address("version", parse, f"a version from 0 to {head:,}")


def sidebar(known: dict[str, list[str]], version: int | None) -> dict[str, Any]:
    """Draw the filters, and return those that are set. A name that the store lacks stays set."""
    filters: dict[str, Any] = {}
    for name in ("source", "domain"):
        filters[name] = tuple(chosen := address.every(name))
        options = sorted({*known[name], *chosen})
        st.multiselect(
            name.capitalize(), options, placeholder="All", **address.bound_to(name, chosen)
        )
    filters["schema"] = schema = address.one("schema")
    if schema or len(known["schema"]) > 1:
        options = sorted({*known["schema"], *filter(None, [schema])})
        st.selectbox(
            "Schema", options, None, placeholder="All", **address.bound_to("schema", schema)
        )
    for column, name, label, days in zip(
        st.columns(2), ("since", "until"), ("From", "To"), (0, 1), strict=True
    ):
        day = from_address(name, _day, "a date such as 2026-01-31")
        column.date_input(
            label, None, _FIRST_DAY, _LAST_DAY, format="YYYY-MM-DD", **address.bound_to(name, day)
        )
        filters[name] = day and datetime.combine(day, time(), UTC) + timedelta(days)
    st.number_input(
        "Store version", 0, None, None, placeholder="Newest", **address.bound_to("version", version)
    )
    return {name: value for name, value in filters.items() if value}


def from_address(name: str, parse: Callable[[str], T], wanted: str) -> T | None:
    """Parse a parameter of the URL. If it cannot be read, tell the visitor, unset it and return None."""
    try:
        return None if (text := address.one(name)) is None else parse(text)
    except ValueError:
        widgets.later(
            f"The {name} {shown(text)} is not {wanted}, so it was left unset.", is_problem=True
        )
        address.keep(**{name: None})
        return None


def _day(text: str) -> date:
    if not _FIRST_DAY <= (day := date.fromisoformat(text)) <= _LAST_DAY:
        raise ValueError
    return day
