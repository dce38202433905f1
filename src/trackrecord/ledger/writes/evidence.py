"""Adds and revokes evidence, and looks a pointer up in whichever store it names."""

from collections.abc import Mapping
from typing import Any

from trackrecord.constrainer.gate import FindEvidence
from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.outside import outside_the_lock
from trackrecord.record import Name, Record, fingerprint
from trackrecord.signals.evidence import LEDGER, Evidence, EvidenceStore, Pointer, describe
from trackrecord.store.records.evidence import (
    add_evidence,
    evidence_row,
    revocation_row,
    stored_evidence,
)
from trackrecord.store.writing.transaction import Transaction
from trackrecord.store.writing.writer import Writer

EvidenceStores = Mapping[str, EvidenceStore]


class _Owner(Record):
    case_id: Name | None


def add(writer: Writer, content: str | bytes, case_id: str | None = None, **terms: Any) -> Evidence:
    if not isinstance(content, str | bytes):
        raise Invalid(f"evidence {shown(content)} is neither text nor bytes", "content")
    given = {name: value for name, value in terms.items() if value is not None}
    evidence = describe(content, **given)
    if "id" not in given and (evidence.readers is not None or evidence.expires_at):
        # The same content on other terms is other evidence.
        basis = evidence.model_dump_json(include={"sha256", "readers", "expires_at"})
        evidence = evidence.model_copy(update={"id": fingerprint(basis)})
    row = evidence_row(evidence, content, _Owner.of(case_id=case_id).case_id)

    def plan(txn: Transaction) -> Evidence:
        if case_id is not None:
            txn.case(case_id).check_open()
        add_evidence(txn, row)
        return stored_evidence(txn, evidence.id) or evidence

    return writer.write(plan)


def revoke(txn: Transaction, evidence_id: str) -> None:
    if (evidence := stored_evidence(txn, evidence_id)) is None:
        raise NotFound(f"there is no evidence {shown(evidence_id)}", "id")
    if not evidence.revoked:
        txn.add(revocation_row(evidence_id))


def finder(txn: Transaction, stores: EvidenceStores) -> FindEvidence:
    def find(pointer: Pointer) -> Evidence | None:
        if pointer.store == LEDGER:
            return stored_evidence(txn, pointer.id)
        if pointer.store not in stores:
            remedy = "pass it to Ledger(evidence_stores=...)"
            raise Invalid(f"no evidence store {shown(pointer.store)}; {remedy}", "evidence")
        question = "evidence", pointer.store, pointer.id
        return outside_the_lock(question, lambda: stores[pointer.store].find(pointer.id))

    return find
