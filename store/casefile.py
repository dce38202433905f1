"""A case's records as rows of the log, and back."""

import json
import reprlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.grouping import by_subject
from trackrecord.errors import Conflict, Invalid, shown
from trackrecord.outcomes.outcome import Outcome, standing
from trackrecord.record import MAX_NAME, fingerprint, to_json
from trackrecord.signals.evidence import LEDGER, Pointer
from trackrecord.signals.gate import Earlier
from trackrecord.signals.signal import PLAIN, CaseDetails, Rejection, Signal
from trackrecord.store.rows import CASE_KINDS, CLAIMED, Row
from trackrecord.store.times import opening

Groups = dict[str, list[Row]]

_MOST_CITED = 1000
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200
_SHORT.maxdict = _SHORT.maxlist = 20


class CaseFile:
    """Everything stored about one case, in the order written."""

    def __init__(self, case_id: str, rows: Sequence[Row]) -> None:
        self.id, self.rows = case_id, list(rows)
        self._by_kind = _extended({}, rows, "kind")
        self._by_source = _extended({}, self._by_kind.get("signal", ()), "source")
        self.subjects_in_use = {row.subject for row in self._by_kind.get("signal", ())}

    def plus(self, rows: Sequence[Row]) -> "CaseFile":
        """With later rows, in a time that hardly depends on how many it had."""
        if not rows:
            return self
        longer = CaseFile(self.id, rows)
        longer.rows = [*self.rows, *rows]
        longer._by_source = _extended(self._by_source, longer._by_kind.get("signal", ()), "source")
        longer._by_kind = _extended(self._by_kind, rows, "kind")
        longer.subjects_in_use |= self.subjects_in_use
        return longer

    @property
    def exists(self) -> bool:
        return any(kind in self._by_kind for kind in CASE_KINDS)

    @property
    def schema_id(self) -> str:
        return self.details.schema_id or PLAIN

    @cached_property
    def details(self) -> CaseDetails:
        if not (rows := self.kept("case")):
            return CaseDetails(id=self.id)
        row = rows[-1]
        subjects = json.loads(row.body) if row.body else filter(None, [row.subject])
        return CaseDetails(
            id=self.id,
            text=row.text,
            domain=row.domain,
            schema_id=row.schema_id,
            subjects=tuple(subjects),
        )

    @cached_property
    def signals(self) -> list[Signal]:
        return [_signal(row) for row in self.kept("signal")]

    @cached_property
    def groups(self) -> dict[str | None, list[Signal]]:
        """The signals of each subject that has not been erased."""
        gone = {row.subject for row in self.kept("erased")} - {None}
        groups = by_subject(self.details, self.signals)
        return {subject: group for subject, group in groups.items() if subject not in gone}

    @cached_property
    def decisions(self) -> list[Decision]:
        return [Decision.model_validate_json(row.body or "") for row in self.kept("decision")]

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [_outcome(row, self.opened_at) for row in self.kept("outcome")]

    @property
    def rejections(self) -> list[Rejection]:
        return [_rejection(row) for row in self.kept("rejection")]

    @cached_property
    def opened_at(self) -> datetime | None:
        return opening(self._by_kind.get("signal", ()))

    def kept(self, kind: str) -> list[Row]:
        return [row for row in self._by_kind.get(kind, ()) if not row.is_erased]

    def earlier(self, signal: Signal) -> Earlier:
        """What the gate needs to know of the signals before this one."""
        own = self._by_source.get(signal.source, [])
        kept = [row for row in own if row.id is not None]
        alike = [row for row in kept if row.id == signal.id or (signal.at and row.at == signal.at)]
        on_subject = [row for row in kept if row.subject == signal.subject]
        latest = max((row.at for row in on_subject if row.at), default=None)
        last_words = [row for row in on_subject if row.at == latest]
        signals = [_signal(row) for row in (*alike, *last_words)]
        return Earlier(signals, len(own), len(self._by_kind.get("signal", ())))

    def decision(self, subject: str | None) -> Decision | None:
        """The one in force. There is none where the last was erased."""
        row = self.last_decision_row(subject)
        return Decision.model_validate_json(row.body) if row and row.body else None

    def last_decision_row(self, subject: str | None) -> Row | None:
        rows = reversed(self._by_kind.get("decision", ()))
        return next((row for row in rows if row.subject == subject), None)

    def is_stray(self, subject: str | None) -> bool:
        """Whether signals under this subject stand apart from those that the case has."""
        if self.details.subjects:
            return subject not in self.details.subjects
        return subject is None and len(self.subjects_in_use) > 1

    def outcome(self, subject: str | None) -> Outcome | None:
        return standing(outcome for outcome in self.outcomes if outcome.subject == subject)

    def before(self, row: Row) -> "CaseFile":
        return CaseFile(self.id, [other for other in self.rows if other.number < row.number])

    def subject(self, named: str | None) -> str | None:
        """The subject that a call means. It may be left out where there is only one."""
        self.check_open(named)
        if named is None and len(self.groups) > 1 and None not in self.groups:
            subjects = shown(list(self.groups))
            raise Invalid(f"case {shown(self.id)} has the subjects {subjects}; name one", "subject")
        if named is not None and self.details.subjects and named not in self.groups:
            raise Invalid(f"case {shown(self.id)} has no subject {shown(named)}", "subject")
        return next(iter(self.groups), None) if named is None else named

    def is_closed(self, subject: str | None) -> bool:
        return any(row.subject in (None, subject) for row in self.kept("erased"))

    def check_open(self, subject: str | None = None) -> None:
        """An erased case takes no more records, or a retry could bring its content back."""
        if self.is_closed(subject):
            raise Conflict(
                f"case {shown(self.id)} was erased, and takes no more records", "case_id"
            )


