"""Plans that open a case and pass a signal through the gate."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trackrecord.errors import Conflict, Forbidden, Invalid, NotFound, Rejected, shown
from trackrecord.record import fingerprint
from trackrecord.signals import gate
from trackrecord.signals.signal import CaseDetails, Signal
from trackrecord.store.casefile import CaseFile, case_row, rejection_row, signal_row
from trackrecord.store.records.evidence import finder
from trackrecord.store.rows import Row
from trackrecord.store.staging import Transaction
from trackrecord.store.store import Workspace

MAX_REFUSALS = 1000
"""Of one source on one case. It is told of later ones, but they are not recorded."""


class Sender(NamedTuple):
    """Who hands a signal in: the application, which is trusted, or the source itself."""

    is_source: bool = False
    is_blind: bool = False
    """Whether it can read outcomes, and so must answer before there is one."""


def open_case(txn: Transaction, details: CaseDetails, by: str | None = None) -> None:
    """Record a case, or fill in details that it lacks. `by` names the caller if it is a source."""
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
    if by is not None and added and not _is_own(file, by):
        name = next(iter(added))
        raise Forbidden(f"{by} may not set the {name} of a case that others have a part in", name)
    if added or not file.exists:
        txn.add(case_row(known.model_copy(update=added), by))


def propose(
    workspace: Workspace,
    txn: Transaction,
    case_id: str,
    answer: Any,
    offer: dict[str, Any],
    sender: Sender,
) -> Signal | Rejected:
    """A refusal is returned, not raised, so that its record is committed."""
    offer = dict.fromkeys(("id", "subject", "schema", "at")) | offer
    file = txn.case(case_id)
    file.check_open(offer["subject"])
    try:
        signal = _admitted(workspace, txn, file, answer, dict(offer), sender)
        reservations = [] if signal.version else _reservations(txn, signal, offer["id"])
    except (Invalid, NotFound) as error:
        refusal = Rejected(str(error), error.field)
        offered = {"answer": answer, "confidence": offer["confidence"]}
        subject, cited = offer["subject"] or file.details.sole_subject, offer.get("evidence")
        row = rejection_row(case_id, offer["source"], refusal, offered, subject, cited)
        record_refusal(txn, row)
        return refusal
    if signal.version:
        return signal
    if not file.exists:
        txn.add(case_row(file.details, signal.source if sender.is_source else None))
    for row in reservations:
        txn.add(row)
    row = signal_row(signal, is_time_claimed=sender.is_source and offer["at"] is not None)
    return signal.model_copy(update={"version": txn.add(row).seq})


def record_refusal(txn: Transaction, row: Row) -> None:
    own = [other.id for other in txn.rows(row.key, row.kind) if other.source == row.source]
    if row.id not in own and len(own) < MAX_REFUSALS:
        txn.add(row)


def _admitted(
    workspace: Workspace,
    txn: Transaction,
    file: CaseFile,
    answer: Any,
    offer: dict[str, Any],
    sender: Sender,
) -> Signal:
    schema = txn.catalog.schema(offer.pop("schema") or file.schema_id)
    fields = offer | {"embeddings": _embeddings(offer.get("embeddings") or {})}
    signal = gate.offered(answer, fields, file.details, schema)
    declared, in_use = file.details.subjects, file.subjects_in_use
    if fault := gate.subject_fault(signal.subject, declared, in_use, sender.is_source):
        raise Invalid(f"subject {shown(signal.subject)} {fault}", "subject")
    earlier, find = file.earlier(signal), finder(workspace, txn)
    signal = gate.admit(signal, offer["id"], schema, earlier, find, txn.now, sender.is_source)
    if sender.is_blind and not signal.version and _is_resolved(file, signal.subject):
        raise Invalid(f"case {shown(file.id)} is resolved, so it is too late to answer", "case_id")
    return signal


def _embeddings(vectors: Any) -> list[dict[str, Any]]:
    if not isinstance(vectors, Mapping):
        raise Invalid(f"embeddings {shown(vectors)} must map models to vectors", "embeddings")
    return [{"model": model, "vector": vector} for model, vector in vectors.items()]


def _is_resolved(file: CaseFile, subject: str | None) -> bool:
    return bool(file.outcome(subject) or (subject is None and file.outcomes))


def _reservations(txn: Transaction, signal: Signal, given_id: str | None) -> list[Row]:
    """The rows that hold a source to its ids and its vectors' sizes. They bind no other source."""
    rows = [] if given_id is None else [_id_row(txn, signal)]
    for embedding in signal.embeddings:
        key = f"dimensions/{fingerprint(signal.source, embedding.model)}"
        size = len(embedding.vector)
        held = [int(row.status or 0) for row in txn.rows(key, "dimensions")]
        if held and held[0] != size:
            problem = f"the vector has {size} dimensions, but {embedding.model} has {held[0]}"
            raise Invalid(problem, "embeddings")
        rows += [] if held else [Row("dimensions", key, "", status=str(size))]
    return rows


def _id_row(txn: Transaction, signal: Signal) -> Row:
    key = f"signal_id/{fingerprint(signal.source, signal.id)}"
    # Format 1 reserved an id for all sources.
    shared = txn.rows(f"signal_id/{fingerprint(signal.id)}", "signal_id")
    used = (other for row in shared for other in txn.case(row.source or "").kept("signal"))
    if txn.rows(key, "signal_id") or (signal.source, signal.id) in ((r.source, r.id) for r in used):
        raise Invalid(f"id {shown(signal.id)} belongs to a signal on another case", "id")
    return Row("signal_id", key, signal.id, source=signal.case_id)


def _is_own(file: CaseFile, source: str) -> bool:
    kinds = "case", "signal", "decision", "outcome"
    return all(row.source == source for kind in kinds for row in file.kept(kind))


def _same(held: Any, given: Any) -> bool:
    return set(held) == set(given) if isinstance(held, tuple) else bool(held == given)
