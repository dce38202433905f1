"""Proposers: what live consensus calls to get a source's answer."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol

from trackrecord.memory.briefings.briefing import Briefing
from trackrecord.signals.proposal import Proposal, proposals_of
from trackrecord.signals.signal import CaseDetails
from trackrecord.tasks.labels import Labels
from trackrecord.tasks.task import Task


@dataclass(frozen=True)
class Request:
    """All that a proposer is told. It holds nothing that another source said."""

    case: CaseDetails
    schema: dict[str, Any]
    input: Any = None
    """Whatever the caller passed beside the text, such as features or an image. It is not stored."""
    evidence: Sequence[Any] = ()
    briefing: Briefing | None = None
    rejection: str | None = None
    """Why the gate refused the last try."""
    task: Task = field(default_factory=Labels, repr=False)
    """The kind of answer that is wanted."""


class NoAnswer(ValueError):
    """An endpoint's own reason for giving no answer, which is recorded with the refusals."""


class Proposer(Protocol):
    """Answers a request with a proposal, with one for each of several subjects, or with None to abstain."""

    async def propose(self, request: Request) -> Proposal | Sequence[Proposal] | None: ...


@dataclass(frozen=True)
class FunctionProposer:
    """Makes a proposer of a plain or async function of the request.

    The function returns an answer, a pair of answer and confidence, a `Proposal`, or None.
    """

    function: Callable[[Request], Any]
    # Threads of its own, so that a function that hangs holds up nobody else's.
    _threads: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(32), repr=False)

    async def propose(self, request: Request) -> Proposal | Sequence[Proposal] | None:
        result = await asyncio.get_running_loop().run_in_executor(
            self._threads, self.function, request
        )
        if inspect.isawaitable(result):
            result = await result
        return proposals_of(result)


@dataclass(frozen=True)
class ClassifierProposer:
    """A fitted scikit-learn classifier, given the request's `input` or else the case's text.

    Under a schema, `fact` names the fact that its label is. It cites the request's evidence whole.
    With `probabilities`, it gives that of every class.
    """

    classifier: Any
    fact: str | None = None
    probabilities: bool = False

    async def propose(self, request: Request) -> Proposal:
        return await asyncio.to_thread(self._predict, request)

    def _predict(self, request: Request) -> Proposal:
        rows = [request.case.text if request.input is None else request.input]
        listed = None
        if hasattr(self.classifier, "predict_proba"):
            chances = self.classifier.predict_proba(rows)[0]
            label = self.classifier.classes_[chances.argmax()]
            confidence = min(float(chances.max()), 1.0)
            listed = dict(zip(self.classifier.classes_, chances, strict=True))
        else:
            label, confidence = self.classifier.predict(rows)[0], None
        cited = tuple(evidence.request() for evidence in request.evidence)
        return Proposal(
            answer={self.fact: label} if self.fact else label,
            confidence=confidence,
            evidence=cited,
            probabilities=listed if self.probabilities else None,
        )
