"""Tells a table's shape from its columns: a row per signal, case or grade, or a column per source or class."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from trackrecord.errors import Invalid, shown
from trackrecord.io.ambiguity import Ambiguous, flag, map_flag, mappings
from trackrecord.io.columns.class_columns import class_columns
from trackrecord.io.columns.names import ASKED_AS, find, is_unnamed, plain
from trackrecord.io.columns.roles import roles_of
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import SCORES, Sheet

_SAYING = {"answer", "probability", "probabilities", "quantiles"}
"""The roles that make a row a signal."""
_PAIRED = re.compile(
    r"(?:(?P<a>.+?)[ _.:-]+(?P<after>{0})|(?P<before>{0})[ _.:-]+(?P<b>.+))".format(
        "answer|prediction|pred|label|confidence|conf|correct"
    ),
    re.IGNORECASE,
)


@dataclass
class Layout:
    """Which column plays which role. A wide table has its sources or classes as columns."""

    roles: dict[str, str]
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)

    @property
    def shape(self) -> str:
        if ASKED_AS in self.roles:
            return "labels that were asked for"
        if self.sources:
            return f"wide, with columns for {len(self.sources)} sources"
        if self.classes:
            return f"a probability for each of {len(self.classes)} classes"
        if "probability" in self.roles:
            return "the probability of an event"
        if _SAYING & self.roles.keys():
            return "a row per signal"
        return "a row per grade" if "correct" in self.roles else "a row per case"


def layout(sheet: Sheet, options: ReadOptions) -> Layout:
    rows, columns, name = sheet.rows, sheet.columns, sheet.name
    roles = roles_of(sheet, options)
    if sheet.is_of_a_tool:
        return Layout(roles)
    if asked_as := find(columns, plain(ASKED_AS)):
        return _of_labels(columns, roles | {ASKED_AS: asked_as}, name)
    rest = [column for column in columns if column not in roles.values()]
    found = Layout(roles)
    if not _SAYING & roles.keys():
        found.sources = _sources(rest, options, roles)
    if not (
        found.sources
        or {"probability", "probabilities", "quantiles"} & roles.keys()
        or options.columns.get("probabilities") == ""
    ):
        labelled = [c for c in (roles.get("answer"), roles.get("truth"), find(rest, "label")) if c]
        found.classes = class_columns(rows, rest, labelled, "answer" in roles)
    if found.sources or found.classes or _SAYING & roles.keys():
        _settle_signal_roles(found, rest, options, name)
    elif label := find(rest, "label"):
        roles["answer" if "source" in roles or "truth" in roles else "truth"] = label
    if not (_SAYING & roles.keys() or found.classes or found.sources):
        _settle_feedback_roles(roles, rest, options, sheet)
    used = {*roles.values(), *found.classes.values()}
    used |= {column for own in found.sources.values() for column in own.values()}
    found.ignored = [column for column in columns if column not in used]
    return found


def _of_labels(columns: Sequence[str], roles: dict[str, str], name: str) -> Layout:
    """Lay out a file of labels, ignoring its texts and answers: they are for the labeller, and may be altered."""
    if "truth" not in roles:
        raise Invalid(
            f"{name} has no column truth; name the labels with --map truth=COLUMN", "truth"
        )
    grades = ("source", "correct") if {"source", "correct"} <= roles.keys() else ()
    if "correct" in roles and not grades:
        raise Invalid(
            f"{name} has a column correct, and no column source to say whose answer it grades",
            "source",
        )
    read = ASKED_AS, "case_id", "truth", "resolved_at", *grades
    kept = {role: roles[role] for role in read if role in roles}
    return Layout(kept, ignored=[column for column in columns if column not in kept.values()])


def _settle_feedback_roles(
    roles: dict[str, str], rest: list[str], options: ReadOptions, sheet: Sheet
) -> None:
    """Settle the roles of a table with no answers. A grade that names no source is a thumb on the decision."""
    if (
        "success" not in roles
        and options.columns.get("success") != ""
        and (column := find(rest, "success"))
    ):
        roles["success"] = column
    of_a_source = {"source", "confidence"} & roles.keys()
    if "correct" in roles and not (of_a_source or options.source or options.source_pattern):
        roles.setdefault("success", roles.pop("correct"))
    has_scores = SCORES in sheet.rows.columns
    if "correct" in roles or (of_a_source and has_scores):
        return
    if of_a_source:
        has = f"{sheet.name} has a {min(of_a_source)} column but none for the answer or its grade"
        remedy = "name one with --map answer=COLUMN, --map correct=COLUMN or --score COLUMN"
        raise Invalid(f"{has}; {remedy}", "answer")
    moment = roles.pop("at", None)
    if moment and ("success" in roles or has_scores):
        roles.setdefault("resolved_at", moment)


def _settle_signal_roles(found: Layout, rest: list[str], options: ReadOptions, name: str) -> None:
    """Settle the roles of the names that mean one thing beside an answer and another without one."""
    roles = found.roles
    if "truth" not in roles and (label := find(rest, "label")):
        roles["truth"] = label
    if found.sources:  # One grade cannot be of them all.
        roles.pop("correct", None)
    if "answer" not in roles:
        return
    chance = roles.pop("probability", None) or find(rest, "score")
    if "confidence" in roles or options.columns.get("confidence") == "":
        return
    likely = [column for column in rest if "confidence" in plain(column)]
    if chance or len(likely) > 1:
        # A probability or score may be of the positive class, and not of the answer given.
        among = [*likely, *filter(None, [chance])]
        as_a_score = (
            {flag("score", chance): "if it rates the answer"}
            if chance and plain(chance) == "score"
            else {}
        )
        raise Ambiguous(
            f"{name} may have its confidence, the chance that the answer is right, in {shown(among, 300)}",
            "confidence",
            mappings("confidence", among[:5])
            | {map_flag("confidence", ""): "for none"}
            | as_a_score,
        )
    if likely:
        roles["confidence"] = likely[0]


def _sources(
    rest: list[str], options: ReadOptions, roles: dict[str, str]
) -> dict[str, dict[str, str]]:
    if options.wide and "source" not in roles:
        role = "answer" if options.wide == "answers" else "probability"
        columns = [c for c in rest if not is_unnamed(c) and plain(c) != "label"]
        columns = [c for c in rest if c in options.sources] if options.sources else columns
        return {column: {role: column} for column in columns}
    sources: dict[str, dict[str, str]] = {}
    for column in rest:
        if found := _PAIRED.fullmatch(column):
            word = (found["after"] or found["before"]).lower()
            role = {"conf": "confidence", "confidence": "confidence", "correct": "correct"}.get(
                word, "answer"
            )
            own = sources.setdefault(found["a"] or found["b"], {})
            own[role] = column
    for source, own in sources.items():
        if source in rest:
            own.setdefault("answer", source)
    answering = {source: own for source, own in sources.items() if "answer" in own}
    graded = {source: own for source, own in sources.items() if "correct" in own}
    return answering or (
        graded if len(graded) > 1 and not {"source", "correct"} & roles.keys() else {}
    )
