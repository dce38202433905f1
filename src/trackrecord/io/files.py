"""Opens a file: by the rules of the tool that wrote it, or else as a table."""

import csv
from dataclasses import replace
from pathlib import Path

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.formats.file import File
from trackrecord.io.formats.packing import content_of
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import Sheet
from trackrecord.io.tools import (
    exports,
    harness,
    hubverse,
    inspect_logs,
    label_studio,
    mechanical_turk,
    mt_bench,
    openai_batch,
    promptfoo,
    ragas,
    traces,
)
from trackrecord.io.tools.tool import MISSHAPEN, Tool

_TOOLS: tuple[Tool, ...] = (
    inspect_logs,
    harness,
    traces,
    promptfoo,
    openai_batch,
    label_studio,
    mt_bench,
    mechanical_turk,
    exports,
    hubverse,
    ragas,
)
"""Those that look at a file's table come last, so that the others' files are never laid out as one."""


def open_file(path: Path, options: ReadOptions) -> Sheet:
    if not path.is_file():
        raise Invalid(
            f"{path} is {'a folder; name its files' if path.is_dir() else 'not a file'}", "file"
        )
    file = File(content_of(path), options)
    try:
        tool = next((tool for tool in _TOOLS if tool.wrote(file)), None)
        sheet = _read_as(tool, file) if tool else file.table
    except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        if any(sign in cause for sign in ("malformed", "escaped", "could not parse")):
            cause = 'a quote mark is unpaired; write a cell that holds one as "5"" disk"'
        raise Invalid(f"cannot read {path}: {cause}", "file") from None
    return replace(sheet, faults=(*file.values.faults, *sheet.faults))


def _read_as(tool: Tool, file: File) -> Sheet:
    try:
        return replace(tool.read(file), is_of_a_tool=True)
    except Invalid:
        raise
    except MISSHAPEN as error:
        raise Invalid(
            f"cannot read {file.content.path} as {tool.NAME}: {error!r}", "file"
        ) from None
