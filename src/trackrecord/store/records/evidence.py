"""The ledger's own evidence."""

import base64

from trackrecord.errors import Conflict, shown
from trackrecord.record import fingerprint
from trackrecord.signals.evidence import Evidence
from trackrecord.store.log.rows import Row
from trackrecord.store.log.staging import Staging

KINDS = "evidence", "evidence_revoked"


def key_of(evidence_id: str) -> str:
    """Return the key of a piece of evidence. Keys outlive erasure, so it has too little of the hash to test a guess."""
    return f"evidence/{fingerprint(evidence_id)[:5]}"


def evidence_row(evidence: Evidence, content: str | bytes, case_id: str | None) -> Row:
    """Return the row of a piece of evidence. With `case_id`, it is erased with that case."""
    return Row(
        "evidence",
        key_of(evidence.id),
        evidence.id,
        with_case=case_id,
        status="text" if isinstance(content, str) else "bytes",
        text=evidence.text if isinstance(content, str) else base64.b64encode(content).decode(),
        body=evidence.model_dump_json(exclude={"text"}),
    )


def add_evidence(txn: Staging, row: Row) -> None:
    """Stage evidence unless it is a repeat. Raise `Conflict` if its id has other content or terms."""
    same = [other for other in txn.rows(row.key, "evidence") if other.id == row.id]
    if any(other.body != row.body for other in same):
        raise Conflict(f"evidence {shown(row.id)} exists with other content or terms", "id")
    if all(other.with_case != row.with_case for other in same):
        txn.add(row)


def revocation_row(evidence_id: str) -> Row:
    return Row("evidence_revoked", key_of(evidence_id), evidence_id)


def any_revoked_since(txn: Staging, version: int) -> bool:
    return not txn.frame(["evidence_revoked"], ["key"], after=version).is_empty()


def stored_evidence(txn: Staging, evidence_id: str) -> Evidence | None:
    rows = {row.kind: row for row in txn.rows(key_of(evidence_id), *KINDS) if row.id == evidence_id}
    if (row := rows.get("evidence")) is None:
        return None
    text = row.text if row.status == "text" else None
    evidence = Evidence.model_validate_json(row.body or "")
    return evidence.model_copy(update={"text": text, "revoked": "evidence_revoked" in rows})
