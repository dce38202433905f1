"""Answers that are one text, number or boolean, perhaps with a probability for each label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.record import Facts, as_json
from trackrecord.signals.distribution import Distribution, distribution
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN
from trackrecord.signals.values.canonical import Answers, read_as
from trackrecord.signals.values.labels import label
from trackrecord.signals.values.numbers import written_number
from trackrecord.signals.values.resolvers import PlainAnswer, Resolver
from trackrecord.tasks.task import Task

PLAIN_SCHEMA = Schema(PLAIN, {"properties": {"answer": {}}, "required": ["answer"]})


@dataclass(frozen=True)
class Labels(Task):
    """An answer of one value. `reading`, a policy's `answers`, says whether to read it as a number or folded text."""

    schema: Schema = PLAIN_SCHEMA
    reading: Answers | None = None

    is_plain = True

    def read(self, offered: Any, role: str = "answer") -> Facts:
        value = as_json(offered, role)
        if value is None or (isinstance(value, str) and not value.strip()):
            raise Invalid(f"{role} {shown(value)} is blank; to abstain, propose nothing", role)
        if isinstance(value, dict | list):
            remedy = "for several facts, add a schema and open the case with schema=..."
            raise Invalid(f"{role} {shown(value)} is not a text, number or boolean; {remedy}", role)
        return {"answer": read_as(self.reading, value)}

    def read_cell(self, cell: str) -> str:
        return str(read_as(self.reading, cell))

    def leaves_unread(self, cell: str) -> bool:
        return self.reading == "number" and written_number(cell) is None

    @property
    def reads_as_given(self) -> bool:
        return self.reading is None

    def read_probabilities(self, offered: Any) -> Distribution:
        return distribution(offered, self.reading)

    def present(self, facts: Facts) -> Any:
        return facts["answer"]

    def from_text(self, text: str) -> Any:
        return text

    def reply_schema(self, choices: Sequence[str] | None) -> dict[str, Any]:
        return {"type": "string", "enum": list(choices)} if choices else {"type": "string"}

    def resolver(self) -> Resolver:
        return PlainAnswer()

    def name_of(self, truth: Facts) -> str:
        return label(truth["answer"])
