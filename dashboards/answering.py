"""The keys and boxes by which a person answers the open case, whatever its kind of answer."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import streamlit as st

from trackrecord.constrainer.explanation import as_text
from trackrecord.dashboards import dossier, visitor, widgets
from trackrecord.dashboards.answer_form import AnswerForm
from trackrecord.dashboards.context import Context
from trackrecord.errors import Conflict, Invalid, shown
from trackrecord.ledger import answering
from trackrecord.ledger.answering import Answered, Sentence
from trackrecord.ledger.dossiers import Dossier
from trackrecord.ledger.reviewing import Reviewed
from trackrecord.record import fingerprint
from trackrecord.signals.signal import bare
from trackrecord.signals.values.amounts import amount_in

_KEYS, _MOST_RECENT = 9, 20


@dataclass
class Desk:
    """What one visitor has done at the queue."""

    recent: list[Answered] = field(default_factory=list)
    skipped: set[tuple[str, str | None]] = field(default_factory=set)
    is_typing: bool = False
    """Whether the cursor is in a box. Keys then need Alt, or they would be typed."""
    new_label: tuple[str, str] | None = None
    """The open case's key, and a label that was typed for it and awaits confirmation."""
    erasures: int = 0

    def key(self, name: str) -> Any:
        return f"Alt+{name}" if self.is_typing else name


def desk() -> Desk:
    own: Desk = st.session_state.setdefault("desk", Desk())
    return own


def forget_erased(context: Context) -> None:
    """Drop from the visitor's desk the answers that an erasure has taken."""
    if (own := desk()).erasures != context.figures.erasures:
        own.recent = [
            one for one in own.recent if answering.still_stored(context.ledger.cases, one)
        ]
        own.erasures = context.figures.erasures


def draw(context: Context, found: Dossier, is_blind: bool) -> None:
    """Draw the inputs. If it `is_blind`, they give away nothing that the sources said of this case."""
    own, task = desk(), found.task
    with st.container():
        _standing(found)
    choices = _choices(context, found, is_blind)
    own.is_typing = not task.is_free_text and (own.is_typing or not choices or task.is_quantity)
    with st.container():
        if task.is_free_text:
            _sentences(context, found)
        else:
            _keys(context, found, choices, is_blind)
            _form(context, found, is_blind)
    with st.container(horizontal=True):
        st.button(
            "Skip", shortcut=own.key("0"), key=f"skip-{found.key}", on_click=_skip, args=(found,)
        )
        undo_button(context)
        if own.new_label and own.new_label[0] == found.key:
            new = partial(_record, context, found, own.new_label[1])
            st.button("Record it as a new label", shortcut="Alt+N", on_click=new)
    if found.is_escalated and not task.is_free_text:
        with st.expander("Add a note"):
            st.text_input("Note", key=f"note-{found.key}")
            st.checkbox(
                "This is also the truth, to grade the sources by", True, key=f"truth-{found.key}"
            )


def undo_button(context: Context) -> None:
    def undo(last: Answered) -> None:
        with widgets.acting():
            if own.recent[-1:] == [last]:  # A double click undoes one answer.
                answering.undo(context.ledger.cases, own.recent.pop())
                dossier.show_next(last.case_id, last.subject)
                widgets.later(f"Undid {last.said} for {last.case_id}.")

    for last in (own := desk()).recent[-1:]:
        st.button(
            "Undo", shortcut=own.key("U"), key=f"undo-{last.numbers}", on_click=undo, args=(last,)
        )


def _standing(found: Dossier) -> None:
    if standing := answering.standing_answer(found.file, found.subject):
        who, facts = standing
        widgets.notes([f"the answer of {who} stands: {as_text(bare(facts, found.file.schema_id))}"])
        is_another = who != visitor.name_if_given()
        if is_another and st.checkbox("Replace the answer that stands", key=_overruling(found)):
            widgets.leave_checkbox()


def _overruling(found: Dossier) -> str:
    return f"replace-{fingerprint(found.key, repr(answering.standing_answer(found.file, found.subject)))}"


def _choices(context: Context, found: Dossier, is_blind: bool) -> list[Any]:
    """Return the answers that get a key. The store's commonest labels keep theirs from case to case."""
    if not found.task.is_plain or found.task.is_free_text:
        return []
    if found.task.is_quantity:
        return (
            []
            if is_blind or not found.decision or found.decision.leading is None
            else [found.decision.leading]
        )
    usual = sorted(context.reports.labels_for(found.file.details.domain)[:_KEYS])
    offered = [] if is_blind else found.offered("answer")
    if all(as_text(own) in usual for own in offered):
        return usual
    return [*offered, *(own for own in usual if own not in map(as_text, offered))][:_KEYS]


