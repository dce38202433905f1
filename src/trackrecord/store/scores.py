"""The one table of a score's values, which every figure on a score reads."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import partial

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
    is_implied = entry["value"].is_null() & implied.is_not_null() & (name in (SUCCESS, *ERRORS))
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
    if name not in (SUCCESS, *ERRORS) and name not in (
        known := score_names(store, Selection(version=version))
    ):
        hint = (
            f"the scores are {shown(known, 300)}"
            if known
            else "record one with `score`, or import with --score"
        )
        raise NotFound(f"no answer has a score {shown(name)}; {hint}", "score")


def unknown_names(store: Store, policies: Iterable[Policy]) -> tuple[list[str], list[str]]:
    """Return the scores that the policies name and no answer has, and the scores that answers do have."""
    named = {name for own in policies for name in (*own.right_if, *own.lower_is_better)}
    named -= {SUCCESS, *ERRORS}
    known = score_names(store, Selection()) if named else []
    return sorted(named - set(known)), known


def check_spelling(store: Store, policy: Policy) -> None:
    """Refuse a policy that names a score almost as it is stored: it would grade nothing, or upside down."""
    unknown, known = unknown_names(store, [policy])
    for setting in ("right_if", "lower_is_better"):
        named = getattr(policy, setting)
        unnamed = {name.casefold(): name for name in known if name not in named}
        for name in filter(named.__contains__, unknown):
            for meant in get_close_matches(name.casefold(), unnamed, 1, _ALIKE):
                raise Invalid(
                    f"{setting} names {shown(name)}, and no answer has that score; did you mean "
                    f"{shown(unnamed[meant])}? If it is a new score, record one first",
                    setting,
                )
