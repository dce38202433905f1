"""What a thumb or a grade is about. That goes by the records' times, and not by their order of arrival.

A decision may wait in a scorer's spool, and a file may bring an answer late. So this is worked out
whenever a case is read, from its rows, which are given in the order stored.
"""

import json
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime

from trackrecord.store.log.rows import OF_THE_SOURCE, OF_THE_VERSION, RANKS, RECALLED, Row
from trackrecord.store.log.times import in_stated_order, known_by
from trackrecord.store.records.outcomes import GRADES, THUMBS

_NEVER = datetime.min.replace(tzinfo=UTC)


def shown(rows: Sequence[Row], thumb: Row) -> Row | None:
    """The decision or the signal whose answer a thumb is about. Null if that cannot be told.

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
    if len({(row.source, row.domain) for row in answers}) == 1:
        return latest if is_unheard or not made else decision
    return None if is_unheard and decision and decision.status == "escalate" else decision


def aimed(rows: Sequence[Row], answer_of: Callable[[Row, Row], str | None]) -> list[Row]:
    """A case's outcomes in the order known, each naming what it is about, and without mere repeats.

    `answer_of` gives the facts for a thumb, from the thumb and the row that was `shown`.
    """
    found = []
    for subject in dict.fromkeys(row.subject for row in rows if row.kind == "outcome"):
        last: dict[object, Row] = {}
        for row in in_stated_order(_of_kind(rows, "outcome", subject)):
            if row.status in THUMBS:
                row = row._replace(facts=(seen := shown(rows, row)) and answer_of(row, seen))
            elif row.schema_id in (OF_THE_SOURCE, OF_THE_VERSION):
                row = row._replace(text=_graded_signal(rows, row))
            topic = RANKS[row.status or ""], row.domain, row.text
            if not (topic in last and _says_no_more(row, last[topic])):
                found.append(row)
                last[topic] = row
    return found


def is_settled(rows: Sequence[Row], subject: str | None, required: Collection[str]) -> bool:
    """Whether nothing is left to decide: there is a whole truth, a thumb, or a grade of every source."""
    outcomes = in_stated_order(_of_kind(rows, "outcome", subject))
    truths = [row for row in outcomes if row.status == "truth"]
    if (truths and is_whole(truths[-1].facts or "", required)) or any(
        row.status in THUMBS for row in outcomes
    ):
        return True
    graded = {row.domain for row in outcomes if row.status in GRADES}
    answers = (row for row in _of_kind(rows, "signal", subject) if row.status != RECALLED)
    return bool(graded) and {row.source for row in answers} <= graded


def is_whole(truth: str, required: Collection[str]) -> bool:
    return len(required) == 1 or json.loads(truth).keys() >= set(required)


def _of_kind(rows: Sequence[Row], kind: str, subject: str | None) -> list[Row]:
    """An erased decision still took the place of the one before it."""
    own = (row for row in rows if row.kind == kind and row.subject == subject)
    return [row for row in own if kind == "decision" or not row.is_erased]


def _last_word(signals: Sequence[Row], outcome: Row) -> Row:
    """The last that had been given by an outcome's time or, before any, the first."""
    at = known_by(outcome) or _NEVER
    ordered = sorted(signals, key=lambda row: (row.at or _NEVER, 0 if row.at else row.seq, row.id))
    given = [row for row in ordered if (row.at <= at if row.at else row.seq <= outcome.seq)]
    return given[-1] if given else ordered[0]


def _graded_signal(rows: Sequence[Row], grade: Row) -> str | None:
    """A grade of several draws stays with their commonest."""
    own = [row for row in _of_kind(rows, "signal", grade.subject) if row.source == grade.domain]
    named = next((row for row in own if row.id == grade.text), None)
    if named is None or any(row.domain for row in own):
        return grade.text
    if grade.schema_id == OF_THE_VERSION:
        own = [row for row in own if row.source_version == named.source_version]
    return _last_word(own, grade).id


def _says_no_more(row: Row, last: Row) -> bool:
    return (row.status, row.facts) == (last.status, last.facts) and row.body in (None, last.body)
