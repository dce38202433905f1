"""Removes content from every file of a store, and leaves a record that it did.

The rows to erase are listed in a commit first, so that `verify` can tell erased from damaged and
a crash half way can be finished later.
"""

import json
import logging
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.ledger import evidence
from trackrecord.ledger.workspace import Workspace
from trackrecord.memory.catalog import entry
from trackrecord.memory.edges import EDGE, key_of
from trackrecord.memory.rows import Row, as_frame, number
from trackrecord.memory.transaction import Transaction
from trackrecord.memory.vectors import erase_vectors
from trackrecord.record import Record, Time
from trackrecord.signals.evidence import LEDGER

logger = logging.getLogger("trackrecord")

LISTED = "erased_rows"
_OF_A_CASE = "case", "signal", "decision", "outcome", "rejection", "acted", "vector"
_COLUMNS = "seq", "pos", "kind", "key", "subject", "source", "domain", "id"


class Erasure(Record):
    reason: str | None = None
    at: Time
    cases: int = 0
    records: int = 0
    evidence_kept: int = 0
    """Pieces of evidence that stay, because another case cites them too."""


def erase(
    workspace: Workspace,
    case_ids: Sequence[str],
    subjects: Sequence[str],
    older_than: timedelta | None,
    reason: str | None,
) -> Erasure:
    if workspace.writer.in_batch:
        raise Invalid("erasure is not undone with a batch, so call it outside one")
    known = workspace.writer.view().frame(_OF_A_CASE, ["key"], case_ids)["key"]
    if unknown := sorted(set(case_ids) - set(known)):
        logger.warning("there is nothing to erase of the cases %s", shown(unknown, 400))
    erasure = workspace.writer.write(lambda txn: _plan(txn, case_ids, subjects, older_than, reason))
    finish_erasures(workspace)
    return erasure


def begin_erasure(txn: Transaction, numbers: pl.Series, **counts: object) -> Erasure:
    erasure = Erasure.of(at=txn.now, records=len(numbers), **counts)
    txn.add_frame(as_frame([Row(LISTED, LISTED, "", body=json.dumps(numbers.sort().to_list()))]))
    txn.add(entry("erasure_begun", txn.version + 1, erasure))
    return erasure


def finish_erasures(workspace: Workspace) -> None:
    """Null and purge what has been listed. Each step can be run again."""
    log, catalog = workspace.log, workspace.catalog()
    version, purged = log.head().version, catalog.rows("erasure_purged")
    since = int(str(purged[-1].id)) if purged else 0
    if not (lists := log.rows(version, [LISTED], after=since)):
        return
    log.erase([n for row in lists for n in json.loads(row.body or "")])
    # Derived tables are written anew on seeing this record, so it must follow the nulling.
    workspace.writer.write(lambda txn: txn.add(entry("erasure", version)))
    erase_vectors(
        workspace.database, log.frame(version, ["erased"], ["key"], after=since)["key"].to_list()
    )
    workspace.texts.derived.purge()
    workspace.history.derived.purge()
    workspace.writer.write(lambda txn: txn.add(entry("erasure_purged", version)))


def _plan(
    txn: Transaction,
    case_ids: Sequence[str],
    subjects: Sequence[str],
    older_than: timedelta | None,
    reason: str | None,
) -> Erasure:
    named = txn.frame(_OF_A_CASE, _COLUMNS, [*case_ids, *_aged(txn, older_than)])
    whole, parts = _of_subjects(txn, subjects)
    whole = pl.concat([named, whole]).drop_nulls("id")
    cases, own = whole["key"].unique().sort(), pl.concat([whole, parts]).drop_nulls("id")
    cited, kept = _evidence(txn, own, cases)
    rows = pl.concat([own, cited, _elsewhere(txn, own, cases, subjects)]).drop_nulls("id")
    if rows.is_empty():
        return Erasure(at=txn.now, reason=reason)
    # What the loops have learnt quotes answers and texts. They learn it again from what is left.
    rows = pl.concat([rows, txn.frame(["lessons"], _COLUMNS).drop_nulls("id")])
    marks = pl.concat(
        [cases.to_frame(), parts.drop_nulls("id").select("key", "subject").unique()], how="diagonal"
    )
    txn.add_frame(marks.with_columns(kind=pl.lit("erased"), id=pl.lit("")))
    numbers = rows.select(number()).to_series().unique()
    return begin_erasure(
        txn, numbers, reason=reason, cases=marks["key"].n_unique(), evidence_kept=kept
    )


