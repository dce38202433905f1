"""The boxes for a typed answer, one for each field. Their keys name the case, so what is typed stays with it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import streamlit as st

from trackrecord.constrainer.explanation import as_text
from trackrecord.dashboards import widgets
from trackrecord.errors import Invalid
from trackrecord.record import fingerprint
from trackrecord.tasks.task import Task


class AnswerForm:
    def __init__(self, task: Task, case_key: str) -> None:
        self.key, self._task = f"form-{case_key}", task
        self._offered: dict[str, list[Any]] = {}

    @property
    def first_box(self) -> str:
        return self._key(next(iter(self._offered)), "typed")

    def field(self, fact: str, offered: Sequence[Any], note: str | None = None) -> None:
        """Draw a box for a field. One of several also gets a choice among the `offered` values, each in full."""
        self._offered[fact] = list(offered)
        if self._task.is_plain:
            label = "The true value" if self._task.is_quantity else "Or type an answer"
            st.text_input(label, key=self._key(fact, "typed"), width=420)
            return
        with st.container(border=True):
            widgets.lines([f"{fact}. {note}" if note else fact])
            if offered:
                st.radio(
                    "The sources say",
                    range(len(offered)),
                    None if self._task.by_field else 0,
                    format_func=lambda place: widgets.as_label(as_text(offered[place]), None),
                    key=self._key(fact, "chosen"),
                )
            st.text_input(
                "Or another answer" if offered else "Answer", key=self._key(fact, "typed")
            )

    def answer(self, beside: dict[str, Any] | None = None) -> Any:
        """Return the submitted answer, taking the fields that it leaves open from `beside`."""
        facts = dict(beside or {})
        for fact, offered in self._offered.items():
            if typed := st.session_state[self._key(fact, "typed")].strip():
                facts[fact] = self._read(fact, typed, offered)
            elif (chosen := st.session_state.get(self._key(fact, "chosen"))) is not None:
                facts[fact] = offered[chosen]
        if not facts:
            raise Invalid("Give an answer")
        return self._task.present(facts)

    def _read(self, fact: str, typed: str, offered: Sequence[Any]) -> Any:
        """Parse what was typed: as JSON where the field is not text, so that among numbers 9 is the number."""
        if self._task.is_quantity and self._task.is_plain:
            return self._task.from_text(typed)
        kind = self._task.schema.facts[fact].type
        is_text = (
            "string" in str(kind)
            if kind
            else not offered or any(isinstance(own, str) for own in offered)
        )
        with suppress(ValueError):
            if not is_text or (kind and typed == "null"):
                return json.loads(typed)
        return typed

    def _key(self, fact: str, part: str) -> str:
        values = repr(self._offered[fact]) if part == "chosen" else ""
        return f"{part}-{fingerprint(self.key, fact, values)}"
