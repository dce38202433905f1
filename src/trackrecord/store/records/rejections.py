"""Signals, edges and cells that were refused."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.record import MAX_NAME, fingerprint, to_json
from trackrecord.signals.evidence import LEDGER, Pointer
from trackrecord.signals.fingerprints import fingerprints
from trackrecord.signals.signal import Rejection
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import Row
from trackrecord.store.log.staging import Staging

MAX_REFUSALS = 1000
"""The most that are recorded for one source on one case. It is still told of later ones."""
_NO_CASE = "(no case)"
_MOST_CITED = 1000
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200
_SHORT.maxdict = _SHORT.maxlist = 20


def record_refusal(txn: Staging, row: Row) -> None:
    own = [other.id for other in txn.rows(row.key, row.kind) if other.source == row.source]
    if row.id not in own and len(own) < MAX_REFUSALS:
        txn.add(row)


def record_problems(txn: Staging, problems: pl.DataFrame) -> None:
    """Stage an import's new problems as rejections, from their `case_id`, `source`, `field`, `reason` and `offered`."""
    if problems.is_empty():
        return
    rows = problems.select(
        kind=pl.lit("rejection"),
        key=pl.col("case_id").str.head(MAX_NAME).fill_null(_NO_CASE),
        id=fingerprints(pl.col("source"), pl.col("reason"), pl.col("offered")),
        source=pl.col("source").str.head(MAX_NAME),
        facts=pl.struct("field").struct.json_encode(),
        text="reason",
        body="offered",
    )
    known = txn.frame(["rejection"], ["id"])
    txn.add_frame(rows.join(known, on="id", how="anti", maintain_order="left"))


def rejections(log: Log, version: int) -> pl.DataFrame:
    rows = log.frame(version, ["rejection"]).drop_nulls("id").sort("seq", "pos")
    case_id = pl.when(~pl.col("key").str.starts_with("entity/")).then("key")
    return rows.select(
        case_id.alias("case_id"),
        "source",
        field=pl.col("facts").str.json_path_match("$.field"),
        reason="text",
        offered="body",
        at="recorded_at",
        version="seq",
    )


def rejection_row(
    key: str, source: Any, error: Invalid, offered: Any, subject: Any = None, cited: Any = ()
) -> Row:
    """Return a refusal's row, with only a short, printable form of what was offered, which may be anything.

    Even the field is content, since it can be a key inside the answer.
    """
    details = {"field": _printable(error.field), "evidence": _ledger_pointers(cited)}
    reason, content = _printable(str(error), 2000), _printable(_SHORT.repr(offered), 2000)
    return Row(
        "rejection",
        key,
        fingerprint(_printable(source), reason, content, to_json(details["evidence"])),
        subject=None if subject is None else _printable(subject),
        source=_printable(source),
        facts=to_json(details),
        text=reason,
        body=content,
    )


def _ledger_pointers(cited: Any) -> list[dict[str, str]]:
    pointers = cited[:_MOST_CITED] if isinstance(cited, list | tuple) else ()
    fields = (dict(pointer) for pointer in pointers if isinstance(pointer, Pointer | Mapping))
    return [
        {"store": LEDGER, "id": _printable(pointer.get("id"))}
        for pointer in fields
        if pointer.get("store", LEDGER) == LEDGER
    ]


def rejection_of(row: Row) -> Rejection:
    field = json.loads(row.facts or "")["field"]
    return Rejection(
        source=row.source, field=field, reason=row.text, offered=row.body, at=row.recorded_at
    )


def _printable(value: Any, most: int = MAX_NAME) -> str:
    return str(value)[:most].encode(errors="replace").decode()
