"""Reads the samples that lm-evaluation-harness writes with `--log_samples`, with its own grades."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.io.columns.cells import listed_values
from trackrecord.io.formats.packing import Content
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import Run, Sheet, of_records
from trackrecord.io.tools.tool_grades import chosen_metric, how_graded, verdict

Sample = dict[str, Any]
_DESCRIPTION = "lm-evaluation-harness samples"
_NAME = re.compile(r"samples_(.+?)(?:_(\d{4}-\d\d-\d\dT[\d.-]+))?\.jsonl")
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


def is_sample(first: Any) -> bool:
    return isinstance(first, dict) and {"doc_id", "filtered_resps"} <= first.keys()


def read_samples(samples: Sequence[Sample], content: Content, options: ReadOptions) -> Sheet:
    """Read samples as a sheet. The folder names the model, and the file names the task, which becomes the domain."""
    folder = content.path.resolve().parent.name
    name, found = f"{folder}/{content.name}", _NAME.fullmatch(content.name)
    task, when = found.groups("") if found else (PurePath(content.name).stem, "")
    run = Run(options.source or folder.replace("__", "/"), task, when)
    try:
        samples = _under_one_filter(samples, name, options.harness_filter)
        metrics = [
            key for key in samples[0] if key not in _NOT_METRICS and not key.endswith("_hash")
        ]
        scores = {metric: [sample.get(metric) for sample in samples] for metric in metrics}
        metric = chosen_metric(scores, options.metric, _USUAL_METRICS, name) if scores else None
        rows = [_row(sample, run, metric) for sample in samples]
    except Invalid:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise Invalid(f"cannot read {content.path} as harness samples: {error!r}", "file") from None
    notes = how_graded(name, metric, scores[metric], options.metric) if metric else ()
    described = f"{_DESCRIPTION}, graded by {metric or 'the target'}"
    return of_records(rows, name, described, notes=notes, is_of_a_tool=True, run=run)


def check_same_documents(sheets: list[Sheet]) -> None:
    hashed = [
        s.rows.select("case_id", "doc_hash")
        for s in sheets
        if s.description.startswith(_DESCRIPTION)
    ]
    distinct = pl.concat(hashed).drop_nulls().unique() if hashed else pl.DataFrame({"case_id": []})
    if len(clashes := distinct.filter(pl.col("case_id").is_duplicated())):
        cause = "its doc_hash differs, so the runs used different versions of the task"
        raise Invalid(f"{clashes['case_id'].min()!r} is not one document: {cause}", "doc_hash")


def _under_one_filter(samples: Sequence[Sample], name: str, wanted: str | None) -> list[Sample]:
    """Return one filter's samples. Where a release names no filter and only repeats each document, number them."""
    seen: Counter[Any] = Counter()
    filters: dict[str, list[Sample]] = {}
    for sample in samples:
        seen[sample["doc_id"]] += 1
        filters.setdefault(sample.get("filter") or str(seen[sample["doc_id"]]), []).append(sample)
    if len(filters) > 1 and wanted not in filters:
        remedy = "choose with --harness-filter" + ", by its place in the task's filter_list" * (
            "1" in filters
        )
        raise Invalid(
            f"{name} holds each answer under {shown(list(filters))}; {remedy}", "harness_filter"
        )
    return filters.get(wanted or "") or next(iter(filters.values()))


def _row(sample: Sample, run: Run, metric: str | None) -> dict[str, Any]:
    responses, doc, target = (
        sample["filtered_resps"],
        sample.get("doc") or {},
        str(sample["target"]),
    )
    correct = verdict(sample[metric]) if metric else None
    row = {
        "case_id": f"{run.task}/{sample['doc_id']}",
        "source": run.source,
        "domain": run.task,
        "text": next((doc[key] for key in _QUESTIONS if isinstance(doc.get(key), str)), None),
        "doc_hash": sample.get("doc_hash"),
        "doc": doc,
        "correct": correct,
    }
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
