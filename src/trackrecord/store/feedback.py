"""What a thumb or a grade is about. That goes by the records' times, and not by their order of arrival.

A decision may wait in a scorer's spool, and a file may bring an answer late. So this is worked out
whenever a case is read, from its rows, which are given in the order stored.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from operator import attrgetter

from trackrecord.outcomes.feedback import RANKS, Grade, Thumb
from trackrecord.store.log.rows import RECALLED, Row
from trackrecord.store.log.times import in_stated_order, known_by

_NEVER = datetime.min.replace(tzinfo=UTC)


def shown(rows: Sequence[Row], thumb: Row) -> Row | None:
    """Return the decision or the signal whose answer a thumb is about, or None if that cannot be told.

    It is the decision in force at the thumb's time or, before any, the first. A lone source's
    answer needs no decision, and takes the place of one that did not hear it.
    """
    at = known_by(thumb) or _NEVER
    decisions, signals = (_of_kind(rows, kind, thumb.subject) for kind in ("decision", "signal"))
    decisions.sort(key=lambda row: row.at or _NEVER)
    made = [row for row in decisions if (row.at or _NEVER) <= at]
    decision = made[-1] if made else next(iter(decisions), None)
    if not (answers := [row for row in signals if row.status != RECALLED]):
        return decision
    latest = _last_word(answers, thumb)
    is_unheard = decision is not None and latest.number > decision.number
    if len({(row.source, row.sample) for row in answers}) == 1:
        return latest if is_unheard or not made else decision
    return None if is_unheard and decision and decision.status == "escalate" else decision


def aimed(rows: Sequence[Row], answer_of: Callable[[Row, Row], str | None]) -> list[Row]:
    """Return a case's outcomes in the order known, each naming what it is about.

    `answer_of` gives the facts for a thumb, from the thumb and the row that was `shown`.
    """
    found = []
    for subject in dict.fromkeys(row.subject for row in rows if row.kind == "outcome"):
        for row in in_stated_order(_of_kind(rows, "outcome", subject)):
            if row.status in Thumb.statuses:
                row = row._replace(facts=(seen := shown(rows, row)) and answer_of(row, seen))
            elif row.grade_follows:
                row = row._replace(graded_signal=_graded_signal(rows, row))
            found.append(row)
    return found


def without_repeats(outcomes: Iterable[Row]) -> Iterator[Row]:
    """Leave out those of a case's `aimed` outcomes that say no more than the last on their topic."""
    last: dict[object, Row] = {}
    for row in outcomes:
        topic = row.subject, RANKS[row.status or ""], row.graded_source, row.graded_signal
        if not (topic in last and _says_no_more(row, last[topic])):
            last[topic] = row
            yield row


def is_settled(rows: Sequence[Row], subject: str | None, required: Collection[str]) -> bool:
    """Whether nothing is left to decide: there is a whole truth, a thumb, or a grade of every source."""
    outcomes = in_stated_order(_of_kind(rows, "outcome", subject))
    truths = [row for row in outcomes if row.status == "truth"]
    if (truths and is_whole(truths[-1].facts or "", required)) or any(
        row.status in Thumb.statuses for row in outcomes
    ):
        return True
    graded = {row.graded_source for row in outcomes if row.status in Grade.statuses}
    answers = (row for row in _of_kind(rows, "signal", subject) if row.status != RECALLED)
    return bool(graded) and {row.source for row in answers} <= graded


def is_whole(truth: str, required: Collection[str]) -> bool:
    return len(required) == 1 or json.loads(truth).keys() >= set(required)


def _of_kind(rows: Sequence[Row], kind: str, subject: str | None) -> list[Row]:
    """Return a subject's rows of a kind. Of erased rows only decisions stay, as each still replaced the one before."""
    own = (row for row in rows if row.kind == kind and row.subject == subject)
    return [row for row in own if kind == "decision" or not row.is_erased]


def _last_word(signals: Sequence[Row], outcome: Row) -> Row:
    """Return the last signal that had been given by an outcome's time or, if none had, the first."""
    at = known_by(outcome) or _NEVER
    ordered = sorted(signals, key=lambda row: (row.at or _NEVER, 0 if row.at else row.seq, row.id))
    given = [row for row in ordered if (row.at <= at if row.at else row.seq <= outcome.seq)]
    return given[-1] if given else ordered[0]


def _graded_signal(rows: Sequence[Row], grade: Row) -> str | None:
    """Return the id of the signal that a grade is about. A grade of several draws stays with their commonest."""
    own = [
        row for row in _of_kind(rows, "signal", grade.subject) if row.source == grade.graded_source
    ]
    named = next((row for row in own if row.id == grade.graded_signal), None)
    if named is None or any(row.sample is not None for row in own):
        return grade.graded_signal
    if grade.grade_follows == "version":
        own = [row for row in own if row.source_version == named.source_version]
    return _last_word(own, grade).id


def _says_no_more(row: Row, last: Row) -> bool:
    says = attrgetter("status", "facts", "also_right")
    return says(row) == says(last) and all(
        getattr(row, name) in (None, getattr(last, name)) for name in ("body", "scores")
    )
