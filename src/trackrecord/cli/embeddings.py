"""`trackrecord embeddings`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import emit, say, show, tell
from trackrecord.errors import several

app = typer.Typer(help="Keep vectors up to date, and migrate to another embedding model.")
Threshold = Annotated[float, typer.Option(help="The agreement that the gate asks for.")]


@app.command()
def status(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Each model's role and backfill."""
    with o.opened(store) as ledger:
        models = ledger.embeddings.status()
    show(
        models,
        as_json,
        ["role", "model", "dimensions", "embedded", "cases"],
        "No model is chosen yet; run `embeddings update`.",
    )


@app.command()
def update(
    store: o.Store = o.DEFAULT_STORE, ray_address: o.Ray = None, as_json: o.Json = False
) -> None:
    """Embed the cases that lack a vector. It resumes where it was stopped."""
    with o.opened(store) as ledger:
        count = ledger.embeddings.update(ray_address=ray_address)
    tell({"embedded": count}, as_json, f"Made {several(count, 'vector')}.")


@app.command()
def start(
    model: Annotated[
        str,
        typer.Argument(
            help="An ONNX model's hub name or folder, sentence-transformers:NAME, or openai:MODEL@URL."
        ),
    ],
    store: o.Store = o.DEFAULT_STORE,
    document_prefix: str = "",
    query_prefix: str = "",
    max_tokens: int = 256,
    revision: str = "",
    ray_address: o.Ray = None,
    as_json: o.Json = False,
) -> None:
    """Begin dual writes, and backfill until both models' vectors are complete."""
    settings: dict[str, Any] = {
        "document_prefix": document_prefix,
        "query_prefix": query_prefix,
        "max_tokens": max_tokens,
        "revision": revision,
    }
    with o.opened(store) as ledger:
        ledger.embeddings.start(model, ray_address=ray_address, **settings)
    status(store, as_json)


@app.command()
def report(
    store: o.Store = o.DEFAULT_STORE,
    threshold: Threshold = 0.95,
    out: Annotated[Path | None, typer.Option(help="Save it as an HTML page too.")] = None,
    as_json: o.Json = False,
) -> None:
    """Compare the candidate with the active model."""
    import polars as pl

    with o.opened(store) as ledger:
        found = ledger.embeddings.report(threshold=threshold, out=out)
    if as_json:
        emit(found)
        return
    say(f"{found.current} against {found.candidate}, on {several(found.cases, 'case')}")
    say(
        f"Agreement {found.agreement:.3f} {'passes' if found.passed else 'fails'} the gate of {threshold:g}. "
        f"Neighbour overlap is {found.neighbour_overlap:.3f}."
    )
    say(found.finding)
    for rows in filter(None, (found.usefulness, found.domains, found.moved)):
        say()
        show(pl.DataFrame(map(dict, rows), infer_schema_length=None), False)
    if flips := found.precedents:
        say(
            f"\nIt mends {several(len(flips.mended), 'precedent')} and spoils {len(flips.spoilt):,}; "
            "--json and --out list them."
        )
    say(found.verdict)


@app.command()
def switch(
    store: o.Store = o.DEFAULT_STORE,
    threshold: Threshold = 0.95,
    override: Annotated[
        str | None,
        typer.Option(metavar="REASON", help="Switch below the gate. The reason is recorded."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Move all readers to the candidate, in one commit."""
    with o.opened(store) as ledger:
        ledger.embeddings.switch(threshold=threshold, override=override)
    status(store, as_json)


@app.command()
def rollback(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Move readers back after a switch, or drop the candidate before one."""
    with o.opened(store) as ledger:
        ledger.embeddings.rollback()
    status(store, as_json)


@app.command()
def prune(
    store: o.Store = o.DEFAULT_STORE,
    after: Annotated[
        timedelta | None, o.duration("The waiting period since the last change; 7d unless given.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Drop the vectors of models no longer in use."""
    with o.opened(store) as ledger:
        dropped = (
            ledger.embeddings.prune() if after is None else ledger.embeddings.prune(after=after)
        )
    tell(
        {"dropped": dropped}, as_json, f"Dropped the vectors of {', '.join(dropped) or 'no model'}."
    )
