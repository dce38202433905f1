"""A source's claim about a case, and the case that it is about."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import Field

from trackrecord.record import Facts, Name, Probability, Record, Text, Time, fingerprint, to_json
from trackrecord.signals.evidence import Pointer

PLAIN = "answer/1"
"""The built-in schema. Its one fact, `answer`, is any JSON scalar."""

PRECEDENT = "precedent"
"""The source that answers from the truths of similar cases."""
CASES = "cases"
"""What its pointers name in place of an evidence store."""
STAND_IN = "(not recorded: "
"""Begins the answer of a source whose file has feedback on its answers, and not the answers."""

MAX_SUBJECTS = 1000
MAX_DIMENSIONS = 16_384
MAX_SAMPLE = 2**31 - 1
CONFIDENCE_STEPS = 2.0**53
"""Hashes take a confidence as a whole number of these steps, as floats have many spellings."""

EXTRAS = "probabilities", "quantiles", "sample"
"""In the order of their names."""
USAGE = "cost", "latency", "tokens"
"""What an answer took. It is no part of the claim, so a retry that was slower is still a repeat."""
MAX_USAGE = 10**12

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNDATED = datetime.min.replace(tzinfo=UTC)


class CaseDetails(Record):
    """What is known of one input. A detail can be filled in later, but never changed."""

    id: Name
    text: Text | None = None
    domain: Name | None = None
    schema_id: Name | None = None
    subjects: tuple[Name, ...] = Field((), max_length=MAX_SUBJECTS)

    @property
    def sole_subject(self) -> str | None:
        return self.subjects[0] if len(self.subjects) == 1 else None


class Embedding(Record):
    """A vector, with the model whose space it belongs to."""

    model: Name
    vector: tuple[float, ...] = Field(min_length=1, max_length=MAX_DIMENSIONS)


class Signal(Record):
    """An immutable claim. `confidence` is the source's own probability that it is right."""

    id: Name
    case_id: Name
    subject: Name | None = None
    source: Name
    source_version: Name | None = None
    schema_id: Name = PLAIN
    facts: Facts
    evidence: tuple[Pointer, ...] = Field((), max_length=100)
    confidence: Probability | None = None
    probabilities: dict[str, float] | None = None
    """For each label that the source listed."""
    quantiles: dict[str, float] | None = None
    """Of a forecast, by level."""
    sample: int | None = Field(None, ge=0, le=MAX_SAMPLE, strict=True)
    """Its number, where it is one of several draws."""
    embeddings: tuple[Embedding, ...] = Field((), max_length=8)
    cost: float | None = Field(None, ge=0, le=MAX_USAGE, strict=True)
    """In any unit, if all sources use the same."""
    tokens: int | None = Field(None, ge=0, le=MAX_USAGE, strict=True)
    latency: float | None = Field(None, ge=0, le=MAX_USAGE, strict=True)
    """In seconds."""
    at: Time | None = None
    version: int = 0
    """The store version that added it."""

    @property
    def answer(self) -> Any:
        return bare(self.facts, self.schema_id)

    def attachments(self) -> str | None:
        """Return the evidence and embeddings as JSON, or None where there are none."""
        if not (self.evidence or self.embeddings):
            return None
        return to_json(self.model_dump(mode="json", include={"evidence", "embeddings"}))

    def extras(self) -> str | None:
        """Return what else the source stated, as JSON, or None where there is nothing."""
        stated = {name: value for name in EXTRAS if (value := getattr(self, name)) is not None}
        return to_json(stated) if stated else None

    def content_id(self, at: datetime | None) -> str:
        """Return a fingerprint of all that the source claimed, were it claimed at the time `at`."""
        return fingerprint(
            self.case_id,
            self.subject,
            self.source,
            self.source_version,
            self.schema_id,
            to_json(self.facts),
            in_steps(self.confidence),
            in_microseconds(at),
            self.attachments(),
            *filter(None, [self.extras()]),
        )


class Rejection(Record):
    """A signal or edge that was refused, and why."""

    source: str | None
    field: str | None
    reason: str | None
    offered: str | None
    at: Time | None


def bare(facts: Facts | None, schema_id: str) -> Any:
    """Return facts as callers see them: a plain answer without its wrapper."""
    return facts["answer"] if facts is not None and schema_id == PLAIN else facts


def in_steps(confidence: float | None) -> int | None:
    return None if confidence is None else int(confidence * CONFIDENCE_STEPS)


def in_microseconds(moment: datetime | None) -> int | None:
    return None if moment is None else (moment - EPOCH) // timedelta(microseconds=1)


def recency(signal: Signal) -> tuple[datetime, int, str]:
    """Return the key that orders signals by time and then id. For undated ones the store version stands for time."""
    return (signal.at, 0, signal.id) if signal.at else (_UNDATED, signal.version, signal.id)


def last_by(own: Iterable[Signal], at: datetime | None) -> Signal:
    """Return the last of one source's signals by the time `at`, or by now. If all are later, return the first."""
    ordered = sorted(own, key=recency)
    given = [signal for signal in ordered if not (signal.at and at and signal.at > at)]
    return given[-1] if given else ordered[0]
