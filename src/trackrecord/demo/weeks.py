"""Lives through some weeks under one error bound, with a fault in the middle that nobody reports."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from trackrecord.demo.corpus import Document
from trackrecord.ledger.ledger import Ledger
from trackrecord.progress import Progress

WEEKS, FAULTY = 15, range(6, 9)
MAX_ERROR = 0.1


class Calendar:
    """The demo's clock. Its last week ends about now."""

    def __init__(self) -> None:
        self.start = self.now = datetime.now(UTC).replace(microsecond=0) - timedelta(weeks=WEEKS)

    def __call__(self) -> datetime:
        return self.now


def week_of(place: int, cases: int) -> int:
    return place * WEEKS // cases


def as_received(cases: Sequence[Document]) -> list[Document]:
    """In the faulty weeks, a stale cache hands the models every other case with the text of the one before."""
    return [
        case._replace(text=cases[place - 1].text)
        if place % 2 and week_of(place, len(cases)) in FAULTY
        else case
        for place, case in enumerate(cases)
    ]


def live(
    ledger: Ledger, calendar: Calendar, cases: pl.DataFrame, said: pl.DataFrame, advance: Progress
) -> None:
    """Send each week's answers, decide, and a day later label the queue. Weeks that are stored are passed over."""
    ledger.set_bound(MAX_ERROR)
    if len(stored := ledger.history(oldest_first=True, limit=1)):
        calendar.start = stored["at"].item()
    for week in range(WEEKS):
        advance("Living through the weeks", week, WEEKS)
        calendar.now = calendar.start + timedelta(weeks=week)
        new = cases.filter(week=week).drop("week")
        if ledger.history(case_id=new["case_id"][-1])["action"].count():
            continue
        ledger.import_tables(
            new.drop("truth"), said.join(new, "case_id", "semi").with_columns(at=calendar.now)
        )
        ledger.decide()
        calendar.now += timedelta(days=1)
        if week < WEEKS - 1:
            asked = cases.join(ledger.labels.pending(), "case_id", "semi")
            ledger.import_tables(asked.select("case_id", "truth", resolved_at=calendar.now))


def by_week(ledger: Ledger, cases: pl.DataFrame) -> pl.DataFrame:
    """Return what was automated each week, and how much of that was wrong."""
    decided = (
        ledger.history()
        .unique("case_id")
        .select("case_id", "action", "leading", "audit")
        .join(cases, "case_id")
    )
    is_accepted = pl.col("action") == "accept"
    weeks = decided.group_by("week").agg(
        automated=is_accepted.mean(),
        audited=pl.col("audit").filter(is_accepted).mean(),
        error=(pl.col("leading") != pl.col("truth")).filter(is_accepted).mean(),
    )
    fault = pl.when(pl.col("week").is_in(list(FAULTY))).then(pl.lit("half the texts are mixed up"))
    return weeks.sort("week").with_columns(pl.col("week") + 1, fault=fault.otherwise(pl.lit("")))
