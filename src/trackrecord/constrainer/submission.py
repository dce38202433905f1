"""A case with all its answers, as an application sends it in one request."""

from collections.abc import Collection, Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from trackrecord.constrainer.routing import Means
from trackrecord.errors import Forbidden, shown
from trackrecord.record import Name, Record, Text, TraceId
from trackrecord.signals.proposal import Proposal, as_offer
from trackrecord.signals.signal import CaseDetails

MAX_ANSWERS = 1000


def _as_list(said: Any) -> Any:
    return said if isinstance(said, list) else [said]


def _are_draws(proposals: list[Proposal]) -> list[Proposal]:
    if len(proposals) > 1 and len({p.sample for p in proposals} - {None}) < len(proposals):
        raise ValueError("several answers of one source are draws, and each needs its own sample")
    return proposals


def _are_few(answers: dict[str, list[Proposal]]) -> dict[str, list[Proposal]]:
    if sum(map(len, answers.values())) > MAX_ANSWERS:
        raise ValueError(f"one call takes at most {MAX_ANSWERS:,} answers")
    return answers


Said = Annotated[
    list[Proposal],
    BeforeValidator(_as_list, json_schema_input_type=Proposal | list[Proposal]),
    AfterValidator(_are_draws),
]


class Submission(Record):
    case_id: Name
    text: Text | None = None
    domain: Name | None = None
    subject: Name | None = None
    schema_id: Name | None = None
    answers: Annotated[dict[Name, Said], AfterValidator(_are_few)] = Field(max_length=MAX_ANSWERS)
    """By source."""
    trace_id: TraceId | None = None

    @property
    def details(self) -> CaseDetails:
        return CaseDetails(
            id=self.case_id,
            text=self.text,
            domain=self.domain,
            schema_id=self.schema_id,
            subjects=(self.subject,) if self.subject else (),
        )

    def offers(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        for source, proposals in self.answers.items():
            for proposal in proposals:
                answer, offer = as_offer(source, proposal)
                yield answer, offer | {"subject": offer["subject"] or self.subject}

    def check_sources(self, allowed: Collection[str] | None) -> None:
        if allowed is not None and (others := self.answers.keys() - allowed):
            problem = f"this token answers only for {shown(sorted(allowed), 200)}"
            raise Forbidden(f"{problem}, not {shown(min(others))}", "answers")


class Inquiry(Submission, Means):
    """A case with the answers so far, of which an application wants to know whom to ask next."""

    answers: Annotated[dict[Name, Said], AfterValidator(_are_few)] = Field(
        {}, max_length=MAX_ANSWERS
    )
    """By source."""

    def means(self, allowed: Collection[str] | None) -> Means:
        """Return what can be asked by a token that answers only for the `allowed` sources, if for any."""
        among = self.among
        if allowed is not None:
            among = tuple(own for own in (allowed if among is None else among) if own in allowed)
        return Means(
            **{name: getattr(self, name) for name in Means.model_fields} | {"among": among}
        )
