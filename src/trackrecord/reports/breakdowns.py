"""Reads what the scorecards by class and by field need, for each source and for the decisions."""

import json
from collections.abc import Callable
from typing import Any

import polars as pl

from trackrecord.calibration.metrics import breakdowns, scorecard
from trackrecord.calibration.metrics.scores import ECE_BINS
from trackrecord.outcomes.grading import by_fact
from trackrecord.record import to_json
from trackrecord.reports.quantities import coverage_of
from trackrecord.signals.values.labels import label
from trackrecord.store.grades import grades, grades_in_parts
from trackrecord.store.history.selection import Selection
from trackrecord.store.store import Store
from trackrecord.tasks.choosing import task_for

DECISIONS = "(decisions)"
"""Stands in place of a source for the leading answers of the stored decisions."""
_COLUMNS = (
    *scorecard.COLUMNS,
    "subject",
    "signal_schema_id",
    "facts",
    "outcome_facts",
    "leading_facts",
    "automated_correct",
    "question",
)


def by_source(
    store: Store, selection: Selection, bins: int = ECE_BINS, by_version: bool = False
) -> pl.DataFrame:
    def read() -> pl.DataFrame:
        parts = grades_in_parts(store, selection, by_version)
        return scorecard.scorecard(parts, bins, by_version, coverage_of(store, selection))

    return store.history.reading(read)


def by_class(store: Store, selection: Selection, by_version: bool) -> pl.DataFrame:
    """Return the scorecard by class, with the counts of each `answers` that a class's cases got as JSON."""
    rows, note = _classes(store, selection, by_version)
    names = _names(by_version)
    cells = breakdowns.confusion(rows, names).group_by(*names, label="truth").agg("answer", "n")
    counts = [to_json(dict(zip(*own, strict=True))) for own in cells.select("answer", "n").rows()]
    cells = cells.select(*names, "label", answers=pl.Series(counts, dtype=pl.String))
    card = breakdowns.by_class(rows, names)
    return card.join(
        cells, [*names, "label"], "left", nulls_equal=True, maintain_order="left"
    ).with_columns(note=note)


def confusion(store: Store, selection: Selection) -> pl.DataFrame:
    return breakdowns.confusion(_classes(store, selection, by_version=False)[0], ["source"])


def _classes(store: Store, selection: Selection, by_version: bool) -> tuple[pl.DataFrame, pl.Expr]:
    """Return the answers with the label `given` and the `true` one, for the schemas that have one required fact."""
    rows, note = _answers(store, selection, by_version)
    schemas = store.catalog(selection.version).schemas
    sole = {
        name: schema.required[0] for name, schema in schemas.items() if task_for(schema).has_classes
    }
    rows = rows.filter(pl.col("schema_id").is_in(list(sole)), pl.col("verdicts").list.len() == 1)

    def named(schema_id: str, facts: dict[str, Any]) -> str:
        return label(facts.get(sole[schema_id]))

    rows = rows.with_columns(
        given=_read(rows, "facts", named, pl.String()),
        true=_read(rows, "outcome_facts", named, pl.String()),
        is_missed=pl.when(source=DECISIONS).then(~pl.col("automated_correct").fill_null(True)),
        correct=pl.col("verdicts").list.first().struct["right"],
    )
    return rows, note


def by_field(store: Store, selection: Selection, by_version: bool) -> pl.DataFrame:
    rows, note = _answers(store, selection, by_version)
    schemas = store.catalog(selection.version).schemas

    def fields(schema_id: str, truth: dict[str, Any]) -> list[str]:
        return [fact for fact in schemas[schema_id].required if fact in truth]

    rows = rows.with_row_index().with_columns(
        field=_read(rows, "outcome_facts", fields, pl.List(pl.String))
    )
    verdicts = rows.select("index", "verdicts").explode("verdicts").unnest("verdicts")
    due = (
        rows.select("index", "schema_id", "field", *_names(by_version))
        .explode("field")
        .drop_nulls("field")
    )
    due = due.join(verdicts, left_on=["index", "field"], right_on=["index", "fact"], how="left")
    return breakdowns.by_field(due, _names(by_version)).with_columns(note=note)


def _answers(store: Store, selection: Selection, by_version: bool) -> tuple[pl.DataFrame, pl.Expr]:
    """Return the answers on matured cases that have a truth, with their `verdicts` by fact, and a note of caveats."""
    rows = grades(store, selection, _COLUMNS, by_version)
    note = pl.lit("; ".join(scorecard.caveats(rows)) or None, pl.String)
    rows = rows.filter("matured", ~pl.col("surplus"), pl.col("question").is_null(), outcome="truth")
    if selection.sources is None:
        decided = rows.drop_nulls("leading_facts").unique(["position", "subject"])
        decided = decided.with_columns(
            source=pl.lit(DECISIONS),
            source_version=pl.lit(None, pl.String),
            facts="leading_facts",
            signal_schema_id="schema_id",
        )
        rows = pl.concat([rows, decided])
    comparisons = store.history.comparisons(selection.version)
    return rows.with_columns(
        verdicts=by_fact(rows, "facts", "outcome_facts", comparisons, "signal_schema_id")
    ), note


def _read(
    rows: pl.DataFrame, column: str, read: Callable[[str, Any], Any], kind: pl.DataType
) -> pl.Series:
    """What `read` makes of each schema and facts, once for each distinct pair."""
    keys = ["schema_id", column]
    distinct = rows.select(keys).unique()
    found = pl.Series(
        "found", [read(name, json.loads(facts)) for name, facts in distinct.iter_rows()], kind
    )
    return rows.select(keys).join(
        distinct.with_columns(found), keys, "left", maintain_order="left"
    )["found"]


def _names(by_version: bool) -> list[str]:
    return ["source", *["source_version"] * by_version]
