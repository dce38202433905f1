"""Commits whole tables at once. Every step works on columns, never on one row at a time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import polars as pl

from trackrecord.constrainer.gate import IS_RESERVED
from trackrecord.errors import Invalid
from trackrecord.io.columns.names import ASKED_AS, find
from trackrecord.io.columns.shapes import UNRECORDED
from trackrecord.io.importing.cases import merge_cases
from trackrecord.io.importing.facts import read_answers, to_facts
from trackrecord.io.importing.feedback import stated_feedback, without_needless_stand_ins
from trackrecord.io.importing.ids import join_ids
from trackrecord.io.importing.notes import remarks, unanswered
from trackrecord.io.importing.origins import keep_latest_runs
from trackrecord.io.importing.outcomes import stage_outcomes
from trackrecord.io.importing.parts import by_case
from trackrecord.io.importing.quantities import give_truths_their_cases, read_quantities
from trackrecord.io.importing.repeats import number_repeats, recognise_exports, settle_clashes
from trackrecord.io.importing.revisions import (
    after_those_they_correct,
    replaced_answers,
    settle_returns,
)
from trackrecord.io.importing.routes import stage_routes
from trackrecord.io.importing.scores import stage_scores
from trackrecord.io.importing.signals import (
    answering,
    check_limits,
    check_subjects,
    settle_subjects,
    signals_of,
)
from trackrecord.io.input_table import PROBLEM_COLUMNS, InputTable
from trackrecord.io.label_files import check_labels
from trackrecord.io.options import ReadOptions
from trackrecord.io.reading import Layout, Table, read_tables
from trackrecord.io.sheet import EXPORTED_AS, SCORES
from trackrecord.progress import Progress
from trackrecord.record import Record
from trackrecord.signals.signal import PRECEDENT
from trackrecord.signals.values.sentences import is_sentence
from trackrecord.store.log.catalog import Comparer
from trackrecord.store.records.cases import case_rows
from trackrecord.store.records.labels import draws
from trackrecord.store.records.origins import origin_rows
from trackrecord.store.records.outcomes import is_any_truth, stored_outcomes
from trackrecord.store.records.precedents import were_ever_on
from trackrecord.store.records.rejections import record_problems
from trackrecord.store.records.scores import stored_scores
from trackrecord.store.records.signals import signal_rows, stored_signals
from trackrecord.store.writing.recognising import recognise, settle
from trackrecord.store.writing.transaction import Transaction
from trackrecord.store.writing.writer import Writer

_TRIED = 200


class Imported(Record):
    """What an import added. Records that the store already had are not counted."""

    cases: int
    signals: int
    outcomes: int
    scores: int = 0
    replaced_answers: int = 0
    """Of the signals, those that take the place of a source's earlier answer."""
    replaced_truths: int = 0
    replaced_grades: int = 0
    """Of the outcomes, those that correct an earlier truth, and an earlier grade or thumb."""
    replaced_scores: int = 0
    repeated_signals: int
    abstentions: int
    unread: int = 0
    """The answers and truths that were to be read as numbers, and hold none."""
    rejected: int
    reasons: tuple[str, ...]
    """The first few. `Ledger.rejections` has them all."""
    notes: tuple[str, ...]
    tables: tuple[Layout, ...]
    dry_run: bool


class _Added(NamedTuple):
    """What some cases of an import added: counts, and what its notes are made from."""

    counts: dict[str, int]
    signals: pl.DataFrame
    outcomes: pl.DataFrame
    unanswered: pl.DataFrame


class _Staged(NamedTuple):
    imported: Imported
    signals: pl.DataFrame
    outcomes: pl.DataFrame


def import_tables(
    writer: Writer,
    comparer: Comparer,
    progress: Progress,
    tables: Sequence[Table],
    options: ReadOptions,
    skip_invalid: bool,
    dry_run: bool,
) -> Imported:
    if not tables:
        raise Invalid("name at least one table to import", "table")
    progress("Reading", 0, 2)
    read = read_tables(tables, options)
    progress("Checking and storing", 1, 2)

    def plan(txn: Transaction) -> _Staged:
        kept, fresh = len(txn.staged), [(how, table.copy()) for how, table in read]
        try:
            return _stage(txn, comparer, fresh, options, skip_invalid, dry_run)
        finally:
            if dry_run:
                txn.roll_back(kept)

    imported, signals, outcomes = plan(writer.view()) if dry_run else writer.write(plan)
    progress("Checking and storing", 2, 2)
    notes = (
        *_replacements(imported),
        *imported.notes,
        *remarks(imported.tables, signals, outcomes),
    )
    return imported.model_copy(update={"notes": notes})


