"""Plans that open a case and pass a signal through the gate."""

from typing import Any

from trackrecord.errors import Conflict, Invalid, NotFound, Rejected, shown
from trackrecord.ledger.definitions import hold_dimensions
from trackrecord.ledger.evidence import finder
from trackrecord.ledger.workspace import Workspace
from trackrecord.memory.casefile import CaseFile, case_row, rejection_row, signal_row
from trackrecord.memory.rows import Row
from trackrecord.memory.transaction import Transaction
from trackrecord.record import fingerprint
from trackrecord.signals import gate
from trackrecord.signals.signal import CaseDetails, Signal


def open_case(txn: Transaction, details: CaseDetails) -> None:
    """Record a case, or fill in details that it lacks."""
    file = txn.case(details.id)
    file.check_open()
    known, given = file.details, details.model_dump(exclude_defaults=True)
    if details.schema_id:
        txn.catalog.schema(details.schema_id)
    if file.kept("signal") or any(outcome.truth for outcome in file.outcomes):
        known = known.model_copy(update={"schema_id": file.schema_id})
        if details.subjects and not known.subjects:
            raise Conflict(f"case {shown(file.id)} has records; too late for subjects", "subject")
    for name, value in given.items():
        if (held := getattr(known, name)) not in (None, ()) and not _same(held, value):
            problem = f"case {shown(file.id)} has the {name} {shown(held)}, not {shown(value)}"
            raise Conflict(f"{problem}; a case never changes, so use another id", name)
    added = {name: value for name, value in given.items() if getattr(known, name) in (None, ())}
    if added or not file.exists:
        txn.add(case_row(known.model_copy(update=added)))


def propose(
    workspace: Workspace,
    txn: Transaction,
    case_id: str,
    answer: Any,
    offer: dict[str, Any],
    blind: bool,
) -> Signal | Rejected:
    """A refusal is returned, not raised, so that its record is committed.

    With `blind`, a new signal is refused once its outcome is known, whatever time it claims.
    """
    vectors = [{"model": k, "vector": v} for k, v in (offer.get("embeddings") or {}).items()]
    offer = dict.fromkeys(("id", "subject", "schema")) | offer | {"embeddings": vectors}
    file = txn.case(case_id)
    file.check_open(offer["subject"])
    try:
        signal = _admitted(workspace, txn, file, answer, dict(offer))
        if (
            blind
            and not signal.version
            and (file.outcome(signal.subject) or (signal.subject is None and file.outcomes))
        ):
            raise Invalid(
                f"case {shown(case_id)} is resolved, so it is too late to answer", "case_id"
            )
    except (Invalid, NotFound) as error:
        refusal = Rejected(str(error), error.field)
        offered = {"answer": answer, "confidence": offer["confidence"]}
        subject = offer["subject"] or file.details.sole_subject
        record_once(txn, rejection_row(case_id, offer["source"], refusal, offered, subject))
        return refusal
    if signal.version:
        return signal
    if not file.exists:
        txn.add(case_row(file.details))
    if offer["id"] is not None:
        txn.add(Row("signal_id", _id_key(signal.id), signal.id, source=case_id))
    return signal.model_copy(update={"version": txn.add(signal_row(signal)).seq})


def record_once(txn: Transaction, row: Row) -> None:
    if all(other.id != row.id for other in txn.rows(row.key, row.kind)):
        txn.add(row)


def _admitted(
    workspace: Workspace, txn: Transaction, file: CaseFile, answer: Any, offer: dict[str, Any]
) -> Signal:
    schema = txn.catalog.schema(offer.pop("schema") or file.schema_id)
    find = finder(workspace, txn)
    signal = gate.admit(answer, offer, file.details, schema, file.signals, find, txn.now)
    if offer["id"] is not None and not signal.version and txn.rows(_id_key(signal.id), "signal_id"):
        raise Invalid(f"id {shown(signal.id)} belongs to a signal on another case", "id")
    hold_dimensions(txn, [(e.model, len(e.vector)) for e in signal.embeddings])
    return signal


def _id_key(signal_id: str) -> str:
    return f"signal_id/{fingerprint(signal_id)}"


def _same(held: Any, given: Any) -> bool:
    return set(held) == set(given) if isinstance(held, tuple) else bool(held == given)
