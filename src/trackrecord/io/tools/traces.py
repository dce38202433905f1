"""Reads MLflow traces as a table. `--map` reaches into `inputs`, `outputs`, `tags`, `expectation` and `feedback`."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from trackrecord.errors import shown
from trackrecord.io.ambiguity import Ambiguous, flag, map_flag, mappings
from trackrecord.io.columns.mapping import at_path
from trackrecord.io.columns.names import NAMES, plain
from trackrecord.io.formats.file import File
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import RUN, RUN_AT, SCORES, TRUTH_AT, Sheet, of_records
from trackrecord.io.tools.tool import Row, as_text, numeric, rows_of
from trackrecord.record import fingerprint, to_json

NAME = "MLflow traces"
_DEEPEST = 6
_DEFAULTS = {
    "source": (
        *("tags.source", "tags.model", "inputs.model", "inputs.model_name", "inputs.kwargs.model"),
        *("inputs.self.model", "inputs.self.model_name", "inputs.self.name", "name"),
    ),
    "answer": (
        "outputs",
        "outputs.answer",
        "outputs.label",
        "outputs.prediction",
        "outputs.response",
        "outputs.choices.0.message.content",
    ),
    "domain": ("tags.domain",),
}
_ARGUMENT = r"inputs\.(?:(?:kwargs|params|config|options)\.)?(?:{})(?:\..*)?"
_SETTING = re.compile(
    _ARGUMENT.format(
        "self|cls|model|model_name|temperature|top_[pk]|max_(?:new_|completion_|output_)?tokens|stream|stream_options"
        "|timeout|logprobs|top_logprobs|reasoning_effort|(?:frequency|presence)_penalty|response_format|extra_headers"
        "|extra_body|api_key|base_url"
    )
)
_MAYBE_A_SETTING = re.compile(_ARGUMENT.format("client|seed|n|stop|user"))
"""These are settings only beside an input that is named as a question."""
_QUESTIONS = {*NAMES["text"], "q", "messages", "message", "contents"}
_NOT_TRUTHS = "guidelines", "expected_facts", "expected_retrieved_context", "expected_tool_calls"
_GRADING = (
    re.compile(r"(?:is|answer|response|human|user)*correct(?:ness)?"),
    re.compile(
        r"(?:is|answer|response|human|user)*"
        r"(?:accura(?:cy|te)|(?:exact)?match|equivalen(?:ce|t)|thumbs?(?:up)?(?:down)?|helpful(?:ness)?|right|good|pass(?:ed)?)"
        r"|userfeedback"
    ),
)
"""The names of feedback that says whether an answer was right, the plainest first."""
_VERDICTS = {"true": True, "yes": True, "pass": True, "1": True, "1.0": True}
_VERDICTS |= dict.fromkeys(("false", "no", "fail", "0", "0.0"), False)


def wrote(file: File) -> bool:
    return {"info", "data"} <= file.first.keys()


def read(file: File) -> Sheet:
    return read_traces(file.values.items, file.name, file.options)


def read_traces(traces: Sequence[Any], name: str, options: ReadOptions) -> Sheet:
    """Read traces as a sheet. Those that ask the same are one case, and one source's traces on it are draws."""
    rows, faults = rows_of(traces, lambda trace: [_row(trace)], name)
    rows = list({row[RUN]: row for row in sorted(rows, key=itemgetter(RUN_AT))}.values())
    rows.sort(key=itemgetter("at"))
    _add_truths(rows, name, options)
    for row in rows:
        row[SCORES] = numeric(
            {own: value for own, value in row["feedback"].items() if type(value) is not bool}
        )
    notes = tuple(f"{name}: {note}" for note in _add_grades(rows, name, options))
    return of_records(rows, name, NAME, notes=notes, faults=faults, is_of_a_tool=True)


def _row(trace: dict[str, Any]) -> Row:
    info = trace["info"]
    root = next(span for span in trace["data"]["spans"] if not span.get("parent_span_id"))
    inputs, outputs = (
        json.loads(root["attributes"].get(f"mlflow.span{side}", "null"))
        for side in ("Inputs", "Outputs")
    )
    row = {"inputs": inputs, "outputs": outputs, "tags": info.get("tags"), "name": root["name"]}
    for role, paths in _DEFAULTS.items():
        found = (at_path(row, path) for path in paths)
        row[role] = next(
            (own for own in found if own is not None and not isinstance(own, dict | list)), None
        )
    if row["answer"] is None:
        row["answer"] = as_text(outputs)
    asked = _asked(inputs)
    row["case_id"] = fingerprint(to_json(asked))[:16] if asked else info["trace_id"]
    row["text"] = "\n".join(asked[path] for path in sorted(asked))
    # A draw's number comes of its id, so that any other export gives it the same.
    row |= {"at": info["request_time"], "sample": int(fingerprint(info["trace_id"])[:7], 16)}
    return row | dict.fromkeys(("trace_id", RUN), info["trace_id"]) | _assessments(info, root)


def _assessments(info: dict[str, Any], root: dict[str, Any]) -> Row:
    """Return the assessment of each name that counts: a person's before a judge's, and then the latest.

    One that failed has no value, and one on a child span is about that step alone.
    """
    spellings = None, "", root["span_id"], _as_hex(root["span_id"])
    own = [a for a in info.get("assessments") or () if a.get("span_id") in spellings]
    found: Row = {"expectation": {}, "feedback": {}, TRUTH_AT: None}
    for assessment in sorted(own, key=lambda a: (_is_of_a_person(a), _made_at(a))):
        for kind in {"expectation", "feedback"} & assessment.keys():
            packed = assessment[kind].get("serialized_value")
            value = json.loads(packed["value"]) if packed else assessment[kind].get("value")
            if value is not None and assessment.get("valid", True):
                found[kind][assessment["assessment_name"]] = value
                found |= {TRUTH_AT: _made_at(assessment)} if kind == "expectation" else {}
    return found | {RUN_AT: max([_moment(info["request_time"]), *map(_made_at, own)])}


