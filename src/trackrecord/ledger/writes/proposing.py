"""Plans that open a case and pass a signal through the gate."""

from typing import Any, NamedTuple

from trackrecord.constrainer import gate
from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.errors import Conflict, Forbidden, Invalid, NotFound, Rejected, shown
from trackrecord.ledger.writes.evidence import EvidenceStores, finder
from trackrecord.signals.signal import EXTRAS, PLAIN, PRECEDENT, CaseDetails, Signal
from trackrecord.store.casefile import CaseFile
from trackrecord.store.records import signals as stored
from trackrecord.store.records.cases import case_row
from trackrecord.store.records.precedents import has_a_namesake, were_ever_on
from trackrecord.store.records.rejections import record_refusal, rejection_row
from trackrecord.store.writing.recognising import announce
from trackrecord.store.writing.transaction import Transaction


class Sender(NamedTuple):
    """Who hands a signal in: the application, which is trusted, or the source itself."""

    is_source: bool = False
    is_blind: bool = False
    """Whether it can read outcomes, and so must answer before there is one."""
    is_remote: bool = False
    """Whether it holds a token, and so may not take the name of the store's own source."""
    rulebook: Rulebook | None = None
    """The one by which it has decided already, if not the store's of today."""


def open_case(txn: Transaction, details: CaseDetails, by: str | None = None) -> None:
    """Record a case, or fill in details that it lacks. `by` names the caller if it is a source.

    What a source said of a case gives way to what the application says. No error quotes a stored
    detail, as the caller may have no right to read it.
    """
    file = txn.case(details.id)
    file.check_open()
    if details.schema_id:
        txn.catalog.schema(details.schema_id)
    if by is None and file.was_opened_by_a_source:
        txn.add(case_row(details.model_copy(update={"text": details.text or file.details.text})))
        return
    known, given = file.details, details.model_dump(exclude_defaults=True)
    if file.subjects_in_use or any(outcome.truth for outcome in file.outcomes):
        known = known.model_copy(update={"schema_id": file.schema_id})
        if details.subjects and not known.subjects:
            raise Conflict(f"case {shown(file.id)} has records; too late for subjects", "subject")
    for name, value in given.items():
        if (held := getattr(known, name)) not in (None, ()) and not _same(held, value):
            problem = f"case {shown(file.id)} has another {name} than {shown(value)}"
            raise Conflict(f"{problem}; a case never changes, so use another id", name)
    added = {name: value for name, value in given.items() if getattr(known, name) in (None, ())}
    if by is not None and added and not file.is_only_of(by):
        name = next(iter(added))
        raise Forbidden(f"{by} may not set the {name} of a case that others have a part in", name)
    if by is not None and added:
        _check_chooses_no_policy(txn.catalog, file.details, known.model_copy(update=added), by)
    if added or not file.exists:
        txn.add(case_row(known.model_copy(update=added), by))


def _check_chooses_no_policy(
    rulebook: Rulebook, before: CaseDetails, after: CaseDetails, source: str
) -> None:
    old, new = (
        rulebook.scope_for(case.schema_id or PLAIN, case.domain) for case in (before, after)
    )
    if new != old:
        raise Forbidden(
            f"{source} may not give case {shown(after.id)} a domain or schema that has its own "
            "policy; leave them out, and let the application open the case",
            "domain" if new[1] else "schema",
        )


