"""Signals from the rows of a frame, and decisions as rows, with no store between them."""

import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.gate import offered
from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.record import to_json
from trackrecord.signals.quantiles import as_stored
from trackrecord.signals.signal import PLAIN, CaseDetails, Signal
from trackrecord.tasks.task import Task

SUMMARY = {
    **dict.fromkeys(("case_id", "subject", "action", "answer", "leading"), pl.String),
    "probability": pl.Float64,
    **dict.fromkeys(("reason", "reason_code", "accepted", "probabilities"), pl.String),
    "expected_cost": pl.Float64,
    "audit": pl.Boolean,
    **dict.fromkeys(("low", "high"), pl.Float64),
    "quantiles": pl.String,
}
"""The columns in which `decide` gives many decisions."""


class Answered(NamedTuple):
    case: CaseDetails
    signals: list[Signal]


def answered_cases(
    rows: Iterable[dict[str, Any]], task_of: Callable[[str, str | None], Task]
) -> list[Answered]:
    """Return the cases in the order of their first rows. A row with no answer abstains.

    A signal's id is the number of its row.
    """
    cases: dict[str, Answered] = {}
    for number, row in enumerate(rows):
        try:
            case = CaseDetails.of(
                id=str(row["case_id"]),
                text=row.get("text"),
                domain=row.get("domain"),
                schema_id=row.get("schema_id") or PLAIN,
            )
            first = cases.setdefault(case.id, Answered(case, []))
            if any(
                row.get(name) not in (None, getattr(first.case, name))
                for name in ("domain", "schema_id")
            ):
                raise Invalid("its domain or schema_id is not that of the case's first row")
            if (
                any(row.get(name) not in (None, "") for name in ("probabilities", "quantiles"))
                or row["answer"] is not None
            ):
                first.signals.append(
                    _signal(
                        row,
                        f"{number:09}",
                        first.case,
                        task_of(first.case.schema_id or PLAIN, first.case.domain),
                    )
                )
        except (Invalid, NotFound) as error:
            where = f"row {number + 1}, of case {shown(row['case_id'])}"
            raise Invalid(f"{where}: {error}", error.field) from None
    return list(cases.values())


def _signal(row: dict[str, Any], signal_id: str, case: CaseDetails, task: Task) -> Signal:
    offer = {name: row.get(name) for name in ("source", "source_version", "confidence", "sample")}
    if isinstance(offer["sample"], float) and offer["sample"].is_integer():
        offer["sample"] = int(offer["sample"])  # pandas has no null among whole numbers.
    for name in filter(row.get, ("probabilities", "quantiles")):
        try:
            offer[name] = json.loads(row[name])
        except (TypeError, ValueError):
            raise Invalid(f"{name} {shown(row[name])} is not JSON", name) from None
    return offered(row["answer"], offer | {"id": signal_id, "subject": None}, case, task)


def summary(decision: Decision) -> dict[str, object]:
    """Return a row of `SUMMARY`."""
    has_lists = any(support.listed for fact in decision.agreement for support in fact.candidates)
    as_text = {
        "answer": _text(decision.answer),
        "leading": _text(decision.leading),
        "accepted": _text(decision.accepted_fields),
        "probabilities": to_json(decision.probabilities) if has_lists else None,
        "quantiles": to_json(as_stored(decision.quantiles)) if decision.quantiles else None,
    }
    return {name: getattr(decision, name) for name in SUMMARY.keys() - as_text} | as_text


def _text(answer: object) -> str | None:
    return answer if answer is None or isinstance(answer, str) else to_json(answer)
