"""Signals, and the rows that hold a source to its ids and to its vectors' sizes."""

import json

import polars as pl

from trackrecord.record import fingerprint, to_json
from trackrecord.signals.signal import EXTRAS, USAGE, Signal
from trackrecord.store.log.log import Keys
from trackrecord.store.log.rows import CLAIMED, Row, number
from trackrecord.store.log.staging import Staging


def signal_row(signal: Signal, is_time_claimed: bool) -> Row:
    return Row(
        "signal",
        signal.case_id,
        signal.id,
        subject=signal.subject,
        source=signal.source,
        source_version=signal.source_version,
        schema_id=signal.schema_id,
        status=CLAIMED if is_time_claimed else None,
        at=signal.at,
        confidence=signal.confidence,
        domain=None if signal.sample is None else str(signal.sample),
        facts=to_json(signal.facts),
        text=signal.extras((*EXTRAS, *USAGE)),
        body=signal.attachments(),
    )


def signal_of(row: Row) -> Signal:
    return Signal.model_validate(
        {
            "id": row.id,
            "case_id": row.key,
            "subject": row.subject,
            "source": row.source,
            "source_version": row.source_version,
            "schema_id": row.schema_id,
            "facts": json.loads(row.facts or ""),
            "confidence": row.confidence,
            "at": row.at,
            "version": row.seq,
        }
        | (json.loads(row.text) if row.text else {})
        | (json.loads(row.body) if row.body else {})
    )


def stored_signals(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """Their `case_id`, `subject`, `source`, `source_version`, `id`, `facts`, `at` and `sample`."""
    columns = "seq", "pos", "key", "subject", "source", "source_version", "id", "facts", "at"
    rows = txn.frame(["signal"], [*columns, "domain"], key=case_ids).sort(number())
    return (
        rows.with_columns(sample=sample()).drop("seq", "pos", "domain").rename({"key": "case_id"})
    )


def sample() -> pl.Expr:
    """Of a signal's row."""
    return pl.col("domain").cast(pl.Int64)


def signal_rows(signals: pl.DataFrame) -> pl.DataFrame:
    """From columns named as the fields of `Signal`, with `facts` and `extras` as JSON."""
    places = {"extras": "text", "sample": "domain"}
    if measured := [name for name in USAGE if name in signals.columns]:
        signals = signals.with_columns(extras=_with_usage(signals, measured))
    return signals.rename(places, strict=False).with_columns(kind=pl.lit("signal"), key="case_id")


def usage(name: str, column: str = "text") -> pl.Expr:
    """Of a signal's row."""
    return pl.col(column).str.json_path_match(f"$.{name}").cast(pl.Float64)


def _with_usage(signals: pl.DataFrame, names: list[str]) -> pl.Expr:
    members = [pl.format(f'"{name}":{{}}', name) for name in names]
    if "extras" in signals.columns:
        members.append(pl.col("extras").str.strip_prefix("{").str.strip_suffix("}"))
    joined = pl.concat_str(members, separator=",", ignore_nulls=True)
    return pl.when(joined != "").then(pl.concat_str(pl.lit("{"), joined, pl.lit("}")))


def id_row(signal: Signal) -> Row:
    """Reserves an id that the source chose. It binds no other source."""
    return Row("signal_id", _id_key(signal.source, signal.id), signal.id, source=signal.case_id)


def is_id_taken(txn: Staging, signal: Signal) -> bool:
    if txn.rows(_id_key(signal.source, signal.id), "signal_id"):
        return True
    # Format 1 reserved an id for all sources.
    cases = (row.source or "" for row in txn.rows(_id_key(signal.id), "signal_id"))
    used = ((row.source, row.id) for case_id in cases for row in txn.rows(case_id, "signal"))
    return (signal.source, signal.id) in used


def dimensions_row(source: str, model: str, size: int) -> Row:
    return Row("dimensions", _dimensions_key(source, model), "", status=str(size))


def dimensions_of(txn: Staging, source: str, model: str) -> int | None:
    """The size of the vectors that this source has sent for a model."""
    rows = txn.rows(_dimensions_key(source, model), "dimensions")
    return int(rows[0].status or 0) if rows else None


def _id_key(*parts: str) -> str:
    return f"signal_id/{fingerprint(*parts)}"


def _dimensions_key(source: str, model: str) -> str:
    return f"dimensions/{fingerprint(source, model)}"
