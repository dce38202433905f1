"""The examples in the README, the docs and the notebooks, run as a reader would."""

import re
import shlex
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient
from typer.testing import CliRunner

from trackrecord.cli import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def examples(page):
    blocks = re.findall(r"^```(\w+) ?(.*?)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [b for b in blocks if "title=" in b[1] or (b[0] in ("python", "sh") and not b[1])]


def is_long(page):
    return page.stem in ("tutorial", "loop", "plans") or page.parent.name == "guides"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * is_long(page))
        for page in PAGES
        if examples(page)
    ],
)
def test_the_examples_run_and_print_what_they_say(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, note, code in examples(page):
        if note:
            Path(note.split('"')[1]).write_text(code)
        elif language == "python":
            with redirect_stdout(StringIO()) as printed:
                exec(compile(code, page.name, "exec"), names)
            assert printed.getvalue().splitlines() == re.findall(r"# => ?(.*)", code)
        else:
            for line in code.splitlines():
                command, *arguments = shlex.split(line, comments=True)
                done = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert (command, done.exit_code) == ("trackrecord", 0), done.output
    shown = re.findall(r"\]\((?:\.\./)?pictures/([^)]+)\)", page.read_text())
    assert [picture for picture in shown if not Path(picture).exists()] == []


def test_every_link_leads_somewhere():
    links = [
        (page, *link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", page.read_text())
    ]
    assert set(PAGES[1:]) <= {(page.parent / target).resolve() for page, target, _ in links}
    for page, target, anchor in links:
        assert (page.parent / target).exists(), f"{page.name}: {target}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
            ], page.name


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path):
    notebook = nbformat.read(path, as_version=4)
    place = {"metadata": {"path": str(ROOT / "notebooks")}}
    NotebookClient(notebook, timeout=300, resources=place).execute()
    assert [cell for cell in notebook.cells if cell.cell_type == "code"][-1].outputs


def test_every_path_in_the_architecture_exists():
    page = next(page for page in PAGES if page.name == "architecture.md")
    root = page.parents[1]
    paths = set(re.findall(r"`([a-z_]+/[a-z_/.]*)`", page.read_text())) - {"build/"}
    assert len(paths) > 30
    assert [
        p for p in paths if not any((at / p).exists() for at in (root, root / "src/trackrecord"))
    ] == []
