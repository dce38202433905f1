"""What an import left out or kept apart, which a user may not expect. No figure rests on a guess here."""

from collections.abc import Iterator, Sequence

import polars as pl

from trackrecord.errors import several, shown
from trackrecord.io.columns.names import ASKED_AS
from trackrecord.io.reading import Layout


def remarks(layouts: Sequence[Layout], signals: pl.DataFrame, outcomes: pl.DataFrame) -> list[str]:
    notes = []
    outcomes = outcomes.filter(pl.col("success").is_null()).drop_nulls("facts")
    ignored = [column for how in layouts if ASKED_AS not in how.columns for column in how.ignored]
    if ignored and not any(how.sources or how.scores for how in layouts):
        hint = "if they are sources, pass --wide answers or --wide probabilities, and if scores, --score COLUMN"
        notes.append(f"no signals were read, and {', '.join(ignored[:8])} were ignored; {hint}")
    if "success" in ignored:
        notes.append(
            "the column success was ignored; if it holds thumbs on the decision, pass --map success=success"
        )
    for what, names in (("sources", signals["source"]), ("answers", _labels(signals, outcomes))):
        if twins := _lookalikes(names):
            notes.append(f"the {what} {twins[0]} and {twins[1]} look alike, but count as two")
    return notes


def unanswered(
    outcomes: pl.DataFrame, stored: pl.DataFrame, signals: pl.DataFrame, awaits_labels: bool
) -> Iterator[str]:
    """Yield a note if a file of outcomes for stored cases also names unknown ones, which may be a slip."""
    strays = outcomes.join(stored, "case_id", "anti", maintain_order="left")["case_id"]
    if len(strays) and (len(stored) or awaits_labels) and signals.is_empty():
        named = shown(strays.unique(maintain_order=True).head(3).to_list())
        yield (
            f"{several(len(strays), 'outcome is for an unknown case', 'outcomes are for unknown cases')}, "
            f"which no source has answered, such as {named}; such outcomes are kept, and grade "
            "nothing until one does. Check whether the ids were changed"
        )


def _labels(*records: pl.DataFrame) -> pl.Series:
    facts = pl.concat(rows["facts"].unique() for rows in records if "facts" in rows.columns)
    return facts.str.extract(r'^\{"answer":(".*")\}$')


def _lookalikes(names: pl.Series) -> list[str]:
    """Return two names that differ only in letter case, Unicode width or a full stop, if there are any."""
    distinct = names.unique().drop_nulls()
    folded = distinct.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end('."')
    alike = pl.DataFrame({"name": distinct, "folded": folded}).filter(folded.is_duplicated())
    return alike.sort("folded", "name")["name"].head(2).to_list()
