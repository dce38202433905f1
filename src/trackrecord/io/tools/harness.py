"""Reads the samples that lm-evaluation-harness writes with `--log_samples`, with its own grades."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from trackrecord.io.ambiguity import Ambiguous, flag
from trackrecord.io.columns.cells import listed_values
from trackrecord.io.formats.file import File
from trackrecord.io.sheet import DIGEST, RUN_AT, SCORES, Sheet, of_records
from trackrecord.io.tools.tool import Row, numeric, rows_of
from trackrecord.io.tools.tool_grades import chosen_metric, how_graded, verdict

Sample = dict[str, Any]
NAME = "lm-evaluation-harness samples"
_FILE = re.compile(r"samples_(.+?)(?:_(\d{4}-\d\d-\d\dT[\d.-]+))?\.jsonl")
_QUESTIONS = "question", "query", "ctx", "goal", "sentence", "problem", "prompt", "text"
_NOT_METRICS = {
    "doc_id",
    "doc",
    "target",
    "arguments",
    "resps",
    "filtered_resps",
    "filter",
    "metrics",
    "bypass",
}
_USUAL_METRICS = "acc", "exact_match", "acc_norm"
_NO_MATCH = "[invalid]"


def wrote(file: File) -> bool:
    return {"doc_id", "filtered_resps"} <= file.first.keys()


def read(file: File) -> Sheet:
    """The folder names the model, and the file names the task, which becomes the domain."""
    folder, options = file.content.path.resolve().parent.name, file.options
    name, found = f"{folder}/{file.name}", _FILE.fullmatch(file.name)
    task, when = found.groups() if found else (PurePath(file.name).stem, None)
    run = {
        "source": options.source or folder.replace("__", "/"),
        "domain": options.task or task,
        RUN_AT: when and re.sub(r"T(\d\d)-(\d\d)-", r"T\1:\2:", when),
    }
    samples = _under_one_filter(file.values.items, name, options.harness_filter)
    metrics = [key for key in samples[0] if key not in _NOT_METRICS and not key.endswith("_hash")]
    scores = {
        metric: [sample[metric] for sample in samples if metric in sample] for metric in metrics
    }
    metric = chosen_metric(scores, options.metric, _USUAL_METRICS, name) if scores else None
    rows, faults = rows_of(samples, lambda sample: [_row(sample, run, metric, metrics)], name)
    notes = how_graded(name, metric, scores, options.metric)
    described = f"{NAME}, graded by {metric or 'the target'}" if metric or not scores else NAME
    return of_records(rows, name, described, notes=notes, faults=faults)


def _under_one_filter(samples: Sequence[Sample], name: str, wanted: str | None) -> list[Sample]:
    """Return one filter's samples. Where a release names no filter and only repeats each document, number them."""
    seen: Counter[Any] = Counter()
    filters: dict[str, list[Sample]] = {}
    for sample in samples:
        seen[sample["doc_id"]] += 1
        filters.setdefault(sample.get("filter") or str(seen[sample["doc_id"]]), []).append(sample)
    if len(filters) > 1 and wanted not in filters:
        named = ", each named by its place in the task's filter_list" * ("1" in filters)
        raise Ambiguous(
            f"{name} holds each answer under {len(filters)} filters{named}",
            "harness_filter",
            {flag("harness-filter", own): "" for own in filters},
        )
    return filters.get(wanted or "") or next(iter(filters.values()))


def _row(sample: Sample, run: Row, metric: str | None, metrics: Sequence[str]) -> Row:
    responses, doc, target = (
        sample["filtered_resps"],
        sample.get("doc") or {},
        str(sample["target"]),
    )
    correct = verdict(sample[metric]) if metric else None
    row = run | {
        "case_id": f"{run['domain']}/{sample['doc_id']}",
        "text": next((doc[key] for key in _QUESTIONS if isinstance(doc.get(key), str)), None),
        DIGEST: sample.get("doc_hash") or _hash(doc),
        "doc": doc,
        "correct": correct,
        SCORES: numeric({name: sample.get(name) for name in metrics}, but=metric),
    }
    if (
        metric is None and row[SCORES]
    ):  # Its target is no key: an answer is only more or less like it.
        return row | {"answer": responses[0] if isinstance(responses[0], str) else None}
    if not all(
        isinstance(pair, list) and len(pair) == 2 and str(pair[1]) in ("True", "False")
        for pair in responses
    ):
        if responses[0] == _NO_MATCH:  # It is wrong, and no vote.
            return row | {"answer": None, "correct": bool(correct), "truth": _solution(target)}
        return row | {"answer": responses[0], "truth": _solution(target)}
    if (
        len(responses) == 1
    ):  # All that is known is whether the model would have gone on with the target.
        return row | {"answer": target if correct else None, "truth": target}
    scores, choices = _scored_choices(sample, metric)
    best = scores.index(max(scores))
    confidence = 1 / sum(math.exp(score - scores[best]) for score in scores)
    return row | {
        "answer": best,
        "confidence": confidence,
        "truth": _gold(target, choices, best, correct),
    }


def _solution(target: str) -> str:
    """Return the answer in a target. A worked solution, as in GSM8K, ends in "#### " and the answer."""
    return target.split("####")[-1]


def _scored_choices(sample: Sample, metric: str | None) -> tuple[list[float], list[str]]:
    """Return the metric's scores, and the choices. For mutual information each comes again without its question."""
    scores = [float(pair[0]) for pair in sample["filtered_resps"]]
    requests = sample["arguments"]
    texts = (
        [own["arg_1"] for own in requests.values()]
        if isinstance(requests, dict)
        else [own[1] for own in requests]
    )
    count = len(scores) // 2 if "acc_mutual_info" in sample else len(scores)
    choices = [str(text).removeprefix(" ") for text in texts[:count]]
    if metric == "acc_mutual_info":
        return [
            given - alone for given, alone in zip(scores, scores[count:], strict=False)
        ], choices
    sizes = [len(text.encode() if metric == "acc_bytes" else text) or 1 for text in choices]
    if metric in ("acc_norm", "acc_bytes"):
        return [score / size for score, size in zip(scores, sizes, strict=False)], choices
    return scores[:count], choices


def _gold(target: str, choices: Sequence[str], best: int, correct: bool | None) -> Any:
    """Return the index of the right choice. A target may be that index, the choice's text, or a list of indexes."""
    if several := listed_values(target):
        return several
    target = target.strip()
    readings = [int(target)] if target.isdigit() and int(target) < len(choices) else []
    readings += [place for place, choice in enumerate(choices) if choice.strip() == target]
    if len(set(readings)) == 1:
        return readings[0]
    possible = {best} if correct else set(readings) - ({best} if correct is False else set())
    return possible.pop() if len(possible) == 1 else None


def _hash(doc: Any) -> str:
    """Return the `doc_hash` that later releases of the harness write."""
    return hashlib.sha256(
        json.dumps(doc, indent=2, ensure_ascii=False).encode(errors="replace")
    ).hexdigest()
