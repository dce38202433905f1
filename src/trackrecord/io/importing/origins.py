"""Holds the runs of evaluation tools against each other, and against those that the store has seen.

Tools number their cases from 0 or 1, so an id alone does not say that two runs asked the same. And
files are imported in any order, so the later run is told by its own time.
"""

from collections.abc import Sequence

import polars as pl

from trackrecord.io.ambiguity import Ambiguous, flag
from trackrecord.io.columns import cells
from trackrecord.io.columns.value_cells import signal_columns
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import DIGEST, RUN, RUN_AT, SCORES, SETTINGS, TRUTH_AT
from trackrecord.store.records.origins import stored_origins
from trackrecord.store.records.signals import stored_signals
from trackrecord.store.writing.transaction import Transaction

IS_NEWER, HAS_A_NEWER_TRUTH = "is_newer", "has_a_newer_truth"
"""Columns: whether the row's answer, or its truth, is of a later run than any that the store has."""
_VOICE = ["case_id", "source", "run"]


def keep_latest_runs(
    txn: Transaction, tables: Sequence[InputTable], options: ReadOptions
) -> pl.DataFrame:
    """Blank what a later run replaces, and return the origins that the store lacks.

    Raises:
        Ambiguous: Two runs give one id to different cases, or differ in their settings.
    """
    runs = [table for table in tables if any(map(table.has, (DIGEST, RUN_AT, TRUTH_AT)))]
    if not runs:
        return stored_origins(txn, [])
    for table in runs:
        times = [table.rows.select(table.column(name)).to_series() for name in (RUN_AT, TRUTH_AT)]
        ran, told = cells.times(times, options, table.name)
        table.set(**{RUN_AT: ran, TRUTH_AT: told.fill_null(ran)})
    offered = pl.concat(map(_origins, runs)).unique(maintain_order=True)
    stored = stored_origins(txn, offered["case_id"].unique())
    known = pl.concat([stored, offered.select(stored.columns)])
    _check_identities(known, offered)
    for table in runs:
        answers = [*signal_columns(table), *filter(table.has, ["correct", SCORES])]
        _keep_latest(table, known, stored, _of_answers(table), answers, IS_NEWER)
        if table.has(IS_NEWER) and not table.has(RUN):
            _check_draws(txn, table)
        _keep_latest(
            table,
            known,
            stored,
            _of_truths(table),
            list(filter(table.has, ["truth"])),
            HAS_A_NEWER_TRUTH,
        )
    latest = known.filter(pl.col("at").eq_missing(pl.max("at").over(_VOICE))).unique(
        maintain_order=True
    )
    return latest.join(stored, stored.columns, "anti", nulls_equal=True, maintain_order="left")


def _of_answers(table: InputTable) -> dict[str, pl.Expr]:
    return {"source": table.column("source"), "run": table.column(RUN), "at": pl.col(RUN_AT)}


def _of_truths(table: InputTable) -> dict[str, pl.Expr]:
    return dict.fromkeys(("source", "run"), pl.lit(None, pl.String)) | {"at": pl.col(TRUTH_AT)}


def _origins(table: InputTable) -> pl.DataFrame:
    common = {
        "digest": table.column(DIGEST),
        "file": pl.lit(table.name),
        "domain": table.column("domain"),
    }
    answered, resolved = (
        table.rows.filter(table.column(name).is_not_null()) for name in ("answer", "truth")
    )
    return pl.concat(
        [
            answered.select(
                "case_id", **_of_answers(table), **common, settings=table.column(SETTINGS)
            ),
            resolved.select(
                "case_id", **_of_truths(table), **common, settings=pl.lit(None, pl.String)
            ),
        ]
    )


def _check_identities(known: pl.DataFrame, offered: pl.DataFrame) -> None:
    def first_unlike(detail: str, *among: str) -> dict[str, str] | None:
        held = known.drop_nulls(detail).unique(among, keep="first").select(*among, held=detail)
        unlike = offered.join(held, among, maintain_order="left").filter(
            pl.col(detail) != pl.col("held")
        )
        return unlike.row(0, named=True) if len(unlike) else None

    if row := first_unlike("digest", "case_id"):
        raise Ambiguous(
            f"{row['case_id']} in {row['file']} is not the case that another run gave that id: "
            "its doc_hash differs, or its question or choices. It must be imported on its own",
            "task",
            {flag("task", f"{row['domain']}-2"): "to keep its cases apart"},
        )
    if row := first_unlike("settings", "case_id", "source"):
        raise Ambiguous(
            f"{row['file']} ran {row['source']} with other task arguments than a run on the same cases. "
            "It must be imported on its own",
            "source",
            {flag("source", f"{row['source']}-2"): "to keep its answers apart"},
        )


def _check_draws(txn: Transaction, table: InputTable) -> None:
    """Refuse a later run that would leave some of an earlier run's draws standing beside its own."""
    voice = ["case_id", "source", "source_version"]
    rows = table.rows.filter(IS_NEWER).drop_nulls("answer")
    rows = rows.select(*map(table.column, voice), table.column("sample", pl.Int64))
    held = stored_signals(txn, rows["case_id"].unique()).join(rows, voice, "semi", nulls_equal=True)
    if len(left := held.join(rows, rows.columns, "anti", nulls_equal=True)):
        raise Ambiguous(
            f"{table.name} has other repeats or epochs than an earlier run of {left['source'][0]} on its cases, "
            "so it cannot take that run's place",
            "source",
            {flag("source", f"{left['source'][0]}-2"): "to keep its answers apart"},
        )


def _keep_latest(
    table: InputTable,
    known: pl.DataFrame,
    stored: pl.DataFrame,
    origin: dict[str, pl.Expr],
    columns: Sequence[str],
    mark: str,
) -> None:
    """Blank these columns where their origin is not the latest, and `mark` the rows that are later than the store."""
    if not columns:
        return
    rows = table.rows.with_columns(**origin).select("case_id", *origin)
    for name, origins in (("latest", known), ("held", stored)):
        last = origins.group_by(_VOICE).agg(pl.max("at").alias(name))
        rows = rows.join(last, _VOICE, "left", nulls_equal=True, maintain_order="left")
    is_old = (rows["at"] < rows["latest"]).fill_null(False)
    if count := table.rows[columns[0]].filter(is_old).count():
        table.notes.append(
            f"{table.name}: {count:,} {columns[0]}s were passed over, as a later run has their cases"
        )
    table.set(
        **{name: pl.when(~is_old).then(name) for name in columns},
        **{mark: rows["at"] > rows["held"]},
    )
