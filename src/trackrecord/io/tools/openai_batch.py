"""Reads the files of OpenAI's Batch API: its output gives the answers, and its input the cases' texts."""

from collections.abc import Iterator
from datetime import UTC, datetime

from trackrecord.io.formats.file import File
from trackrecord.io.sheet import RUN_AT, Sheet, of_records
from trackrecord.io.tools.tool import Row, rows_of
from trackrecord.signals import completions

NAME = "a file of OpenAI's Batch API"


def wrote(file: File) -> bool:
    return any(
        {"custom_id", *keys} <= file.first.keys()
        for keys in (("response", "error"), ("url", "body"))
    ) or (
        "custom_id" in file.first
        and isinstance(reply := file.first.get("response"), dict)
        and "body" in reply
    )


def read(file: File) -> Sheet:
    """The case is `custom_id`. A request that failed or was cut short is an abstention."""
    rows, faults = rows_of(
        file.values.items, _question if "url" in file.first else _answers, file.name
    )
    usual = next(
        filter(None, (row.get("source") for row in rows)), None
    )  # A failure names no model.
    for row in (row for row in rows if "source" in row):
        row["source"] = file.options.source or row["source"] or usual
    return of_records(rows, file.name, NAME, faults=faults)


def _question(request: Row) -> Iterator[Row]:
    turns = request["body"].get("messages") or request["body"]["input"]
    if not isinstance(turns, str):
        turns = [turn for turn in turns if turn.get("role") == "user"][-1]["content"]
    yield {"case_id": request["custom_id"], "text": completions.text_of(turns)}


def _answers(line: Row) -> Iterator[Row]:
    body = (line.get("response") or {}).get("body") or {}
    made = body.get("created") or body.get("created_at")
    row = {
        "case_id": line["custom_id"],
        "custom_id": line["custom_id"],
        "source": body.get("model"),
        "response": line.get("response"),
        "tokens": (body.get("usage") or {}).get("total_tokens"),
        RUN_AT: made and datetime.fromtimestamp(made, UTC),
    }
    choices = body.get("choices") or [_as_a_choice(body)]
    for number, choice in enumerate(choices, 1):
        is_whole = choice.get("finish_reason") not in completions.CUT_SHORT
        # A request for one token, as is usual with log-probabilities, always runs out.
        is_whole |= (body.get("usage") or {}).get("completion_tokens") == len(choices)
        answer = (
            completions.text_of((choice.get("message") or {}).get("content")) if is_whole else ""
        )
        said = {"answer": answer, "sample": number if len(choices) > 1 else None}
        yield (
            row | said | {"confidence": completions.probability_of(choice.get("logprobs"), answer)}
        )
        row = row | {"tokens": None}


def _as_a_choice(body: Row) -> Row:
    """Return a reply of the Responses API in the shape of a chat completion's choice."""
    parts = [
        part
        for item in body.get("output") or ()
        if item["type"] == "message"
        for part in item["content"]
    ]
    ending = "length" if body.get("status") == "incomplete" else "stop"
    return {"message": {"content": parts}, "finish_reason": ending}
