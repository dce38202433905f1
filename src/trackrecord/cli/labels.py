"""Commands that ask for labels, and estimate from them."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import emit, noted, say, show, tell
from trackrecord.errors import several

app = typer.Typer()
queue = typer.Typer(help="The queue of cases that wait for a person, and the names of labels.")

Out = Annotated[Path, typer.Option(help="The .csv, .parquet or .jsonl file to fill in.")]
ShowAnswers = Annotated[
    bool, typer.Option("--show-answers", help="Add the models' answers, which sway labellers.")
]


@queue.command()
def ask(
    n: int,
    out: Out,
    store: o.Store = o.DEFAULT_STORE,
    domain: o.Domain = None,
    schema: o.Schema = None,
    show_answers: ShowAnswers = False,
    seed: Annotated[int | None, typer.Option(min=0, help="To repeat a draw.")] = None,
    as_json: o.Json = False,
) -> None:
    """Draw N more cases to label, unsure ones more often."""
    with o.opened(store) as ledger:
        waiting = len(ledger.labels.pending().filter(why="asked"))
        asked = ledger.labels.ask(
            n, domain=domain, schema=schema, out=out, show_answers=show_answers, seed=seed
        )
    lines = [
        f"Wrote {several(len(asked), 'case')} to {out}. "
        "Fill in truth, or any column correct, from the top down. Then import it."
    ]
    if len(asked) < n:
        lines.append(noted("every other case has a label, or has been asked for"))
    if untold := asked["text"].null_count():
        lines.append(
            noted(f"{untold:,} of them have no text, so labellers must look them up by id")
        )
    if waiting:
        lines.append(
            noted(
                f"{waiting:,} earlier labels have not come; `labels pending` writes them out again"
            )
        )
    tell({"asked": len(asked), "out": out, "pending_before": waiting}, as_json, "\n".join(lines))


@queue.command()
def pending(
    out: Out,
    store: o.Store = o.DEFAULT_STORE,
    show_answers: ShowAnswers = False,
    as_json: o.Json = False,
) -> None:
    """Write out the audits, escalations and asked cases that have no label yet."""
    with o.opened(store) as ledger:
        cases = ledger.labels.pending(out=out, show_answers=show_answers)
    tell(
        {"pending": len(cases), "out": out},
        as_json,
        f"Wrote {several(len(cases), 'case')} to {out}.",
    )


@queue.command()
def status(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """How many of the labels that were asked for have come."""
    with o.opened(store) as ledger:
        draws = ledger.labels.status()
    show(draws, as_json, empty="No label has been asked for; run labels ask.")


@queue.command()
def rename(
    names: Annotated[
        list[str], typer.Argument(metavar="OLD=NEW...", help="To merge, give several one new name.")
    ],
    since: Annotated[
        datetime | None, o.moment("When the change took effect; by default now.")
    ] = None,
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Rename or merge labels, in the cases opened from a time on."""
    with o.opened(store) as ledger:
        ledger.labels.rename(renamed := o.pairs(names, "rename"), since=since)
    tell(
        {"renamed": renamed},
        as_json,
        "\n".join(f"{old} is read as {new}." for old, new in renamed.items()),
    )


@app.command()
def estimate(
    store: o.Store = o.DEFAULT_STORE,
    domain: o.Domain = None,
    schema: o.Schema = None,
    since: o.Since = None,
    until: o.Until = None,
    version: o.Version = None,
    width: Annotated[float, typer.Option(help="The width wanted of an interval.")] = 0.05,
    as_json: o.Json = False,
) -> None:
    """Each source's accuracy and each answer's true share, from labels on some cases."""
    with o.opened(store) as ledger:
        found = ledger.estimate(
            width=width, version=version, domain=domain, schema=schema, since=since, until=until
        )
    if as_json:
        emit(found)
        return
    if found["labels"].sum() or found.is_empty():
        columns = "of", "name", "estimate", "plain", "labels", "worth", "more_labels"
        named = found.rename({"low": "estimate_low", "high": "estimate_high"})
        show(named, False, columns, "The store has no signals.")
    if found["labels"].sum():
        say(
            "In brackets, 95% intervals. Plain is from the labels alone, and worth is in such labels.\n"
            f"More labels would narrow an interval to {width * 100:g} points; a dash means that it needs more cases."
        )
    for note in found["note"].drop_nulls().unique():
        say(noted(note))