def _keys(context: Context, found: Dossier, choices: list[Any], is_blind: bool) -> None:
    def press(answer: Any) -> None:
        desk().is_typing = False
        _record(context, found, answer)

    row, leading = (
        st.container(horizontal=True),
        None if is_blind else found.decision and found.decision.leading,
    )
    for number, answer in enumerate(choices, 1):
        row.button(
            widgets.as_label(as_text(answer)),
            key=f"key-{fingerprint(found.key, repr(answer))}",
            shortcut=desk().key(str(number)),
            type="primary"
            if leading is not None and as_text(answer) == as_text(leading)
            else "secondary",
            on_click=press,
            args=(answer,),
        )


def _form(context: Context, found: Dossier, is_blind: bool) -> None:
    def submit() -> None:
        desk().is_typing = True
        with widgets.acting():
            answer = form.answer(
                None
                if is_blind or task.by_field or task.is_plain or not decision
                else decision.leading_facts
            )
            _record(
                context, found, _known_label(context, found, answer) if task.is_plain else answer
            )

    form, task, decision = AnswerForm(found.task, found.key), found.task, found.decision
    settled = decision.accepted if decision and task.by_field and not is_blind else None
    with st.form(form.key, border=False):
        for fact in task.schema.required:
            held = (
                f"It is settled as {as_text(settled[fact])}"
                if settled and fact in settled
                else None
            )
            form.field(fact, [] if is_blind else found.offered(fact), held)
        st.form_submit_button(
            "Record", on_click=submit, shortcut=None if task.is_plain else "Ctrl+Enter"
        )
    if desk().is_typing and visitor.name_if_given():
        widgets.focus(form.first_box)


def _known_label(context: Context, found: Dossier, typed: Any) -> Any:
    """Return a typed label as the store spells it, or raise `Invalid` if it may be a slip."""
    usual = context.reports.labels_for(found.file.details.domain)
    known = [*usual, *map(as_text, found.offered("answer"))]
    if not isinstance(typed, str) or typed in known or amount_in(typed) is not None or not usual:
        return typed
    if alike := [own for own in known if own.casefold() == typed.casefold()]:
        return alike[0]
    desk().new_label = found.key, typed
    nearest = "".join(
        f" Did you mean {shown(own)}?" for own in difflib.get_close_matches(typed, known, 1)
    )
    raise Invalid(
        f"Nothing was recorded, as {shown(typed)} is not one of the usual labels.{nearest} "
        "If it is right, record it as a new label"
    )


def _sentences(context: Context, found: Dossier) -> None:
    def mark(sentence: Sentence, is_right: bool) -> None:
        cases = context.ledger.cases
        with widgets.acting():
            if sentence in answering.sentences(cases.file(found.file.id), found.subject):
                _store(context, found, sentence.text, partial(answering.grade, is_right=is_right))
            elif not _was_just_answered(found):
                raise Conflict("Someone else marked that sentence first, so yours was not recorded")

    marked = answering.sentences(found.file, found.subject)
    upcoming = next((own for own in marked if own.is_right is None), None)
    for sentence in marked:
        text, buttons = st.columns([3, 1], vertical_alignment="center")
        with text:
            widgets.quotation(sentence.text)
        row = buttons.container(horizontal=True)
        for label, key, is_right in (("Right", "Y", True), ("Wrong", "N", False)):
            row.button(
                label,
                key=f"mark-{fingerprint(found.key, sentence.text, label, str(sentence.is_right))}",
                shortcut=key if sentence == upcoming else None,
                type="primary" if sentence.is_right is is_right else "secondary",
                on_click=mark,
                args=(sentence, is_right),
            )


def _record(context: Context, found: Dossier, answer: Any) -> None:
    overruling = bool(st.session_state.get(_overruling(found)))
    with widgets.acting():
        _store(context, found, answer, partial(answering.answer, overruling=overruling))


def _store(context: Context, found: Dossier, answer: Any, write: Callable[..., Answered]) -> None:
    own, state, cases = desk(), st.session_state, context.ledger.cases
    if not dossier.is_open(found):  # Its keys work until the browser has drawn the next case.
        if _was_just_answered(found):
            return
        raise Conflict(f"Nothing was recorded for {found.title}, which is no longer open")
    as_truth = None if state.get(f"truth-{found.key}", True) else False
    given = Reviewed(
        visitor.name(), answer, found.subject, state.get(f"note-{found.key}") or None, as_truth
    )
    answered = write(cases, found.file.id, given)
    if answered.numbers:
        own.recent = [*own.recent, answered][-_MOST_RECENT:]
    widgets.later(f"Recorded {answered.said} for {found.title}.")
    if answering.is_answered(cases.writer.view(), found.file.id, found.subject):
        dossier.close_case()


def _was_just_answered(found: Dossier) -> bool:
    """Whether this visitor's last answer was to this case, as when a key is pressed twice."""
    return any(
        (last.case_id, last.subject) == (found.file.id, found.subject)
        for last in desk().recent[-1:]
    )


def _skip(found: Dossier) -> None:
    if dossier.is_open(found):
        desk().skipped.add((found.file.id, found.subject))
        dossier.close_case()
