"""Reads a log of Inspect, as JSON or as an `.eval` archive, with its own grades."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from trackrecord.errors import Invalid
from trackrecord.io.formats.file import File
from trackrecord.io.formats.json_files import check_values
from trackrecord.io.formats.packing import Content, archive
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import DIGEST, RUN_AT, SCORES, SETTINGS, Sheet, of_records
from trackrecord.io.tools.tool import Row, digest, numeric, rows_of
from trackrecord.io.tools.tool_grades import chosen_metric, how_graded, verdict

NAME = "a log of Inspect"
_LETTERS = {"C": 1.0, "I": 0.0, "N": 0.0, "P": 0.5}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_HEADERS = "header.json", "_journal/start.json"


def wrote(file: File) -> bool:
    return file.content.suffix == ".eval" or _is_log(file.first)


def read(file: File) -> Sheet:
    """The task is the domain, and the epochs are draws."""
    if file.content.suffix == ".eval":
        return _read_archive(file.content, file.options)
    return _read_log(file.first, file.first.get("samples") or (), file.name, file.options)


def _is_log(first: Any) -> bool:
    return (
        isinstance(first, dict) and isinstance(first.get("eval"), dict) and "task" in first["eval"]
    )


def _read_archive(content: Content, options: ReadOptions) -> Sheet:
    with archive(content) as packed:

        def member(name: str) -> Any:
            try:
                check_values(data := packed.read(name), content)
                return json.loads(data)
            except (ValueError, RecursionError) as error:
                raise Invalid(f"{name} in {content.path} is not JSON: {error}", "file") from None

        names = dict.fromkeys(packed.namelist())
        log = next((member(name) for name in _HEADERS if name in names), None)
        if log is None or not _is_log(log):
            raise Invalid(
                f"{content.path} is an archive, but no log of Inspect: it lacks header.json", "file"
            )
        log["reductions"] = member("reductions.json") if "reductions.json" in names else None
        samples = (
            member(name) for name in names if name.startswith("samples/") and name.endswith(".json")
        )
        return _read_log(log, samples, content.name, options)


def _read_log(log: Row, samples: Iterable[Any], name: str, options: ReadOptions) -> Sheet:
    spec = log["eval"]
    run = {
        "source": options.source or spec["model"],
        "domain": options.task or spec["task"],
        RUN_AT: spec.get("created"),
        SETTINGS: digest(spec.get("task_args_passed", spec.get("task_args")) or {}),
    }
    rows, faults = rows_of(samples, lambda sample: [_row(sample, run)], name)
    if log.get("status", "success") != "success" and not any(row["scores"] for row in rows):
        note = f"{name} is of a run that ended with the status {log['status']} before it scored a sample"
        return of_records([], name, NAME, notes=(note,))
    rows.sort(key=lambda row: (len(row["case_id"]), row["case_id"], row["sample"]))
    scored, notes = _graded(rows, log, name, options.metric)
    return of_records(scored, name, NAME, notes=notes, faults=faults)


def _graded(
    rows: list[Row], log: dict[str, Any], name: str, wanted: str | None
) -> tuple[list[Row], tuple[str, ...]]:
    metrics = dict.fromkeys(metric for row in rows for metric in row["scores"])
    if not metrics:
        raise Invalid(
            f"{name} has no scored samples; run the task with its samples logged, or `inspect score` it",
            "file",
        )
    scores = {m: [row["scores"][m][0] for row in rows if m in row["scores"]] for m in metrics}
    metric = chosen_metric(scores, wanted, (), name)
    notes = how_graded(name, metric, scores, wanted)
    kept = [row for row in rows if metric in row["scores"] or (metric is None and row["scores"])]
    if unscored := len(rows) - len(kept):
        notes += (
            f"{name}: {unscored:,} samples have no score, and are left out as Inspect leaves them",
        )
    for row in kept:
        own = row.pop("scores")
        score, answer = own.get(metric, (None, None))
        row |= {"correct": verdict(score), "answer": row["answer"] if answer is None else answer}
        row[SCORES] = numeric({name: value for name, (value, _) in own.items()}, but=metric)
        row["truth"] = (
            row["truth"] if metric else None
        )  # Partial credit is given where a target is no key.
    config = log["eval"].get("config") or {}
    if (config.get("epochs") or 1) == 1:
        return [row | {"sample": None} for row in kept], notes
    if metric is None or "mean" in (reducers := config.get("epochs_reducer") or ["mean"]):
        return kept, notes
    note = (
        f"{name} reduces its epochs by {reducers[0]}, so each sample is one answer with that grade"
    )
    return _reduced(kept, log, metric, name), (*notes, note)


def _reduced(rows: list[Row], log: dict[str, Any], metric: str, name: str) -> list[Row]:
    """Return for each sample the first epoch that has the grade which the reducer gave."""
    reductions = (
        {
            f"{rows[0]['domain']}/{s['sample_id']}": dict(_scores({own["scorer"]: s})).get(
                metric, [None]
            )[0]
            for s in own["samples"]
        }
        for own in log.get("reductions") or ()
    )
    scores = next(
        (own for own in reductions if any(score is not None for score in own.values())), {}
    )
    reduced = f"{metric}, reduced over epochs"
    chosen_metric({reduced: list(scores.values()) or [None]}, reduced, (), name)
    standing: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: row["correct"] != verdict(scores[row["case_id"]])):
        standing.setdefault(
            row["case_id"], row | {"sample": None, "correct": verdict(scores[row["case_id"]])}
        )
    return list(standing.values())


def _row(sample: dict[str, Any], run: Row) -> Row:
    attached = sample.get("attachments") or {}

    def words(content: Any) -> str:
        if isinstance(content, str):
            return str(attached.get(content.removeprefix("attachment://"), content))
        return "\n".join(words(part.get("content") or part.get("text") or "") for part in content)

    choices = (sample.get("output") or {}).get("choices")
    return run | {
        "case_id": f"{run['domain']}/{sample['id']}",
        "sample": sample["epoch"],
        DIGEST: digest([words(sample["input"]), sample.get("choices")]),
        "text": words(sample["input"]),
        "answer": words(choices[0]["message"]["content"]) if choices else None,
        "truth": sample.get("target") or None,
        "metadata": sample.get("metadata") or None,
        "scores": dict(_scores(sample.get("scores") or {})),
    }


def _scores(scores: dict[str, Any]) -> Iterator[tuple[str, tuple[Any, str | None]]]:
    """Yield each metric with its value and the answer that it extracted. Each key of an object is a metric."""
    for scorer, score in scores.items():
        value = score["value"]
        for metric, own in value.items() if isinstance(value, dict) else [(scorer, value)]:
            if own is not None and own == own:  # NaN is unscored.
                yield metric, (_number(own), score.get("answer"))


def _number(value: Any) -> Any:
    """Convert a score to a number, as Inspect's `value_to_float` does."""
    if isinstance(value, str):
        with suppress(ValueError):
            return float(_LETTERS.get(value, _WORDS.get(value.lower(), value)))
    return value