def propose(
    txn: Transaction,
    evidence_stores: EvidenceStores,
    case_id: str,
    answer: Any,
    offer: dict[str, Any],
    sender: Sender,
) -> Signal | Rejected:
    """Pass a signal through the gate and stage it. A refusal is returned, not raised, so that it is committed."""
    offer = dict.fromkeys(("id", "subject", "schema", "at")) | offer
    file = txn.case(case_id)
    file.check_open(offer["subject"])
    try:
        signal = _admitted(txn, evidence_stores, file, answer, dict(offer), sender)
        if not signal.version:
            _reserve(txn, signal, is_id_given=offer["id"] is not None)
    except (Invalid, NotFound) as error:
        return refuse(txn, file, answer, offer, Rejected(str(error), error.field))
    if signal.version:
        return signal
    if not file.exists:
        txn.add(case_row(file.details, signal.source if sender.is_source else None))
    txn.add(stored.signal_row(signal, is_time_claimed=sender.is_source and offer["at"] is not None))
    if signal.quantiles and not txn.catalog.task(PLAIN, file.details.domain).is_quantity:
        announce(txn)
    return signal.model_copy(update={"version": txn.version + 1})


def refuse(
    txn: Transaction, file: CaseFile, answer: Any, offer: dict[str, Any], refusal: Rejected
) -> Rejected:
    offered = {"answer": answer, "confidence": offer["confidence"]}
    offered |= {name: offer[name] for name in EXTRAS if offer.get(name) is not None}
    subject, cited = offer["subject"] or file.details.sole_subject, offer.get("evidence")
    record_refusal(txn, rejection_row(file.id, offer["source"], refusal, offered, subject, cited))
    return refusal


def _admitted(
    txn: Transaction,
    evidence_stores: EvidenceStores,
    file: CaseFile,
    answer: Any,
    offer: dict[str, Any],
    sender: Sender,
) -> Signal:
    if offer["source"] == PRECEDENT and (
        were_ever_on(txn.catalog)
        or ((sender.is_source or sender.is_remote) and not has_a_namesake(txn))
    ):
        raise Invalid(f"source {PRECEDENT} {gate.IS_RESERVED}", "source")
    if not isinstance(offer["schema"], str | None):
        raise Invalid(f"schema {shown(offer['schema'])} is not the id of a schema", "schema")
    rulebook = sender.rulebook or txn.catalog
    task = rulebook.task(offer.pop("schema") or file.schema_id, file.details.domain)
    signal = gate.offered(answer, offer, file.details, task)
    declared, in_use = file.details.subjects, file.subjects_in_use
    if fault := gate.subject_fault(signal.subject, declared, in_use, sender.is_source):
        raise Invalid(f"subject {shown(signal.subject)} {fault}", "subject")
    earlier, find = file.earlier(signal), finder(txn, evidence_stores)
    signal = gate.admit(signal, offer["id"], task.schema, earlier, find, txn.now, sender.is_source)
    if sender.is_blind and not signal.version and _is_resolved(txn, file, signal.subject):
        raise Invalid(f"case {shown(file.id)} is resolved, so it is too late to answer", "case_id")
    return signal


def _is_resolved(txn: Transaction, file: CaseFile, subject: str | None) -> bool:
    grading = txn.catalog.policy(file.schema_id, file.details.domain).right_if.keys()
    if grading and any(
        grading & own.metrics.keys() for own in file.scores if own.subject == subject
    ):
        return True
    return bool(file.outcome(subject) or (subject is None and file.outcomes))


def _reserve(txn: Transaction, signal: Signal, is_id_given: bool) -> None:
    """Hold a source to its ids and to its vectors' sizes. They bind no other source."""
    if is_id_given and stored.is_id_taken(txn, signal):
        raise Invalid(f"id {shown(signal.id)} belongs to a signal on another case", "id")
    sizes = {embedding.model: len(embedding.vector) for embedding in signal.embeddings}
    held = {model: stored.dimensions_of(txn, signal.source, model) for model in sizes}
    for model, size in sizes.items():
        if held[model] not in (None, size):
            problem = f"the vector has {size} dimensions, but {model} has {held[model]}"
            raise Invalid(problem, "embeddings")
    if is_id_given:
        txn.add(stored.id_row(signal))
    for model, size in sizes.items():
        if held[model] is None:
            txn.add(stored.dimensions_row(signal.source, model, size))


def _same(held: Any, given: Any) -> bool:
    return set(held) == set(given) if isinstance(held, tuple) else bool(held == given)
