"""The one table of a score's values, which every figure on a score reads."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from itertools import product

import polars as pl

from trackrecord.calibration.metrics import errors, maturity
from trackrecord.constrainer.policy import Policy
from trackrecord.constrainer.rulebook import ERRORS
from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.outcomes.feedback import SUCCESS, Thumb
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.horizons import horizon_of
from trackrecord.store.store import Store

VOICE = "position", "subject", "source", "sample"
_IMPLIED = SUCCESS, *ERRORS
"""The scores that need no recording."""
_ALIKE = 0.8
_COLUMNS = (
    *(*VOICE, "row", "case_id", "source_version", "schema_id", "domain", "opened_at", "at"),
    *("answer", "confidence", "agreement", "reviewer", "automated", "audit", "checked"),
    *("score_list", "outcome", "known_at", "resolved_at", "ask_chance", *errors.COLUMNS),
)


def score_names(store: Store, selection: Selection) -> list[str]:
    """Return the names of the scores that the selected answers have, the commonest first."""
    lists = store.history.frame(selection.but(rows="all", scored=True), ["score_list"])
    names = lists.select(pl.col("score_list").explode().struct["name"]).drop_nulls()
    counts = names.group_by("name").len().sort("len", "name", descending=[True, False])
    return counts["name"].to_list()


def with_score(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Add to rows of history their `value` of a score, and the rest of its entry.

    A thumb is the score `success`, and a quantity with a truth has each of the scores `ERRORS`.
    """
    entry = (
        pl.col("score_list").list.filter(pl.element().struct["name"] == name).list.first().struct
    )
    implied = pl.col("outcome").replace_strict(
        Thumb.statuses, default=None, return_dtype=pl.Float64
    )
    if name in ERRORS:
        implied = pl.lit(errors.with_errors(rows)[name])
    is_implied = entry["value"].is_null() & implied.is_not_null() & (name in _IMPLIED)
    return rows.with_columns(
        value=pl.when(is_implied).then(implied).otherwise(entry["value"]),
        whole=entry["whole"].fill_null(is_implied & (name == SUCCESS)),
        verdict=entry["verdict"],
        known_at=pl.when(is_implied).then("known_at").otherwise(entry["known_at"]),
        resolved_at=pl.when(is_implied)
        .then("resolved_at")
        .when(entry["is_dated"])
        .then(entry["known_at"]),
    ).drop("score_list")


def scored(store: Store, selection: Selection, name: str, by_version: bool = False) -> pl.DataFrame:
    """Return each source's last answer that has a score, or else its last, with whether its case has `matured`.

    Each draw is an answer. `at` is when the case opened. Those that a plan asked for on others' answers are left out.
    """
    version = store.pin(selection.version)
    rows = with_score(
        store.history.frame(selection.but(rows="all", version=version), _COLUMNS).drop_nulls(
            "ask_chance"
        ),
        name,
    )
    if not rows["value"].count():
        check_name(store, name, version)
    rows = rows.sort(pl.col("value").is_not_null(), "at", "row").unique(
        [*VOICE, *["source_version"] * by_version], keep="last"
    )
    rows = rows.with_columns(
        pl.col("audit").fill_null(False), correct=pl.col("value").rank() / pl.len()
    )
    horizons = partial(horizon_of, store.catalog(version))
    rows = maturity.with_maturity(rows, horizons, store.log.time_at(version))
    return rows.with_columns(at="opened_at").drop("correct")


def check_name(store: Store, name: str, version: int | None) -> None:
    """Raise `NotFound` if no answer has a score of this name."""
    if name not in _IMPLIED and name not in (
        known := score_names(store, Selection(version=version))
    ):
        raise NotFound(f"no answer has a score {shown(name)}; {_hint(known)}", "score")


def check_spelling(store: Store, policies: Sequence[Policy]) -> None:
    """Refuse a policy that names a score almost as it is stored: it would grade nothing, or upside down."""
    unknown, known = _unknown_and_known(store, policies)
    for policy, setting in product(policies, ("right_if", "lower_is_better")):
        named = getattr(policy, setting)
        unnamed = {name.casefold(): name for name in known if name not in named}
        for name in sorted(unknown.intersection(named)):
            if meant := get_close_matches(name.casefold(), unnamed, 1, _ALIKE):
                raise Invalid(
                    f"{setting} names {shown(name)}, and no answer has that score; did you mean "
                    f"{shown(unnamed[meant[0]])}? If it is a new score, record one first",
                    setting,
                )


def notes_on_missing_scores(store: Store, policies: Sequence[Policy]) -> list[str]:
    """Return a note for each score that a policy names and no answer has."""
    unknown, known = _unknown_and_known(store, policies)
    return [
        f"the policy names {shown(name)}, and no answer has that score; {_hint(known)}"
        for name in sorted(unknown)
    ]


def _unknown_and_known(store: Store, policies: Sequence[Policy]) -> tuple[set[str], list[str]]:
    named = {name for own in policies for name in (*own.right_if, *own.lower_is_better)}
    named.difference_update(_IMPLIED)
    known = score_names(store, Selection()) if named else []
    return named.difference(known), known


def _hint(known: list[str]) -> str:
    if known:
        return f"the scores are {shown(known, 300)}"
    return "record one with `score`, or import with --score"
