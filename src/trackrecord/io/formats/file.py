"""A file whose content is read on demand, as JSON values or as a table."""

import io
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from trackrecord.errors import Invalid
from trackrecord.io.formats import json_files
from trackrecord.io.formats.delimited import read_delimited
from trackrecord.io.formats.packing import Content, check_unpacked
from trackrecord.io.formats.workbooks import read_workbook
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import Sheet, check_size, most_cells, of_frame


class File:
    def __init__(self, content: Content, options: ReadOptions) -> None:
        self.content, self.name, self.options = content, content.name, options

    @cached_property
    def values(self) -> json_files.Values:
        """Its JSON values, or none if it is of another format."""
        if self.content.suffix not in json_files.SUFFIXES:
            return json_files.Values([])
        return json_files.values_of(self.content, self.options)

    @property
    def first(self) -> dict[str, Any]:
        """Its first JSON object, by which a tool knows its files, or an empty one."""
        first = next(iter(self.values.items), None)
        return first if isinstance(first, dict) else {}

    @cached_property
    def table(self) -> Sheet:
        match self.content.suffix:
            case ".parquet" | ".pq":
                return _read_parquet(self.content)
            case ".xlsx" | ".xlsm" | ".xls" | ".ods":
                return read_workbook(self.content, self.options)
            case suffix if suffix in json_files.SUFFIXES:
                return json_files.read_table(self.values, self.content, self.options)
        return read_delimited(self.content, self.options)


def _read_parquet(content: Content) -> Sheet:
    try:
        stated = pq.read_metadata(io.BytesIO(content.data))
    except (OSError, ValueError) as error:
        raise Invalid(f"cannot read {content.path}: {error}", "file") from None
    check_size(content.name, stated.num_rows, stated.num_columns, most_cells(content.size))
    groups = map(stated.row_group, range(stated.num_row_groups))
    check_unpacked(sum(group.total_byte_size for group in groups), content.path)
    return of_frame(pl.read_parquet(io.BytesIO(content.data)), content.name, "Parquet")
