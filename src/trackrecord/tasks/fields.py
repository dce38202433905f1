"""Answers that have named fields, as a JSON Schema describes them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.outside import outside_the_lock
from trackrecord.record import Facts, as_json, to_json
from trackrecord.signals.schemas.json_schema import without_required
from trackrecord.tasks.task import Task


@dataclass(frozen=True)
class Fields(Task):
    """An answer of named fields, which are accepted together or not at all."""

    def read(self, offered: Any, role: str = "answer") -> Facts:
        offered = as_json(offered, role)
        question = "read", self.schema.id, to_json(offered), role, self.by_field
        return dict(outside_the_lock(question, lambda: self._valid(offered, role)))

    def present(self, facts: Facts) -> Any:
        return facts

    def from_text(self, text: str) -> Any:
        return json.loads(text)

    def reply_schema(self, choices: Sequence[str] | None) -> dict[str, Any]:
        return dict(self.schema.document)

    def breach(self, merged: Facts) -> str | None:
        problem = self.schema.violation(without_required(self.schema.document), merged)
        return problem and problem[1]

    def _valid(self, offered: Any, role: str) -> Facts:
        if not isinstance(offered, dict):
            wanted = ", ".join(self.schema.required)
            raise Invalid(
                f"{role} {shown(offered)}: {self.schema.id} takes a mapping of {wanted}", role
            )
        facts: Facts = as_json(
            {name: self.schema.canonical(name, value) for name, value in offered.items()}, role
        )
        if problem := self.schema.violation(self._document(facts, role), facts):
            raise Invalid(f"{self.schema.id}: {problem[1]}", problem[0] or role)
        return facts

    def _document(self, facts: Facts, role: str) -> dict[str, Any]:
        """Return the JSON Schema that these facts must satisfy."""
        return self.schema.document


@dataclass(frozen=True)
class SeparateFields(Fields):
    """An answer whose fields are each accepted alone, so an answer, a review or a truth may give only some."""

    by_field = True

    def reviewed(self, answer: Any, earlier: Facts | None) -> Facts:
        return (earlier or {}) | self.read(answer, "review")

    def _document(self, facts: Facts, role: str) -> dict[str, Any]:
        if role != "answer" and (not facts or facts.keys() - self.schema.facts.keys()):
            known = shown(sorted(self.schema.facts))
            raise Invalid(
                f"{role} {shown(facts)} must give one or more of {known}, and no other field", role
            )
        return without_required(self.schema.document)
