"""What may be a misreading of imported tables, though it breaks no rule."""

import json
from collections.abc import Iterator, Sequence

import polars as pl

from trackrecord.errors import shown
from trackrecord.io.columns.names import ASKED_AS, is_unnamed, plain
from trackrecord.io.columns.shapes import STAND_IN
from trackrecord.io.input_table import InputTable
from trackrecord.io.reading import Layout
from trackrecord.signals.values.labels import label

_FORECAST = (
    "this looks like a forecast of a continuous quantity, which trackrecord does not support: each number "
    "is a label, right only if it equals the truth. Put the values into classes, such as above or below a limit"
)
_TRIED, _FEW = 20_000, 5


def doubts(layouts: Sequence[Layout], signals: pl.DataFrame, outcomes: pl.DataFrame) -> list[str]:
    notes = []
    is_graded = bool(outcomes["correct"].any())
    outcomes = outcomes.filter(pl.col("success").is_null()).drop_nulls("facts")
    ignored = [column for how in layouts if ASKED_AS not in how.columns for column in how.ignored]
    if ignored and not any(how.sources for how in layouts):
        hint = "if they are sources, pass --wide answers or --wide probabilities"
        notes.append(f"no signals were read, and {', '.join(ignored[:8])} were ignored; {hint}")
    if "success" in ignored:
        notes.append(
            "the column success was ignored; if it holds thumbs on the decision, pass --map success=success"
        )
    voice = [
        name
        for name in ("case_id", "subject", "source", "source_version", "at", "sample")
        if name in signals.columns
    ]
    if clashes := len(signals) - signals.select(voice).hash_rows().n_unique():
        notes.append(
            f"{clashes:,} signals differ from another by the same source on the same case, and no "
            "time tells which is later; only one counts. Check the case_id and source columns"
        )
    notes += _implausible(signals, outcomes, is_graded)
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
            f"{len(strays):,} outcomes are for unknown cases, which no source has answered, such as {named}; "
            "they are kept, and grade nothing until one does. Check whether their ids were changed"
        )


def numbered_ids(read: Sequence[tuple[Layout, InputTable]]) -> Iterator[str]:
    """Yield a note if files are joined on what are only their row numbers, and no text confirms the join."""

    def counts_rows(table: InputTable) -> bool:
        numbers = table.rows["case_id"].head(_TRIED).cast(pl.Int64, strict=False)
        return (
            len(numbers) > 2
            and numbers[0] in (0, 1)
            and (numbers.diff() == 1).sum() == len(numbers) - 1
        )

    numbered = [(how, table) for how, table in read if counts_rows(table)] if len(read) > 1 else []
    is_confirmed = all(table.has("text") for _, table in numbered)
    is_an_index = any(
        is_unnamed(own := how.columns["case_id"]) or plain(own) == "index" for how, _ in numbered
    )
    if (
        len(numbered) > 1
        and not is_confirmed
        and (is_an_index or len({len(t.rows) for _, t in numbered}) > 1)
    ):
        yield (
            f"the ids in {', '.join(how.name for how, _ in numbered[:3])} are only row numbers, so the files are "
            "joined by position; if their rows differ, name the cases with --map case_id=COLUMN"
        )


def _implausible(signals: pl.DataFrame, truths: pl.DataFrame, is_graded: bool) -> Iterator[str]:
    """Yield a note if answers look misread. `is_graded` says that one was graded right, whatever its spelling."""
    signals = signals.head(_TRIED).select("case_id", "facts")
    pairs = signals.join(truths.select("case_id", truth="facts"), "case_id").head(_TRIED)
    names = {facts: _named(facts) for facts in {*pairs["facts"], *pairs["truth"]}}
    right = sum(names[answer] == names[truth] for _, answer, truth in pairs.iter_rows())
    given = signals["facts"].filter(
        signals["facts"].str.starts_with('{"answer":')
        & ~signals["facts"].str.contains(STAND_IN, literal=True)
    )
    if _is_a_forecast(signals, truths):
        yield _FORECAST
    elif is_graded or not all(facts.startswith('{"answer":') for facts in names):
        return
    elif len(pairs) >= _FEW and not right:
        yield (
            "every source is at 0%, as no answer is spelt like its truth; check the columns, "
            "and that both use the same labels"
        )
    elif len(given) >= 4 * _FEW and given.n_unique() > 0.9 * len(given) and right <= len(pairs) / 5:
        yield (
            "nearly every answer is distinct, so few will agree or equal a truth; if the column holds whole "
            "replies, map the extracted answer, pass --answers, or import grades"
        )


def _named(facts: str) -> str:
    return label(json.loads(facts).get("answer"))


def _is_a_forecast(signals: pl.DataFrame, truths: pl.DataFrame) -> bool:
    """Whether the answers are numbers of many values, which follow the truth and seldom equal it."""
    number = (
        pl.col("facts")
        .str.extract(r'^\{"answer":"(.{1,40})"\}$')
        .str.replace(",", ".")
        .cast(pl.Float64, strict=False)
    )
    given = signals.head(_TRIED).select("case_id", answer=number)
    pairs = given.join(truths.select("case_id", truth=number), "case_id")
    numeric, answer = pairs.drop_nulls(), pl.col("answer")
    if len(numeric) < max(0.9 * len(pairs), 10):
        return False
    is_varied = answer.n_unique() >= min(len(numeric) / 3, 30)
    is_real = ((answer % 1 != 0).mean() > 0.5) | (
        pl.corr("answer", "truth", method="spearman").fill_nan(0) > 0.5
    )
    return bool(
        numeric.select(is_varied & is_real & ((answer == pl.col("truth")).mean() < 0.2)).item()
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
