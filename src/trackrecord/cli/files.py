"""Commands that bring tables in and take them out."""

import inspect
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import tell
from trackrecord.errors import Invalid, NotFound, several, shown

if TYPE_CHECKING:
    from trackrecord.io.importing.importer import Imported

app = typer.Typer()


@app.command("import")
def import_(
    files: Annotated[
        list[Path],
        typer.Argument(help="CSV, Excel, Parquet, JSON or a tool's logs, joined on case_id."),
    ],
    store: o.Store = o.DEFAULT_STORE,
    columns: o.Mapping = None,
    source: Annotated[
        str | None, typer.Option(help="The source of a table that names none.")
    ] = None,
    source_pattern: Annotated[
        str | None,
        typer.Option(help="A regular expression that finds the source in a file's name."),
    ] = None,
    wide: Annotated[
        str | None,
        typer.Option(
            metavar="answers|probabilities", help="Every other column is a source, and holds this."
        ),
    ] = None,
    sources: Annotated[
        str | None, typer.Option(metavar="A,B", help="With --wide, only these columns.")
    ] = None,
    answers: Annotated[
        str | None,
        typer.Option(
            metavar="number|text|free-text|quantity|exact",
            help="Read $18 as 18, fold case and spaces, compare sentences, blend numbers, or take them as written.",
        ),
    ] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column of scores. Repeat it for more."),
    ] = None,
    repeats: Annotated[
        str | None,
        typer.Option(
            metavar="last|draws", help="What a source's several undated answers to one case are."
        ),
    ] = None,
    replaced: Annotated[
        str | None,
        typer.Option(
            metavar="keep|restore", help="What to do with rows that a later import has replaced."
        ),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(help="A name to put before each case's id, to keep these cases apart."),
    ] = None,
    schema: Annotated[
        str | None, typer.Option(help="The schema of a table that names none.")
    ] = None,
    confidence_scale: Annotated[
        float, typer.Option(help="100 for percentages without a sign.")
    ] = 1,
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="The decimal mark of answers.")
    ] = None,
    date_order: o.DateOrder = None,
    timezone: o.Timezone = "UTC",
    encoding: o.Encoding = "utf-8",
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
    missing: Annotated[
        list[str] | None, typer.Option(help="A text that means an empty cell.")
    ] = None,
    harness_filter: Annotated[
        str | None, typer.Option(help="Which filter of harness samples to read.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="Which of a tool's metrics or scorers is the grade.")
    ] = None,
    skip_invalid: Annotated[
        bool,
        typer.Option(
            "--skip-invalid", help="Import the rest, and keep what was rejected with its reason."
        ),
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Show how the files are read and what would change, and write nothing.",
        ),
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Import answers, confidences and truths, in one commit."""
    reading = {
        "columns": o.mapping(columns),
        "source": source,
        "source_pattern": source_pattern,
        "wide": wide,
        "answers": answers,
        "scores": score or (),
        "repeats": repeats,
        "replaced": replaced,
        "task": task,
        "schema_id": schema,
        "confidence_scale": confidence_scale,
        "date_order": date_order,
        "timezone": timezone,
        "encoding": encoding,
        "sheet": sheet,
        "missing": missing or (),
        "harness_filter": harness_filter,
        "metric": metric,
        "decimal": decimal,
        "sources": [name.strip() for name in sources.split(",")] if sources else (),
    }

    def run(place: str, create: bool) -> "Imported":
        with o.opened(place, create) as ledger:
            return ledger.import_tables(
                *files, skip_invalid=skip_invalid, dry_run=dry_run, **reading
            )

    try:
        imported = run(store, create=not dry_run)
    except NotFound:  # A dry run makes no store.
        with TemporaryDirectory() as scratch:
            imported = run(scratch, create=True)
    tell(imported, as_json, _summary(imported))


@app.command()
def export(
    kind: Annotated[
        str,
        typer.Argument(
            help="signals, decisions, outcomes, history, rejections, or hubverse for forecasts."
        ),
    ],
    out: Annotated[Path, typer.Option(help="A .parquet, .jsonl or .csv file.")],
    store: o.Store = o.DEFAULT_STORE,
    version: o.Version = None,
    as_json: o.Json = False,
) -> None:
    """Write records to a file."""
    with o.opened(store) as ledger:
        rows = ledger.export(kind, out, version=version)  # type: ignore[arg-type]
    tell({"rows": rows, "out": out}, as_json, f"Wrote {several(rows, 'row')} to {out}.")


@app.command()
def measure(
    observations: Annotated[Path, typer.Argument(help="A table with case_id, and what was seen.")],
    store: o.Store = o.DEFAULT_STORE,
    measurer: Annotated[
        str,
        typer.Option(
            help="truth, score, threshold, event-window, valid-citations, or your own as module:name."
        ),
    ] = "truth",
    column: Annotated[
        str | None, typer.Option(help="For truth, score and threshold: the column to read.")
    ] = None,
    at_least: Annotated[
        float | None, typer.Option(help="For threshold and valid-citations.")
    ] = None,
    at_most: Annotated[float | None, typer.Option(help="For threshold.")] = None,
    window: Annotated[timedelta | None, o.duration("For event-window: how long to wait.")] = None,
    if_event: Annotated[
        str | None, typer.Option(help="For event-window: the truth after an event.")
    ] = None,
    if_silent: Annotated[
        str | None, typer.Option(help="For event-window: the truth without one.")
    ] = None,
    domain: o.Domain = None,
    schema: o.Schema = None,
    columns: o.Mapping = None,
    date_order: o.DateOrder = None,
    timezone: o.Timezone = "UTC",
    encoding: o.Encoding = "utf-8",
    as_json: o.Json = False,
) -> None:
    """Turn observations into outcomes. It can run on a schedule, and counts nothing twice."""
    limits = {"column": column, "at_least": at_least, "at_most": at_most, "window": window}
    truths = {"if_event": o.answer(if_event), "if_silent": o.answer(if_silent)}
    chosen = _measurer(measurer, {k: v for k, v in (limits | truths).items() if v is not None})
    reading = {
        "columns": o.mapping(columns),
        "date_order": date_order,
        "timezone": timezone,
        "encoding": encoding,
    }
    with o.opened(store) as ledger:
        done = ledger.measure(chosen, observations, domain=domain, schema=schema, **reading)
    tell(
        done,
        as_json,
        f"Recorded {several(done.recorded, 'outcome')}; "
        f"{done.unchanged:,} were known, and {done.pending:,} are pending.",
    )


def _measurer(name: str, settings: dict[str, Any]) -> Any:
    """Build the named measurer. A flag that it would ignore is refused, as it suggests that another was meant."""
    from trackrecord.ledger.opening import plug_in
    from trackrecord.outcomes.measurers import EventWindow, Score, Threshold, Truth, ValidCitations

    shipped = {kind.name: kind for kind in (Truth, Score, Threshold, EventWindow, ValidCitations)}
    if name not in shipped and ":" not in name:
        raise Invalid(f"measurer {name} is not one of {', '.join(shipped)} or module:name")
    found = shipped.get(name) or plug_in(name)
    takes = inspect.signature(found).parameters if isinstance(found, type) else {}
    needs = {key for key, taken in takes.items() if taken.default is taken.empty}
    faults = {"does not take": settings.keys() - takes.keys(), "needs": needs - settings.keys()}
    for fault, keys in faults.items():
        if flags := ", ".join(f"--{key.replace('_', '-')}" for key in sorted(keys)):
            raise Invalid(f"--measurer {name} {fault} {flags}", "measurer")
    return found(**settings) if isinstance(found, type) else found


def _summary(imported: "Imported") -> str:
    lines = []
    for table in imported.tables:
        lines.append(f"{table.name}: {several(table.rows, 'row')}, {table.shape} ({table.format})")
        renamed = [
            role if role == column else f"{role} = {column}"
            for role, column in table.columns.items()
        ]
        sources = [*table.sources[:12], *["..."] * (len(table.sources) > 12)]
        listed = {
            "columns": renamed,
            "sources": sources,
            "scores": table.scores,
            "ignored": table.ignored,
        }
        lines += [f"  {name}: {', '.join(items)}" for name, items in listed.items() if items]
        for row in table.first_rows if imported.dry_run else ():
            lines.append(
                "  row: "
                + ", ".join(
                    f"{role} {shown(cell, 40)}" for role, cell in row.items() if cell is not None
                )
            )
    verb = "Would import" if imported.dry_run else "Imported"
    lines.append(
        f"{verb} {several(imported.signals, 'signal')}, {several(imported.cases, 'case')} "
        f"and {several(imported.outcomes, 'outcome')}."
    )
    if imported.scores:
        lines.append(
            f"{verb} {several(imported.scores, 'score')}; `trackrecord scorecard --score NAME` shows one."
        )
    if imported.repeated_signals or imported.abstentions:
        lines.append(
            f"Passed over {imported.repeated_signals:,} repeated signals and {imported.abstentions:,} blank answers."
        )
    if imported.rejected:
        lines.append(
            f"Rejected {imported.rejected:,}; `trackrecord rejections` lists them. For example:"
        )
        lines += [f"  {reason}" for reason in imported.reasons]
    return "\n".join([*lines, *(f"Note: {note}" for note in imported.notes)])
