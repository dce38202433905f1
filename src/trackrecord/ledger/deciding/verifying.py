"""Checks a whole store: the hash chain, each record's content, every decision, and history."""

from functools import partial

from trackrecord.errors import TrackrecordError
from trackrecord.ledger.deciding.decider import Decider
from trackrecord.progress import Progress
from trackrecord.record import Record
from trackrecord.store.casefile import CaseFile
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.store import Store
from trackrecord.store.upkeep.audit import check_chain
from trackrecord.store.upkeep.checks import (
    Findings,
    check_decided_cases,
    erasure_problems,
    history_problems,
)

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


def verify(store: Store, progress: Progress) -> Verification:
    chain = check_chain(store.log, progress)
    check = partial(check_case, Decider(store.fits, store.comparer, {}), store.catalog())
    replays = list(check_decided_cases(store.log, chain.version, check, progress))
    problems = [
        *erasure_problems(store.log),
        *chain.problems,
        *filter(None, replays),
        *history_problems(store.history, store.log),
    ]
    return Verification(
        ok=not problems,
        version=chain.version,
        hash=chain.hash,
        records=chain.records,
        erased=chain.erased,
        decisions=len(replays),
        problems=tuple(problems[:_MOST_LISTED]),
    )


def check_case(decider: Decider, catalog: Catalog, file: CaseFile) -> Findings:
    """Replay a case's decisions, and return for each what is wrong with it, or None."""
    findings: Findings = []
    for past in file.past_decisions():
        try:
            fields = decider.replay(catalog, past)
            problem = f"differs in {', '.join(fields)}" if fields else None
        except (TrackrecordError, ValueError, LookupError) as error:
            problem = f"cannot be replayed: {error}"
        findings.append(problem and f"decision {past.id} of case {file.id!r} {problem}")
    return findings
