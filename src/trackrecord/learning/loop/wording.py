"""The loop's status in words, as the command and the Overview page give it."""

from collections.abc import Iterator

from trackrecord.errors import several
from trackrecord.learning.loop.bound_status import Automation, BoundStatus
from trackrecord.learning.loop.status import Status
from trackrecord.signals.signal import PLAIN

_MOST_NAMED = 10
_OBSTACLES = {
    "improbable": "were too unsure for the bound",
    "bound_not_certified": "had no certified bound",
    "bound_broken": "came while automation was stopped",
}


def headline(status: Status) -> str:
    bound = (
        _bound(status)
        if len(status.bounds) < 2 or status.max_error
        else f"{len(status.bounds)} policies' bounds"
    )
    if status.state == "no_bound":
        return (
            f"No error bound is set, so nothing is audited{'' if status.notes else ' or refitted'}."
        )
    if status.state == "learning":
        return f"Learning: nothing is automated yet under {bound}, as {status.not_certified}."
    if status.state == "stopped":
        return f"Stopped: nothing is automated now under {bound}, as {status.not_certified}."
    if status.automated is None:
        return f"Ready to automate under {bound}. No case has been decided yet."
    return f"Automating under {bound}: {status.automated:.0%} of the last {several(status.cases, 'case')}."


def details(status: Status) -> Iterator[str]:
    """Yield the evidence, the work and the obstacles, a sentence or two each."""
    if status.state == "no_bound":
        yield from (f"{note}." for note in status.notes)
        return
    if len(status.bounds) > 1:
        yield from map(_of_policy, status.bounds)
    elif evidence := _evidence(status):
        yield evidence
    if status.fitted_at:
        yield f"Calibration {status.calibration} was fitted on {status.fitted_at:%Y-%m-%d}."
    yield from (f"{note}." for note in status.notes)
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


def _bound(own: Automation) -> str:
    return f"the {own.max_error * 100:g}% bound" if own.max_error else "the bounds on classes"


def _evidence(own: Automation) -> str:
    if own.error is not None:
        return (
            f"Errors among automated cases: about {own.error:.1%} "
            f"({own.error_low:.1%} to {own.error_high:.1%}), "
            f"from {several(own.labels, 'label')}. The last came on {own.last_label_at:%Y-%m-%d}."
        )
    unchecked = "No audit counts yet, so only the certificate speaks for the error."
    return unchecked if own.state == "automating" else ""


def _of_policy(own: BoundStatus) -> str:
    cases = f"Domain {own.domain}" if own.domain else "Other domains"
    if own.schema_id != PLAIN:
        cases += f", schema {own.schema_id}"
    doing = (
        f"nothing is automated, as {own.not_certified}"
        if own.not_certified
        else f"{own.automated or 0:.0%} automated"
    )
    return f"{cases}, under {_bound(own)}: {doing}. {_evidence(own)}".strip()


def _work(status: Status) -> Iterator[str]:
    waiting = f"{several(status.audits_waiting, 'audit')} and {several(status.escalations_waiting, 'escalation')}"
    yield f"Waiting for people under a bound: {waiting}."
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
