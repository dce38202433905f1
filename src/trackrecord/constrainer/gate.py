"""The gate: the one place where an offered signal is validated and made canonical."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from trackrecord.errors import Invalid, Rejected, TrackrecordError, shown
from trackrecord.record import fingerprint
from trackrecord.signals.evidence import Evidence, Pointer, fault
from trackrecord.signals.quantiles import as_stored, median_of
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import MAX_SUBJECTS, CaseDetails, Signal, recency
from trackrecord.tasks.task import Task

MAX_SIGNALS_PER_CASE = 10_000
MAX_SIGNALS_PER_TOKEN = 2_000
"""On one case, so that no source can use up the case's limit before its rivals answer."""
IS_RESERVED = "is the name of the store's own source; give yours another"
IS_A_SUBJECT_TOO_MANY = f"is refused, as its case has its limit of {MAX_SUBJECTS:,} subjects"
_LAST_MOMENT = datetime.max.replace(tzinfo=UTC) - timedelta(microseconds=1)

FindEvidence = Callable[[Pointer], Evidence | None]


@dataclass(frozen=True)
class Earlier:
    """What the gate may know of a case's signals. It sees no rival's, so it can give none away."""

    own: Sequence[Signal]
    """The source's last word on the subject, and its signals with the same id, time or sample."""
    own_count: int
    count: int


def offered(answer: Any, offer: dict[str, Any], case: CaseDetails, task: Task) -> Signal:
    """Return a valid signal with canonical facts. `offer` holds the caller's other fields for it."""
    subject = case.sole_subject if offer["subject"] is None else offer["subject"]
    fields = offer | {"id": offer["id"] or "unnamed", "subject": subject}
    fields["embeddings"] = _embeddings(offer.get("embeddings") or {})
    for name in ("sample", "tokens"):
        if hasattr(count := fields.get(name), "__index__") and not isinstance(count, bool):
            fields[name] = int(count)  # type: ignore[arg-type]
    if fields.get("quantiles") is not None:
        quantiles = task.read_quantiles(fields["quantiles"])
        answer = median_of(quantiles) if answer is None else answer
        fields["quantiles"] = as_stored(quantiles)
    if fields.get("probabilities") is None:
        fields["facts"] = task.read(answer)
    else:
        listed = task.read_probabilities(fields["probabilities"])
        facts = task.read(listed.likeliest if answer is None else answer)
        fields |= {"facts": facts, "probabilities": listed.chances}
        if fields.get("confidence") is None:
            fields["confidence"] = listed.of(task.present(facts))
    return Signal.of(case_id=case.id, schema_id=task.schema.id, **fields)


def subject_fault(
    named: str | None, declared: Sequence[str], in_use: Collection[str | None], by_source: bool
) -> str | None:
    """Return why a signal cannot be about the `named` subject, under which it would be decided alone, or None.

    On a case that declares none, the application may bring in subjects, but not beside signals
    that have none.
    """
    if named is None or named in declared:
        return None
    if declared:
        return "is not one of those that its case declares"
    if named in in_use:
        return None
    if by_source or None in in_use:
        return "was not declared by its case; open the case with its subjects, or name none"
    return IS_A_SUBJECT_TOO_MANY if len(in_use) >= MAX_SUBJECTS else None


def admit(
    signal: Signal,
    given_id: str | None,
    schema: Schema,
    earlier: Earlier,
    find: FindEvidence,
    now: datetime,
    by_source: bool,
) -> Signal:
    """Return the signal to store, or the earlier one that it repeats. Raise `Invalid` if it is refused."""
    if repeated := _repeated(signal, given_id, earlier.own):
        return repeated
    if earlier.count >= MAX_SIGNALS_PER_CASE:
        raise Invalid(f"case {shown(signal.case_id)} {is_full(MAX_SIGNALS_PER_CASE)}")
    if by_source and earlier.own_count >= MAX_SIGNALS_PER_TOKEN:
        raise Invalid(
            f"case {shown(signal.case_id)} {is_full(MAX_SIGNALS_PER_TOKEN)} of one source"
        )
    if schema.needs_evidence and not signal.evidence:
        raise Invalid(f"schema {schema.id} requires evidence, and none was cited", "evidence")
    if reason := first_fault(signal.evidence, signal.source, find, now):
        raise Invalid(reason, "evidence")
    return _stamped(signal, given_id, _last_word(signal, earlier.own), now)


def refusal_of(source: str, error: TrackrecordError) -> Rejected:
    """Return the error for a call with several sources' answers, of which this source's was refused."""
    return Rejected(
        f"the answer of {shown(source)} was refused, so nothing was decided: {error}", error.field
    )


def is_full(limit: int) -> str:
    return f"has its limit of {limit:,} signals"


def first_fault(
    pointers: Iterable[Pointer], source: str, find: FindEvidence, now: datetime
) -> str | None:
    faults = (fault(pointer, find(pointer), source, now) for pointer in pointers)
    return next(filter(None, faults), None)


def _embeddings(vectors: Any) -> list[dict[str, Any]]:
    if not isinstance(vectors, Mapping):
        raise Invalid(f"embeddings {shown(vectors)} must map models to vectors", "embeddings")
    return [{"model": model, "vector": vector} for model, vector in vectors.items()]


def _last_word(signal: Signal, earlier: Sequence[Signal]) -> Signal | None:
    own = (s for s in earlier if (s.source, s.subject) == (signal.source, signal.subject))
    return max(own, key=recency, default=None)


def _of_its_draw(signal: Signal, earlier: Sequence[Signal]) -> list[Signal]:
    """Return the signals that this one may repeat: for a draw, those of its number, though others came in between."""
    last = _last_word(signal, earlier)
    if signal.sample is None or last is None or last.sample is None:
        return list(earlier)
    if last.source_version != signal.source_version:
        return [last]
    return [other for other in earlier if other.sample == signal.sample]


def _repeated(signal: Signal, given_id: str | None, earlier: Sequence[Signal]) -> Signal | None:
    """Return the earlier signal that this one repeats. An undated one repeats only the last: A, B, A ends on A."""
    if given_id is not None:
        rivals = [s for s in earlier if s.id == given_id]
    elif signal.at:
        rivals = [s for s in earlier if s.at == signal.at and s.source == signal.source]
    else:
        rivals = list(filter(None, [_last_word(signal, _of_its_draw(signal, earlier))]))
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
        now = max(now, min(last.at, _LAST_MOMENT) + timedelta(microseconds=1)) if last.at else now
    return signal.model_copy(update={"id": given_id or signal_id, "at": signal.at or now})
