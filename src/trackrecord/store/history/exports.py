"""Signals, decisions and outcomes as flat tables, straight from the log."""

import json
from collections.abc import Iterator
from typing import Literal

import polars as pl

from trackrecord.outcomes.feedback import Grade, Thumb
from trackrecord.record import to_json
from trackrecord.signals.signal import PLAIN
from trackrecord.store.history.build import display
from trackrecord.store.history.derived_table import key_spans
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import Row
from trackrecord.store.records.outcomes import verdict

Kind = Literal["signals", "decisions", "outcomes"]
_ROWS_AT_ONCE = 500_000


def listed(log: Log, kind: Kind, version: int) -> Iterator[pl.DataFrame]:
    """Yield the records of a kind as a flat table, a part at a time and at least one part."""
    for span in key_spans(log, version, _ROWS_AT_ONCE) or [("", "")]:
        rows = log.frame(version, [kind[:-1], "case"], Row._fields, between=span)
        yield _records(rows.drop_nulls("id").sort("seq", "pos"), kind)


def _records(rows: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    cases = rows.filter(kind="case").unique("key", keep="last")
    details = cases.select(
        "key", "text", "domain", case_schema=pl.col("schema_id").fill_null(PLAIN)
    )
    rows = rows.filter(kind=kind[:-1]).drop("text", "domain")
    rows = rows.join(details, on="key", maintain_order="left")
    if kind == "decisions":
        rows = rows.hstack(_rulings(rows["body"]))
    body, facts = pl.col("body").str.json_path_match, display("facts", "case_schema")
    columns: dict[str, dict[str, pl.Expr | str]] = {
        "signals": {
            **{name: name for name in ("source", "source_version", "schema_id")},
            "answer": display("facts"),
            **{name: name for name in ("confidence", "at", "domain", "text")},
            "attachments": "body",
            **{name: name for name in ("probabilities", "sample", "cost", "tokens", "latency")},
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
            "success": verdict(Thumb),
            "source": "graded_source",
            "correct": verdict(Grade),
            "metrics": body("$.metrics"),
            "measurer": "source",
            "resolved_at": "at",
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
