"""What a user can say about how to read a table. Each is a flag of `import` too."""

import codecs
import re
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator

from trackrecord.record import Name, Record
from trackrecord.signals.values.canonical import Answers

Role = Literal[
    "case_id",
    "source",
    "source_version",
    "answer",
    "confidence",
    "probability",
    "probabilities",
    "quantiles",
    "sample",
    "cost",
    "tokens",
    "latency",
    "at",
    "text",
    "domain",
    "subject",
    "schema_id",
    "truth",
    "correct",
    "graded_by",
    "success",
    "resolved_at",
    "plan_route",
]


def _joined(names: object) -> object:
    return ",".join(map(str, names)) if isinstance(names, list | tuple) else names


class ReadOptions(Record):
    columns: dict[Role, Annotated[str, BeforeValidator(_joined)]] = {}
    """The column or path that plays each role, where its name does not say. An empty name means none."""
    source: Name | None = None
    """For a table with no source column. By default, the name of its file."""
    source_pattern: re.Pattern[str] | None = None
    """Finds the source in the file's name: its first group, or the whole match."""
    wide: Literal["answers", "probabilities"] | None = None
    """Every other column is a source, and holds this."""
    sources: tuple[str, ...] = ()
    """With `wide`, only these columns are sources."""
    scores: tuple[Name, ...] = Field((), max_length=100)
    """The columns that hold scores: of the row's answer or, in a table that names no source, of the whole case."""
    answers: Literal[Answers, "exact"] | None = None
    """How plain answers and truths are read. By default, as the policy in force says.
    `exact` reads them as that does, however unlikely the result."""
    repeats: Literal["last", "draws"] | None = None
    """What it means when a source answers a case twice, and no time tells which is later."""
    replaced: Literal["keep", "restore"] | None = None
    """What to do with an answer or outcome that was imported before, and has since been replaced."""
    schema_id: Name | None = None
    """The schema for a table with no `schema_id` column."""
    confidence_scale: PositiveFloat = 1
    decimal: Literal[".", ","] | None = None
    """The decimal mark of answers in a text file, where its other numbers do not show it."""
    date_order: Literal["dmy", "mdy"] | None = None
    timezone: ZoneInfo = ZoneInfo("UTC")
    encoding: str = "utf-8"
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    """Texts that stand for an empty cell in any column."""
    task: Name | None = None
    """Stands before each case's id, to keep it apart. In an evaluation's log it replaces the task's name."""
    harness_filter: str | None = None
    metric: str | None = None
    """Which of a tool's metrics, scorers or kinds of feedback is the grade."""

    @property
    def reading(self) -> Answers | None:
        """How the cells are read, if not as they are written."""
        return None if self.answers in ("exact", "free-text", "quantity") else self.answers

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError("it is not an encoding; try cp1252, utf-16 or shift_jis") from None
