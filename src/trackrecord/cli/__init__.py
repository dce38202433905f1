"""The `trackrecord` command. Heavy libraries are imported inside commands, so help is instant."""

import atexit
import gc
import logging
import os
import shlex
import sys
from importlib.metadata import version as installed
from typing import Annotated

import typer

from trackrecord.cli import (
    analysis,
    definitions,
    demo,
    embeddings,
    feedback,
    files,
    graph,
    labels,
    loop,
    precedents,
    records,
    scorecards,
    servers,
    upkeep,
)
from trackrecord.cli.output import say
from trackrecord.errors import Invalid, TrackrecordError, is_unicode
from trackrecord.io.ambiguity import Ambiguous

app = typer.Typer(
    help="Learn what each model's confidence is worth, and combine your models by it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (demo, servers, files, loop, feedback, scorecards, analysis, labels, records, upkeep):
    app.add_typer(module.app)
for name, group in {
    "labels": labels.queue,
    "precedents": precedents.app,
    "calibrations": loop.calibrations,
    "policy": definitions.policy,
    "schema": definitions.schema,
    "embeddings": embeddings.app,
    "graph": graph.app,
    "tokens": servers.tokens,
}.items():
    app.add_typer(group, name=name, no_args_is_help=True, rich_help_panel="Areas")


def _print_version(wanted: bool) -> None:
    if wanted:
        say(installed("trackrecord"))
        raise typer.Exit


@app.callback()
def _options(
    store: Annotated[str | None, typer.Option(help="The store, as for each command.")] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the release."
        ),
    ] = False,
) -> None:
    if store:
        os.environ["TRACKRECORD_STORE"] = store


def main() -> None:
    # Looking for cycles as often as Python does costs a quarter of the imports and of `decide`.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("note: %(message)s"))
    logging.getLogger("trackrecord").addHandler(handler)
    logging.getLogger("trackrecord").propagate = False
    try:
        if garbled := next((word for word in sys.argv[1:] if not is_unicode(word)), None):
            raise Invalid(f"the argument {os.fsencode(garbled)!r} is not UTF-8")
        app(prog_name="trackrecord")
    except (TrackrecordError, OSError) as error:
        say(f"error: {error}", err=True)
        for flags in error.choices if isinstance(error, Ambiguous) else ():
            say(f"  {shlex.join(['trackrecord', *sys.argv[1:]])} {flags}", err=True)
        sys.exit(1)
