"""Reads the results of a batch on Mechanical Turk. A HIT is a case, and a worker a source."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from trackrecord.io.ambiguity import Ambiguous, mappings
from trackrecord.io.columns.names import plain
from trackrecord.io.formats.file import File
from trackrecord.io.sheet import LINE, SPILL, Sheet, of_records
from trackrecord.io.tools.tool import Row, as_text, rows_of, text_of

NAME = "results of Mechanical Turk"
_BESIDE_THE_ANSWER = re.compile(r"comment|feedback|submit|time(stamp)?$|assignmentid|useragent")
_TRUTHS = "gold", "goldlabel", "goldanswer", "truth", "groundtruth", "truelabel", "correctanswer"


def wrote(file: File) -> bool:
    return {"HITId", "WorkerId"} <= set(file.table.columns) and any(
        c.startswith("Answer.") for c in file.table.columns
    )


def read(file: File) -> Sheet:
    """Assignments that the requester rejected are left out."""
    table = file.table.rows.drop(LINE, SPILL, strict=False).select(
        pl.all().cast(pl.String).replace("", None)
    )
    kept = [row for row in table.to_dicts() if row.get("AssignmentStatus") != "Rejected"]
    rows, faults = rows_of(kept, _row, file.name)
    if "answer" not in file.options.columns:
        question = _question(rows, file.name)
        rows = [row | {"answer": as_text(row["Answer"].get(question))} for row in rows]
    rejected = len(table) - len(kept)
    notes = (f"{file.name}: {rejected:,} rejected assignments were left out",) * bool(rejected)
    return of_records(rows, file.name, NAME, notes=notes, faults=faults)


def _row(cells: Row) -> Iterator[Row]:
    inputs, answers = (
        {
            name.removeprefix(prefix): cell
            for name, cell in cells.items()
            if name.startswith(prefix) and cell
        }
        for prefix in ("Input.", "Answer.")
    )
    truths = [inputs.pop(name) for name in list(inputs) if plain(name) in _TRUTHS]
    yield {name: cell for name, cell in cells.items() if not name.startswith("Answer.")} | {
        "case_id": cells["HITId"],
        "source": cells["WorkerId"],
        "at": cells.get("SubmitTime"),
        "text": text_of(inputs),
        "truth": truths[0] if len(truths) == 1 else None,
        "Answer": _by_question(answers),
    }


def _by_question(answers: Row) -> Row:
    """Return each question's answer. Amazon's own forms give JSON, or a column for each option."""
    found: dict[str, Any] = (
        json.loads(answers.pop("taskAnswers"))[0] if "taskAnswers" in answers else {}
    )
    for name, cell in answers.items():
        question, _, option = name.partition(".")
        if option:
            found.setdefault(question, {})[option] = {"true": True, "false": False}.get(
                cell.lower(), cell
            )
        else:
            found[name] = cell
    by_column = {name: cell for name, cell in answers.items() if "." in name}
    return by_column | {question: _chosen(answer) for question, answer in found.items()}


def _chosen(answer: Any) -> Any:
    if not isinstance(answer, dict):
        return answer
    if all(isinstance(own, bool) for own in answer.values()):
        return (
            " + ".join(sorted(option for option, is_chosen in answer.items() if is_chosen)) or None
        )
    return answer.get("label", answer)


def _question(rows: Sequence[Row], name: str) -> str | None:
    """Return the one question that workers answered, beside their comments and what the form adds."""
    answered = list(dict.fromkeys(own for row in rows for own in row["Answer"] if "." not in own))
    likely = [own for own in answered if not _BESIDE_THE_ANSWER.search(plain(own))] or answered
    if len(likely) > 1:
        problem = f"{name} has answers to {', '.join(likely)}"
        raise Ambiguous(problem, "answer", mappings("answer", [f"Answer.{own}" for own in likely]))
    return next(iter(likely), None)
