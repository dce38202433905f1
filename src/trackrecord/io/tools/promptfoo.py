"""Reads what `promptfoo eval -o` writes as JSON or JSON Lines, with its own grades."""

from collections import Counter
from collections.abc import Sequence
from hashlib import sha256

from trackrecord.io.formats.file import File
from trackrecord.io.sheet import RUN_AT, SCORES, Sheet, of_records
from trackrecord.io.tools.tool import Row, as_text, digest, numeric, rows_of, text_of

NAME = "results of promptfoo"
_UNCHECKED = "No assertions"


def wrote(file: File) -> bool:
    results = file.first.get("results")
    is_whole = isinstance(results, dict) and {"version", "results"} <= results.keys()
    return is_whole or {"provider", "testIdx", "success"} <= file.first.keys()


def read(file: File) -> Sheet:
    """A case is its variables, and the repeats of a test are draws."""
    run = file.first.get("results") or {"results": file.values.items}
    rows, faults = rows_of(run["results"], lambda result: [_row(result)], file.name)
    rows.sort(key=lambda row: row["place"])
    _tell_apart(rows, file.options.source)
    seen: Counter[tuple[str, str]] = Counter()
    for row in rows:
        seen[row["case_id"], row["source"]] += 1
        row["sample"] = seen[row["case_id"], row["source"]]
    of_the_run = {RUN_AT: run.get("timestamp")} | (
        {} if max(seen.values(), default=0) > 1 else {"sample": None}
    )
    rows = [row | of_the_run for row in rows]
    return of_records(rows, file.name, NAME, faults=faults)


def _row(result: Row) -> Row:
    response, provider, test = (
        result.get("response") or {},
        result["provider"],
        result.get("testCase") or {},
    )
    variables = result.get("vars") or test.get("vars") or {}
    is_checked = (result.get("gradingResult") or {}).get("reason") != _UNCHECKED
    took = {
        "cost": result.get("cost") or None,
        "tokens": (response.get("tokenUsage") or {}).get("total") or None,
        "latency": (result.get("latencyMs") or 0) / 1000 or None,
    }
    return ({} if response.get("cached") else took) | {
        "case_id": digest(variables),
        "text": text_of(variables),
        "source": provider.get("label") or provider["id"],
        "source_version": _prompt_id(result)[:8],
        "answer": as_text(response.get("output")),
        "correct": result["success"] if is_checked else None,
        SCORES: numeric({**(result.get("namedScores") or {}), "score": result.get("score")})
        if is_checked
        else None,
        "vars": variables,
        "metadata": test.get("metadata"),
        "assertions": digest(test.get("assert")),
        "place": (result.get("testIdx") or 0, result.get("promptIdx") or 0),
    }


def _prompt_id(result: Row) -> str:
    """Return the id of a result's prompt, which JSON Lines leave out. It is the hash of its label."""
    return result.get("promptId") or sha256(result["prompt"]["label"].encode()).hexdigest()


def _tell_apart(rows: Sequence[Row], name: str | None) -> None:
    """Make a source of each of a provider's several prompts, and a case of each test that shares its variables.

    `name` replaces that of a lone provider, and stands before those of several.
    """
    columns = sorted({(row["source"], row["source_version"], row["place"][1]) for row in rows})
    is_alone = len({source for source, *_ in columns}) == 1
    for row in rows:  # One provider may be listed twice, with other settings and no labels.
        twins = [place for *own, place in columns if own == [row["source"], row["source_version"]]]
        row["source"] = name if name and is_alone else " ".join(filter(None, [name, row["source"]]))
        row["source"] += f" ({twins.index(row['place'][1]) + 1})" * (len(twins) > 1)
    prompts = Counter(
        source for source, _ in {(row["source"], row["source_version"]) for row in rows}
    )
    tests = Counter(case_id for case_id, _ in {(row["case_id"], row["assertions"]) for row in rows})
    for row in rows:
        if prompts[row["source"]] > 1:
            row["source"] += f", prompt {row.pop('source_version')}"
        if tests[row["case_id"]] > 1:
            row["case_id"] += f"-{row['assertions'][:8]}"
