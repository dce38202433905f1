"""Recognises columns by their usual names."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.tables import cells
from trackrecord.tables.class_columns import class_columns
from trackrecord.tables.options import ReadOptions

ASKED_AS = "asked_as"
"""The column that marks a file of labels."""
_SAYING = {"answer", "probability", "probabilities"}
"""The roles that make a row a signal."""
_USUAL = {
    "case_id": "case_id, case, item_id, question_id, example_id, sample_id, doc_id, task_id, "
    "input_id, qid, id, uid, item, task, index",
    "source": "source, model, model_name, model_id, source_name, worker, worker_id, annotator, "
    "rater, forecaster, classifier, system, agent, llm",
    "source_version": "source_version, model_version",
    "answer": "answer, prediction, predicted, pred, predicted_label, pred_label, predicted_answer, "
    "extracted_answer, model_answer, y_pred, response, output",
    "confidence": "confidence, conf, confidence_score, certainty",
    "probability": "probability, prob, proba, p, y_prob, y_score",
    "probabilities": "probabilities, probs, class_probabilities, distribution",
    "sample": "epoch, sample, draw, repeat, sample_index, sample_idx, sample_number",
    "at": "at, timestamp, time, datetime, date, created_at, predicted_at, answered_at",
    "text": "text, question, input, prompt, query, sentence",
    "domain": "domain, category, topic",
    "subject": "subject_id",
    "schema_id": "schema_id",
    "truth": "truth, ground_truth, true_label, correct_answer, gold, gold_label, gold_answer, "
    "true_answer, expected, expected_answer, target, actual, y_true, observed, obs, y",
    "correct": "correct, is_correct",
    "graded_by": "graded_by, grader",
    "success": "thumbs, thumb, thumbs_up",
    "resolved_at": "resolved_at, resolved, resolution_date, outcome_at",
}
_PAIRED = re.compile(
    r"(?:(?P<a>.+?)[ _.:-]+(?P<after>{0})|(?P<before>{0})[ _.:-]+(?P<b>.+))".format(
        "answer|prediction|pred|label|confidence|conf|correct"
    ),
    re.IGNORECASE,
)
_MOST_DRAWS = 1000


def plain(name: str) -> str:
    """A name without its case, spacing and punctuation: `Case ID` and `caseId` read alike."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


_NAMES = {role: [plain(name) for name in names.split(",")] for role, names in _USUAL.items()}
_KNOWN = {name for names in _NAMES.values() for name in names} | {"label", "score"}


