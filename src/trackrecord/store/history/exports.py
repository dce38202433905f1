"""Signals, decisions and outcomes as flat tables, straight from the log."""

import json
from collections.abc import Iterator
from typing import Literal

import polars as pl

from trackrecord.outcomes.feedback import Grade, Thumb
from trackrecord.record import to_json
from trackrecord.signals.signal import PLAIN
from trackrecord.store.history.columns import display
from trackrecord.store.history.derived_table import key_spans
from trackrecord.store.history.grading import outcomes_of
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import CASE_KINDS, ROUTE, SCORE, Row, number
from trackrecord.store.records.outcomes import verdict

Kind = Literal["signals", "decisions", "outcomes"]
_ROWS_AT_ONCE = 500_000
_OF_AN_ANSWER = "source_version", "confidence", "probabilities", "quantiles", "sample", "at"


def listed(log: Log, kind: Kind, version: int) -> Iterator[pl.DataFrame]:
    """Yield the records of a kind as a flat table, a part at a time and at least one part."""
    for span in key_spans(log, version, _ROWS_AT_ONCE) or [("", "")]:
        kinds = CASE_KINDS if kind == "outcomes" else [kind[:-1], "case", ROUTE]
        rows = log.frame(version, kinds, Row._fields, between=span).sort("seq", "pos")
        yield _records(
            (_with_graded_answers(rows) if kind == "outcomes" else rows).drop_nulls("id"), kind
        )


def _with_graded_answers(rows: pl.DataFrame) -> pl.DataFrame:
    """Put outcomes in the order known, and give each grade the answer that it is about, in columns named `of_`."""
    aimed = outcomes_of(rows.with_columns(row=number(), spelt="facts").rename({"key": "case_id"}))
    aims = aimed.select("seq", "pos", aim="graded_signal").with_row_index("turn")
    voice, is_undated = (
        ("key", "subject", "source", "source_version", "sample"),
        pl.col("at").is_null(),
    )
    signals = rows.filter(kind="signal").select(
        "key",
        pl.col(*_OF_AN_ANSWER, "facts").name.prefix("of_"),
        graded_source="source",
        aim="id",
        replaced_after=pl.when(
            is_undated, pl.col("seq") < pl.max("seq").over(*voice, is_undated)
        ).then("seq"),
    )
    rows = rows.join(aims, ["seq", "pos"], "left", maintain_order="left").sort(
        "turn", maintain_order=True
    )
    rows = rows.with_columns(aim=pl.coalesce("aim", "graded_signal"))
    return rows.join(signals, ["key", "graded_source", "aim"], "left", maintain_order="left")


def _records(rows: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    cases = rows.filter(kind="case").unique("key", keep="last")
    details = cases.select(
        "key", "text", "domain", case_schema=pl.col("schema_id").fill_null(PLAIN)
    )
    routes = (
        rows.filter(kind=ROUTE).unique("key", keep="last").filter(pl.col("status") != "no_plan")
    )
    details = details.join(routes.select("key", plan_route="body"), "key", "left")
    rows = rows.filter(pl.col("kind").is_in([kind[:-1], *[SCORE] * (kind == "outcomes")])).drop(
        "text", "domain"
    )
    rows = rows.join(details, on="key", maintain_order="left")
    if kind == "decisions":
        rows = rows.hstack(_rulings(rows["body"]))
    facts = display("facts", "case_schema")
    columns: dict[str, dict[str, pl.Expr | str]] = {
        "signals": {
            **{name: name for name in ("source", "source_version", "schema_id")},
            "answer": display("facts"),
            **{name: name for name in ("confidence", "at", "domain", "text")},
            "attachments": "body",
            **{
                name: name
                for name in (
                    "probabilities",
                    "quantiles",
                    "sample",
                    "cost",
                    "tokens",
                    "latency",
                    "plan_route",
                )
            },
        },
        "decisions": {
            "action": "status",
            "answer": display("decided", "case_schema"),
            "leading": facts,
            "probability": "confidence",
            "reason": "reason",
            "audit": pl.col("audit").fill_null(False),
            "at": "at",
            "record": "body",
        },
        "outcomes": {
            "schema_id": "case_schema",
            "truth": pl.when(pl.col("status") == "truth").then(facts),
            "also_right": "also_right",
            "success": verdict(Thumb),
            "source": "graded_source",
            "correct": verdict(Grade),
            "metrics": "scores",
            "measurer": "source",
            "resolved_at": "at",
            "graded_signal_id": "aim",
            "answer": display("of_facts", "case_schema"),
            **{name: f"of_{name}" for name in _OF_AN_ANSWER},
            "answer_replaced_after": "replaced_after",
        },
    }
    return rows.select(
        case_id="key",
        subject="subject",
        **columns[kind],
        **{f"{kind[:-1]}_id": "id"},
        version="seq",
    )


def _rulings(bodies: pl.Series) -> pl.DataFrame:
    """Read each decision's answer and reason in Python, as Polars would round an answer of more than 64 bits."""
    decisions = map(json.loads, bodies)
    rows = [(to_json(d["facts"]) if "facts" in d else None, d["reason"]) for d in decisions]
    return pl.DataFrame(rows, {"decided": pl.String, "reason": pl.String}, orient="row")
