"""A table as it was read, before any column has a role."""

from dataclasses import dataclass
from typing import Any

import polars as pl

LINE = "__line__"
"""The number that a spreadsheet or editor shows for the row."""
SPILL = "__spill__"
"""What a row has beyond the header's last cell."""


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: pl.DataFrame
    description: str

    @property
    def columns(self) -> list[str]:
        return [column for column in self.rows.columns if column not in (LINE, SPILL)]


def of_frame(frame: Any, name: str, description: str = "a frame") -> Sheet:
    rows = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(frame)
    return Sheet(name, rows.with_row_index(LINE, 1), description)
