"""Commands that record one piece of feedback. `import` and `measure` take whole files of it."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import tell
from trackrecord.errors import NotFound, shown

if TYPE_CHECKING:
    from trackrecord.ledger.case import Case
    from trackrecord.ledger.ledger import Ledger

app = typer.Typer()
CaseId = Annotated[str, typer.Argument(metavar="CASE")]
By = Annotated[str, typer.Option(help="Who says so. Never a source that answered the case.")]
SourceVersion = Annotated[str | None, typer.Option(help="Where several versions answered.")]
At = Annotated[datetime | None, o.moment("When it became known; by default now.")]


@app.command()
def review(
    case_id: str,
    answer: Annotated[str, typer.Argument(help="A plain answer, or facts as a JSON object.")],
    reviewer: Annotated[str, typer.Option(help="Who decides.")],
    store: o.Store = o.DEFAULT_STORE,
    subject: str | None = None,
    note: str | None = None,
    as_truth: Annotated[
        bool | None,
        typer.Option("--as-truth/--not-truth", help="Whether it is also the truth, as by default."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Record a person's answer to an escalated or audited case."""
    with o.opened(store) as ledger:
        decision = ledger.case(case_id).review(
            reviewer, o.answer(answer), subject=subject, note=note, as_truth=as_truth
        )
    tell(decision, as_json, decision.explain())


@app.command()
def resolve(
    case_id: CaseId,
    truth: Annotated[
        str | None, typer.Argument(help="A plain answer, or facts as a JSON object.")
    ] = None,
    success: Annotated[
        bool | None,
        typer.Option("--success/--failure", help="In place of a truth: a thumb on the decision."),
    ] = None,
    by: By = "manual",
    subject: str | None = None,
    at: At = None,
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Record a case's truth, or whether its decision succeeded."""
    with o.opened(store) as ledger:
        outcome = _answered(ledger, case_id).resolve(
            o.answer(truth), success=success, subject=subject, measurer=by, at=at
        )
    tell(outcome, as_json, f"Case {case_id}: {outcome.describe()}.")


@app.command()
def grade(
    case_id: CaseId,
    source: str,
    correct: Annotated[
        bool, typer.Option("--correct/--wrong", help="What the source's answer was.")
    ],
    by: By = "manual",
    subject: str | None = None,
    source_version: SourceVersion = None,
    at: At = None,
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Record whether one source's answer was right, with no truth."""
    with o.opened(store) as ledger:
        outcome = ledger.case(case_id).grade(
            source, correct=correct, by=by, subject=subject, source_version=source_version, at=at
        )
    tell(outcome, as_json, f"Case {case_id}: {outcome.describe()}.")


@app.command(context_settings={"ignore_unknown_options": True})  # So that -2.5 is a value.
def score(
    case_id: CaseId,
    name: str,
    value: float,
    source: Annotated[
        str | None, typer.Option(help="Whose answer it is of; by default, the whole case.")
    ] = None,
    by: By = "manual",
    subject: str | None = None,
    source_version: SourceVersion = None,
    at: At = None,
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Record a named number, such as revenue or a judge's rating."""
    with o.opened(store) as ledger:
        outcome = _answered(ledger, case_id).score(
            name, value, source=source, by=by, subject=subject, source_version=source_version, at=at
        )
    tell(outcome, as_json, f"Case {case_id}: {outcome.describe()}.")


def _answered(ledger: "Ledger", case_id: str) -> "Case":
    if not (case := ledger.case(case_id)).signals:
        raise NotFound(f"there is no case {shown(case_id)} with signals", "case_id")
    return case
