"""Every public call and every command, with one odd argument at a time. None may crash."""

import inspect
import os
import resource
import shutil
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest
import typer
from helpers import edge_types, open_ledger, run, run_here, simulated

from trackrecord import Ledger, Policy, TrackrecordError
from trackrecord.cli import app
from trackrecord.outcomes import Truth

NOT_UTF_8 = os.fsdecode(b"caf\xe9")
ODD = [
    *(
        None,
        NOT_UTF_8,
        "",
        b"\xff",
        -1,
        10**30,
        float("nan"),
        object(),
        [NOT_UTF_8],
        {NOT_UTF_8: 1},
    ),
    *(timedelta.max, datetime.min, datetime.max.replace(tzinfo=UTC)),  # noqa: DTZ901
]
EDGE = {"subject": "api", "edge_type": "runs_on", "object": "staging", "agent": "a", "task": "t"}
USUAL = EDGE | {
    **dict.fromkeys(("id", "case_id", "entity", "run_id"), "c0"),
    **dict.fromkeys(("source", "a", "name"), "m0"),
    **dict.fromkeys(("reviewer", "by", "text", "content", "secret", "search"), "word"),
    **dict.fromkeys(("n", "first", "second", "number", "before", "after", "versions"), 1),
    **dict.fromkeys(("answer", "truth"), "a"),
    "b": "m1",
    "correct": True,
    "max_error": 0.5,
    "kind": "history",
    "out": "out.csv",
    "to": "copy",
    "schema_id": "s/1",
    "schema": {"properties": {"x": {}}},
    "policy": Policy(),
    "run": print,
    "schemas": ("s/1", "answer/1"),
    "keys": ("x", "answer"),
    "compare": "exact",
    "edges": [],
    "measurer": Truth(),
    "observations": [{"case_id": "c0", "truth": "a"}],
    "pointer": None,
    "model": "vectors:images/2",
    "vectors": {"c0": [1, 0]},
    "expires_at": datetime.now(UTC),
}
KEYWORDS = {
    "filters": ("source", "domain", "since", "version", "misspelt"),
    "options": ("source", "misspelt"),
}
HANDLES = {
    "ledger": lambda ledger: ledger,
    "case": lambda ledger: ledger.case("c0"),
    "loop": lambda ledger: ledger.loop("m0"),
    "reports": lambda ledger: ledger.reports(),
    "access": lambda ledger: ledger.as_token(ledger.tokens.create("root", "admin")),
    **{
        area: lambda ledger, area=area: getattr(ledger, area)
        for area in ("calibrations", "embeddings", "graph", "labels", "tokens")
    },
}
ODD_WORDS = NOT_UTF_8, "", "-1", "9" * 30, "nan", "99999w", "0001-01-01T00:00+10:00"
NEVER_RETURN = "demo", "dashboard", "serve", "mcp"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    ledger = open_ledger(place := tmp_path_factory.mktemp("filled"))
    ledger.import_tables(simulated(12, (0.8, 0.7)))
    ledger.graph.define(edge_types())
    ledger.calibrate()
    return place


@pytest.fixture
def store(filled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(filled, tmp_path / "store")


def calls_of(method):
    parameters = inspect.signature(method).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    usual = {p.name: USUAL.get(p.name) for p in named if p.default is p.empty}
    usual |= {"correct": True} if method.__name__ == "grade" else {}
    more = [
        name for p in parameters if p.kind is p.VAR_KEYWORD for name in KEYWORDS.get(p.name, ())
    ]
    for name in dict.fromkeys([*(p.name for p in named), *more]):
        if name != "ray_address":  # It would dial whatever it is given.
            yield from ((name, value, usual | {name: value}) for value in ODD)


@pytest.mark.parametrize("handle", HANDLES)
def test_an_odd_argument_of_a_call_is_refused_by_name(ledger, handle):
    target, crashes = HANDLES[handle](ledger), {}
    for title, function in inspect.getmembers(type(target), inspect.isfunction):
        for name, value, arguments in (
            () if title.startswith("_") else calls_of(getattr(target, title))
        ):
            try:
                getattr(target, title)(**arguments)
            except TrackrecordError:
                pass
            except Exception as error:
                crashes.setdefault(f"{function.__name__}({name})", f"{value!r}: {error!r:.80}")
    assert not crashes, "\n".join(f"{call} {crash}" for call, crash in crashes.items())
    assert ledger.verify().ok


@pytest.mark.parametrize("value", [None, 7, b"x", "a\0b", NOT_UTF_8])
def test_an_odd_place_is_no_store(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TrackrecordError):
        Ledger(value)


def commands(command=None, words=()):
    command = command or typer.main.get_command(app)
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*words, name))
    if not hasattr(command, "commands") and words[0] not in NEVER_RETURN:
        yield words, command.params


def command_lines(parameters):
    usual = {p.name: str(USUAL.get(p.name, "word")) for p in parameters if p.required}
    for odd in (
        p
        for p in parameters
        if not getattr(p, "is_flag", False) and p.name not in ("store", "ray_address")
    ):
        for word in ODD_WORDS:
            given = [(p, (usual | {odd.name: word}).get(p.name)) for p in parameters]
            options = [
                f"{p.opts[0]}={v}"
                for p, v in given
                if v is not None and p.param_type_name == "option"
            ]
            yield (
                odd.name,
                word,
                [
                    *options,
                    "--",
                    *(v for p, v in given if v is not None and p.param_type_name != "option"),
                ],
            )


@pytest.mark.slow
def test_an_odd_word_of_a_command_is_refused_in_a_line(store):
    crashes = {}
    for words, parameters in commands():
        for name, word, rest in command_lines(parameters):
            try:
                run_here(["trackrecord", *words, f"--store={store}", *rest])
            except Exception as error:
                crashes.setdefault(f"{' '.join(words)} {name}", f"{word!r}: {error!r:.80}")
    assert not crashes, "\n".join(f"{call} {crash}" for call, crash in crashes.items())


@pytest.mark.parametrize("command", NEVER_RETURN)
def test_a_port_must_exist(store, command):
    done = run_here(["trackrecord", command, f"--store={store}", "--port=99999"])
    assert (done.returncode, "65535" in done.stderr) == (2, True)


def test_a_full_disk_is_told_in_a_line_and_spares_the_last_export(store, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would cut cached bytecode short.
    run("export", "history", "--out", "out.csv", store=store)
    before = Path("out.csv").read_bytes()
    full = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (300, 300))
    done = run("export", "history", "--out", "out.csv", store=store, ok=False, preexec_fn=full)
    assert done.stderr.startswith("error: cannot write")
    assert Path("out.csv").read_bytes() == before
