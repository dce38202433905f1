"""What HTTP and MCP take and give, beyond the library's own records. No body names its caller."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from trackrecord.constrainer.decision import Decision
from trackrecord.record import Name, Record, Text, Time
from trackrecord.signals.evidence import Pointer
from trackrecord.signals.proposal import Amount
from trackrecord.signals.signal import MAX_SAMPLE

StrategyName = Literal["nearest", "cautious", "bold", "specialist"]


class NewCase(Record):
    case_id: Name
    text: Text | None = None
    domain: Name | None = None
    subject: Name | list[Name] | None = None
    schema_id: Name | None = None


class NewEvidence(Record):
    content: str
    encoding: Literal["text", "base64"] = "text"
    case_id: Name | None = None
    readers: list[Name] | None = None
    expires_at: Time | None = None


class NewSignal(Record):
    case_id: Name
    answer: Any = None
    probabilities: Any = Field(
        None,
        json_schema_extra={"type": ["object", "null"], "additionalProperties": {"type": "number"}},
    )
    quantiles: Any = Field(
        None,
        json_schema_extra={"type": ["object", "null"], "additionalProperties": {"type": "number"}},
    )
    sample: int | None = Field(None, ge=0, le=MAX_SAMPLE, strict=True)
    confidence: Any = Field(
        None, json_schema_extra={"type": ["number", "null"], "minimum": 0, "maximum": 1}
    )
    """Checked by the gate, so that a refusal is recorded."""
    evidence: list[Pointer] = []
    subject: Name | None = None
    schema_id: Name | None = None
    source_version: Name | None = None
    embeddings: dict[Name, list[float]] | None = None
    at: Time | None = None
    id: Name | None = None
    cost: Amount = None
    tokens: Amount = None
    latency: Amount = None


class NewDecision(Record):
    case_id: Name
    max_error: float | None = Field(None, gt=0, lt=1)


class NewReview(Record):
    case_id: Name
    answer: Any
    subject: Name | None = None
    note: Text | None = None
    as_truth: bool | None = Field(None, strict=True)


class NewGrade(Record):
    case_id: Name
    source: Name
    correct: bool = Field(strict=True)
    subject: Name | None = None
    source_version: Name | None = None
    at: Time | None = None


class NewScore(Record):
    case_id: Name
    name: Name
    value: float = Field(strict=True)
    source: Name | None = None
    subject: Name | None = None
    source_version: Name | None = None
    at: Time | None = None


class NewOutcome(Record):
    case_id: Name
    truth: Any = None
    success: bool | None = Field(None, strict=True)
    subject: Name | None = None
    metrics: dict[Name, float] = {}
    at: Time | None = None


class EdgeName(Record):
    subject: Name
    edge_type: Name
    object: Name


class NewDenial(EdgeName):
    task: Name
    confidence: float | None = Field(None, ge=0, le=1, strict=True)
    evidence: list[Pointer] = []
    at: Time | None = None


class NewAssertion(NewDenial):
    replaces: Name | int | None = None


class NewSettlement(EdgeName):
    holds: bool = Field(True, strict=True)


class Decided(BaseModel):
    """A decision's outcome at a glance, and its whole record."""

    action: str
    answer: Any
    leading: Any
    probability: float | None
    low: float | None
    high: float | None
    quantiles: dict[float, float]
    accepted: dict[str, Any]
    probabilities: dict[str, float]
    record: Decision

    @classmethod
    def of(cls, decision: Decision) -> "Decided":
        glance = {name: getattr(decision, name) for name in cls.model_fields if name != "record"}
        return cls(**glance, record=decision)


class NextSources(BaseModel):
    sources: list[str]


class Score(BaseModel):
    """`n` counts graded answers. The scores are of raw confidence, and null where undefined."""

    source: str
    source_version: str | None = None
    n: int
    pending: int
    early: int = 0
    accuracy: float | None
    accuracy_low: float | None
    accuracy_high: float | None
    mean_confidence: float | None
    brier: float | None
    ece: float | None
    smooth_ece: float | None
    mcb: float | None
    dsc: float | None
    unc: float | None
    verdict: str | None
    bias: float | None = None
    mae: float | None = None
    rmse: float | None = None
    wis: float | None = None
    coverage: float | None = None
    stated_coverage: float | None = None
    cost: float | None = None
    tokens: float | None = None
    latency: float | None = None
    note: str | None


class MeanScore(BaseModel):
    """A source's mean score over `n` cases, and how well the score agrees with the `checked` answers' grades."""

    source: str
    source_version: str | None = None
    n: int
    pending: int
    early: int
    mean: float | None
    mean_low: float | None
    mean_high: float | None
    median: float | None
    checked: int | None
    agreement: float | None
    kappa: float | None
    auroc: float | None
    note: str | None


class ClassScore(BaseModel):
    """`n` cases were of the class, and it was `given` as the answer on so many. Intervals are 95%."""

    source: str
    label: str
    n: int
    given: int
    precision: float | None
    precision_low: float | None
    precision_high: float | None
    recall: float | None
    recall_low: float | None
    recall_high: float | None
    missed: float | None
    """Of the decisions: the share of the class that was accepted as something else."""
    missed_low: float | None
    missed_high: float | None
    answers: str | None
    """As JSON, how many of its cases got each answer: the class's row of the confusion matrix."""
    note: str | None


class FieldScore(BaseModel):
    source: str
    schema_id: str
    field: str
    n: int
    abstained: int
    accuracy: float | None
    accuracy_low: float | None
    accuracy_high: float | None
    note: str | None


class Estimate(BaseModel):
    """Intervals are 95%. `plain` is from the labels alone, and `worth` is in such labels."""

    of: Literal["source", "answer"]
    name: str
    estimate: float | None
    low: float | None
    high: float | None
    labels: int
    cases: int
    plain: float | None
    plain_low: float | None
    plain_high: float | None
    worth: int | None
    more_labels: int | None
    note: str | None


class Difference(BaseModel):
    """The accuracy or the mean score of `a` less that of `b`, with its 95% interval."""

    domain: str | None = None
    n: int
    accuracy_a: float | None = None
    accuracy_b: float | None = None
    mean_a: float | None = None
    mean_b: float | None = None
    difference: float | None
    difference_low: float | None
    difference_high: float | None


class SplitCase(BaseModel):
    case_id: str
    subject: str | None = None
    right: str | None = None
    answer_a: str
    answer_b: str
    truth: str | None = None
    score_a: float | None = None
    score_b: float | None = None


class Compared(BaseModel):
    paired: bool
    score: str | None
    winner: str | None
    overall: Difference
    domains: list[Difference]
    cases: list[SplitCase]
    """The first of those on which the two fared differently."""
    notes: list[str]


class Waiting(BaseModel):
    """A case that waits for a person."""

    case_id: str
    subject: str | None = None
    domain: str | None
    text: str | None
    why: Literal["audit", "escalation", "asked"]
