"""Every name that the docs show exists. Those names are the interface that a release promises."""

import inspect
import pkgutil
import re
from functools import cached_property

import typer
from helpers import ROOT, simulated

import trackrecord
from trackrecord import Client
from trackrecord.cli import app
from trackrecord.client.scorer import Scorer
from trackrecord.ledger import live
from trackrecord.server.http.app import create_app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
CODE = "\n".join(re.findall(r"(?s)```.*?```|`[^`]+`", TEXT))
OF_OTHER_PROGRAMS = {
    "--backend-store-uri",
    "--with",
    "--reinstall-package",
    "--extra",
    "--log_samples",
}


def shown(pattern, at_least):
    found = sorted(set(re.findall(pattern, CODE)))
    assert len(found) >= at_least, f"{pattern} finds too little in the docs"
    return found


def takes(function, keyword):
    """Filters and options go by any keyword, and the docs' examples run those."""
    if hasattr(function, "model_fields"):
        return keyword in function.model_fields
    parameters = inspect.signature(function).parameters
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def test_each_import_path_resolves():
    imports = shown(r"from (trackrecord[\w.]*) import ([\w, ]+)", 5)
    paths = [f"{module}.{name.strip()}" for module, names in imports for name in names.split(",")]
    for path in {*paths, *shown(r"\btrackrecord\.[\w.]+\w", 4)} - {"trackrecord.decide"}:  # A span.
        assert pkgutil.resolve_name(path)


def test_each_member_and_keyword_exists(ledger):
    ledger.import_tables(simulated(12))
    owners = {"ledger": ledger, "case": ledger.case("c0"), "reports": type(ledger.reports())}
    owners |= {
        "client": Client,
        "scorer": Scorer,
        "consensus": live.Consensus,
        "loop": ledger.loop("m0"),
    }
    owners |= {"decision": ledger.case("c0").decide(max_error=0.1)}
    owners |= {
        name: getattr(module, name) for module in (trackrecord, live) for name in module.__all__
    }
    missing = []
    for owner, path, call in shown(
        rf"(?<![\w./-])({'|'.join(owners)})((?:\.\w+)*)(\([^()]*)?", 100
    ):
        member = owners[owner]
        for name in path.split(".")[1:3] if not path.endswith((".py", ".png")) else ():
            if not (hasattr(member, name) or member is None or isinstance(member, cached_property)):
                missing.append(owner + path)
            member = getattr(member, name, None)
        keywords = re.findall(r"[(,] *(\w+)=", call) if callable(member) else ()
        missing += [
            f"{owner}{path}({keyword}=)" for keyword in keywords if not takes(member, keyword)
        ]
    assert missing == []


def flags_of(command):
    own = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def test_each_command_and_flag_exists():
    root = typer.main.get_command(app)
    for line in shown(r"(?m)(?:^|`|uv run )trackrecord ([a-z][^`#\n]*)", 30):
        command, words = root, line.split()
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert {word for word in words if word.startswith("--")} <= flags_of(command), line
    assert set(shown(r"(?<![\w-])--[a-z][\w-]+", 40)) - flags_of(root) <= OF_OTHER_PROGRAMS


def test_each_route_exists(ledger):
    paths = create_app(ledger).openapi()["paths"]
    for method, path in shown(r"`(GET|POST) (?:/v1)?(/(?!scorer)[\w/-]+)", 10):
        assert method.lower() in paths[f"/v1{path}"]
