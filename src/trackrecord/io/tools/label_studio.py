"""Reads a JSON export of Label Studio. Annotators and models are sources, and the ground truth is the truth."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from trackrecord.io.ambiguity import Ambiguous, flag
from trackrecord.io.formats.file import File
from trackrecord.io.sheet import RUN_AT, TRUTH_AT, Sheet, of_records
from trackrecord.io.tools.tool import Row, as_text, rows_of, text_of

NAME = "an export of Label Studio"
_CLASSIFYING = "choices", "taxonomy", "rating", "number"


def wrote(file: File) -> bool:
    marks = file.first.get("annotations", file.first.get("predictions"))
    return isinstance(file.first.get("data"), dict) and isinstance(marks, list)


def read(file: File) -> Sheet:
    """With `--map truth=annotation`, every annotation is a truth, and only the models are sources."""
    controls, _ = rows_of(file.values.items, _results, file.name)
    are_truths = file.options.columns.get("truth") == "annotation"
    read_task = partial(_rows, control=_chosen(controls, file), are_truths=are_truths)
    rows, faults = rows_of(file.values.items, read_task, file.name)
    listed = sum(
        len(task.get("predictions") or ()) for task in file.values.items if isinstance(task, dict)
    )
    lacks_them = listed and not any(
        _predictions(task) for task in file.values.items if isinstance(task, dict)
    )
    note = f"{file.name} has only the ids of {listed:,} predictions; export a snapshot that includes them"
    return of_records(rows, file.name, NAME, notes=(note,) * bool(lacks_them), faults=faults)


def _results(task: Row) -> Iterator[Row]:
    for marking in (*(task.get("annotations") or ()), *_predictions(task)):
        yield from (own for own in marking.get("result") or () if "from_name" in own)


def _predictions(task: Row) -> list[Row]:
    """Return a task's predictions. Some exports list only their ids, and have each beside its annotation."""
    shown = (own.get("prediction") for own in task.get("annotations") or ())
    return [
        own for own in (*shown, *(task.get("predictions") or ())) if own and isinstance(own, dict)
    ]


def _chosen(results: Sequence[Row], file: File) -> str | None:
    """Return the control that holds the answer: the one named, the only one, or the only one that classifies."""
    kinds = {result["from_name"]: result.get("type") for result in results}
    if file.options.metric in kinds:
        return file.options.metric
    likely = [name for name, kind in kinds.items() if kind in _CLASSIFYING] or list(kinds)
    if len(likely) > 1 or (file.options.metric and kinds):
        choices = {flag("metric", name): "" for name in (*likely, *kinds)}
        raise Ambiguous(f"{file.name} has answers to {', '.join(kinds)}", "metric", choices)
    return next(iter(likely), None)


def _rows(task: Row, control: str | None, are_truths: bool) -> Iterator[Row]:
    case = {"case_id": task["id"], "text": text_of(task["data"]), "data": task["data"]}
    yield case
    made = [own for own in task.get("annotations") or () if not own.get("was_cancelled")]
    said = {}
    for own in sorted(made, key=lambda own: _changed_at(own) or ""):
        if are_truths or own.get("ground_truth"):
            truth = dict.fromkeys(("truth", "annotation"), _answer(own, control))
            yield (
                case
                | truth
                | {TRUTH_AT: max(_changed_at(each) or "" for each in (task, *made)) or None}
            )
        else:
            who = own["completed_by"]
            said[f"annotator {who['id'] if isinstance(who, dict) else who}"] = own
    for own in sorted(_predictions(task), key=lambda own: _changed_at(own) or ""):
        said[own.get("model_version") or "model"] = own
    for source, own in said.items():
        score = own.get("score")
        confidence = score if isinstance(score, int | float) and 0 <= score <= 1 else None
        answer = {"answer": _answer(own, control), "confidence": confidence}
        yield case | answer | {"source": source, RUN_AT: _changed_at(own)}


def _changed_at(marking: Row) -> str | None:
    return marking.get("updated_at") or marking.get("created_at")


def _answer(marking: Row, control: str | None) -> str | None:
    """Return what was marked. Several choices or regions are one answer, in any order."""
    results = [own for own in marking.get("result") or () if own.get("from_name") == control]
    return (
        " + ".join(sorted(str(as_text(own)) for result in results for own in _values(result)))
        or None
    )


def _values(result: Row) -> list[Any]:
    value, key = result["value"], "text" if result["type"] == "textarea" else result["type"]
    if value.keys() != {key}:  # A region, whose place is part of the answer.
        return [{name: part for name, part in value.items() if name != "score"}]
    listed = value[key] if isinstance(value[key], list) else [value[key]]
    return ["/".join(own) if isinstance(own, list) else own for own in listed]