def _aged(txn: Transaction, age: timedelta | None) -> list[str]:
    """The cases whose every record is older. A record with no time counts from when it was stored."""
    if age is None:
        return []
    rows = txn.frame(
        ["case", "signal", "decision", "outcome", "rejection"], ["key", "kind", "at", "recorded_at"]
    )
    moment = pl.coalesce("at", "recorded_at")
    # A case row is as old as the import, not as the case, so it counts only where it is alone.
    last = pl.coalesce(moment.filter(pl.col("kind") != "case").max(), moment.max())
    return (
        rows.group_by("key").agg(last=last).filter(pl.col("last") < txn.now - age)["key"].to_list()
    )


def _of_subjects(txn: Transaction, subjects: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows of cases that are about these subjects alone, and their rows in other cases."""
    keys = txn.log.frame(txn.version, _OF_A_CASE, ["key"], subject=list(subjects))["key"].unique()
    rows = txn.frame(_OF_A_CASE, [*_COLUMNS, "text"], keys).drop_nulls("id")
    theirs = pl.col("subject").is_in(list(subjects)).fill_null(False)
    # Signals that their embeddings placed under a subject are listed by its decisions.
    placed = (
        rows.filter(theirs, kind="decision")["text"]
        .drop_nulls()
        .str.json_decode(pl.List(pl.String))
    )
    theirs |= (pl.col("kind") == "signal") & pl.col("id").is_in(placed.explode().implode())
    rows = rows.with_columns(
        theirs=theirs, shared=(pl.col("subject").is_not_null() & ~theirs).any().over("key")
    )
    return rows.filter(~pl.col("shared")).select(_COLUMNS), rows.filter("shared", "theirs").select(
        _COLUMNS
    )


def _evidence(txn: Transaction, own: pl.DataFrame, cases: pl.Series) -> tuple[pl.DataFrame, int]:
    """The ledger's evidence that was added for these cases, or that only their signals cite."""
    stored = txn.frame(evidence.KINDS, _COLUMNS)
    if stored.is_empty():
        return stored, 0
    pointer = pl.Struct({"evidence": pl.List(pl.Struct({"store": pl.String, "id": pl.String}))})
    signals = txn.frame(["signal"], ["seq", "pos", "body"]).drop_nulls("body")
    cited = (
        signals.select(
            pl.col("body").str.json_decode(pointer).struct.field("evidence"),
            going=number().is_in(own.select(number()).to_series().implode()),
        )
        .explode("evidence")
        .unnest("evidence")
        .filter(store=LEDGER)
    )
    owned = stored.filter(pl.col("source").is_not_null()).select(
        "id", going=pl.col("source").is_in(cases.implode())
    )
    uses = (
        pl.concat([cited.select("id", "going"), owned])
        .group_by("id")
        .agg(some=pl.any("going"), only=pl.all("going"))
    )
    going = stored.filter(pl.col("id").is_in(uses.filter("only")["id"].implode()))
    return going, len(uses.filter("some", ~pl.col("only")))


def _elsewhere(
    txn: Transaction, own: pl.DataFrame, cases: pl.Series, subjects: Sequence[str]
) -> pl.DataFrame:
    """Edges and runs that came of these cases or name these subjects, and signals' reserved ids."""
    entities = [key_of(subject) for subject in subjects]
    kinds = [EDGE, "rejection", "run", "run_step"]
    find = partial(txn.log.frame, txn.version, columns=_COLUMNS)
    reserved = find(["signal_id"], source=own["key"].unique()).join(own, on="id", how="semi")
    found = (
        find([EDGE, "run", "run_step"], domain=cases),
        find(kinds, key=entities),
        find(kinds, subject=entities),
    )
    return pl.concat([reserved, *found])
