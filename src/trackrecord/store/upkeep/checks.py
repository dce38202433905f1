"""What `verify` asks of the store itself, beside the hash chain."""

from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter

import polars as pl

from trackrecord.errors import TrackrecordError
from trackrecord.progress import Progress
from trackrecord.store.casefile import CaseFile
from trackrecord.store.erasure.erasing import was_interrupted
from trackrecord.store.history.columns import SCHEMA
from trackrecord.store.history.selection import Selection
from trackrecord.store.history.table import History
from trackrecord.store.legacy.erasures import erased_unasked
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import CASE_KINDS
from trackrecord.store.records.decisions import decided_cases

_CASES_AT_ONCE = 2000
Findings = list[str | None]


def erasure_problems(log: Log) -> Iterator[str]:
    if was_interrupted(log):
        yield "an erasure was interrupted, and files still hold its content; run `trackrecord repair`"
    for case_id in erased_unasked(log):
        yield (
            f"case {case_id!r} was erased while it was being written, probably without being asked "
            "for; record it again under a new id, and erase it by its old one to clear this"
        )


def check_decided_cases(
    log: Log, version: int, check: Callable[[CaseFile], Findings], progress: Progress
) -> Iterator[str | None]:
    cases, by_key = decided_cases(log, version), attrgetter("key")
    for start in range(0, len(cases), _CASES_AT_ONCE):
        progress("Replaying decisions", start, len(cases))
        erasures = log.head().erasures
        rows = log.rows(version, CASE_KINDS, key=cases[start : start + _CASES_AT_ONCE].to_list())
        for case_id, own in groupby(sorted(rows, key=by_key), by_key):
            found = check(CaseFile(case_id, list(own)))
            if any(found) and log.head().erasures > erasures:  # It may have been read half erased.
                found = check(CaseFile(case_id, log.rows(version, CASE_KINDS, key=[case_id])))
            yield from found


def history_problems(history: History, log: Log) -> Iterator[str]:
    """Yield a problem if history differs from what the log gives. Cases written to meanwhile are left out."""
    version = log.head().version
    try:
        history.table.check()
        for expected in filter(len, history.from_the_log(version)):
            span = expected.select(pl.min("case_id"), last=pl.max("case_id")).row(0)
            found = history.frame(Selection(rows="all", case_span=span), SCHEMA.names)
            later = log.frame(log.head().version, CASE_KINDS, ["key"], after=version)
            moved = later.select(case_id="key")
            found, expected = (f.join(moved, on="case_id", how="anti") for f in (found, expected))
            if not found.sort("row").equals(expected.sort("row")):
                yield "the history table differs from the log; run `trackrecord repair`"
                return
    except (TrackrecordError, ValueError, pl.exceptions.PolarsError) as error:
        yield f"history cannot be derived: {error}"
