"""Which rows an erasure takes: those of its cases, and whatever else holds their content."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from trackrecord.record import to_json
from trackrecord.signals.evidence import LEDGER
from trackrecord.store.graph.edges import EDGE, key_of
from trackrecord.store.history.build import with_placements
from trackrecord.store.log.rows import CLAIMED, RECALLED, Row, as_rows, number
from trackrecord.store.log.times import believed_time
from trackrecord.store.records import evidence
from trackrecord.store.records.decisions import kept_reviews
from trackrecord.store.records.precedents import were_ever_on
from trackrecord.store.writing.transaction import Transaction

OF_A_CASE = (
    "case",
    "signal",
    "decision",
    "outcome",
    "score",
    "rejection",
    "acted",
    "vector",
    "asked",
    "review",
    "origin",
    "route",
)
_COLUMNS = "seq", "pos", "kind", "key", "subject", "source", "with_case", "status", "id"
_CITING = pl.Struct({"evidence": pl.List(pl.Struct({"store": pl.String, "id": pl.String}))})
_VOICES = pl.Struct({"supporters": pl.List(_CITING), "deniers": pl.List(_CITING)})


@dataclass(frozen=True)
class Scope:
    numbers: pl.Series
    marks: pl.DataFrame
    """The `key` of each case that is closed, with a `subject` if only that is."""
    redacted: pl.DataFrame
    """The `key` of each case that stays open, and loses only its copies of erased content."""
    evidence_kept: int
    reviews: list[Row]
    """Rows to add, so that those cases keep their reviews."""


def scope_of(
    txn: Transaction, case_ids: Sequence[str], subjects: Sequence[str], age: timedelta | None
) -> Scope:
    txn.sees_undone = True
    cutoff = None if age is None else txn.now - age
    stored = txn.frame(evidence.KINDS, [*_COLUMNS, "recorded_at"]).drop_nulls("id")
    asked = [*case_ids, *(_aged(txn, stored, cutoff) if cutoff else ())]
    whole, parts = _of_subjects(txn, subjects)
    whole = pl.concat([txn.frame(OF_A_CASE, _COLUMNS, key=asked).drop_nulls("id"), whole])
    owners = stored.filter(pl.col("with_case").is_in(_listed(asked)))["with_case"]
    cases, own = pl.concat([whole["key"], owners]).unique().sort(), pl.concat([whole, parts])
    others = _elsewhere(txn, own, cases, subjects)
    cited, kept = _evidence(txn, stored, pl.concat([own, others]), cases, cutoff)
    quoting, reviews = _precedents(txn, own)
    copies = pl.concat([quoting, _copies(txn, pl.concat([own, quoting]))])
    rows = pl.concat([own, others, cited.select(_COLUMNS), copies]).drop_nulls("id")
    if len(rows):  # Lessons quote answers and texts. The loops learn again from what is left.
        rows = pl.concat([rows, txn.frame(["lessons"], _COLUMNS).drop_nulls("id")])
    marks = pl.concat([cases.to_frame(), parts.select("key", "subject").unique()], how="diagonal")
    return Scope(
        rows.select(number()).to_series().unique(), marks, copies[["key"]].unique(), kept, reviews
    )


def _aged(txn: Transaction, stored_evidence: pl.DataFrame, cutoff: datetime) -> list[str]:
    """Return the cases whose every signal, review, outcome and score is older than `cutoff`.

    The store's own precedents and decisions renew no case. A case with nothing else counts from when
    it was stored, as does a record with no time that can be believed. One in the future is a slip.
    """
    events, others = ["signal", "decision", "outcome", "score"], ["case", "rejection"]
    columns = ["key", "kind", "source", "status", "time_basis", "at", "recorded_at"]
    rows = txn.frame([*events, *others], columns)
    is_unreviewed = (pl.col("kind") == "decision") & pl.col("source").is_null()
    rows = rows.filter(~is_unreviewed, pl.col("status").ne_missing(RECALLED))
    owned = stored_evidence.drop_nulls("with_case").select("kind", "recorded_at", key="with_case")
    by_arrival = pl.col("at").is_null() | pl.col("time_basis").eq_missing(CLAIMED)
    moment = pl.when(by_arrival).then("recorded_at").otherwise(believed_time())
    last = pl.coalesce(moment.filter(pl.col("kind").is_in(events)).max(), pl.max("recorded_at"))
    cases = pl.concat([rows, owned], how="diagonal").group_by("key").agg(last=last)
    return cases.filter(pl.col("last") < cutoff)["key"].to_list()


def _of_subjects(txn: Transaction, subjects: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows of the cases that are about these subjects alone, and the subjects' rows in other cases."""
    keys = txn.frame(OF_A_CASE, ["key"], subject=subjects)["key"].unique()
    rows = txn.frame(OF_A_CASE, [*_COLUMNS, "placed_signals"], key=keys).drop_nulls("id")
    rows = rows.with_columns(case_id="key")
    signals = with_placements(rows.filter(kind="signal"), rows.filter(kind="decision"))
    rows = pl.concat([signals, rows.filter(pl.col("kind") != "signal")])
    theirs = pl.col("subject").is_in(_listed(subjects)).fill_null(False)
    # A refusal names whatever subject was offered, which says nothing of what its case is about.
    is_firm = pl.col("subject").is_not_null() & (pl.col("kind") != "rejection")
    is_whole = ((is_firm & theirs).any() & ~(is_firm & ~theirs).any()).over("key")
    return rows.filter(is_whole).select(_COLUMNS), rows.filter(~is_whole, theirs).select(_COLUMNS)


