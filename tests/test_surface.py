"""The public interface, as lines that must stay true. docs/contributing.md has the promise."""

import asyncio
import dataclasses
import inspect
import os
import typing
from functools import cached_property
from importlib import import_module
from pathlib import Path

import typer
from helpers import simulated
from pydantic import BaseModel

from trackrecord.analysis.calibrations import Calibrations
from trackrecord.interfaces.cli import app
from trackrecord.interfaces.http.app import create_app
from trackrecord.interfaces.mcp.server import create_server
from trackrecord.ledger.asking import selection
from trackrecord.ledger.graph.graph import Graph
from trackrecord.ledger.labels import Labels
from trackrecord.ledger.precedents import Precedents
from trackrecord.ledger.tokens import Tokens
from trackrecord.memory.embeddings import Embeddings
from trackrecord.tables.options import ReadOptions

RECORD = Path(__file__).with_name("surface.txt")
PACKAGES = "", ".charts", ".ledger.live", ".memory", ".outcomes", ".signals", ".types"
HANDLES = "Access", "Case", "Contrast", "Reports", "Scorer"
"""Only a ledger makes these."""
# Reached through attributes, callbacks and keywords, which annotations do not show.
REACHED = Calibrations, Embeddings, Graph, Labels, Precedents, ReadOptions, Tokens, selection
INTERNAL = {
    *(
        "Calibration.schemas",
        "Support.votes",
        "Calibrations.fit",
        "Situation.comparison",
        "Subscription.offer",
    ),
    *("Signal.attachments", "Signal.content_id", "Extent.holds", "Edge.but", "Edge.made"),
    *("EmbeddingModel.checked", "EmbeddingModel.key", "EmbeddingModel.is_brought", "Grant.allows"),
    *("Lessons.updated", "Lessons.tally", "Lessons.cluster_of", "Lessons.clustered_at"),
    *(
        "Waves.explores",
        "Waves.replay",
        "Waves.split",
        "Tally.is_weak",
        "Policy.quorum",
        "Tokens.identify",
    ),
    "Policy.but",
    *("Policy.classes", "Policy.for_schema", "Policy.goes_by_field", "Policy.is_priced"),
    *("Policy.least_probability", "Signal.extras", "Agreement.is_conflict"),
    "Outcome.describe",
    *(
        "Reports.basis",
        "Reports.mismatch",
        "Reports.versions",
        "Reports.common_answers",
        "Loop.preview",
        "AgreementReport.lacking",
        "Tally.is_stated",
    ),
    *(
        "Access.proposal",
        "Access.submit",
        "Access.rules_update",
        "Access.store_scored",
        "Access.similar",
    ),
}


def parameters(name, function):
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"{name}()"
    for place, p in enumerate(listed):
        by_place = f" at {place}" * (p.kind <= p.VAR_POSITIONAL)
        yield f"{name}({p.name}{by_place}) {needed(p.default is p.empty and not is_variadic(p))}"


def is_variadic(parameter):
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def needed(required):
    return "required" if required else "optional"


def ours(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("trackrecord"):
        yield annotation
    for part in typing.get_args(annotation):
        yield from ours(part)


def members(cls, reached):
    fields = {}
    if issubclass(cls, BaseModel):
        fields = {name: field.annotation for name, field in cls.model_fields.items()}
    elif dataclasses.is_dataclass(cls):
        fields = {field.name: field.type for field in dataclasses.fields(cls)}
    for name in {*fields, *vars(cls)}:
        title, member = f"{cls.__name__}.{name}", vars(cls).get(name)
        if name.startswith(("_", "model_")) or title in INTERNAL:
            continue
        if name in fields:
            yield title
            reached += ours(fields[name])
            continue
        if isinstance(member, property | cached_property):
            function = member.fget if isinstance(member, property) else member.func
            yield title
        else:
            yield from parameters(title, function := getattr(cls, name))
        reached += ours(function.__annotations__.get("return"))


def python():
    reached, seen = list(REACHED), set()
    for package in map(import_module, (f"trackrecord{name}" for name in PACKAGES)):
        for name in package.__all__:
            yield f"{package.__name__}.{name}"
            reached.append(item := getattr(package, name))
            if inspect.isclass(item) and name not in HANDLES and "__init__" in vars(item):
                yield from parameters(name, item.__init__)
    for item in reached:
        if item not in seen and not seen.add(item):
            is_class = inspect.isclass(item)
            yield from members(item, reached) if is_class else parameters(item.__name__, item)


def commands(command, words):
    yield words
    for place, p in enumerate(command.params):
        is_flag = p.param_type_name == "option"
        for name in [*p.opts, *p.secondary_opts] if is_flag else [f"<{p.name} at {place}>"]:
            yield f"{words} {name} {needed(p.required)}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{words} {name}")


def properties(title, schema):
    for name in schema.get("properties", ()):
        yield f"{title}.{name} {needed(name in schema.get('required', ()))}"


def servers(ledger):
    description = create_app(ledger).openapi()
    for path, methods in description["paths"].items():
        for method, route in methods.items():
            yield (title := f"{method.upper()} {path}")
            for p in route.get("parameters", ()):
                yield f"{title} {p['name']} {needed(p['required'])}"
    for name, schema in description["components"]["schemas"].items():
        yield from properties(f"body {name}", schema)
    for tool in asyncio.run(create_server(None).list_tools()):
        yield f"tool {tool.name}"
        yield from properties(f"tool {tool.name}", tool.input_schema)
        yield from (f"tool {tool.name} gives {name}" for name in tool.output_schema["properties"])


def columns(ledger):
    ledger.import_tables(simulated(5), simulated(1, first=5).drop("truth"))
    frames = {
        "scorecard": ledger.scorecard(),
        "history": ledger.history(),
        "decide": ledger.decide(),
        "backtest": ledger.backtest().methods,
        "rejections": ledger.rejections(),
    }
    return (f"column {name}.{column}" for name, frame in frames.items() for column in frame.columns)


def test_the_public_interface_is_as_recorded(ledger):
    flags = commands(typer.main.get_command(app), "trackrecord")
    found = {*python(), *flags, *servers(ledger), *columns(ledger)}
    promised = set(RECORD.read_text().splitlines())
    if os.environ.get("UPDATE_SURFACE"):
        promised |= found
        RECORD.write_text("".join(f"{line}\n" for line in sorted(promised)))
    relaxed = {line.removesuffix("optional") + "required" for line in found}
    assert not promised - found - relaxed, "this breaks programs written against a release"
    assert not found - promised, "record what is new with UPDATE_SURFACE=1"
