"""The loop's status in words, as the command and the Overview page give it."""

from collections.abc import Iterator

from trackrecord.learning.loop.status import Status

_MOST_NAMED = 10
_OBSTACLES = {
    "improbable": "were too unsure for the bound",
    "bound_not_certified": "had no certified bound",
    "bound_broken": "came while automation was stopped",
}


def headline(status: Status) -> str:
    bound = (
        f"the {status.max_error * 100:g}% bound" if status.max_error else "the bounds on classes"
    )
    if status.state == "no_bound":
        return "No error bound is set, so nothing is audited or refitted."
    if status.state == "learning":
        return f"Learning: nothing is automated yet under {bound}, as {status.not_certified}."
    if status.state == "stopped":
        return f"Stopped: nothing is automated now under {bound}, as {status.not_certified}."
    if status.automated is None:
        return f"Ready to automate under {bound}. No case has been decided yet."
    return f"Automating under {bound}: {status.automated:.0%} of the last {status.cases:,} cases."


def details(status: Status) -> Iterator[str]:
    """Yield the evidence, the work and the obstacles, a sentence or two each."""
    if status.state == "no_bound":
        return
    if status.error is not None:
        yield (
            f"Errors among automated cases: about {status.error:.1%} "
            f"({status.error_low:.1%} to {status.error_high:.1%}), "
            f"from {status.labels:,} labels. The last came on {status.last_label_at:%Y-%m-%d}."
        )
    elif status.state == "automating":
        yield "No audit has been answered yet, so only the certificate speaks for the error."
    if status.fitted_at:
        yield f"Calibration {status.calibration} was fitted on {status.fitted_at:%Y-%m-%d}."
    yield from _work(status)
    for obstacle in status.held_back:
        why = _OBSTACLES.get(obstacle.reason_code, f"were held back as {obstacle.reason_code}")
        yield f"{max(obstacle.share, 0.01):.0%} {why}. For example, {obstacle.example}."
    if status.shadow:
        yield f"In the shadow, until a new version has earned a record: {', '.join(status.shadow)}."
    yield from (f"Noticed on {change}." for change in status.changes)
    if new := status.new_labels:
        more = f" and {len(new) - _MOST_NAMED:,} more" * (len(new) > _MOST_NAMED)
        yield f"New labels: {', '.join(new[:_MOST_NAMED])}{more}."


def _work(status: Status) -> Iterator[str]:
    yield f"Waiting for people: {status.audits_waiting:,} audits and {status.escalations_waiting:,} escalations."
    if status.state == "automating" and status.audit_rate:
        week = (
            f" With escalations, that takes about {status.labels_needed:,} labels a week."
            if status.labels_needed
            else ""
        )
        days = (
            f" Audits alone would show errors at twice the bound in about {status.days_to_notice:,.0f} days."
            if status.days_to_notice
            else ""
        )
        yield f"About {status.audit_rate:.1%} of automated cases are audited.{week}{days}"