def is_known(name: str, options: ReadOptions) -> bool:
    return plain(name) in _KNOWN or plain(name) in map(
        plain, filter(None, options.columns.values())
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


def layout(rows: pl.DataFrame, columns: Sequence[str], options: ReadOptions, name: str) -> Layout:
    roles = roles_of(columns, options, name)
    for role, fits in (("sample", _holds_draws), ("probabilities", _holds_objects)):
        if role in roles and role not in options.columns and not fits(rows, roles):
            del roles[role]
    if asked_as := _find(columns, plain(ASKED_AS)):
        return _of_labels(columns, roles | {ASKED_AS: asked_as}, name)
    rest = [column for column in columns if column not in roles.values()]
    found = Layout(roles)
    if not _SAYING & roles.keys():
        found.sources = _sources(rest, options, roles)
    if not (
        found.sources
        or {"probability", "probabilities"} & roles.keys()
        or options.columns.get("probabilities") == ""
    ):
        labelled = [c for c in (roles.get("answer"), roles.get("truth"), _find(rest, "label")) if c]
        found.classes = class_columns(rows, rest, labelled, "answer" in roles)
    if found.sources or found.classes or _SAYING & roles.keys():
        _settle_signal_roles(found, rest, options, name)
    elif label := _find(rest, "label"):
        roles["answer" if "source" in roles or "truth" in roles else "truth"] = label
    if not (_SAYING & roles.keys() or found.classes or found.sources):
        _settle_feedback_roles(roles, rest, options, name)
    used = {*roles.values(), *found.classes.values()}
    used |= {column for own in found.sources.values() for column in own.values()}
    found.ignored = [column for column in columns if column not in used]
    return found


def _of_labels(columns: Sequence[str], roles: dict[str, str], name: str) -> Layout:
    """Its texts and answers are there for the labeller, and a spreadsheet may have changed them."""
    if "truth" not in roles:
        raise Invalid(
            f"{name} has no column truth; name the labels with --map truth=COLUMN", "truth"
        )
    kept = {
        role: roles[role] for role in (ASKED_AS, "case_id", "truth", "resolved_at") if role in roles
    }
    return Layout(kept, ignored=[column for column in columns if column not in kept.values()])


def _settle_feedback_roles(
    roles: dict[str, str], rest: list[str], options: ReadOptions, name: str
) -> None:
    """Of a table with no answers. A grade that names no source is of the decision."""
    if (
        "success" not in roles
        and options.columns.get("success") != ""
        and (column := _find(rest, "success"))
    ):
        roles["success"] = column
    of_a_source = {"source", "confidence"} & roles.keys()
    if "correct" in roles and not (of_a_source or options.source or options.source_pattern):
        roles.setdefault("success", roles.pop("correct"))
    if "correct" in roles:
        return
    if of_a_source:
        has = f"{name} has a {min(of_a_source)} column but none for the answer or its grade"
        raise Invalid(f"{has}; name one with --map answer=COLUMN or --map correct=COLUMN", "answer")
    moment = roles.pop("at", None)
    if moment and "success" in roles:
        roles.setdefault("resolved_at", moment)


def roles_of(columns: Sequence[str], options: ReadOptions, name: str) -> dict[str, str]:
    roles: dict[str, str] = {}
    mapped = {str(role): column for role, column in options.columns.items()}
    for role, wanted in mapped.items():
        if column := wanted if wanted in columns else _find(columns, plain(wanted)):
            roles[role] = column
    for role, names in _NAMES.items():
        free = [column for column in columns if column not in roles.values()]
        alike = next(filter(None, ([c for c in free if plain(c) == n] for n in names)), [])
        if role in roles or mapped.get(role) == "" or not alike:
            continue
        if len(alike) > 1:
            raise Invalid(f"{name} has {shown(alike)}; choose with --map {role}=COLUMN", role)
        roles[role] = alike[0]
    # In most files `subject` is a school subject or an email's. In an export it is ours.
    if "schema_id" in roles and "subject" in columns and "subject" not in options.columns:
        roles["subject"] = "subject"
    if "case_id" not in roles and columns and _is_unnamed(columns[0]):
        roles["case_id"] = columns[0]
    if "case_id" not in roles:
        have = shown(list(columns), 300)
        raise Invalid(
            f"{name} has no case_id among {have}; name it with --map case_id=COLUMN", "case_id"
        )
    return roles


def _settle_signal_roles(found: Layout, rest: list[str], options: ReadOptions, name: str) -> None:
    """Some names mean one thing beside an answer and another without one."""
    roles = found.roles
    if "truth" not in roles and (label := _find(rest, "label")):
        roles["truth"] = label
    if found.sources:  # One grade cannot be of them all.
        roles.pop("correct", None)
    if "answer" not in roles:
        return
    chance = roles.pop("probability", None) or _find(rest, "score")
    if "confidence" in roles or options.columns.get("confidence") == "":
        return
    likely = [column for column in rest if "confidence" in plain(column)]
    if chance or len(likely) > 1:
        # A probability or score may be of the positive class, and not of the answer given.
        remedy = "name the one that holds the chance that the answer is right"
        among = shown([*likely, *filter(None, [chance])], 300)
        raise Invalid(
            f"{name} may have its confidence in {among}; {remedy} with --map confidence=COLUMN, "
            "or pass --map confidence= for none",
            "confidence",
        )
    if likely:
        roles["confidence"] = likely[0]


def _sources(
    rest: list[str], options: ReadOptions, roles: dict[str, str]
) -> dict[str, dict[str, str]]:
    if options.wide and "source" not in roles:
        role = "answer" if options.wide == "answers" else "probability"
        columns = [c for c in rest if not _is_unnamed(c) and plain(c) != "label"]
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


def _holds_draws(rows: pl.DataFrame, roles: dict[str, str]) -> bool:
    """Small whole numbers, which are not just another name for the case."""
    numbers = cells.text(rows[roles["sample"]]).drop_nulls()
    distinct, cases = numbers.n_unique(), rows[roles["case_id"]].n_unique()
    names_the_case = (
        2 < distinct == cases == rows.select(roles["case_id"], roles["sample"]).n_unique()
    )
    return (
        0 < distinct <= _MOST_DRAWS
        and numbers.str.contains(r"^\d{1,6}$").all()
        and not names_the_case
    )


def _holds_objects(rows: pl.DataFrame, roles: dict[str, str]) -> bool:
    is_an_object = (
        cells.filled(rows[roles["probabilities"]]).cast(pl.String).str.starts_with("{").any()
    )
    return bool(is_an_object) or "answer" not in roles


def _find(columns: Sequence[str], name: str) -> str | None:
    return next((column for column in columns if name and plain(column) == name), None)


def _is_unnamed(column: str) -> bool:
    return bool(re.fullmatch(r"unnamed\d*", plain(column)))