def _elsewhere(
    txn: Transaction, own: pl.DataFrame, cases: pl.Series, subjects: Sequence[str]
) -> pl.DataFrame:
    """Return the edges and runs that came of these cases or name these subjects, and signals' reserved ids."""
    entities = [key_of(subject) for subject in subjects]
    kinds = [EDGE, "rejection", "run", "run_step"]
    reserved = txn.frame(["signal_id"], _COLUMNS, with_case=own["key"].unique())
    found = (
        reserved.join(own, on="id", how="semi"),
        txn.frame([EDGE, "run", "run_step"], _COLUMNS, with_case=cases),
        txn.frame(kinds, _COLUMNS, key=entities),
        txn.frame(kinds, _COLUMNS, subject=entities),
    )
    return pl.concat(found)


def _evidence(
    txn: Transaction,
    stored: pl.DataFrame,
    going: pl.DataFrame,
    cases: pl.Series,
    cutoff: datetime | None,
) -> tuple[pl.DataFrame, int]:
    """Return the evidence to erase, which nothing that stays uses, and how many pieces stay as they are in use."""
    if stored.is_empty():
        return stored, 0
    is_going = number().is_in(going.select(number()).to_series().implode())
    is_owned = pl.col("with_case").is_in(cases.implode()).fill_null(False)
    cited = _citations(txn, key=going["key"].unique()).filter(is_going)
    wanted = {*cited["id"], *stored.filter(is_owned)["id"]}
    aged = set(stored.filter(pl.max("recorded_at").over("id") < cutoff)["id"] if cutoff else ())
    if not (wanted or aged):
        return stored.clear(), 0
    staying = _citations(txn).filter(~is_going, pl.col("kind") != "rejection")
    owned = stored.filter(pl.col("with_case").is_not_null(), ~is_owned)
    closed = txn.frame(["erased"], ["key", "subject"], key=owned["with_case"].unique())
    owned = owned.join(
        closed.filter(pl.col("subject").is_null()), left_on="with_case", right_on="key", how="anti"
    )
    used = {*staying["id"], *owned["id"]}
    unused = (wanted | aged) - used
    return stored.filter(pl.col("id").is_in(_listed(list(unused)))), len(wanted & used)


