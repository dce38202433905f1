"""The ledger's own evidence store, and the look-up of a pointer in whichever store it names."""

import base64
from typing import Any

from trackrecord.errors import Conflict, Invalid, NotFound, shown
from trackrecord.outside import outside_the_lock
from trackrecord.record import Name, Record, fingerprint
from trackrecord.signals.evidence import LEDGER, Evidence, describe
from trackrecord.signals.gate import FindEvidence
from trackrecord.store.rows import Row
from trackrecord.store.staging import Transaction
from trackrecord.store.store import Workspace

KINDS = "evidence", "evidence_revoked"


class _Owner(Record):
    case_id: Name | None


def key_of(evidence_id: str) -> str:
    """Keys outlive erasure, so this one keeps too little of the content's hash to test a guess."""
    return f"evidence/{fingerprint(evidence_id)[:5]}"


def add(
    workspace: Workspace, content: str | bytes, case_id: str | None, **details: Any
) -> Evidence:
    if not isinstance(content, str | bytes):
        raise Invalid(f"evidence {shown(content)} is neither text nor bytes", "content")
    evidence = describe(content, **{k: v for k, v in details.items() if v is not None})
    if details["id"] is None and (evidence.readers is not None or evidence.expires_at):
        # The same content on other terms is other evidence.
        terms = evidence.model_dump_json(include={"sha256", "readers", "expires_at"})
        evidence = evidence.model_copy(update={"id": fingerprint(terms)})
    row = Row(
        "evidence",
        key_of(evidence.id),
        evidence.id,
        source=_Owner.of(case_id=case_id).case_id,
        status="text" if isinstance(content, str) else "bytes",
        text=evidence.text if isinstance(content, str) else base64.b64encode(content).decode(),
        body=evidence.model_dump_json(exclude={"text"}),
    )

    def plan(txn: Transaction) -> Evidence:
        same = [other for other in txn.rows(row.key, "evidence") if other.id == row.id]
        if any(other.body != row.body for other in same):
            raise Conflict(f"evidence {shown(row.id)} exists with other content or terms", "id")
        if case_id is not None:
            txn.case(case_id).check_open()
        if all(other.source != case_id for other in same):
            txn.add(row)
        return stored(txn, evidence.id) or evidence

    return workspace.writer.write(plan, [row.key])


def revoke(workspace: Workspace, evidence_id: str) -> None:
    def plan(txn: Transaction) -> None:
        if (evidence := stored(txn, evidence_id)) is None:
            raise NotFound(f"there is no evidence {shown(evidence_id)}", "id")
        if not evidence.revoked:
            txn.add(Row("evidence_revoked", key_of(evidence_id), evidence_id))

    workspace.writer.write(plan)


def stored(txn: Transaction, evidence_id: str) -> Evidence | None:
    rows = {row.kind: row for row in txn.rows(key_of(evidence_id), *KINDS) if row.id == evidence_id}
    if (row := rows.get("evidence")) is None:
        return None
    text = row.text if row.status == "text" else None
    evidence = Evidence.model_validate_json(row.body or "")
    return evidence.model_copy(update={"text": text, "revoked": "evidence_revoked" in rows})


def finder(workspace: Workspace, txn: Transaction) -> FindEvidence:
    def find(pointer: Any) -> Evidence | None:
        if pointer.store == LEDGER:
            return stored(txn, pointer.id)
        if pointer.store not in workspace.setup.evidence_stores:
            remedy = "pass it to Ledger(evidence_stores=...)"
            raise Invalid(f"no evidence store {shown(pointer.store)}; {remedy}", "evidence")
        store = workspace.setup.evidence_stores[pointer.store]
        question = "evidence", pointer.store, pointer.id
        return outside_the_lock(question, lambda: store.find(pointer.id))

    return find