def _stage(
    txn: Transaction,
    comparer: Comparer,
    read: Sequence[tuple[Layout, InputTable]],
    options: ReadOptions,
    skip_invalid: bool,
    dry_run: bool,
) -> _Staged:
    layouts, tables = zip(*read, strict=True)
    abstentions = sum(map(_abstentions, tables))
    for table in tables:
        if table.has(ASKED_AS):
            check_labels(txn, table)
        if table.has("answer") and not table.has(UNRECORDED) and were_ever_on(txn.catalog):
            table.reject(
                pl.col("source") == PRECEDENT, "source", IS_RESERVED, ["answer", "correct"]
            )
    give_truths_their_cases(txn, tables)
    join_ids(txn, tables, [how.columns["case_id"] for how in layouts], options)
    origins = keep_latest_runs(txn, tables, options)
    settle_subjects(txn, tables)
    layouts = tuple(map(_with_subject, layouts, tables))
    cases = merge_cases(txn, tables)
    stored = stored_signals(txn, cases.stored_ids)
    judged = stored_outcomes(txn, cases.stored_ids)
    held = {"answer": stored, "truth": judged}
    announced = read_quantities(txn, tables, held, cases, options)
    read_answers(txn.catalog, tables, held, options, partial(is_any_truth, txn))
    for table in without_needless_stand_ins(tables, stored):
        to_facts(txn.catalog, table, options.reading)
    check_subjects(tables, cases.subjects, stored)
    txn.add_frame(case_rows(cases.changed))
    added = [
        _stage_records(
            txn,
            comparer,
            part,
            cases.stored_ids * has_stored,
            held if has_stored else _cleared(held),
            origins,
            options,
        )
        for has_stored, part in by_case(tables, cases.new_ids)
    ]
    counts = {name: sum(own.counts[name] for own in added) for name in added[0].counts}
    signals = pl.concat(own.signals for own in added)
    outcomes = pl.concat(own.outcomes for own in added)
    announced += _recognise(txn, tables, options)
    problems = pl.concat([pl.DataFrame(schema=PROBLEM_COLUMNS), *(t.problems for t in tables)])
    # People's labels are dear, so a file of them loses only its bad rows.
    if not skip_invalid and any(len(t.problems) and not t.has(ASKED_AS) for t in tables):
        more = f" {len(problems) - 1:,} more cells are invalid." if len(problems) > 1 else ""
        outcome = "Nothing was imported; --skip-invalid imports the rest."
        raise Invalid(f"{problems['reason'][0]}.{more} {outcome}", problems["field"][0])
    record_problems(txn, problems)
    imported = Imported.of(
        **counts,
        cases=len(cases.new_ids),
        abstentions=abstentions,
        unread=sum(table.unread for table in tables),
        rejected=len(problems),
        reasons=tuple(problems["reason"].head(5)),
        notes=(
            *announced,
            *(note for table in tables for note in table.notes),
            *unanswered(
                pl.concat(own.unanswered for own in added),
                stored,
                signals,
                bool(draws(txn.catalog)),
            ),
        ),
        tables=layouts,
        dry_run=dry_run,
    )
    return _Staged(imported, signals, outcomes)


