"""One case's records, decoded as they are asked for."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.gate import Earlier
from trackrecord.constrainer.grouping import by_subject
from trackrecord.constrainer.parts import Review, Route
from trackrecord.errors import Conflict, Invalid, shown
from trackrecord.outcomes.feedback import RANKS
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import Facts, to_json
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN, CaseDetails, Rejection, Signal
from trackrecord.store import feedback
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.log.rows import CASE_KINDS, RECALLED, ROUTE, Row
from trackrecord.store.log.times import in_stated_order, opening
from trackrecord.store.records.cases import details_of
from trackrecord.store.records.decisions import decision_of
from trackrecord.store.records.outcomes import outcome_of
from trackrecord.store.records.rejections import rejection_of
from trackrecord.store.records.signals import signal_of

_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
Groups = dict[str, list[Row]]


class CaseFile:
    """Everything stored about one case, in the order written."""

    def __init__(self, case_id: str, rows: Sequence[Row]) -> None:
        self.id, self.rows = case_id, list(rows)
        self._by_kind = _extended({}, rows, "kind")
        self._by_source = _extended({}, self._by_kind.get("signal", ()), "source")
        self.subjects_in_use = {row.subject for row in self._by_kind.get("signal", ())}

    def plus(self, rows: Sequence[Row]) -> "CaseFile":
        """Return this file with later rows added, in a time that hardly depends on how many it had."""
        if not rows:
            return self
        longer = CaseFile(self.id, rows)
        longer.rows = [*self.rows, *rows]
        longer._by_source = _extended(self._by_source, longer._by_kind.get("signal", ()), "source")
        longer._by_kind = _extended(self._by_kind, rows, "kind")
        longer.subjects_in_use |= self.subjects_in_use
        if "details" in vars(self) and all(row.kind != "case" for row in rows):
            longer.details = self.details
        return longer

    def at(self, version: int) -> "CaseFile":
        return CaseFile(self.id, [row for row in self.rows if row.seq <= version])

    @property
    def exists(self) -> bool:
        return any(kind in self._by_kind for kind in CASE_KINDS)

    @property
    def schema_id(self) -> str:
        return self.details.schema_id or PLAIN

    @cached_property
    def details(self) -> CaseDetails:
        rows = self._kept("case")
        return details_of(rows[-1]) if rows else CaseDetails(id=self.id)

    @cached_property
    def signals(self) -> list[Signal]:
        return [signal_of(row) for row in self._kept("signal")]

    @cached_property
    def groups(self) -> dict[str | None, list[Signal]]:
        """Return the signals of each subject that has not been erased."""
        gone = {row.subject for row in self._kept("erased")} - {None}
        groups = by_subject(self.details, self.signals)
        return {subject: group for subject, group in groups.items() if subject not in gone}

    @property
    def answered_subjects(self) -> list[str | None]:
        """Those that have a signal. With no subject in the case, no signal needs decoding."""
        if self.subjects_in_use == {None} and not self.details.subjects:
            return [None] if self._kept("signal") else []
        return [subject for subject, signals in self.groups.items() if signals]

    @cached_property
    def decisions(self) -> list[Decision]:
        return [decision_of(row) for row in self._kept("decision")]

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """Return the outcomes in the order stored, without those that only repeat another."""
        return [
            outcome_of(row, self.opened_at)
            for row in sorted(feedback.without_repeats(self._aimed), key=lambda row: row.number)
        ]

    @cached_property
    def scores(self) -> list[Outcome]:
        """Return the records that hold scores, an outcome's metrics included, in the order known."""
        rows = [row for row in self.rows if row.scores]
        return [outcome_of(row, self.opened_at) for row in in_stated_order(rows)]

    @cached_property
    def route(self) -> Route | None:
        rows = self._kept(ROUTE)
        return Route.model_validate_json(rows[-1].body or "") if rows else None

    @property
    def rejections(self) -> list[Rejection]:
        return [rejection_of(row) for row in self._kept("rejection")]

    @cached_property
    def opened_at(self) -> datetime | None:
        return opening(self._by_kind.get("signal", ()))

    def earlier(self, signal: Signal) -> Earlier:
        """Return what the gate needs to know of the signals before this one."""
        own = self._by_source.get(signal.source, [])
        kept = [row for row in own if row.id is not None]
        alike = [row for row in kept if row.id == signal.id or (signal.at and row.at == signal.at)]
        on_subject = [row for row in kept if row.subject == signal.subject]
        latest = max((row.at for row in on_subject if row.at), default=None)
        last_words = [row for row in on_subject if row.at == latest]
        draws = [
            row for row in on_subject if row.sample is not None and row.sample == signal.sample
        ]
        signals = [signal_of(row) for row in (*alike, *last_words, *draws)]
        return Earlier(signals, len(own), len(self._by_kind.get("signal", ())))

    def words_of(self, source: str) -> list[Signal]:
        return [signal_of(row) for row in self._by_source.get(source, ()) if not row.is_erased]

    def said_at(self, at: datetime, sources: Collection[str]) -> list[Signal]:
        return [
            signal_of(row) for row in self._kept("signal") if row.at == at and row.source in sources
        ]

    def has_decision(self, decision_id: str) -> bool:
        return any(row.id == decision_id for row in self._kept("decision"))

    @property
    def began_with_a_precedent(self) -> bool:
        """Whether memory was asked before any other source."""
        return any(row.status == RECALLED for row in self._by_kind.get("signal", ())[:1])

    def decision(self, subject: str | None) -> Decision | None:
        """Return the subject's current decision, or None if it has none or the last was erased."""
        row = self._last_decision_row(subject)
        return decision_of(row) if row and row.body else None

    def review(self, subject: str | None) -> Review | None:
        """Return the person's answer that stands, even where the decision that held it was erased."""
        if decision := self.decision(subject):
            return decision.review
        kept = [row for row in self._kept("review") if row.subject == subject]
        return Review.model_validate_json(kept[-1].body or "") if kept else None

    def is_stray(self, subject: str | None) -> bool:
        """Whether signals under this subject stand apart from those that the case has."""
        if self.details.subjects:
            return subject not in self.details.subjects
        return subject is None and len(self.subjects_in_use) > 1

    def outcome(self, subject: str | None) -> Outcome | None:
        """Return the subject's current outcome: the last truth, or else the last thumb, or else the last grade."""
        ranked = sorted(self._outcome_rows(subject), key=lambda row: RANKS[row.status or ""])
        return outcome_of(ranked[-1], self.opened_at) if ranked else None

    def outcomes_as_known(self, subject: str | None) -> list[Outcome]:
        """Return the subject's outcomes in the order in which they were known, not that in which they came."""
        return [outcome_of(row, self.opened_at) for row in self._outcome_rows(subject)]

    def outcomes_with_repeats(self, subject: str | None) -> list[Outcome]:
        """Return the subject's outcomes in the order known, including each time that one was stated again."""
        return [outcome_of(row, self.opened_at) for row in self._aimed if row.subject == subject]

    def shown(self, subject: str | None, at: datetime | None) -> Facts | None:
        """Return the answer that a thumb at this time, or now, is about, as far as the store knows yet."""
        thumb = Row("outcome", self.id, None, subject, at=at or _END_OF_TIME, seq=2**31)
        return (seen := feedback.shown(self.rows, thumb)) and _facts_of(seen)

    def is_settled(self, subject: str | None, schema: Schema) -> bool:
        return "outcome" in self._by_kind and feedback.is_settled(
            self.rows, subject, schema.required
        )

    def decision_id(self, subject: str | None) -> str | None:
        """Return the id of the subject's current decision, without decoding it."""
        return (row := self._last_decision_row(subject)) and row.id

    def stays_accepted(self, subject: str | None) -> bool:
        """Whether the current decision accepted, and neither an answer nor a detail has come since."""
        if (decision := self._last_decision_row(subject)) is None or decision.status != "accept":
            return False
        answers = (row for row in self._kept("signal") if row.subject in (None, subject))
        news = (*self._kept("case"), *(row for row in answers if row.status != RECALLED))
        return all(row.number < decision.number for row in news)

    def was_acted_on(self, subject: str | None) -> bool:
        return any(row.subject == subject for row in self._kept("acted"))

    def lost_its_decision(self, subject: str | None) -> bool:
        """Whether the last decision on the subject was erased."""
        return bool((row := self._last_decision_row(subject)) and row.is_erased)

    def past_decisions(self) -> Iterator["PastDecision"]:
        for row in self._kept("decision"):
            earlier = [other for other in self.rows if other.number < row.number]
            yield PastDecision(row, CaseFile(self.id, earlier))

    @property
    def was_opened_by_a_source(self) -> bool:
        """Whether the case's details come only from a source. An outcome makes them final."""
        rows = self._kept("case")
        return bool(rows and rows[-1].source and not self._kept("outcome"))

    def is_only_of(self, source: str) -> bool:
        """Whether nobody but this source has a part in the case."""
        kinds = "case", "signal", "decision", "outcome", "score", ROUTE
        return all(row.source == source for kind in kinds for row in self._kept(kind))

    def stored_at(self) -> tuple[int, int]:
        """Return the version that stored the case, and its `position` in history."""
        first = self._kept("case")[0]
        return first.seq, first.number

    def subject(self, named: str | None) -> str | None:
        """Return the subject that a call means, which it may leave out where there is only one."""
        self.check_open(named)
        if named is None and len(self.groups) > 1 and None not in self.groups:
            raise Invalid(f"case {shown(self.id)} has several subjects; name one", "subject")
        if named is not None and self.details.subjects and named not in self.groups:
            raise Invalid(f"case {shown(self.id)} has no subject {shown(named)}", "subject")
        return next(iter(self.groups), None) if named is None else named

    def is_closed(self, subject: str | None) -> bool:
        return any(row.subject in (None, subject) for row in self._kept("erased"))

    def check_open(self, subject: str | None = None) -> None:
        """Raise `Conflict` if the case or subject was erased, since a retry could bring its content back."""
        if self.is_closed(subject):
            raise Conflict(
                f"case {shown(self.id)} was erased, and takes no more records", "case_id"
            )

    def _kept(self, kind: str) -> list[Row]:
        return [row for row in self._by_kind.get(kind, ()) if not row.is_erased]

    def _outcome_rows(self, subject: str | None) -> list[Row]:
        return [row for row in feedback.without_repeats(self._aimed) if row.subject == subject]

    @cached_property
    def _aimed(self) -> list[Row]:
        return feedback.aimed(self.rows, lambda _, seen: to_json(_facts_of(seen)))

    def _last_decision_row(self, subject: str | None) -> Row | None:
        rows = reversed(self._by_kind.get("decision", ()))
        return next((row for row in rows if row.subject == subject), None)


class PastDecision(NamedTuple):
    """A stored decision, and its case as it stood just before."""

    row: Row
    before: CaseFile

    @property
    def id(self) -> str | None:
        return self.row.id

    def decode(self) -> Decision:
        return decision_of(self.row)

    def catalog_then(self, catalog: Catalog) -> Catalog:
        return catalog.before(self.row.number)


def _facts_of(shown: Row) -> Facts | None:
    if shown.is_erased:
        return None
    if shown.kind == "signal":
        return signal_of(shown).facts
    decision = decision_of(shown)
    return decision.leading_facts if decision.action == "escalate" else decision.facts


def _extended(groups: Groups, rows: Sequence[Row], column: str) -> Groups:
    added: Groups = {}
    for row in rows:
        added.setdefault(getattr(row, column), []).append(row)
    return groups | {name: [*groups.get(name, ()), *later] for name, later in added.items()}
