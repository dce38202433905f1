"""Checks a whole store: the hash chain, each record's content, every decision, and history."""

import json
from collections.abc import Iterator
from itertools import groupby

import polars as pl

from trackrecord.errors import TrackrecordError
from trackrecord.ledger.deciding import replay
from trackrecord.ledger.workspace import Workspace
from trackrecord.memory.audit import check_chain
from trackrecord.memory.casefile import CaseFile
from trackrecord.memory.catalog import Catalog
from trackrecord.memory.database import to_frame
from trackrecord.memory.derive import SCHEMA
from trackrecord.memory.history import Selection
from trackrecord.memory.rows import CASE_KINDS
from trackrecord.record import Record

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
    erasures = log.rows(head.version, ["erased_rows"])
    erased = pl.Series(
        [n for row in erasures for n in json.loads(row.body or "[]")], dtype=pl.Int64
    )
    chain = check_chain(log, head.version, erased, workspace.progress)
    replays = list(_replays(workspace, head.version))
    problems = [*chain.problems, *filter(None, replays), *_history_problems(workspace)]
    return Verification(
        ok=not problems,
        version=head.version,
        hash=head.hash,
        records=chain.records,
        erased=chain.erased,
        decisions=len(replays),
        problems=tuple(problems[:_MOST_LISTED]),
    )


def _replays(workspace: Workspace, version: int) -> Iterator[str | None]:
    """For each decision, what is wrong with it, or null."""
    log, catalog = workspace.log, workspace.catalog()
    cases = log.frame(version, ["decision"], ["key"])["key"].unique().sort()
    for start in range(0, len(cases), _CASES_AT_ONCE):
        workspace.progress("Replaying decisions", start, len(cases))
        rows = log.rows(version, CASE_KINDS, key=cases[start : start + _CASES_AT_ONCE].to_list())
        for case_id, own in groupby(sorted(rows, key=lambda row: row.key), lambda row: row.key):
            yield from check_case(workspace, catalog, CaseFile(case_id, list(own)))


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
    history, version = workspace.history, workspace.log.head().version
    try:
        for part in history.derived.derived(version):
            if (expected := to_frame(part)).is_empty():
                continue
            span = expected.select(pl.min("case_id"), last=pl.max("case_id")).row(0)
            found = history.frame(Selection(rows="all", case_span=span), SCHEMA.names)
            moved = found.filter(pl.col("touched_in") > version)
            found, expected = (f.join(moved, on="case_id", how="anti") for f in (found, expected))
            if not found.sort("row").equals(expected.sort("row")):
                yield "the history table differs from the log; run `trackrecord repair`"
                return
    except (TrackrecordError, ValueError, pl.exceptions.PolarsError) as error:
        yield f"history cannot be derived: {error}"
