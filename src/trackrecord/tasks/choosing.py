"""Chooses the task for a schema and a policy's settings. A new kind of answer is added here."""

from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN
from trackrecord.signals.values.canonical import Answers
from trackrecord.tasks.fields import Fields, SeparateFields
from trackrecord.tasks.free_text import FreeText
from trackrecord.tasks.labels import Labels
from trackrecord.tasks.task import Task


def task_for(schema: Schema, answers: Answers | None = None, per_field: bool = False) -> Task:
    if schema.id == PLAIN:
        return FreeText(schema) if answers == "free-text" else Labels(schema, answers)
    return SeparateFields(schema) if per_field and len(schema.required) > 1 else Fields(schema)
