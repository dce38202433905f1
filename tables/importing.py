"""Commits whole tables at once. Every step works on columns, never on one row at a time."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from trackrecord.errors import Invalid, NotFound
from trackrecord.progress import Progress
from trackrecord.record import Record, to_json
from trackrecord.signals.fingerprints import content_ids
from trackrecord.signals.signal import PLAIN
from trackrecord.store.records.cases import case_rows
from trackrecord.store.records.outcomes import truth_rows
from trackrecord.store.records.rejections import record_problems
from trackrecord.store.records.signals import signal_rows, stored_signals
from trackrecord.store.transaction import Transaction
from trackrecord.store.writer import Writer
from trackrecord.tables.import_notes import doubts
from trackrecord.tables.imported_cases import merge_cases
from trackrecord.tables.imported_signals import check_counts, check_subjects
from trackrecord.tables.imported_truths import MEASURER, new_outcomes
from trackrecord.tables.input_table import PROBLEM_COLUMNS, InputTable
from trackrecord.tables.options import ReadOptions
from trackrecord.tables.reading import Layout, Table, read_tables

_OPTIONAL = {
    "subject": pl.String(),
    "source_version": pl.String(),
    "confidence": pl.Float64(),
    "at": pl.Datetime("us", "UTC"),
}
_SLICE = 500_000


class Imported(Record):
    """What an import added. Records that the store already had are not counted."""

    cases: int
    signals: int
    outcomes: int
    repeated_signals: int
    abstentions: int
    rejected: int
    reasons: tuple[str, ...]
    """The first few. `Ledger.rejections` has them all."""
    notes: tuple[str, ...]
    tables: tuple[Layout, ...]
    dry_run: bool


class _Staged(NamedTuple):
    imported: Imported
    signals: pl.DataFrame
    outcomes: pl.DataFrame


def import_tables(
    writer: Writer,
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
        kept = len(txn.staged)
        staged = _stage(txn, [(how, table.copy()) for how, table in read], skip_invalid, dry_run)
        if dry_run:
            txn.roll_back(kept)
        return staged

    imported, signals, outcomes = plan(writer.view()) if dry_run else writer.write(plan)
    progress("Checking and storing", 2, 2)
    notes = (*imported.notes, *doubts(imported.tables, signals, outcomes))
    return imported.model_copy(update={"notes": notes})


def _stage(
    txn: Transaction, read: Sequence[tuple[Layout, InputTable]], skip_invalid: bool, dry_run: bool
) -> _Staged:
    layouts, tables = zip(*read, strict=True)
    abstentions = sum(
        t.rows["answer"].null_count() - len(t.problems) for t in tables if t.has("answer")
    )
    cases = merge_cases(txn, tables)
    for table in tables:
        _to_facts(txn, table)
    stored = stored_signals(txn, cases.stored_ids)
    check_subjects(tables, cases.subjects, stored)
    offered, signals = _fresh_signals(tables, stored)
    if check_counts(tables, stored, signals):
        offered, signals = _fresh_signals(tables, stored)
    outcomes = new_outcomes(txn, tables, (stored, signals), cases.stored_ids)
    problems = pl.concat([pl.DataFrame(schema=PROBLEM_COLUMNS), *(t.problems for t in tables)])
    if len(problems) and not skip_invalid:
        more = f" {len(problems) - 1:,} more cells are invalid." if len(problems) > 1 else ""
        outcome = "Nothing was imported; --skip-invalid imports the rest."
        raise Invalid(f"{problems['reason'][0]}.{more} {outcome}", problems["field"][0])
    txn.add_frame(case_rows(cases.changed))
    txn.add_frame(signal_rows(signals))
    if len(outcomes):
        txn.add_frame(truth_rows(outcomes, MEASURER))
    record_problems(txn, problems)
    imported = Imported(
        cases=cases.new,
        signals=len(signals),
        outcomes=len(outcomes),
        repeated_signals=offered - len(signals),
        abstentions=max(abstentions, 0),
        rejected=len(problems),
        reasons=tuple(problems["reason"].head(5)),
        notes=tuple(note for table in tables for note in table.notes),
        tables=layouts,
        dry_run=dry_run,
    )
    return _Staged(imported, signals, outcomes)


def _to_facts(txn: Transaction, table: InputTable) -> None:
    """Add `answer_facts` and `truth_facts`. Under a schema a cell is JSON, and passes its checks."""
    for role in filter(table.has, ("answer", "truth")):
        plain = pl.struct(answer=role).struct.json_encode()
        table.set(**{f"{role}_facts": pl.when(pl.col(role).is_not_null()).then(plain)})
        typed = table.rows.filter(table.column("schema_id") != PLAIN, pl.col(role).is_not_null())
        if typed.is_empty():
            continue
        distinct = typed.select("schema_id", role).unique()
        checked = [_admit(txn, schema_id, cell, role) for schema_id, cell in distinct.iter_rows()]
        verdicts = pl.DataFrame(checked, {"facts": pl.String, "fault": pl.String}, orient="row")
        on = ["schema_id", role]
        table.rows = table.rows.join(distinct.hstack(verdicts), on, "left", maintain_order="left")
        table.set(**{f"{role}_facts": pl.coalesce("facts", f"{role}_facts")})
        table.reject(pl.col("fault").is_not_null(), role, pl.col("fault"), [role])
        table.rows = table.rows.drop("facts", "fault")


def _admit(txn: Transaction, schema_id: str, cell: str, role: str) -> tuple[str | None, str | None]:
    try:
        schema = txn.catalog.schema(schema_id)
        if schema.needs_evidence and role == "answer":
            return None, f"cites no evidence, which {schema_id} requires; use propose"
        return to_json(schema.admit(json.loads(cell), role)), None
    except (Invalid, NotFound) as error:
        return None, f"is refused: {error}"
    except (ValueError, RecursionError):
        return None, f"is not JSON, as a case of the schema {schema_id} needs"


def _fresh_signals(tables: Sequence[InputTable], stored: pl.DataFrame) -> tuple[int, pl.DataFrame]:
    """How many signals the tables hold, and those of them that the store lacks."""
    offered = pl.concat([_signals(table) for table in tables], how="diagonal")
    is_first = offered["id"].is_first_distinct()
    distinct = offered if is_first.all() else offered.filter(is_first)
    if stored.is_empty():
        return len(offered), distinct
    return len(offered), distinct.join(stored, ["source", "id"], "anti", maintain_order="left")


def _signals(table: InputTable) -> pl.DataFrame:
    if not table.has("answer"):
        return pl.DataFrame(schema=dict.fromkeys(("id", "case_id", "source", "facts"), pl.String))
    rows = table.rows.filter(pl.col("answer").is_not_null()).select(
        *("case_id", "source", *filter(table.has, _OPTIONAL)),
        facts="answer_facts",
        schema_id=pl.col("schema_id").fill_null(PLAIN) if table.has("schema_id") else pl.lit(PLAIN),
    )
    absent = [table.column(name, kind) for name, kind in _OPTIONAL.items() if not table.has(name)]
    # In slices, since the text that is hashed is several times the size of the rows.
    ids = [part.with_columns(absent).select(id=content_ids()) for part in rows.iter_slices(_SLICE)]
    ids.append(pl.DataFrame(schema={"id": pl.String}))
    return rows.with_columns(pl.concat(ids, rechunk=False))
