"""What an import does to the answers that the store already has from a source on a case."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from trackrecord.errors import several
from trackrecord.io.ambiguity import Ambiguous
from trackrecord.io.importing.origins import IS_NEWER
from trackrecord.io.importing.signals import IS_PAST, OWN_ID, VOICE, answering, by_row, signals_of
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.signals.fingerprints import fingerprints

_KINDS = dict.fromkeys(VOICE[:-1], pl.String()) | {
    "sample": pl.Int64(),
    "confidence": pl.Float64(),
    "at": pl.Datetime("us", "UTC"),
}
_TICK = timedelta(microseconds=1)
_A_FEW_TICKS = timedelta(milliseconds=1)


def settle_returns(
    tables: Sequence[InputTable], offered: pl.DataFrame, stored: pl.DataFrame, options: ReadOptions
) -> bool:
    """Deal with the answers that the store has, and has since replaced. Return whether any row got another id."""
    last = stored.sort("at", maintain_order=True).unique(VOICE, keep="last")
    if len(last) == len(stored):
        return False
    rows = _voiced(offered).join(
        stored.select("source", "id", "seq").unique(["source", "id"]), ["source", "id"], "left"
    )
    rows = rows.join(last, VOICE, "left", nulls_equal=True, suffix="_now")
    # A time that differs settles which is later.
    is_as_timely = pl.col("at_now").is_between("at", pl.col("at") + _A_FEW_TICKS) | (
        pl.col("at").is_null() & pl.col("at_now").is_null()
    )
    is_restated = (pl.col("seq").is_null() | (pl.col("id") == pl.col("id_now"))).any().over(VOICE)
    is_of_the_past = pl.col("id").is_in(offered.filter(IS_PAST)["id"].implode())
    gone = rows.filter(pl.col("seq").is_not_null(), is_as_timely, ~is_restated, ~is_of_the_past)
    is_back = (pl.col("facts") == pl.col("facts_now")) & pl.col("confidence").eq_missing(
        pl.col("confidence_now")
    )
    back, gone = gone.filter(is_back), gone.filter(~is_back)
    newer = [
        signals_of(t).filter(t.rows.drop_nulls("answer")[IS_NEWER])["id"]
        for t in answering(tables)
        if t.has(IS_NEWER)
    ]
    is_newer = pl.col("id").is_in(pl.concat([gone["id"].clear(), *newer]).implode())
    if len(unsure := gone.filter(~is_newer)) and not are_restored(
        "answers", rows["seq"], unsure["seq_now"], tables[0], options
    ):
        gone = gone.filter(is_newer)
    again = gone.select("id", own=fingerprints(pl.col("id"), pl.col("id_now")))
    ids = dict(pl.concat([again, back.select("id", own="id_now")]).rows())
    for table in answering(tables) if ids else ():
        own = signals_of(table)["id"].replace_strict(ids, default=None, return_dtype=pl.String)
        table.set(**{OWN_ID: pl.coalesce(by_row(table, own), table.column(OWN_ID))})
    return bool(ids)


def are_restored(
    what: str, stored_in: pl.Series, replaced_in: pl.Series, table: InputTable, options: ReadOptions
) -> bool:
    """Whether records come back that were imported before, and have since been replaced.

    `stored_in` is the version that stored each of the import's records, or null for a new one, and
    `replaced_in` those that replaced some. If all once stood together, this is an old file, and undoes nothing.
    """
    found = f"{len(replaced_in):,} {what} were imported before and have since been replaced"
    is_an_old_file = not stored_in.has_nulls() and (stored_in < replaced_in.min()).all()
    if options.replaced is None and not is_an_old_file:
        raise Ambiguous(
            f"{found}, but others beside them are newer",
            "replaced",
            {
                "--replaced restore": "to go back to them",
                "--replaced keep": "if these rows are old",
            },
        )
    if options.replaced is None:
        table.notes.append(
            f"{found}, and the replacements stand; to go back to them, pass --replaced restore"
        )
    return options.replaced == "restore"


def after_those_they_correct(
    fresh: pl.DataFrame, stored: pl.DataFrame, options: ReadOptions
) -> pl.DataFrame:
    """Move a correction to a microsecond after the stored answer, if it has that answer's very time, or none."""
    if stored["at"].is_null().all() or fresh.is_empty():
        return fresh
    pairs = _voiced(fresh).with_row_index().join(stored, VOICE, nulls_equal=True, suffix="_stored")
    pairs = pairs.drop_nulls("at_stored").filter(~pl.col(IS_PAST))
    is_undated = pl.col("at").is_null() & (
        pl.col("facts") != pl.col("facts_stored").sort_by("at_stored").last().over("index")
    )
    if options.replaced is None and (count := pairs.filter(is_undated)["index"].n_unique()):
        raise Ambiguous(
            f"{several(count, 'answer has no time, and differs', 'answers have no time, and differ')} "
            "from those that the store has with one",
            "replaced",
            {"--replaced restore": "if they are later", "--replaced keep": "if they are earlier"},
        )
    is_a_tie = pl.col("at_stored").is_between("at", pl.col("at") + _A_FEW_TICKS)
    corrections = pairs.filter(is_a_tie | (is_undated & (options.replaced == "restore")))
    latest = corrections.group_by("index").agg(after=pl.max("at_stored") + _TICK)
    moved = pl.concat([fresh, stored.select("at").clear()], how="diagonal").with_row_index()
    moved = moved.join(latest, "index", "left", maintain_order="left")
    return moved.with_columns(at=pl.coalesce("after", "at")).drop("index", "after")


def replaced_answers(fresh: pl.DataFrame, stored: pl.DataFrame) -> int:
    """Count the stored answers whose place a new one takes."""
    if stored.is_empty() or fresh.is_empty():
        return 0
    last = stored.group_by(VOICE).agg(held=pl.max("at"))
    pairs = _voiced(fresh).join(last, VOICE, nulls_equal=True)
    return pairs.filter(pl.col("held").is_null() | (pl.col("at") >= pl.col("held"))).n_unique(VOICE)


def _voiced(signals: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([pl.DataFrame(schema=_KINDS), signals], how="diagonal")
