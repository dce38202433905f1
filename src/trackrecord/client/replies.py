"""What the server gives, beyond the library's own records."""

from datetime import datetime

from pydantic import BaseModel

from trackrecord.constrainer.decision import Decision


class PastAnswer(BaseModel):
    """One past proposal. `correct` and `truth` are None while its case is pending."""

    case_id: str
    source: str
    text: str | None
    domain: str | None
    answer: str
    confidence: float | None
    correct: bool | None
    truth: str | None
    scores: str | None = None
    """As a JSON object, by name."""


class HistoryRow(PastAnswer):
    subject: str | None
    source_version: str | None
    schema_id: str
    signal_id: str
    at: datetime | None
    action: str | None
    leading: str | None
    probability: float | None
    agreed: bool | None
    decision_id: str | None
    outcome: str | None
    resolved_at: datetime | None
    version: int
    sample: int | None = None
    cost: float | None = None
    tokens: int | None = None
    latency: float | None = None
    audit: bool | None = None
    found_by: str | None = None


class HistoryPage(BaseModel):
    items: list[HistoryRow]


class Decided(BaseModel):
    record: Decision


class NextSources(BaseModel):
    sources: list[str]


class Prompt(BaseModel):
    """A source's briefing, ready to go before a case."""

    prompt: str
    """As a block of text."""
    messages: list[dict[str, str]]
    """Its examples as turns of a chat."""