def _stage_records(
    txn: Transaction,
    comparer: Comparer,
    tables: Sequence[InputTable],
    stored_ids: Sequence[str],
    held: Mapping[str, pl.DataFrame],
    origins: pl.DataFrame,
    options: ReadOptions,
) -> _Added:
    """Stage the signals and the feedback of some cases. `held` has the store's `answer`s and `truth`s of them."""
    stored, judged = held["answer"], held["truth"]
    offered, signals = _admitted_signals(tables, stored, options)
    txn.add_frame(signal_rows(signals))
    stage_routes(txn, tables, stored_ids)
    if len(origins):
        kept = pl.concat(table.rows["case_id"] for table in tables)
        txn.add_frame(origin_rows(origins.filter(pl.col("case_id").is_in(kept.implode()))))
    stated = stated_feedback(tables, (stored, signals), judged, partial(comparer, txn.catalog))
    unscored = stated.filter(pl.col(SCORES).is_null())
    outcomes = stage_outcomes(txn, comparer, tables, unscored, judged, options)
    scored = stored_scores(txn, stored_ids if stated[SCORES].count() else [])
    scores = stage_scores(txn, tables, stated, scored, options)
    corrections = outcomes.filter("replaces")
    counts = {
        "signals": len(signals),
        "outcomes": len(outcomes),
        "scores": len(scores),
        "replaced_scores": int(scores["replaces"].sum()),
        "replaced_answers": replaced_answers(signals, stored),
        "replaced_truths": corrections["facts"].count(),
        "replaced_grades": corrections["facts"].null_count(),
        "repeated_signals": len(offered) - len(signals),
    }
    judged_now = pl.concat([outcomes[["case_id"]], scores[["case_id"]]])
    return _Added(
        counts,
        signals.select("source", "facts").unique(),
        outcomes.select("success", "facts").unique(),
        judged_now if signals.is_empty() else judged_now.clear(),
    )


def _cleared(held: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    return {role: rows.clear() for role, rows in held.items()}


def _recognise(txn: Transaction, tables: Sequence[InputTable], options: ReadOptions) -> list[str]:
    """Record whether the store's answers are free text, where this import bears on that."""
    given = (table.rows["answer"].head(_TRIED).drop_nulls() for table in answering(tables))
    has_sentences = any(map(is_sentence, chain(*given)))
    if options.answers == "free-text":
        settle(txn, "free-text")
    elif options.answers in ("exact", "text") and has_sentences:
        settle(txn, None)
    elif has_sentences or any(table.has("truth") and not table.has("answer") for table in tables):
        return recognise(txn)
    return []


def _abstentions(table: InputTable) -> int:
    if not table.has("answer") or table.has(UNRECORDED):
        return 0
    blank = table.rows.filter(pl.col("answer").is_null(), table.column("source").is_not_null())
    return max(len(blank) - len(table.problems), 0)


def _replacements(imported: Imported) -> Iterator[str]:
    counts = {
        "answers": imported.replaced_answers,
        "truths": imported.replaced_truths,
        "grades or thumbs": imported.replaced_grades,
        "scores": imported.replaced_scores,
    }
    verb = "would replace" if imported.dry_run else "replace"
    apart = (
        "; if they are of another run or model, keep them apart with --source or a source_version"
    )
    for what, count in counts.items():
        if count:
            yield f"{count:,} {what} {verb} those that the store had{apart * (what == 'answers')}"


def _with_subject(how: Layout, table: InputTable) -> Layout:
    if (
        not (table.has("subject") and (column := find(how.ignored, "subject")))
        or "subject" in how.columns
    ):
        return how
    ignored = tuple(name for name in how.ignored if name != column)
    return how.model_copy(update={"columns": how.columns | {"subject": column}, "ignored": ignored})


def _admitted_signals(
    tables: Sequence[InputTable], stored: pl.DataFrame, options: ReadOptions
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return what `_fresh_signals` does, once every step that may change the tables has been taken."""
    for table in tables if options.repeats == "draws" else ():
        if table.has("answer") and not table.has("sample"):
            number_repeats(table)
    for table in tables:
        if table.has(EXPORTED_AS) and table.has("answer"):
            recognise_exports(table, stored)
    offered, fresh = _fresh_signals(tables, stored, options)
    if settle_clashes(tables, offered, fresh, options):
        offered, fresh = _fresh_signals(tables, stored, options)
    if settle_returns(tables, offered, stored, options):
        offered, fresh = _fresh_signals(tables, stored, options)
    if check_limits(tables, stored, fresh):
        offered, fresh = _fresh_signals(tables, stored, options)
    return offered, fresh


def _fresh_signals(
    tables: Sequence[InputTable], stored: pl.DataFrame, options: ReadOptions
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the signals that the tables hold, and those of them that the store lacks."""
    offered = pl.concat(
        [signals_of(table).with_columns(table=number) for number, table in enumerate(tables)],
        how="diagonal",
    )
    has_repeats = offered["id"].hash().n_unique() < len(offered)
    distinct = offered.filter(pl.col("id").is_first_distinct()) if has_repeats else offered
    if stored.is_empty():
        return offered, distinct
    fresh = distinct.join(stored, ["source", "id"], "anti", maintain_order="left")
    return offered, after_those_they_correct(fresh, stored, options)
