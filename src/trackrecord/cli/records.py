"""Commands that read records."""

from typing import TYPE_CHECKING, Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import show, tell
from trackrecord.errors import NotFound, shown

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer()
_COLUMNS = "case_id", "source", "answer", "confidence", "correct", "truth", "domain", "found_by"
Limit = Annotated[int | None, typer.Option(help="The most rows to give.")]


@app.command()
def explain(
    case_id: Annotated[str, typer.Argument(metavar="CASE")],
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Why a case was decided as it was. For one never decided, what would be decided now."""
    with o.opened(store) as ledger:
        case = ledger.case(case_id)
        stored = list({decision.subject: decision for decision in case.decisions}.values())
        if not (stored or case.signals):
            raise NotFound(f"there is no case {shown(case_id)} with signals, or it was erased")
        decisions, outcomes = stored or case.preview(), case.outcomes
        outcomes = [*outcomes, *(own for own in case.scores if own not in outcomes)]
    parts = [decision.explain() for decision in decisions]
    if not stored:
        parts.insert(0, "No decision is on record. This is what would be decided now.")
    parts += [f"Outcome, by {each.measurer}: {each.describe()}." for each in outcomes]
    records = [
        dict(d) | {"answer": d.answer, "leading": d.leading, "explanation": d.explain()}
        for d in decisions
    ]
    tell(records[0] if len(records) == 1 else records, as_json, "\n\n".join(parts))


@app.command()
def history(
    store: o.Store = o.DEFAULT_STORE,
    source: Annotated[str | None, typer.Option(help="Only this source.")] = None,
    others_than: Annotated[str | None, typer.Option(help="Every source but this one.")] = None,
    correct: Annotated[
        bool | None, typer.Option("--correct/--wrong", help="Only right, or only wrong, answers.")
    ] = None,
    like: Annotated[str | None, typer.Option(help="Recall the cases most like this text.")] = None,
    case_id: Annotated[str | None, typer.Option(help="Only this case.")] = None,
    domain: o.Domain = None,
    schema: o.Schema = None,
    since: o.Since = None,
    until: o.Until = None,
    version: o.Version = None,
    limit: Limit = None,
    offset: int = 0,
    score: Annotated[str | None, typer.Option(help="Show this score as a column.")] = None,
    oldest_first: Annotated[bool, typer.Option("--oldest-first")] = False,
    as_json: o.Json = False,
) -> None:
    """Proposals, each with its decision and outcome, the newest first."""
    with o.opened(store) as ledger:
        rows = ledger.history(
            source,
            like=like,
            limit=limit,
            offset=offset,
            oldest_first=oldest_first,
            score=score,
            others_than=others_than,
            correct=correct,
            case_id=case_id,
            domain=domain,
            schema=schema,
            since=since,
            until=until,
            version=version,
        )
    show(rows, as_json, [*_COLUMNS, *_scores(rows), *["text"] * bool(like)])


@app.command()
def query(
    text: Annotated[
        str, typer.Argument(help="Such as: decisions WHERE source = 'a' AND correct = false")
    ],
    store: o.Store = o.DEFAULT_STORE,
    version: o.Version = None,
    limit: Limit = None,
    as_json: o.Json = False,
) -> None:
    """Read history with WHERE, ORDER BY and LIMIT."""
    with o.opened(store) as ledger:
        rows = ledger.query(text, limit=limit, version=version)
    show(rows, as_json, [*_COLUMNS, *_scores(rows)])


@app.command()
def briefing(
    source: str,
    case_id: Annotated[str, typer.Argument(metavar="CASE")],
    store: o.Store = o.DEFAULT_STORE,
    strategy: Annotated[
        str, typer.Option(help="nearest, cautious, bold or specialist.")
    ] = "nearest",
    score: o.Score = None,
    budget: Annotated[int, typer.Option(help="The most characters to print.")] = 2000,
    as_json: o.Json = False,
) -> None:
    """Step a source's learning loop, and print what it should know before it answers a case."""
    with o.opened(store) as ledger:
        loop = ledger.loop(source, strategy, score=score)
        loop.step()
        found = loop.briefing(case_id)
    tell(found, as_json, found.render(budget) or f"{source} has no record from before this case.")


@app.command()
def rejections(
    store: o.Store = o.DEFAULT_STORE, version: o.Version = None, as_json: o.Json = False
) -> None:
    """Signals and edges that were refused, and why."""
    with o.opened(store) as ledger:
        rows = ledger.rejections(version=version)
    show(rows, as_json, ["case_id", "source", "reason"], "Nothing was refused.")


def _scores(rows: "pl.DataFrame") -> list[str]:
    return ["score"] if "score" in rows.columns else ["scores"] * bool(rows["scores"].count())
