"""Reads MLflow traces as a table. `--map` reaches into `inputs`, `outputs`, `tags`, `expectation` and `feedback`."""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.io.columns.mapping import at_path
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import Sheet, of_records
from trackrecord.record import fingerprint, to_json

Row = dict[str, Any]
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
_SETTING = re.compile(
    r"inputs\.(?:(?:kwargs|params|config|options)\.)?(?:self|cls|client|model|model_name|temperature|top_[pk]|seed|n|stop"
    r"|max_(?:new_|completion_|output_)?tokens|stream|stream_options|timeout|logprobs|top_logprobs|reasoning_effort"
    r"|(?:frequency|presence)_penalty|response_format|extra_headers|extra_body|api_key|base_url|user)(?:\..*)?"
)
"""What says how a model was called, and not what it was asked."""
_NOT_TRUTHS = "guidelines", "expected_facts", "expected_retrieved_context", "expected_tool_calls"
_GRADING = (
    re.compile(r"(?<!in)(?<!not.)correct", re.IGNORECASE),
    re.compile(
        r"(?<!in)accura|(?<!mis)match|equival|thumb|(?<!un)helpful|user.?feedback|^(?:is.)?(?:right|good|pass(?:ed)?)$",
        re.IGNORECASE,
    ),
)
"""The names of feedback that says whether an answer was right, the plainest first."""
_VERDICTS = {"true": True, "yes": True, "pass": True, "1": True, "1.0": True}
_VERDICTS |= dict.fromkeys(("false", "no", "fail", "0", "0.0"), False)


def is_trace(first: Any) -> bool:
    return isinstance(first, dict) and {"info", "data"} <= first.keys()


def read_traces(traces: Sequence[Any], name: str, options: ReadOptions) -> Sheet:
    """Read traces as a sheet. Those that ask the same are one case, and one source's traces on it are draws."""
    try:
        rows = list({row["trace_id"]: row for row in map(_row, traces)}.values())
    except (LookupError, TypeError, ValueError, StopIteration, AttributeError) as error:
        raise Invalid(f"cannot read {name} as MLflow traces: {error!r}", "file") from None
    notes = [*_add_truths(rows, options), *_add_grades(rows, name, options)]
    for row in rows:  # By its id, so that any other export gives it the same number.
        row["sample"] = int(fingerprint(row["trace_id"])[:7], 16)
    if not {"case_id", "source", "source_version"} & options.columns.keys():
        notes += _note_draws(rows)
    return of_records(
        rows,
        name,
        "MLflow traces",
        notes=tuple(f"{name}: {note}" for note in notes),
        is_of_a_tool=True,
    )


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
        row["answer"] = _whole(outputs)
    asked = {
        path: value for path, value in _leaves(inputs, "inputs") if not _SETTING.fullmatch(path)
    }
    row["case_id"] = fingerprint(to_json(asked))[:16] if asked else info["trace_id"]
    row["text"] = "\n".join(asked[path] for path in sorted(asked))
    return (
        row | {"at": info["request_time"], "trace_id": info["trace_id"]} | _assessments(info, root)
    )


def _assessments(info: dict[str, Any], root: dict[str, Any]) -> Row:
    """Return the latest valid assessment of each name. One on a child span is about that step alone, so is left out."""
    spellings = None, "", root["span_id"], _as_hex(root["span_id"])
    own = [
        a
        for a in info.get("assessments") or ()
        if a.get("valid", True) and a.get("span_id") in spellings
    ]
    found: Row = {"expectation": {}, "feedback": {}, "expected_at": ""}
    for assessment in sorted(own, key=lambda a: a.get("last_update_time") or a["create_time"]):
        for kind in {"expectation", "feedback"} & assessment.keys():
            packed = assessment[kind].get("serialized_value")
            value = json.loads(packed["value"]) if packed else assessment[kind].get("value")
            found[kind][assessment["assessment_name"]] = value
            if kind == "expectation":
                found["expected_at"] = (
                    assessment.get("last_update_time") or assessment["create_time"]
                )
    return found


def _add_truths(rows: Sequence[Row], options: ReadOptions) -> Iterator[str]:
    """Set each row's truth to the latest expectation on any of its case's traces, or yield why none was read."""
    names = sorted({name for row in rows for name in row["expectation"]} - set(_NOT_TRUTHS))
    if "truth" in options.columns or not names:
        return
    if "expected_response" in names:
        names = ["expected_response"]
    if any(len(row["expectation"].keys() & names) > 1 for row in rows):
        yield (
            f"no truth was read, as there are the expectations {shown(names)}; choose with "
            "--map truth=expectation.NAME"
        )
        return
    truths = {
        row["case_id"]: _as_answered(row["expectation"][name], row)
        for row in sorted(rows, key=lambda row: row["expected_at"])
        for name in row["expectation"].keys() & names
    }
    for row in rows:
        row["truth"] = truths.get(row["case_id"])


def _as_answered(expected: Any, row: Row) -> Any:
    """Return an expectation shaped like the answer: of an object, the part the answer came from, or its only part."""
    if not isinstance(expected, dict) or row["answer"] == _whole(row["outputs"]) != row["outputs"]:
        return _whole(expected) if isinstance(expected, dict) else expected
    parts = (at_path({"outputs": expected}, path) for path in _DEFAULTS["answer"][1:])
    sole = next(iter(expected.values())) if len(expected) == 1 else _whole(expected)
    return next((part for part in parts if part is not None), sole)


def _add_grades(rows: Sequence[Row], name: str, options: ReadOptions) -> Iterator[str]:
    said = [
        {metric: _VERDICTS.get(str(value).lower()) for metric, value in row["feedback"].items()}
        for row in rows
    ]
    names = sorted(
        {metric for own in said for metric, verdict in own.items() if verdict is not None}
    )
    if "correct" in options.columns or not (names or options.metric):
        return
    likely = (
        [options.metric]
        if options.metric in names
        else next(filter(None, ([n for n in names if form.search(n)] for form in _GRADING)), [])
    )
    if len(likely) > 1 or options.metric not in (None, *names):
        raise Invalid(
            f"{name} has the feedback {shown(names, 300)}; choose the grade with --metric", "metric"
        )
    if not likely:
        yield (
            f"the feedback {shown(names, 300)} was not taken for a grade; if one says whether "
            "the answer was right, name it with --metric"
        )
        return
    for row, own in zip(rows, said, strict=True):
        row["correct"] = own.get(str(likely[0]))


def _note_draws(rows: Sequence[Row]) -> Iterator[str]:
    counts = Counter((row["case_id"], row["source"]) for row in rows)
    if repeated := [row for row in rows if counts[row["case_id"], row["source"]] > 1]:
        yield (
            f"{len(repeated):,} traces repeat a source's question, and count as its draws; if they are of "
            "different models, tell them apart with --map source=PATH or --map source_version=PATH"
        )


def _whole(value: Any) -> Any:
    return (
        json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
        if isinstance(value, dict | list)
        else value
    )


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
