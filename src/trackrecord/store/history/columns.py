"""The columns of history, with their types. `build` derives their values."""

import polars as pl
import pyarrow as pa

from trackrecord.signals.signal import PLAIN
from trackrecord.store.history import scores
from trackrecord.store.log.rows import TIME, Row
from trackrecord.store.storage.database import PRIMARY_KEY

LOG_COLUMNS = [name for name in Row._fields if name != "body"]
_TEXT, _FLAG, _REAL, _INT = pa.string(), pa.bool_(), pa.float64(), pa.int64()
PUBLIC = {
    "case_id": _TEXT,
    "source": _TEXT,
    "answer": _TEXT,
    "confidence": _REAL,
    "correct": _FLAG,
    "truth": _TEXT,
    "domain": _TEXT,
    "text": pa.large_string(),
    "subject": _TEXT,
    "source_version": _TEXT,
    "schema_id": _TEXT,
    "signal_id": _TEXT,
    "at": TIME,
    "action": _TEXT,
    "leading": _TEXT,
    "probability": _REAL,
    "agreed": _FLAG,
    "decision_correct": _FLAG,
    "decision_id": _TEXT,
    "decided_at": TIME,
    "reviewer": _TEXT,
    "outcome": _TEXT,
    "measurer": _TEXT,
    "resolved_at": TIME,
    "time_to_outcome": pa.duration("us"),
    "late": _FLAG,
    "version": _INT,
    "sample": _INT,
    "cost": _REAL,
    "tokens": _INT,
    "latency": _REAL,
    "audit": _FLAG,
    "scores": _TEXT,
    "quantiles": _TEXT,
    "off_by": _REAL,
}
_INTERNAL = {
    "position": _INT,
    "signal_schema_id": _TEXT,
    "facts": _TEXT,
    "outcome_facts": _TEXT,
    "leading_facts": _TEXT,
    "superseded": _FLAG,
    "trains": _FLAG,
    "counted": _FLAG,
    "counted_by_version": _FLAG,
    "stated": _FLAG,
    "graded": _FLAG,
    "agreement": _REAL,
    "settled": _FLAG,
    "label_probability": _REAL,
    "unaided_action": _TEXT,
    "unaided_facts": _TEXT,
    "unaided_probability": _REAL,
    "unaided_correct": _FLAG,
    "unaided_at": TIME,
    "unaided_in": _INT,
    "first_decided_at": TIME,
    "automated": _FLAG,
    "automated_correct": _FLAG,
    "from_review": _FLAG,
    "known_at": TIME,
    "resolved_in": _INT,
    "answered_in": _INT,
    "labelled_in": _INT,
    "resolved_at_or_epoch": TIME,  # LanceDB's expressions cannot test for null.
    "touched_in": _INT,
    "opened_at": TIME,
    "long_text": _FLAG,
    "listed": pa.large_list(pa.struct({"label": _TEXT, "chance": _REAL})),
    "labels_listed": _INT,
    "draws": _INT,
    "draws_right": _REAL,
    "drawn_confidence": _REAL,
    "trained_draws": _INT,
    "trained_confidence": _REAL,
    "fields_accepted": _INT,
    "fields_graded": _INT,
    "fields_wrong": _INT,
    "case_cost": _REAL,
    "case_tokens": _INT,
    "tolerance": _TEXT,
    "question": _TEXT,
    "unmatched": _FLAG,
    "score_list": pl.DataFrame(schema={"_": pl.List(pl.Struct(scores.ENTRY))})
    .to_arrow(compat_level=pl.CompatLevel.oldest())
    .schema[0]
    .type,
    "scored_in": _INT,
    "judged": _FLAG,
    "checked": _FLAG,
    "checked_in": _INT,
    "planned": _FLAG,
    "ask_chance": _REAL,
    "explore_chance": _REAL,
}
SCHEMA = pa.schema([pa.field("row", _INT, False, PRIMARY_KEY), *PUBLIC.items(), *_INTERNAL.items()])


def display(facts: str, schema: str = "schema_id") -> pl.Expr:
    """Return a column of facts as text: a plain answer bare, and typed facts as JSON."""
    number = pl.col(facts).str.strip_prefix('{"answer":').str.strip_suffix("}")
    is_whole = number.str.strip_chars("-0123456789") == ""  # A JSON parser would round a long one.
    bare = pl.when(is_whole).then(number).otherwise(pl.col(facts).str.json_path_match("$.answer"))
    return pl.when(pl.col(schema) == PLAIN).then(bare).otherwise(facts)
