"""The inputs for a person's answer. Their keys name the record, so what is typed stays with it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import streamlit as st

from trackrecord.dashboards import visitor
from trackrecord.errors import Invalid
from trackrecord.record import fingerprint, to_json
from trackrecord.tasks.task import Task


class AnswerForm:
    def __init__(self, task: Task, *record: str | None) -> None:
        self.key, self._task = fingerprint(*record), task
        self._offered: dict[str, list[Any]] = {}

    def field(self, fact: str, offered: Sequence[Any] = (), is_optional: bool = False) -> None:
        """Draw a choice among the `offered` values, if there are any, and a box for another answer."""
        self._offered[fact] = list(offered)
        if not self._task.is_plain:
            st.text(fact)
        columns = st.columns(2) if offered else [st]
        if offered:
            options, first = list(dict.fromkeys(map(to_json, offered))), None if is_optional else 0
            columns[0].selectbox(
                "Answer", options, first, placeholder="Leave open", key=self._key(fact, "chosen")
            )
        columns[-1].text_input(
            "Or another answer" if offered else "Answer", key=self._key(fact, "typed")
        )

    def answer(self, beside: dict[str, Any] | None = None) -> Any:
        """Return the submitted answer, taking the facts that it leaves open from `beside`."""
        facts = dict(beside or {})
        for fact, offered in self._offered.items():
            if typed := st.session_state[self._key(fact, "typed")].strip():
                facts[fact] = self._read(fact, typed, offered)
            elif chosen := st.session_state.get(self._key(fact, "chosen")):
                facts[fact] = json.loads(chosen)
        if not facts:
            raise Invalid("Give an answer")
        return self._task.present(facts)

    def _read(self, fact: str, typed: str, offered: Sequence[Any]) -> Any:
        """Parse what was typed: as JSON where the fact is not text, so that among numbers 9 is the number."""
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
        return f"{part}-{fingerprint(self.key, fact)}"


def name_input(key: str) -> None:
    """Draw the box for the visitor's name, unless they logged in and so go by their token's name."""
    if visitor.identity():
        return
    st.session_state.setdefault(f"name-{key}", st.session_state.get("person", ""))
    st.text_input("Your name", key=f"name-{key}")


def given_name(key: str) -> str:
    if who := visitor.identity():
        return who.name
    if not (name := str(st.session_state[f"name-{key}"]).strip()):
        raise Invalid("Give your name: it is recorded with your answer")
    st.session_state["person"] = name
    return name
