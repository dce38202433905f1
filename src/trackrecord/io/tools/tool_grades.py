"""Which of a tool's scores is the grade, and what it says of each answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.io.ambiguity import Ambiguous, flag

_NEARLY = 0.01
"""A score so near to 0 or 1 is taken for it."""


def verdict(score: Any) -> bool | None:
    """Return whether a score means right, or None if it is neither right nor wrong."""
    if not isinstance(score, int | float):
        return None
    return True if abs(score - 1) <= _NEARLY else False if abs(score) <= _NEARLY else None


def chosen_metric(
    scores: Mapping[str, Sequence[Any]], wanted: str | None, usual: Sequence[str], name: str
) -> str | None:
    """Return the metric that is `wanted`, the first of the `usual`, or the only one that says right or wrong.

    Return None if there are only other numbers, which are kept as scores.
    """
    grading = [metric for metric, own in scores.items() if all(verdict(s) is not None for s in own)]
    metric = wanted if wanted in scores else next((m for m in usual if m in scores), None)
    if metric is None and len(grading) == 1:
        metric = grading[0]
    if metric in grading:
        return str(metric)
    if metric is None and grading:
        choices = {flag("metric", own): "" for own in grading}
        raise Ambiguous(f"{name} is graded by {shown(grading, 300)}", "metric", choices)
    if (
        wanted not in scores
        and not grading
        and any(isinstance(s, int | float) for own in scores.values() for s in own)
    ):
        return None
    metric = metric or next(iter(scores), "nothing")
    example = next((s for s in scores.get(metric, ()) if verdict(s) is None), None)
    remedy = (
        f"choose one of {shown(grading, 300)} with --metric"
        if grading
        else "without --metric it is kept as a score"
        if wanted in scores
        else "such a task cannot be imported"
    )
    raise Invalid(
        f"{name} is scored by {metric}, whose value {shown(example, 40)} is neither right nor wrong; {remedy}",
        "metric",
    )


def how_graded(
    name: str, metric: str | None, by_metric: Mapping[str, Sequence[Any]], wanted: str | None
) -> tuple[str, ...]:
    if metric is None:
        kept = f"{name}: no metric says right or wrong, so {', '.join(by_metric)} are scores; see `scorecard --score`"
        return (kept,) * bool(by_metric)
    scores = by_metric[metric]
    notes = {
        f"{name} has no {wanted}, so it is graded by {metric}": wanted not in (None, metric),
        f"{name}: scores of {metric} within {_NEARLY} of 0 or 1 were rounded": any(
            s not in (0, 1) for s in scores
        ),
    }
    return tuple(note for note, holds in notes.items() if holds)
