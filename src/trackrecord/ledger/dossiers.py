"""All that a person needs in order to judge one case and subject, as of a version."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.explanation import value
from trackrecord.errors import NotFound, shown
from trackrecord.ledger.cases import Cases
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import Facts, fingerprint, to_json
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.evidence import Pointer
from trackrecord.signals.signal import CASES, PRECEDENT, bare
from trackrecord.store.casefile import CaseFile
from trackrecord.tasks.task import Task

_ANSWERS = dict.fromkeys(("source", "answer"), pl.String) | {"confidence": pl.Float64}
_PARTS = {
    **_ANSWERS,
    **dict.fromkeys(("calibrated", "contribution"), pl.Float64),
    "agreed": pl.Boolean,
    "left_out": pl.String,
}
_RIVALS = dict.fromkeys(("fact", "value", "sources"), pl.String) | {"probability": pl.Float64}
_PRECEDENTS = dict.fromkeys(("case_id", "truth", "corrected_since", "text"), pl.String)


@dataclass(frozen=True)
class Dossier:
    file: CaseFile
    subject: str | None
    task: Task
    comparison: Comparison

    @property
    def title(self) -> str:
        return self.file.id if self.subject is None else f"{self.file.id}, subject {self.subject}"

    @property
    def key(self) -> str:
        """A name for it that is safe wherever users' text is not."""
        return fingerprint(self.file.id, self.subject)

    @property
    def is_escalated(self) -> bool:
        return self.decision is not None and self.decision.action == "escalate"

    def offered(self, fact: str) -> list[Any]:
        """Return the values that the sources gave for a fact, as its decision ranks them."""
        facts = self.decision.agreement if self.decision else ()
        return [own.value for each in facts if each.fact == fact for own in each.candidates]

    @cached_property
    def decision(self) -> Decision | None:
        return self.file.decision(self.subject)

    @property
    def parts(self) -> pl.DataFrame:
        rows = [
            (
                p.source,
                to_json(p.answer),
                p.confidence,
                p.calibrated,
                p.contribution,
                p.agreed,
                p.excluded,
            )
            for p in (self.decision.attribution if self.decision else ())
        ]
        return pl.DataFrame(rows, _PARTS, orient="row")

    @property
    def answers(self) -> pl.DataFrame:
        """The answers as they were proposed, whether or not a decision heard them."""
        rows = [
            (signal.source, to_json(signal.answer), signal.confidence)
            for signal in self.file.signals
            if signal.subject == self.subject
        ]
        return pl.DataFrame(rows, _ANSWERS, orient="row")

    @property
    def rivals(self) -> pl.DataFrame:
        """The values on which the sources conflict."""
        rows = [
            (fact.fact, to_json(own.value), ", ".join(own.sources), own.probability)
            for fact in (self.decision.conflicts if self.decision else ())
            for own in fact.candidates
        ]
        return pl.DataFrame(rows, _RIVALS, orient="row")

    @cached_property
    def heard(self) -> set[str]:
        """The ids of the signals that the decision weighed."""
        return {part.signal_id for part in self.decision.attribution} if self.decision else set()

    @property
    def cited(self) -> list[tuple[str, Pointer]]:
        """The pointers that the decision's signals cite, each with its source."""
        return [
            (s.source, pointer)
            for s in self.file.signals
            if s.id in self.heard
            for pointer in s.evidence
        ]

    def story(self) -> Iterator[str]:
        """Yield each decision, review and outcome as a sentence, in the order of their times."""
        decisions = [own for own in self.file.decisions if own.subject == self.subject]
        outcomes = self.file.outcomes_as_known(self.subject)
        told: list[tuple[datetime | None, str]] = [(own.at, self._told(own)) for own in decisions]
        told += [
            (own.at, f"{_when(own)}By {own.measurer}: {own.describe()}.")
            for own in outcomes
            if not own.from_review
        ]
        yield from (words for _, words in sorted(told, key=lambda each: (each[0] is None, each[0])))
        if not outcomes:
            yield "The outcome is pending."
        elif decisions and (last := self.file.outcome(self.subject)) and last.truth:
            yield from self._verdicts(decisions[-1], last.truth)

    def _told(self, decision: Decision) -> str:
        if not (review := decision.review):
            answer = "" if decision.answer is None else f" {value(decision.answer)}"
            bound = (
                f" Under a bound of {decision.limit.max_error * 100:g}%, it"
                if decision.limit
                else " It"
            )
            audit = " It was chosen for an audit." * (
                decision.audit and decision.action == "accept"
            )
            done = f"was decided to {decision.action}{answer}, because {decision.reason}"
            return f"{_when(decision)}{bound.strip()} {done}.{audit}"
        is_overruled = (
            decision.leading_facts
            and self.comparison.matches(review.facts, decision.leading_facts) is False
        )
        overruling = f", overruling {value(decision.leading)}" if is_overruled else ""
        note = f" Their note: {review.note}" if review.note else ""
        answer = value(bare(review.facts, decision.schema_id))
        return f"{_when(decision)}{review.reviewer} answered {answer}{overruling}.{note}"

    def _verdicts(self, decision: Decision, truth: Facts) -> Iterator[str]:
        answers = {
            "The sources' leading answer": decision.leading_facts,
            "The review": decision.review and decision.review.facts,
        }
        for whose, facts in answers.items():
            if facts and (is_right := self.comparison.matches(facts, truth)) is not None:
                yield f"{whose} was {'right' if is_right else 'wrong'}."


def dossier(cases: Cases, case_id: str, subject: str | None, version: int) -> Dossier:
    view = cases.writer.view()
    file, catalog = view.case(case_id).at(version), view.catalog.at(version)
    if not file.exists:
        raise NotFound(f"there is no case {shown(case_id)} at version {version:,}", "case_id")
    view.case(case_id).check_open(subject)  # An erasure shows at every version.
    task = catalog.task(file.schema_id, file.details.domain)
    return Dossier(
        file, file.subject(subject), task, cases.decider.comparer(catalog, file.schema_id)
    )


def precedents_of(cases: Cases, found: Dossier, version: int) -> pl.DataFrame:
    """The cases that its precedent cites, the nearest first, each with the truth that it had then."""
    ids = [pointer.id for _, pointer in found.cited if pointer.store == CASES]
    (view := cases.writer.view()).fetch(ids)
    heard = (own for own in found.file.signals if own.source == PRECEDENT)
    rows, cited_in = (
        [],
        max((own.version or 0 for own in heard if own.id in found.heard), default=0),
    )
    for file in (view.case(case_id).at(version) for case_id in ids):
        then, now = _truth_of(file.at(cited_in)), _truth_of(file)
        rows.append((file.id, then, now if now != then else None, file.details.text))
    return pl.DataFrame(rows, _PRECEDENTS, orient="row")


def _truth_of(file: CaseFile) -> str | None:
    held = (file.outcome(subject) for subject in {own.subject for own in file.outcomes})
    return next((value(bare(own.truth, file.schema_id)) for own in held if own and own.truth), None)


def _when(record: Decision | Outcome) -> str:
    return f"{record.at:%Y-%m-%d %H:%M} UTC. " if record.at else ""
