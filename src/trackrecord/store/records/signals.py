"""Signals, and the rows that hold a source to its ids and to its vectors' sizes."""

import json

import polars as pl

from trackrecord.record import fingerprint, to_json
from trackrecord.signals.signal import USAGE, Signal
from trackrecord.store.log.rows import CLAIMED, Row, number
from trackrecord.store.log.staging import Staging
from trackrecord.store.log.wanted import Keys


def signal_row(signal: Signal, is_time_claimed: bool) -> Row:
    return Row(
        "signal",
        signal.case_id,
        signal.id,
        subject=signal.subject,
        source=signal.source,
        source_version=signal.source_version,
        schema_id=signal.schema_id,
        time_basis=CLAIMED if is_time_claimed else None,
        at=signal.at,
        confidence=signal.confidence,
        sample=signal.sample,
        facts=to_json(signal.facts),
        probabilities=None if signal.probabilities is None else to_json(signal.probabilities),
        quantiles=to_json(signal.quantiles) if signal.quantiles else None,
        cost=signal.cost,
        tokens=signal.tokens,
        latency=signal.latency,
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
            "probabilities": row.probabilities and json.loads(row.probabilities),
            "quantiles": row.quantiles and json.loads(row.quantiles),
            **{name: getattr(row, name) for name in ("sample", *USAGE)},
        }
        | (json.loads(row.body) if row.body else {})
    )


def stored_signals(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """Return these cases' signals in the order stored, with the columns that identify each."""
    columns = "subject", "source", "source_version", "id", "facts", "at", "sample", "confidence"
    rows = txn.frame(["signal"], ["seq", "pos", "key", *columns], key=case_ids).sort(number())
    return rows.select(*columns, "seq", case_id="key")


def signal_rows(signals: pl.DataFrame) -> pl.DataFrame:
    """Return rows for columns named as the fields of `Signal`, with JSON in place of mappings."""
    return signals.with_columns(kind=pl.lit("signal"), key="case_id")


def id_row(signal: Signal) -> Row:
    """Return the row that reserves an id which the source chose. It binds no other source."""
    return Row("signal_id", _id_key(signal.source, signal.id), signal.id, with_case=signal.case_id)


def is_id_taken(txn: Staging, signal: Signal) -> bool:
    if txn.rows(_id_key(signal.source, signal.id), "signal_id"):
        return True
    # Format 1 reserved an id for all sources.
    cases = (row.with_case or "" for row in txn.rows(_id_key(signal.id), "signal_id"))
    used = ((row.source, row.id) for case_id in cases for row in txn.rows(case_id, "signal"))
    return (signal.source, signal.id) in used


def dimensions_row(source: str, model: str, size: int) -> Row:
    return Row("dimensions", _dimensions_key(source, model), "", body=str(size))


def dimensions_of(txn: Staging, source: str, model: str) -> int | None:
    """Return the size of the vectors that this source has sent for a model."""
    rows = txn.rows(_dimensions_key(source, model), "dimensions")
    return int(rows[0].body or 0) if rows else None


def _id_key(*parts: str) -> str:
    return f"signal_id/{fingerprint(*parts)}"


def _dimensions_key(source: str, model: str) -> str:
    return f"dimensions/{fingerprint(source, model)}"
