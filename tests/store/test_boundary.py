"""What docs/architecture.md says of the folders, where import-linter cannot check it."""

import ast
import tomllib

from helpers import ROOT

MAPPED = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
RAW_READS = {
    "txn": {"rows", "about", "frame"},
    "view": {"rows", "about", "frame"},
    "catalog": {"rows", "records", "latest"},
    "log": {"rows", "frame", "lookup", "last", "table", "database"},
    "file": {"rows"},
}


def raw_reads(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value).rpartition(".")[2].strip("_()")
            if node.attr in RAW_READS.get(owner, ()):
                yield f"{file.relative_to(ROOT)}:{node.lineno}"


def test_only_the_store_reads_rows_of_the_log():
    files = (file for folder in MAPPED.values() for file in (ROOT / folder).rglob("*.py"))
    reads = {read for file in files for read in raw_reads(file)}
    assert reads
    assert {read for read in reads if not read.startswith("src/trackrecord/store/")} == set()