def _citations(txn: Transaction, **one_of: pl.Series) -> pl.DataFrame:
    """Return a row for each `id` in the ledger's evidence that a signal, a refusal or an edge cites."""

    def decoded(kind: str, column: str, shape: pl.Struct) -> pl.DataFrame:
        rows = txn.frame([kind], ["seq", "pos", "kind", column], after=0, **one_of).drop_nulls()
        return rows.with_columns(pl.col(column).str.json_decode(shape)).unnest(column)

    edges = decoded(EDGE, "body", _VOICES)
    sides = (
        edges.select("seq", "pos", "kind", s).explode(s).unnest(s) for s in _VOICES.to_schema()
    )
    citing = [decoded("signal", "body", _CITING), decoded("rejection", "facts", _CITING), *sides]
    pointers = pl.concat(citing).explode("evidence").unnest("evidence").drop_nulls("id")
    return pointers.filter(pl.col("store").fill_null(LEDGER) == LEDGER)


def _copies(txn: Transaction, own: pl.DataFrame) -> pl.DataFrame:
    """Return other cases' decisions that fell back on an erased answer, and the outcomes that quote it."""
    subjects = own.filter(kind="decision", status="accept")["subject"].drop_nulls().unique()
    rows = txn.frame(["decision", "outcome"], Row._fields, subject=subjects).drop_nulls("id")
    going = set(own.select(number()).to_series())
    is_lost: dict[tuple[str | None, str], bool] = {}
    quoting: set[tuple[str, str | None, str | None]] = set()
    copies = []
    for row in as_rows(rows):
        body = json.loads(row.body or "{}")
        if row.status == "accept":
            answer = row.subject, to_json(body.get("facts"))
            is_lost[answer] = is_lost.get(answer, True) and row.number in going
        elif row.number in going:
            continue
        elif is_lost.get((row.subject, copied := to_json(body.get("last_accepted")))):
            quoting.add((row.key, row.subject, copied))
            copies.append(row.number)
        elif row.status in ("success", "failure") and (row.key, row.subject, row.facts) in quoting:
            copies.append(row.number)
    return rows.filter(number().is_in(pl.Series(copies, dtype=pl.Int64).implode())).select(_COLUMNS)


def _precedents(txn: Transaction, own: pl.DataFrame) -> tuple[pl.DataFrame, list[Row]]:
    """Return other cases' precedents whose answer is a truth that no case keeps, with the rows that repeat it.

    An answer that is still some case's truth is not the erased one's alone, and stays.
    It also returns rows that keep the reviews of those decisions.
    """
    if not were_ever_on(txn.catalog) or own.filter(kind="outcome").is_empty():
        return own.clear(), []
    is_going = number().is_in(own.select(number()).to_series().implode())
    truths = txn.frame(["outcome"], ["seq", "pos", "facts"], status=["truth"]).drop_nulls()
    lost = truths.group_by("facts").agg(is_lost=is_going.all()).filter("is_lost")["facts"]
    signals = txn.frame(["signal"], [*_COLUMNS, "facts"], status=[RECALLED], facts=lost)
    signals = signals.filter(~is_going)
    rows = txn.frame(["decision", "acted", "outcome"], Row._fields, key=signals["key"])
    pairs = rows.join(signals.select("key", signal="id", answer="facts"), on="key")
    repeats = pl.col("body").str.contains(pl.col("signal"), literal=True) | (
        pl.col("facts") == pl.col("answer")
    )
    quoting = pairs.filter(repeats).select(Row._fields).unique()
    stands = ~number().is_in(list(txn.catalog.undone_by(txn.version)))
    reviews = kept_reviews(as_rows(quoting.filter(stands, kind="decision")))
    return pl.concat([signals.select(_COLUMNS), quoting.select(_COLUMNS)]), reviews


def _listed(names: Sequence[str]) -> pl.Series:
    return pl.Series(names, dtype=pl.String).implode()