def _is_of_a_person(assessment: Row) -> bool:
    return bool((assessment.get("source") or {}).get("source_type") == "HUMAN")


def _made_at(assessment: Row) -> datetime:
    return _moment(assessment.get("last_update_time") or assessment["create_time"])


def _moment(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _add_truths(rows: Sequence[Row], name: str, options: ReadOptions) -> None:
    """Set each row's truth to the latest expectation on any of its case's traces."""
    names = sorted({own for row in rows for own in row["expectation"]} - set(_NOT_TRUTHS))
    if "truth" in options.columns or not names:
        return
    if "expected_response" in names:
        names = ["expected_response"]
    if any(len(row["expectation"].keys() & names) > 1 for row in rows):
        choices = mappings("truth", [f"expectation.{own}" for own in names[:5]])
        raise Ambiguous(
            f"{name} has the expectations {shown(names)}",
            "truth",
            choices | {map_flag("truth", ""): "for none"},
        )
    latest: dict[str, Row] = {}
    for row in sorted(
        (row for row in rows if row["expectation"].keys() & names), key=itemgetter(TRUTH_AT)
    ):
        (own,) = row["expectation"].keys() & names
        row["truth"] = _as_answered(row["expectation"][own], row)
        if "case_id" not in options.columns:
            _check_same_question(latest.get(row["case_id"], row), row, name)
        latest[row["case_id"]] = row
    for row in rows if "case_id" not in options.columns else ():
        row |= {key: latest.get(row["case_id"], {}).get(key) for key in ("truth", TRUTH_AT)}


def _check_same_question(first: Row, second: Row, name: str) -> None:
    """Refuse two traces of one case whose truths differ along with an input that was taken for a setting."""
    one, other = (dict(_leaves(row["inputs"], "inputs")) for row in (first, second))
    differing = [
        path for path in one if _MAYBE_A_SETTING.fullmatch(path) and one[path] != other.get(path)
    ]
    if differing and first["truth"] != second["truth"]:
        raise Ambiguous(
            f"traces of {name} that differ only in {differing[0]} expect different answers",
            "case_id",
            {
                map_flag("case_id", f"case_id,{differing[0]}"): "if it is part of the question",
                map_flag("case_id", "case_id"): "if it is a setting",
            },
        )


def _asked(inputs: Any) -> dict[str, str]:
    """Return the inputs that say what was asked, by their paths, and not how a model was called."""
    leaves = {
        path: value for path, value in _leaves(inputs, "inputs") if not _SETTING.fullmatch(path)
    }
    has_a_question = any(
        plain(part) in _QUESTIONS for path in leaves for part in path.split(".")[1:3]
    )
    return {
        path: value
        for path, value in leaves.items()
        if not (has_a_question and _MAYBE_A_SETTING.fullmatch(path))
    }


def _as_answered(expected: Any, row: Row) -> Any:
    """Return an expectation shaped like the answer: of an object, the part the answer came from, or its only part."""
    if not isinstance(expected, dict) or row["answer"] == as_text(row["outputs"]) != row["outputs"]:
        return as_text(expected) if isinstance(expected, dict) else expected
    parts = (at_path({"outputs": expected}, path) for path in _DEFAULTS["answer"][1:])
    sole = next(iter(expected.values())) if len(expected) == 1 else as_text(expected)
    return next((part for part in parts if part is not None), sole)


def _add_grades(rows: Sequence[Row], name: str, options: ReadOptions) -> Iterator[str]:
    """Set each row's grade from the feedback that is named as one, and whose every value says right or wrong."""
    said = [
        {metric: _VERDICTS.get(str(value).lower()) for metric, value in row["feedback"].items()}
        for row in rows
    ]
    names = sorted({metric for own in said for metric in own})
    if "correct" in options.columns or not (names or options.metric):
        return
    verdicts = [
        metric for metric in names if all(own.get(metric, True) is not None for own in said)
    ]
    named = ([metric for metric in verdicts if form.fullmatch(plain(metric))] for form in _GRADING)
    likely = [options.metric] if options.metric else next(filter(None, named), [])
    if len(likely) > 1 or not set(likely) <= set(verdicts):
        problem = f"of the feedback in {name}, {shown(verdicts, 300)} says right or wrong"
        choices = {flag("metric", metric): "" for metric in verdicts[:5]}
        raise Ambiguous(problem, "metric", choices | {map_flag("correct", ""): "for no grades"})
    if not likely and verdicts:
        yield (
            f"the feedback {shown(names, 300)} was not taken for a grade; if one says whether "
            "the answer was right, name it with --metric"
        )
    for row, own in zip(rows, said, strict=True) if likely else ():
        row["correct"] = own.get(likely[0])


def _as_hex(span_id: str) -> str | None:
    """Convert a span's id from its own base64 to the hexadecimal by which an assessment names it."""
    with suppress(ValueError):
        return base64.b64decode(span_id).hex()
    return None


def _leaves(node: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict | list) and path.count(".") < _DEEPEST:
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(child, f"{path}.{key}")
    elif node is not None:
        yield path, node if isinstance(node, str) else json.dumps(node)
