"""What a source offers, before the gate has seen it."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from trackrecord.record import Record
from trackrecord.signals.evidence import Pointer

Amount = Annotated[Any, Field(json_schema_extra={"type": ["number", "null"], "minimum": 0})]
"""Checked by the gate, so that a refusal is recorded."""


class Proposal(Record):
    """One answer as a source offers it. Its fields are the arguments of `Case.propose`."""

    answer: Any = None
    confidence: Amount = None
    probabilities: Any = None
    quantiles: Any = None
    sample: int | None = None
    evidence: tuple[Pointer, ...] = ()
    subject: str | None = None
    schema_id: str | None = None
    source_version: str | None = None
    embeddings: dict[str, Sequence[float]] | None = None
    cost: Amount = None
    tokens: Amount = None
    latency: Amount = None


def proposals_of(said: Any) -> Sequence[Proposal]:
    """Return the proposals in an answer, an (answer, confidence) pair, a proposal or a list of them. None abstains."""
    if said is None or isinstance(said, Proposal):
        return [said] if said else []
    if isinstance(said, list) and all(isinstance(item, Proposal) for item in said):
        return said
    answer, confidence = said if isinstance(said, tuple) and len(said) == 2 else (said, None)
    return [Proposal(answer=answer, confidence=confidence)]


def as_offer(source: str, proposal: Proposal) -> tuple[Any, dict[str, Any]]:
    """Split a proposal into its answer and the other arguments of `Case.propose`."""
    offer = vars(proposal) | {"source": source, "id": None, "at": None}
    offer["schema"] = offer.pop("schema_id")
    return offer.pop("answer"), offer
