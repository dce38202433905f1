"""The audit record of a decision."""

from collections.abc import Collection
from typing import Any, Literal

from trackrecord.calibration.quantities.forecast import Forecast
from trackrecord.constrainer import explanation
from trackrecord.constrainer.parts import Attribution, Limit, MissLimit, Review, Route
from trackrecord.record import Facts, Record, Time
from trackrecord.signals.quantiles import from_stored
from trackrecord.signals.signal import PLAIN, PRECEDENT, bare
from trackrecord.signals.values.labels import label
from trackrecord.tasks.support import Agreement, Price

Action = Literal["accept", "degrade", "escalate"]
Escalation = Literal["review", "tiebreaker", "reanalysis"]
ReasonCode = Literal[
    "reviewed",
    "agreed",
    "probable",
    "cheapest",
    "blended",
    "stale_evidence",
    "conflict",
    "no_signal",
    "bound_not_certified",
    "bound_broken",
    "too_few_agree",
    "improbable",
    "too_costly",
    "may_be_missed",
    "breaks_constraint",
    "breaks_schema",
    "stray_subject",
    "store_unavailable",
]


class Decision(Record):
    """What the constrainer made of a case's signals, with all that is needed to derive it again."""

    id: str
    case_id: str
    subject: str | None = None
    schema_id: str
    action: Action
    reason: str
    """For people. Its wording may change between releases."""
    reason_code: ReasonCode | None = None
    """The reason, for programs. None in a decision of rules 1."""
    facts: Facts | None = None
    leading_facts: Facts | None = None
    accepted_fields: Facts | None = None
    """Where the policy goes by field, those that were accepted."""
    probability: float | None = None
    """The calibrated chance that `leading` is right; None until a calibration has outcomes."""
    caveat: str | None = None
    """Why that probability may not hold, where the calibration knows of a reason."""
    consensus: float
    agreement: tuple[Agreement, ...] = ()
    prices: tuple[Price, ...] = ()
    """Where the policy has costs, the cheapest few answers."""
    attribution: tuple[Attribution, ...] = ()
    escalated_to: Escalation | None = None
    ask: tuple[str, ...] = ()
    """The sources that an escalation waits for."""
    route: Route | None = None
    """Who was asked and why, where the caller went by `next_sources`."""
    audit: bool = False
    """Whether the case is in the audit sample, and so should be checked whatever the action."""
    label_probability: float | None = None
    """The probability with which a person was to be asked for the truth: 1 for an escalation."""
    review: Review | None = None
    limit: Limit | None = None
    own_bound: float | None = None
    """The `max_error` that a call set for this case alone. Its later decisions keep it."""
    misses: tuple[MissLimit, ...] = ()
    last_accepted: Facts | None = None
    calibration: int | None = None
    policy: int = 0
    version: int
    """The store version that it read."""
    at: Time
    supersedes: str | None = None
    rules: int = 1
    """The version of the rules that made it, and by which it replays."""
    trace_id: str | None = None
    """Of the OpenTelemetry trace in which it was made."""
    in_process: bool = False
    """Whether a scorer made it, from the answers of one call and the rules of `version`."""
    without_thresholds: bool = False
    """Whether that scorer could not ask the server what its bounds need of these sources."""
    without_text: bool = False
    """Whether sentences were compared with no text of their case, which may have come later."""
    stored: bool = True
    """False for a preview, and for the safe default given while the store is unavailable."""

    @property
    def answer(self) -> Any:
        """The answer that may be acted on, or None on `escalate`."""
        return bare(self.facts, self.schema_id)

    @property
    def leading(self) -> Any:
        """The best-supported answer, or under costs the cheapest, whatever the action."""
        return bare(self.leading_facts, self.schema_id)

    @property
    def forecasts(self) -> dict[str, Forecast]:
        """The forecast of each fact that is a quantity. A plain answer's is under `answer`."""
        return {own.fact: own.forecast for own in self.agreement if own.forecast}

    @property
    def low(self) -> float | None:
        """The lower end of a plain quantity's interval."""
        return self._forecast.low if self._forecast else None

    @property
    def high(self) -> float | None:
        return self._forecast.high if self._forecast else None

    @property
    def quantiles(self) -> dict[float, float]:
        """A plain quantity's value at each level."""
        return from_stored(self._forecast.quantiles) if self._forecast else {}

    @property
    def _forecast(self) -> Forecast | None:
        return self.agreement[0].forecast if self.schema_id == PLAIN and self.agreement else None

    @property
    def conflicts(self) -> tuple[Agreement, ...]:
        return tuple(fact for fact in self.agreement if fact.is_conflict)

    @property
    def accepted(self) -> Facts:
        """The fields that may be acted on, which under `per_field` can be some and not all."""
        return dict((self.facts if self.action == "accept" else self.accepted_fields) or {})

    @property
    def unsettled(self) -> tuple[str, ...]:
        """The required fields that were not accepted."""
        return tuple(fact.fact for fact in self.agreement if fact.fact not in self.accepted)

    @property
    def probabilities(self) -> dict[str, float]:
        """Each label's calibrated probability, for an answer of one fact. What is left is that of any other label."""
        candidates = self.agreement[0].candidates if len(self.agreement) == 1 else ()
        return {label(c.value): c.probability for c in candidates if c.probability is not None}

    @property
    def expected_cost(self) -> float | None:
        """The expected cost of the leading answer, or None if no answer was priced."""
        return self.prices[0].expected_cost if self.prices else None

    def as_seen_by(self, sources: Collection[str] | None) -> "Decision":
        """Return a copy without the reviewer's note and, unless `sources` is None, without other sources' answers."""
        hidden: dict[str, object] = {
            "review": self.review and self.review.model_copy(update={"note": None})
        }
        if sources is not None:
            seen = {*sources, PRECEDENT}
            hidden["attribution"] = tuple(part for part in self.attribution if part.source in seen)
            hidden["agreement"] = tuple(fact.known_to(seen) for fact in self.agreement)
        return self.model_copy(update=hidden)

    def explain(self) -> str:
        """Explain the decision in words, for people. Never feed the text to a model."""
        about = f", subject {self.subject}" if self.subject else ""
        answer = "" if self.answer is None else f" {explanation.value(self.answer)}"
        headline = f"Case {self.case_id}{about}: {self.action}{answer}"
        is_overruled = self.review is not None and self.facts != self.leading_facts
        notes = self.caveat, self.limit.note if self.limit else None, *(m.note for m in self.misses)
        paragraphs = [
            f"{headline}\n{explanation.sentence(self.reason)}",
            ""
            if self._forecast
            else explanation.sources(self.attribution, self.agreement, is_overruled),
            *(
                explanation.blend(own, self.attribution)
                if own.forecast
                else explanation.candidates(own)
                for own in self.agreement
            ),
            explanation.route(self.route),
            explanation.prices(self.prices),
            *map(explanation.miss, self.misses),
            explanation.basis(
                None if self._forecast or self.probability is not None else self.consensus,
                self.calibration,
                self.policy,
                self.limit,
            ),
            *map(explanation.sentence, filter(None, notes)),
        ]
        return "\n\n".join(filter(None, paragraphs))
