"""Chooses the task for a schema and a policy's settings. A new kind of answer is added here."""

from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN
from trackrecord.signals.values.canonical import Answers
from trackrecord.signals.values.resolvers import Tolerance
from trackrecord.tasks.fields import Fields, SeparateFields
from trackrecord.tasks.free_text import FreeText
from trackrecord.tasks.labels import Labels
from trackrecord.tasks.quantities import Quantities
from trackrecord.tasks.task import USUAL_COVERAGE, Task


def task_for(
    schema: Schema,
    answers: Answers | None = None,
    per_field: bool = False,
    tolerance: Tolerance | None = None,
    coverage: float = USUAL_COVERAGE,
) -> Task:
    if schema.id != PLAIN:
        kind = SeparateFields if per_field and len(schema.required) > 1 else Fields
        return kind(schema, coverage=coverage)
    if answers == "quantity":
        return Quantities(schema, tolerance=tolerance or Tolerance(), coverage=coverage)
    return FreeText(schema) if answers == "free-text" else Labels(schema, answers)
