"""Reads the single-answer judgments of MT-Bench, which FastChat's `gen_judgment.py` writes."""

import re
from collections import Counter
from typing import Any

from trackrecord.errors import Invalid
from trackrecord.io.formats.file import File
from trackrecord.io.sheet import SCORES, Sheet, of_records
from trackrecord.io.tools.tool import Row, numeric, rows_of

NAME = "judgments of MT-Bench"
_USUAL_JUDGE = "gpt-4"
_UNPARSED = -1
"""The score of a judgment that held no rating."""
_QUESTION = re.compile(r"(?s)\[Question\]\n(.*?)\n\n\[The Start of")
_ANSWER = re.compile(
    r"(?s)\[The Start of Assistant's Answer\]\n(.*)\n\[The End of Assistant's Answer\]"
    r"|\A.*### Assistant A:\n(.*)\n\n<\|The End of Assistant A's Conversation"
)


def wrote(file: File) -> bool:
    keys = file.first.keys()
    return {"question_id", "judge"} <= keys and (
        {"model", "score", "turn"} <= keys or "g1_winner" in keys
    )


def read(file: File) -> Sheet:
    """A case is a turn of a question, and the turn is its domain."""
    if "g1_winner" in file.first:
        remedy = "judge with `--mode single`, which gives each answer a score"
        raise Invalid(f"{file.name} holds pairwise judgments of MT-Bench; {remedy}", "file")
    rows, faults = rows_of(file.values.items, lambda judgment: [_row(judgment)], file.name)
    is_the_usual_judge = {row["judge"] for row in rows} == {_USUAL_JUDGE}
    failed = Counter(row["score"] == _UNPARSED for row in rows)[True]
    own = sorted({row["source"] for row in rows if row["source"] == row["judge"]})
    for row in rows:
        judge, score = row.pop("judge"), row.pop("score")
        name = "score" if is_the_usual_judge else f"score by {judge}"
        row |= {
            SCORES: numeric({name: score} if score != _UNPARSED else {}),
            "graded_by": f"{judge} as judge",
        }
    notes = {
        f"{failed:,} judgments gave no rating, and are left out as MT-Bench leaves them": failed,
        f"{', '.join(own)} judged its own answers, which may flatter it": own,
    }
    said = tuple(f"{file.name}: {note}" for note, holds in notes.items() if holds)
    return of_records(rows, file.name, NAME, notes=said, faults=faults)


def _row(judgment: dict[str, Any]) -> Row:
    judge, prompt, turn = (
        judgment["judge"],
        judgment.get("user_prompt") or "",
        int(judgment["turn"]),
    )
    question, answer = _QUESTION.search(prompt), _ANSWER.search(prompt)
    return {
        "case_id": f"mt-bench/{judgment['question_id']}/{turn}",
        "domain": f"turn {turn}",
        "text": question and question[1],
        "source": judgment["model"],
        "answer": answer and (answer[1] or answer[2]),
        "judge": judge if isinstance(judge, str) else judge[0],
        "score": float(judgment["score"]),
        "resolved_at": judgment.get("tstamp"),
        "at": judgment.get("tstamp"),
    }
