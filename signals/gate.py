"""The gate: the one place where an offered signal is validated and made canonical."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.record import fingerprint
from trackrecord.signals.evidence import Evidence, Pointer, fault
from trackrecord.signals.schema import Schema
from trackrecord.signals.signal import CaseDetails, Signal, recency

MAX_SIGNALS_PER_CASE = 10_000

FindEvidence = Callable[[Pointer], Evidence | None]


def admit(
    answer: Any,
    offer: dict[str, Any],
    case: CaseDetails,
    schema: Schema,
    earlier: Sequence[Signal],
    find: FindEvidence,
    now: datetime,
) -> Signal:
    """The signal to store, or the one of `earlier` that the offer repeats.

    `offer` holds the caller's other fields of the signal. Raises `Invalid` with the reason.
    """
    fields = offer | {"id": offer["id"] or "unnamed", "subject": _subject(offer["subject"], case)}
    signal = Signal.of(case_id=case.id, schema_id=schema.id, facts=schema.admit(answer), **fields)
    if repeated := _repeated(signal, offer["id"], earlier):
        return repeated
    if len(earlier) >= MAX_SIGNALS_PER_CASE:
        raise Invalid(f"case {shown(case.id)} has its limit of {MAX_SIGNALS_PER_CASE:,} signals")
    if schema.needs_evidence and not signal.evidence:
        raise Invalid(f"schema {schema.id} requires evidence, and none was cited", "evidence")
    if reason := first_fault(signal.evidence, signal.source, find, now):
        raise Invalid(reason, "evidence")
    return _stamped(signal, offer["id"], _last_word(signal, earlier), now)


def first_fault(
    pointers: Iterable[Pointer], source: str, find: FindEvidence, now: datetime
) -> str | None:
    faults = (fault(pointer, find(pointer), source, now) for pointer in pointers)
    return next(filter(None, faults), None)


def _subject(named: str | None, case: CaseDetails) -> str | None:
    if named is not None and case.subjects and named not in case.subjects:
        raise Invalid(f"subject {shown(named)} is not one of {shown(case.subjects)}", "subject")
    return case.sole_subject if named is None else named


def _last_word(signal: Signal, earlier: Sequence[Signal]) -> Signal | None:
    own = (s for s in earlier if (s.source, s.subject) == (signal.source, signal.subject))
    return max(own, key=recency, default=None)


def _repeated(signal: Signal, given_id: str | None, earlier: Sequence[Signal]) -> Signal | None:
    """An offer without a time repeats only the source's last word: A, B, A ends on A."""
    if given_id is not None:
        rivals = [s for s in earlier if s.id == given_id]
    elif signal.at:
        rivals = [s for s in earlier if s.at == signal.at and s.source == signal.source]
    else:
        rivals = list(filter(None, [_last_word(signal, earlier)]))
    for rival in rivals:
        if rival.content_id(None) == signal.content_id(None) and signal.at in (None, rival.at):
            return rival
    if given_id is not None and rivals:
        raise Invalid(f"id {shown(given_id)} belongs to a signal with other content", "id")
    return None


def _stamped(signal: Signal, given_id: str | None, last: Signal | None, now: datetime) -> Signal:
    signal_id = signal.content_id(signal.at)
    if signal.at is None and last is not None:
        signal_id = fingerprint(signal_id, last.id)
        now = max(now, last.at + timedelta(microseconds=1)) if last.at else now
    return signal.model_copy(update={"id": given_id or signal_id, "at": signal.at or now})
