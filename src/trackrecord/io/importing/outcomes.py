"""Stages the feedback of tables, so that it ends as the same calls would.

Most rows are the first word on their topic, and no rule has anything to say about them. Those are
staged as whole columns. Each of the others goes through `record`, as a call does.
"""

import json
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.importing.facts import BY_FIELD
from trackrecord.io.importing.feedback import known_by
from trackrecord.io.importing.origins import IS_NEWER
from trackrecord.io.importing.revisions import are_restored
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import LINE
from trackrecord.outcomes.feedback import Feedback, Grade, Thumb, Truth
from trackrecord.record import to_json
from trackrecord.signals.fingerprints import fingerprints
from trackrecord.signals.values.labels import label
from trackrecord.store.log.catalog import Comparer
from trackrecord.store.records.decisions import decided_among
from trackrecord.store.records.outcomes import outcome_rows
from trackrecord.store.writing.feedback import record
from trackrecord.store.writing.transaction import Transaction

_ABOUT = ["case_id", "subject", "source", "signal_id"]
_TOPIC = [*_ABOUT, "role", "field"]
"""Rows that share these can correct each other."""
_SEVERAL = {
    "truth": "truths given",
    "correct": "grades of one answer",
    "success": "thumbs given",
    "score": "values of one score",
}


def stage_outcomes(
    txn: Transaction,
    comparer: Comparer,
    tables: Sequence[InputTable],
    stated: pl.DataFrame,
    stored: pl.DataFrame,
    options: ReadOptions,
) -> pl.DataFrame:
    """Stage the new `stated` rows. Return those that added an outcome, and whether each `replaces` one."""
    if stated.is_empty():
        return stated.with_columns(replaces=False)
    stated = stated.with_row_index("number")
    claims = without_clashes(_claims(stated), tables).with_columns(is_repeat=False, replaces=False)
    if len(stored):
        by_field = pl.col("case_id").is_in(stated.filter(BY_FIELD)["case_id"].implode())
        claims = unstored_claims(
            claims, _claims(stored.with_columns(by_field=by_field)), tables, options
        )
    new = stated.filter(pl.col("number").is_in(claims["number"].implode()))
    new = new.with_columns(
        replaces=pl.col("number").is_in(claims.filter("replaces")["number"].implode())
    )
    is_repeat = new["number"].is_in(claims.filter("is_repeat")["number"].implode())
    is_plain = _needs_no_rule(txn, new, stored) | is_repeat
    plain = new.filter(is_plain)
    said = map(pl.col, [*_ABOUT, "facts", "success", "correct"])
    ids = fingerprints(*said, pl.col("at").dt.epoch("us"))
    txn.add_frame(outcome_rows(plain.with_columns(id=ids)))
    first = new.filter(is_plain & ~is_repeat).filter(
        pl.struct(*_ABOUT, _role()).is_first_distinct()
    )
    return pl.concat([first, _record_each(txn, comparer, tables, new.filter(~is_plain))])


def _role() -> pl.Expr:
    """Return the name of the column that each row's feedback came from."""
    said = (
        pl.when(pl.col(role).is_not_null()).then(pl.lit(role)) for role in ("correct", "success")
    )
    return pl.coalesce(*said, pl.lit("truth")).alias("role")


