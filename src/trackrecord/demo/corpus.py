"""The demo's texts, read from the standard library's source without importing any of it."""

import ast
import random
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

AREAS = {
    "networking": "socket socketserver ssl selectors ipaddress ftplib http urllib wsgiref xmlrpc",
    "mail": "email mailbox imaplib poplib smtplib mimetypes quopri",
    "files": "pathlib shutil tempfile glob fnmatch filecmp fileinput _pyio tarfile zipfile gzip bz2 lzma os",
    "concurrency": "asyncio concurrent multiprocessing threading queue sched subprocess",
    "arithmetic": "_pydecimal fractions statistics random numbers calendar datetime _pydatetime",
    "text": "string textwrap difflib re csv json html xml configparser codecs shlex gettext",
    "debugging": "unittest doctest pdb bdb trace traceback inspect dis logging warnings pstats timeit",
}
_PER_AREA, _SHORTEST, _LONGEST = 620, 25, 500


class Document(NamedTuple):
    id: str
    text: str
    kind: str
    area: str


def documents() -> list[Document]:
    """Distinct docstrings, in an order that is random but the same on every run."""
    root, chance = Path(sysconfig.get_path("stdlib")), random.Random(0)
    chosen: list[Document] = []
    seen: set[str] = set()
    for area, modules in AREAS.items():
        found = []
        for path in (path for module in modules.split() for path in _files(root, module)):
            for document in _docstrings(path, root, area):
                if not {document.text, document.id} & seen:
                    seen |= {document.text, document.id}
                    found.append(document)
        chosen += chance.sample(found, min(_PER_AREA, len(found)))
    chance.shuffle(chosen)
    return chosen


def _files(root: Path, module: str) -> list[Path]:
    paths = sorted([*root.glob(f"{module}.py"), *(root / module).rglob("*.py")])
    return [path for path in paths if "test" not in path.relative_to(root).parts]


def _docstrings(path: Path, root: Path, area: str) -> Iterator[Document]:
    module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    for node in ast.parse(path.read_bytes()).body:
        members = [(node, "", "class" if isinstance(node, ast.ClassDef) else "function")]
        if isinstance(node, ast.ClassDef):
            members += [(member, f"{node.name}.", "method") for member in node.body]
        for member, owner, kind in members:
            if isinstance(member, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                text = " ".join((ast.get_docstring(member) or "").split())[:_LONGEST]
                if len(text) >= _SHORTEST:
                    size = "short" if len(text) < 100 else "long"
                    yield Document(f"{module}.{owner}{member.name}", text, f"{size} {kind}", area)
