"""Checks a whole store: the hash chain, each record's content, every decision, and history."""

from collections.abc import Iterator
from itertools import groupby

import polars as pl

from trackrecord.errors import TrackrecordError
from trackrecord.ledger.deciding import replay
from trackrecord.record import Record
from trackrecord.store.audit import check_chain
from trackrecord.store.casefile import CaseFile
from trackrecord.store.catalog import Catalog
from trackrecord.store.erasing import erased_unasked, was_interrupted
from trackrecord.store.history_rows import SCHEMA
from trackrecord.store.log import Log
from trackrecord.store.rows import CASE_KINDS
from trackrecord.store.selection import Selection
from trackrecord.store.store import Workspace

_CASES_AT_ONCE = 2000
_MOST_LISTED = 100


class Verification(Record):
    ok: bool
    version: int
    hash: str
    """Of the newest commit. Keep it elsewhere to notice the loss of the newest commits too."""
    records: int
    erased: int
    decisions: int
    problems: tuple[str, ...]


def verify(workspace: Workspace) -> Verification:
    log, head = workspace.log, workspace.log.head()
    log.database.check_files()
    chain = check_chain(log, head.version, workspace.progress)
    replays = list(_replays(workspace, head.version))
    problems = [
        *_erasure_problems(log),
        *chain.problems,
        *filter(None, replays),
        *_history_problems(workspace),
    ]
    return Verification(
        ok=not problems,
        version=head.version,
        hash=head.hash,
        records=chain.records,
        erased=chain.erased,
        decisions=len(replays),
        problems=tuple(problems[:_MOST_LISTED]),
    )


def _erasure_problems(log: Log) -> Iterator[str]:
    if was_interrupted(log):
        yield "an erasure was interrupted, and files still hold its content; run `trackrecord repair`"
    for case_id in erased_unasked(log):
        yield (
            f"case {case_id!r} was erased while it was being written, probably without being asked "
            "for; record it again under a new id, and erase it by its old one to clear this"
        )


def _replays(workspace: Workspace, version: int) -> Iterator[str | None]:
    """For each decision, what is wrong with it, or null."""
    log, catalog = workspace.log, workspace.catalog()
    cases = log.frame(version, ["decision"], ["key"])["key"].unique().sort()
    for start in range(0, len(cases), _CASES_AT_ONCE):
        workspace.progress("Replaying decisions", start, len(cases))
        erasures = log.head().erasures
        rows = log.rows(version, CASE_KINDS, key=cases[start : start + _CASES_AT_ONCE].to_list())
        for case_id, own in groupby(sorted(rows, key=lambda row: row.key), lambda row: row.key):
            found = list(check_case(workspace, catalog, CaseFile(case_id, list(own))))
            if any(found) and log.head().erasures > erasures:  # It may have been read half erased.
                again = CaseFile(case_id, log.rows(version, CASE_KINDS, key=[case_id]))
                found = list(check_case(workspace, catalog, again))
            yield from found


def check_case(workspace: Workspace, catalog: Catalog, file: CaseFile) -> Iterator[str | None]:
    for row in file.kept("decision"):
        try:
            fields = replay(workspace, catalog, file, row)
            problem = f"differs in {', '.join(fields)}" if fields else None
        except (TrackrecordError, ValueError, LookupError) as error:
            problem = f"cannot be replayed: {error}"
        yield problem and f"decision {row.id} of case {file.id!r} {problem}"


def _history_problems(workspace: Workspace) -> Iterator[str]:
    """History must hold what the log gives. Cases written to meanwhile are left out."""
    history, log = workspace.history, workspace.log
    version = log.head().version
    try:
        history.derived.check()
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
