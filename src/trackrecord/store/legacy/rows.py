"""Reads rows of formats 1 and 2 as they were meant, where format 3 would read them otherwise."""

import json
from collections.abc import Callable, Sequence

import polars as pl

from trackrecord.record import to_json
from trackrecord.signals.values.labels import number_spelt, plain_numeral

_KIND, _DOMAIN, _STATUS = pl.col("kind"), pl.col("domain"), pl.col("status")
_SCHEMA_ID, _TEXT = pl.col("schema_id"), pl.col("text")
_PROBABILITIES = r'"probabilities":(\{(?:"(?:[^"\\]|\\.)*"|[^"}])*\})'
"""Finds that member of a signal's JSON. A parser would spell its numbers anew, and could round them."""
_METRICS = _PROBABILITIES.replace("probabilities", "metrics")

NO_TRUTH = '{"answer":"(none of these)"}'
"""The truth that format 1 stored where every answer was graded wrong."""


def _of(*kinds: str) -> "pl.expr.whenthen.When":
    return pl.when(_KIND.is_in(kinds))


def _usage(name: str) -> pl.Expr:
    number = _TEXT.str.replace(_PROBABILITIES, "").str.extract(f'"{name}":([^,}}]+)')
    return _of("signal").then(number).cast(pl.Float64)


_FOUND_IN = {
    "with_case": pl.coalesce(
        _of("edge", "run", "run_step").then(_DOMAIN), _of("evidence", "signal_id").then("source")
    ),
    "time_basis": pl.coalesce(
        pl.when(kind="signal", status="claimed").then(_STATUS),
        pl.when(kind="outcome", schema_id="day").then(_SCHEMA_ID),
    ),
    "sample": _of("signal").then(_DOMAIN).cast(pl.Int64),
    "probabilities": _of("signal").then(_TEXT.str.extract(_PROBABILITIES)),
    "cost": _usage("cost"),
    "tokens": _usage("tokens").cast(pl.Int64),
    "latency": _usage("latency"),
    "bounds": _of("decision").then("source_version"),
    "accepted_fields": _of("decision").then(_DOMAIN),
    "placed_signals": _of("decision").then(_TEXT),
    "from_review": pl.when(kind="outcome", schema_id="review").then(True),
    "graded_source": _of("outcome").then(_DOMAIN),
    "graded_signal": _of("outcome").then(_TEXT),
    "scores": _of("outcome").then(pl.col("body").str.extract(_METRICS)),
    "facts": pl.when(_KIND == "rejection", pl.col("id").is_not_null()).then(
        pl.struct(field=_STATUS).struct.json_encode()
    ),
    "body": pl.when(_KIND.is_in(["run", "dimensions"]), pl.col("id").is_not_null()).then(_STATUS),
}
"""By column, where an earlier format kept its value."""
_KEPT_IF = {
    "domain": _KIND == "case",
    "text": ~_KIND.is_in(["signal", "decision", "outcome"]),
    "source": ~_KIND.is_in(["evidence", "signal_id"]),
    "source_version": _KIND != "decision",
    "schema_id": _KIND != "outcome",
    "status": ~_KIND.is_in(["rejection", "run", "dimensions"]) & (_STATUS != "claimed"),
}
"""By column, the rows in which it meant what it does now."""
_UPGRADES = {name: pl.coalesce(name, value) for name, value in _FOUND_IN.items()} | {
    name: pl.when(is_kept).then(name) for name, is_kept in _KEPT_IF.items()
}


def upgraded(read: Callable[[Sequence[str]], pl.DataFrame], columns: Sequence[str]) -> pl.DataFrame:
    """Read these columns, with each value where format 3 has it. Rows of format 3 do not change."""
    wanted = [_UPGRADES.get(name, pl.col(name)).alias(name) for name in columns]
    stored = {name for column in wanted for name in column.meta.root_names()}
    return read(sorted(stored)).select(wanted)


def with_numerals_as_numbers(rows: pl.DataFrame, last_old: int) -> pl.DataFrame:
    """Keep each row's facts as they were `spelt`, and turn a plain answer such as `"2.50"` into its number.

    Up to version `last_old`, the cells of a file were stored as texts, and agreed by their value.
    """
    rows, facts = rows.with_columns(spelt="facts"), pl.col("facts")
    is_old = pl.col("seq") <= last_old
    found = (
        rows.filter(is_old, facts.str.contains(r'^\{"answer":"[-.\d][^"]*"\}$'))["facts"].unique()
        if last_old
        else ()
    )
    texts = {own: json.loads(own)["answer"] for own in found}
    numbers = {
        own: to_json({"answer": number_spelt(text)})
        for own, text in texts.items()
        if plain_numeral(text) not in (None, text)
    }
    return (
        rows.with_columns(pl.when(is_old).then(facts.replace(numbers)).otherwise(facts))
        if numbers
        else rows
    )
