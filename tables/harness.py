"""Reads the samples that lm-evaluation-harness writes with `--log_samples`."""

import math
import re
from pathlib import Path
from typing import Any

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.tables.files import json_records
from trackrecord.tables.options import ReadOptions
from trackrecord.tables.sheet import Sheet, of_frame

_NAME = re.compile(r"samples_(.+?)(?:_\d{4}-\d\d-\d\dT[\d.-]+)?\.jsonl")
_QUESTIONS = "question", "query", "ctx", "goal", "sentence", "problem", "prompt", "text"


def is_harness(first: Any) -> bool:
    return isinstance(first, dict) and {"doc_id", "filtered_resps"} <= first.keys()


def read_harness(path: Path, options: ReadOptions) -> Sheet:
    """The folder names the model and the file names the task, which becomes the domain."""
    samples = json_records(path, options)
    task = found[1] if (found := _NAME.fullmatch(path.name)) else path.stem
    filters = list(dict.fromkeys(sample.get("filter") for sample in samples))
    chosen = options.harness_filter if options.harness_filter in filters else filters[0]
    if len(filters) > 1 and chosen != options.harness_filter:
        remedy = "choose with --harness-filter"
        raise Invalid(
            f"{path} holds each answer under {shown(filters)}; {remedy}", "harness_filter"
        )
    try:
        rows = [_row(sample, task) for sample in samples if sample.get("filter") == chosen]
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise Invalid(f"cannot read {path} as harness samples: {error!r}", "file") from None
    source = options.source or path.resolve().parent.name.replace("__", "/")
    frame = pl.DataFrame(rows, infer_schema_length=None).with_columns(source=pl.lit(source))
    return of_frame(
        frame, f"{path.resolve().parent.name}/{path.name}", "lm-evaluation-harness samples"
    )


def check_same_documents(sheets: list[Sheet]) -> None:
    hashed = [s.rows.select("case_id", "doc_hash") for s in sheets if "harness" in s.description]
    distinct = pl.concat(hashed).drop_nulls().unique() if hashed else pl.DataFrame({"case_id": []})
    if len(clashes := distinct.filter(pl.col("case_id").is_duplicated())):
        cause = "its doc_hash differs, so the runs used different versions of the task"
        raise Invalid(f"{clashes['case_id'].min()!r} is not one document: {cause}", "doc_hash")


def _row(sample: dict[str, Any], task: str) -> dict[str, Any]:
    responses, doc = sample["filtered_resps"], sample.get("doc", {})
    row = {
        "case_id": f"{task}/{sample['doc_id']}",
        "domain": task,
        "text": next((doc[key] for key in _QUESTIONS if isinstance(doc.get(key), str)), None),
        "doc_hash": sample.get("doc_hash") or "",
    }
    if isinstance(responses[0], str):
        # A worked solution, as in GSM8K, ends in "#### " and the answer.
        return row | {"answer": responses[0], "truth": str(sample["target"]).split("####")[-1]}
    if len(responses) < 2:
        raise ValueError("a task that scores one continuation has no answer to grade")
    scores = [float(response[0]) for response in responses]
    best = scores.index(max(scores))
    confidence = 1 / sum(math.exp(score - scores[best]) for score in scores)
    return row | {"answer": str(best), "confidence": confidence, "truth": _gold(sample, best)}


def _gold(sample: dict[str, Any], best: int) -> str:
    """The index of the right choice. A target may be that index or the choice's text."""
    if sample.get("acc") == 1:
        return str(best)
    target, count = str(sample["target"]).strip(), len(sample["filtered_resps"])
    choices = [str(request["arg_1"]).strip() for request in sample["arguments"].values()]
    readings = [int(target)] if target.isdigit() and int(target) < count else []
    readings += [i for i, choice in enumerate(choices) if choice == target]
    possible = [i for i in readings if i != best or "acc" not in sample]
    if not possible:
        raise ValueError(f"the target {shown(target)} of document {sample['doc_id']} is no choice")
    return str(possible[0])