def _extended(groups: Groups, rows: Sequence[Row], column: str) -> Groups:
    added: Groups = {}
    for row in rows:
        added.setdefault(getattr(row, column), []).append(row)
    return groups | {name: [*groups.get(name, ()), *later] for name, later in added.items()}


def case_row(details: CaseDetails, by: str | None = None) -> Row:
    """`by` names the source that gave the details, if it was not the application."""
    several = to_json(details.subjects) if len(details.subjects) > 1 else None
    return Row(
        "case",
        details.id,
        details.id,
        subject=details.sole_subject,
        source=by,
        schema_id=details.schema_id,
        domain=details.domain,
        text=details.text,
        body=several,
    )


def signal_row(signal: Signal, is_time_claimed: bool) -> Row:
    return Row(
        "signal",
        signal.case_id,
        signal.id,
        subject=signal.subject,
        source=signal.source,
        source_version=signal.source_version,
        schema_id=signal.schema_id,
        status=CLAIMED if is_time_claimed else None,
        at=signal.at,
        confidence=signal.confidence,
        facts=to_json(signal.facts),
        body=signal.attachments(),
    )


def decision_row(decision: Decision, signals: Sequence[Signal]) -> Row:
    """`text` lists the signals that their embeddings placed under this decision's subject."""
    placed = [f"{s.source}\t{s.id}" for s in signals if s.subject != decision.subject]
    return Row(
        "decision",
        decision.case_id,
        decision.id,
        subject=decision.subject,
        source=decision.review.reviewer if decision.review else None,
        schema_id=decision.schema_id,
        status=decision.action,
        at=decision.at,
        confidence=decision.probability,
        facts=to_json(decision.leading_facts) if decision.leading_facts else None,
        text=to_json(placed) if placed else None,
        body=decision.model_dump_json(exclude_defaults=True),
    )


def outcome_row(outcome: Outcome) -> Row:
    facts = outcome.decided if outcome.truth is None else outcome.truth
    rest = outcome.model_dump(include={"metrics", "corrects"}, exclude_defaults=True)
    return Row(
        "outcome",
        outcome.case_id,
        outcome.id,
        subject=outcome.subject,
        source=outcome.measurer,
        source_version=outcome.measurer_version,
        status={None: "truth", True: "success", False: "failure"}[outcome.success],
        at=outcome.at,
        facts=None if facts is None else to_json(facts),
        body=to_json(rest) if rest else None,
    )


def rejection_row(
    key: str, source: Any, error: Invalid, offered: Any, subject: Any = None, cited: Any = ()
) -> Row:
    """What was offered may be anything, so only a short, printable form of it is kept.

    Even the field is content, since it can be a key inside the answer.
    """
    details = {"field": _printable(error.field), "evidence": _ledger_pointers(cited)}
    reason, content = _printable(str(error), 2000), _printable(_SHORT.repr(offered), 2000)
    return Row(
        "rejection",
        key,
        fingerprint(_printable(source), reason, content, to_json(details["evidence"])),
        subject=None if subject is None else _printable(subject),
        source=_printable(source),
        facts=to_json(details),
        text=reason,
        body=content,
    )


def _ledger_pointers(cited: Any) -> list[dict[str, str]]:
    pointers = cited[:_MOST_CITED] if isinstance(cited, list | tuple) else ()
    fields = (dict(pointer) for pointer in pointers if isinstance(pointer, Pointer | Mapping))
    return [
        {"store": LEDGER, "id": _printable(pointer.get("id"))}
        for pointer in fields
        if pointer.get("store", LEDGER) == LEDGER
    ]


def _rejection(row: Row) -> Rejection:
    field = json.loads(row.facts)["field"] if row.facts else row.status
    return Rejection(
        source=row.source, field=field, reason=row.text, offered=row.body, at=row.recorded_at
    )


def _printable(value: Any, most: int = MAX_NAME) -> str:
    return str(value)[:most].encode(errors="replace").decode()


def _signal(row: Row) -> Signal:
    return Signal.model_validate(
        {
            "id": row.id,
            "case_id": row.key,
            "subject": row.subject,
            "source": row.source,
            "source_version": row.source_version,
            "schema_id": row.schema_id,
            "facts": json.loads(row.facts or ""),
            "confidence": row.confidence,
            "at": row.at,
            "version": row.seq,
        }
        | (json.loads(row.body) if row.body else {})
    )


def _outcome(row: Row, opened_at: datetime | None) -> Outcome:
    facts, is_truth = json.loads(row.facts or "null"), row.status == "truth"
    return Outcome.model_validate(
        {
            "id": row.id,
            "case_id": row.key,
            "subject": row.subject,
            "truth" if is_truth else "decided": facts,
            "success": None if is_truth else row.status == "success",
            "measurer": row.source,
            "measurer_version": row.source_version,
            "at": row.at,
            "time_to_outcome": row.at - opened_at if row.at and opened_at else None,
        }
        | json.loads(row.body or "{}")
    )
