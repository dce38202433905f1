"""What docs/architecture.md says of the folders, where import-linter cannot check it."""

import ast
import tomllib

from helpers import ROOT

MAPPED = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
FILES = {folder: list((ROOT / folder).rglob("*.py")) for folder in MAPPED.values()}
RAW_READS = {
    "txn": {"rows", "about", "frame"},
    "view": {"rows", "about", "frame"},
    "catalog": {"rows", "records", "latest"},
    "log": {"rows", "frame", "lookup", "last", "table", "database"},
    "file": {"rows"},
}


def test_no_folder_holds_more_than_a_quarter_of_the_source():
    lines = {name: sum(f.read_text().count("\n") for f in files) for name, files in FILES.items()}
    assert max(lines.values()) <= sum(lines.values()) / 4, lines


def raw_reads(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value).rpartition(".")[2].strip("_()")
            if node.attr in RAW_READS.get(owner, ()):
                yield f"{file.relative_to(ROOT)}:{node.lineno}"


def test_only_the_store_reads_rows_of_the_log():
    found = {
        name: [read for file in files for read in raw_reads(file)] for name, files in FILES.items()
    }
    assert found.pop("store")
    assert not [read for reads in found.values() for read in reads]
