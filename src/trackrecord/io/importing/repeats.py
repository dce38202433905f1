"""What an import does where its own tables have several answers of a source to one case."""

from collections.abc import Sequence

import polars as pl

from trackrecord.errors import several, shown
from trackrecord.io.ambiguity import Ambiguous, flag
from trackrecord.io.importing.signals import IS_PAST, OWN_ID, VOICE, answering, by_row, signals_of
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import EXPORTED_AS, REPLACED_AFTER

_MOMENT = [*VOICE, "at"]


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
    # Undated answers of one commit stand in the order of their ids, and such an id sorts before any hash.
    earlier = pl.format("-{}-{}", table.column(REPLACED_AFTER).str.zfill(12), EXPORTED_AS)
    table.set(**{OWN_ID: pl.coalesce(found["own"], earlier)})


def number_repeats(table: InputTable) -> None:
    """Make draws of a source's answers to one case, in the order of their rows."""
    voice = [table.column(name) for name in VOICE[:-1]]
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
    rows = offered.filter(~pl.col(IS_PAST)).with_columns(
        is_fresh=pl.col("id").is_in(fresh["id"].implode())
    )
    is_clash = (pl.col("id").filter("is_fresh").n_unique().over(moment) > 1) | (
        pl.col("is_fresh").any().over(moment) & (pl.n_unique("id").over(*moment, "table") > 1)
    )
    earlier = rows.filter(is_clash, pl.col("id") != pl.last("id").over(moment))
    if options.repeats is None and len(earlier):
        has_namesakes = any("/" in table.name for table in tables)
        by_folder = (
            {flag("source-pattern", "(.+)/"): "if the folders name the sources"}
            if has_namesakes
            else {}
        )
        source, case_id = earlier.select("source", "case_id").row(0)
        raise Ambiguous(
            f"{several(len(earlier), 'answer differs', 'answers differ')} from another by the "
            f"same source on the same case, such as those of {shown(source)} on {shown(case_id)}, "
            "and no time tells which is later. The case_id or source column may be the wrong one",
            "repeats",
            by_folder
            | {"--repeats last": "to keep the last row", "--repeats draws": "to count them all"},
        )
    for table in answering(tables) if len(earlier) else ():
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
