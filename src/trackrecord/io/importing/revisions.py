"""What an import does where a source has answered a case before, in the same tables or in the store."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from trackrecord.errors import shown
from trackrecord.io.ambiguity import Ambiguous
from trackrecord.io.importing.origins import IS_NEWER
from trackrecord.io.importing.signals import OWN_ID, by_row, signals_of
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import EXPORTED_AS
from trackrecord.signals.fingerprints import fingerprints

_VOICE = ["case_id", "subject", "source", "source_version", "sample"]
_MOMENT = [*_VOICE, "at"]
_KINDS = dict.fromkeys(_VOICE[:-1], pl.String()) | {
    "sample": pl.Int64(),
    "confidence": pl.Float64(),
    "at": pl.Datetime("us", "UTC"),
}
_TICK = timedelta(microseconds=1)
_A_FEW_TICKS = timedelta(milliseconds=1)


def recognise_exports(table: InputTable, stored: pl.DataFrame) -> None:
    """Give the rows of an export the ids that they name, where the store has those very answers under them."""
    answer = pl.coalesce(pl.col("facts").str.extract(r'^\{"answer":"?(.*?)"?\}$'), "facts")
    held = stored.select("case_id", "source", "confidence", answer, named="id", own="id").unique()
    rows = table.rows.select(
        "case_id",
        "source",
        table.column("confidence", pl.Float64),
        facts="answer_facts",
        named=EXPORTED_AS,
    )
    found = rows.with_columns(answer).join(
        held, rows.columns, "left", nulls_equal=True, maintain_order="left"
    )
    table.set(**{OWN_ID: found["own"]})


def number_repeats(table: InputTable) -> None:
    """Make draws of a source's answers to one case, in the order of their rows."""
    voice = [table.column(name) for name in _VOICE[:-1]]
    is_answer = pl.col("answer").is_not_null()
    is_repeated = is_answer.sum().over(voice) > 1
    table.set(
        sample=pl.when(is_answer, is_repeated).then(is_answer.cum_sum().over(voice)).cast(pl.Int64)
    )


def settle_clashes(
    tables: Sequence[InputTable], offered: pl.DataFrame, fresh: pl.DataFrame, options: ReadOptions
) -> bool:
    """Keep the last of a source's answers that no time puts in order, if so asked. Return whether there were any.

    A table may correct another that the store already has, and is imported again beside it.
    """
    moment = [name for name in _MOMENT if name in offered.columns]
    if fresh.is_empty() or offered.select(moment).hash_rows().n_unique() == len(offered):
        return False
    rows = offered.with_columns(is_fresh=pl.col("id").is_in(fresh["id"].implode()))
    is_clash = (pl.col("id").filter("is_fresh").n_unique().over(moment) > 1) | (
        pl.any("is_fresh").over(moment) & (pl.n_unique("id").over(*moment, "table") > 1)
    )
    earlier = rows.filter(is_clash, pl.col("id") != pl.last("id").over(moment))
    if options.repeats is None and len(earlier):
        source, case_id = earlier.select("source", "case_id").row(0)
        raise Ambiguous(
            f"{len(earlier):,} answers differ from another by the same source on the same case, such as those of "
            f"{shown(source)} on {shown(case_id)}, and no time tells which is later. The case_id or source "
            "column may be the wrong one",
            "repeats",
            {"--repeats last": "to keep the last row", "--repeats draws": "to count them all"},
        )
    for table in _answering(tables) if len(earlier) else ():
        is_earlier = by_row(
            table, signals_of(table)["id"].is_in(earlier["id"].implode())
        ).fill_null(False)
        table.set(
            **{
                name: pl.when(~is_earlier).then(name)
                for name in ("answer", "correct")
                if table.has(name)
            }
        )
    return len(earlier) > 0


def settle_returns(
    tables: Sequence[InputTable], offered: pl.DataFrame, stored: pl.DataFrame, options: ReadOptions
) -> bool:
    """Deal with the answers that the store has, and has since replaced. Return whether any row got another id."""
    last = stored.sort("at", maintain_order=True).unique(_VOICE, keep="last")
    if len(last) == len(stored):
        return False
    rows = _voiced(offered).join(
        stored.select("source", "id", "seq").unique(["source", "id"]), ["source", "id"], "left"
    )
    rows = rows.join(last, _VOICE, "left", nulls_equal=True, suffix="_now")
    # A time that differs settles which is later.
    is_as_timely = pl.col("at_now").is_between("at", pl.col("at") + _A_FEW_TICKS) | (
        pl.col("at").is_null() & pl.col("at_now").is_null()
    )
    is_restated = (pl.col("seq").is_null() | (pl.col("id") == pl.col("id_now"))).any().over(_VOICE)
    gone = rows.filter(pl.col("seq").is_not_null(), is_as_timely, ~is_restated)
    is_back = (pl.col("facts") == pl.col("facts_now")) & pl.col("confidence").eq_missing(
        pl.col("confidence_now")
    )
    back, gone = gone.filter(is_back), gone.filter(~is_back)
    newer = [
        signals_of(t).filter(t.rows.drop_nulls("answer")[IS_NEWER])["id"]
        for t in _answering(tables)
        if t.has(IS_NEWER)
    ]
    is_newer = pl.col("id").is_in(pl.concat([gone["id"].clear(), *newer]).implode())
    if len(unsure := gone.filter(~is_newer)) and not are_restored(
        "answers", rows["seq"], unsure["seq_now"], tables[0], options
    ):
        gone = gone.filter(is_newer)
    again = gone.select("id", own=fingerprints(pl.col("id"), pl.col("id_now")))
    ids = dict(pl.concat([again, back.select("id", own="id_now")]).rows())
    for table in _answering(tables) if ids else ():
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


def after_those_they_correct(fresh: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Move a new answer with the very time of a stored one to a microsecond after it, since it is a correction."""
    if "at" not in fresh.columns or stored.is_empty():
        return fresh
    pairs = _voiced(fresh).with_row_index().join(stored, _VOICE, nulls_equal=True, suffix="_stored")
    ties = pairs.filter(pl.col("at_stored").is_between("at", pl.col("at") + _A_FEW_TICKS))
    latest = ties.group_by("index").agg(after=pl.max("at_stored") + _TICK)
    moved = fresh.with_row_index().join(latest, "index", "left", maintain_order="left")
    return moved.with_columns(at=pl.coalesce("after", "at")).drop("index", "after")


def replaced_answers(fresh: pl.DataFrame, stored: pl.DataFrame) -> int:
    """Count the stored answers whose place a new one takes."""
    if stored.is_empty() or fresh.is_empty():
        return 0
    last = stored.group_by(_VOICE).agg(held=pl.max("at"))
    pairs = _voiced(fresh).join(last, _VOICE, nulls_equal=True)
    return pairs.filter(pl.col("held").is_null() | (pl.col("at") >= pl.col("held"))).n_unique(
        _VOICE
    )


def _answering(tables: Sequence[InputTable]) -> list[InputTable]:
    return [table for table in tables if table.has("answer")]


def _voiced(signals: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([pl.DataFrame(schema=_KINDS), signals], how="diagonal")