def _claims(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Add what each row `says`. A truth that goes by field has a row for each `field`."""

    def parts(facts: str, by_field: bool) -> list[dict[str, str | None]]:
        values = json.loads(facts)
        if by_field:
            return [{"field": name, "says": to_json(value)} for name, value in values.items()]
        is_plain = values.keys() == {"answer"}
        return [{"field": None, "says": label(values["answer"]) if is_plain else facts}]

    truths = outcomes.select("facts", BY_FIELD).drop_nulls().unique()
    part = pl.Struct({"field": pl.String, "says": pl.String})
    listed = pl.Series("part", list(starmap(parts, truths.iter_rows())), pl.List(part))
    truths = truths.with_columns(listed).explode("part").unnest("part")
    claims = outcomes.join(truths, ["facts", BY_FIELD], "left", maintain_order="left")
    verdict = pl.coalesce("correct", "success").cast(pl.String)
    says = pl.concat_str("says", "also_right", separator="\n", ignore_nulls=True)
    return claims.with_columns(_role(), says=pl.coalesce(verdict, says))


def without_clashes(claims: pl.DataFrame, tables: Sequence[InputTable]) -> pl.DataFrame:
    """Reject rows that differ where no time tells which is the last, and drop plain repeats."""
    if not claims.select(_TOPIC).is_duplicated().any():
        return claims
    known = known_by(pl.col("at"), pl.col("is_day"))
    may_be_last = (known == known.max().over(_TOPIC)).fill_null(True)
    last = claims.filter(may_be_last)
    clashes = last.filter(pl.col("says").n_unique().over(_TOPIC) > 1)
    for (number, role), own in clashes.group_by("table", "role", maintain_order=True):
        remedy = "keep one, or say when each was known in resolved_at"
        reason = pl.format(f"is one of several {_SEVERAL[role]} for case {{}}; {remedy}", "case_id")
        tables[number].reject(pl.col(LINE).is_in(own[LINE].implode()), role, reason, [role])
    claims = claims.filter(~pl.col("number").is_in(clashes["number"].implode()))
    is_dated_elsewhere = pl.col("at").is_null() & (pl.col("at").count().over(_TOPIC) > 0)
    is_dated_elsewhere &= pl.col("role") != "success"
    return claims.filter(~is_dated_elsewhere, pl.struct(*_TOPIC, "says", "at").is_first_distinct())


def unstored_claims(
    claims: pl.DataFrame, stored: pl.DataFrame, tables: Sequence[InputTable], options: ReadOptions
) -> pl.DataFrame:
    """Leave out what was imported before, so that an old file undoes no later correction."""
    firsts = stored.group_by(*_TOPIC, "says", "at").agg(stored_in=pl.min("seq"))
    in_force = stored.unique(_TOPIC, keep="last").select(
        *_TOPIC, held="says", held_at="at", held_in="seq"
    )
    for more, on in ((firsts, [*_TOPIC, "says", "at"]), (in_force, _TOPIC)):
        claims = claims.join(more, on, "left", nulls_equal=True, maintain_order="left")
    stands, is_new = pl.col("says").eq_missing(pl.col("held")), pl.col("stored_in").is_null()
    # A time that differs settles which is later.
    is_gone = (
        ~is_new & ~(stands | is_new).any().over(_TOPIC) & pl.col("at").eq_missing(pl.col("held_at"))
    )
    comes_back = is_gone & pl.col(IS_NEWER).fill_null(False)
    unsure = claims.filter(is_gone & ~comes_back)
    if len(unsure) and are_restored(
        "outcomes", claims["stored_in"], unsure["held_in"], tables[unsure["table"][0]], options
    ):
        comes_back = is_gone
    # A repeat is stored too, so that it is known when it comes again. A thumb may be about another answer.
    is_repeat = stands & pl.col("at").is_null() & (pl.col("role") != "success")
    is_older = (pl.col("at") < pl.col("held_at")).fill_null(False)
    claims = claims.with_columns(
        is_repeat=is_repeat, replaces=pl.col("held").is_not_null() & ~stands & ~is_older
    )
    return claims.filter(
        is_new | comes_back, ~(pl.col("is_repeat") & pl.col(BY_FIELD).fill_null(False))
    )


def _needs_no_rule(txn: Transaction, new: pl.DataFrame, stored: pl.DataFrame) -> pl.Series:
    """Whether each row corrects nothing, and leaves no doubt of what it is about."""
    thumbed = new.filter(pl.col("success").is_not_null())["case_id"].unique()
    follows_another = stored.select(_ABOUT).unique().with_columns(follows_another=True)
    rows = new.join(follows_another, _ABOUT, "left", nulls_equal=True, maintain_order="left")
    doubts = [
        pl.col("follows_another"),
        pl.col("lacks_subject"),
        pl.col("is_of_draws"),
        # A stored grade may have moved to an answer that arrived after it.
        pl.col("follows").is_not_null() & pl.col("case_id").is_in(stored["case_id"].implode()),
        pl.col("success").is_not_null()
        & pl.col("case_id").is_in(decided_among(txn, thumbed).implode()),
    ]
    if new.select(_ABOUT).is_duplicated().any():
        findings = pl.struct("facts", "also_right", "success", "correct").n_unique()
        doubts.append(
            pl.when(BY_FIELD).then(pl.len()).otherwise(findings).over(*_ABOUT, _role()) > 1
        )
    return rows.select(~pl.any_horizontal(doubts).fill_null(False)).to_series()


def _record_each(
    txn: Transaction, comparer: Comparer, tables: Sequence[InputTable], rows: pl.DataFrame
) -> pl.DataFrame:
    txn.fetch(rows["case_id"])
    is_added = []
    refusals: dict[tuple[int, str], dict[int, str]] = {}
    for row in rows.with_columns(_role()).iter_rows(named=True):
        before = len(txn.case(row["case_id"]).outcomes)
        try:
            record(txn, comparer, row["case_id"], _feedback(row), dated_now=False)
        except Invalid as error:
            refusals.setdefault((row["table"], row["role"]), {})[row[LINE]] = f"is refused: {error}"
        is_added.append(len(txn.case(row["case_id"]).outcomes) > before)
    for (number, role), reasons in refusals.items():
        reason = pl.col(LINE).replace_strict(reasons, default=None, return_dtype=pl.String)
        tables[number].reject(reason.is_not_null(), role, reason, [role])
    return rows.filter(pl.Series(is_added, dtype=pl.Boolean))


def _feedback(row: dict[str, Any]) -> Feedback:
    common = {name: row[name] for name in ("subject", "measurer", "at", "is_day")}
    if row["role"] == "truth":
        also_right = tuple(json.loads(row["also_right"] or "[]"))
        return Truth(json.loads(row["facts"]), is_canonical=True, also_right=also_right, **common)
    if row["role"] == "success":
        return Thumb(row["success"], **common)
    named = None if row["follows"] else row["signal_id"]
    return Grade(row["source"], row["correct"], row["source_version"], named, **common)
