"""Reads MLflow traces as a table with a column per path, such as `outputs.label`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.record import fingerprint, to_json
from trackrecord.tables.sheet import Sheet, of_frame

_DEEPEST = 6
_DEFAULTS = {
    "source": ("tags.source", "tags.model", "inputs.model", "name"),
    "answer": ("outputs", "outputs.answer", "outputs.label", "outputs.prediction"),
    "domain": ("tags.domain",),
}


def is_trace(first: Any) -> bool:
    return isinstance(first, dict) and {"info", "data"} <= first.keys()


def read_traces(traces: Sequence[Any], name: str) -> Sheet:
    """Traces with the same inputs are one case. A sole expectation is its truth."""
    try:
        rows = [_row(trace) for trace in traces]
    except (KeyError, TypeError, ValueError, StopIteration, AttributeError) as error:
        raise Invalid(f"cannot read {name} as MLflow traces: {error!r}", "file") from None
    columns = dict.fromkeys((path for row in rows for path in row), pl.String)
    return of_frame(pl.DataFrame(rows, columns), name, "MLflow traces")


def _row(trace: dict[str, Any]) -> dict[str, str]:
    info = trace["info"]
    root = next(span for span in trace["data"]["spans"] if not span.get("parent_span_id"))
    inputs, outputs = (
        json.loads(root["attributes"].get(f"mlflow.span{side}", "null"))
        for side in ("Inputs", "Outputs")
    )
    tree = {"inputs": inputs, "outputs": outputs, "tags": info.get("tags"), "name": root["name"]}
    assessments = [a for a in info.get("assessments", ()) if a.get("valid", True)]
    for kind in ("expectation", "feedback"):
        given = (a for a in sorted(assessments, key=lambda a: a["create_time"]) if kind in a)
        tree[kind] = {a["assessment_name"]: a[kind].get("value") for a in given}
    row = dict(_leaves(tree, ""))
    for role, paths in _DEFAULTS.items():
        if given_at := next((path for path in paths if path in row), None):
            row[role] = row[given_at]
    asked = {path: value for path, value in row.items() if path.startswith("inputs")}
    asked.pop("inputs.model", None)
    row |= {
        "case_id": fingerprint(to_json(asked))[:16],
        "text": "\n".join(asked[p] for p in sorted(asked)),
    }
    row["at"] = info["request_time"]
    if len(expected := list(_leaves(tree["expectation"], ""))) == 1:
        row["truth"] = expected[0][1]
    elif len(grades := [v for v in tree["feedback"].values() if isinstance(v, bool)]) == 1:
        row |= {"correct": to_json(grades[0])}
    return row


def _leaves(node: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict | list) and path.count(".") < _DEEPEST:
        for key, child in node.items() if isinstance(node, dict) else enumerate(node[:20]):
            if not str(key).startswith("mlflow."):
                yield from _leaves(child, f"{path}.{key}" if path else str(key))
    elif node is not None:
        yield path, node if isinstance(node, str) else json.dumps(node)
