"""Reads the cells that are not text: times, draws, amounts, shares and verdicts."""

from datetime import time

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.ambiguity import Ambiguous
from trackrecord.io.columns import cells
from trackrecord.io.columns.class_columns import CLASS, read_distributions
from trackrecord.io.columns.layouts import Layout
from trackrecord.io.columns.names import plain
from trackrecord.io.columns.quantile_cells import read_quantile_cells
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import SCORES
from trackrecord.signals.signal import MAX_SAMPLE, USAGE

YES_NO = {"1": "yes", "1.0": "yes", "true": "yes", "yes": "yes"}
YES_NO |= {"0": "no", "0.0": "no", "false": "no", "no": "no"}
_RIGHT = "correct", "right", "t", "y", "✓", "pass", "passed"
_WRONG = "incorrect", "wrong", "f", "n", "✗", "fail", "failed"
_UP = "up", "thumbs up", "thumbs_up", "👍", "+1"
_DOWN = "down", "thumbs down", "thumbs_down", "👎", "-1"
_VERDICTS = {said: word == "yes" for said, word in YES_NO.items()}
_VERDICTS |= dict.fromkeys(_RIGHT + _UP, True) | dict.fromkeys(_WRONG + _DOWN, False)
_SIGNAL = "answer", "probability", "probabilities", "quantiles"


def read_values(table: InputTable, layout: Layout, options: ReadOptions) -> None:
    _read_times(table, options)
    if table.has("sample"):
        _read_samples(table)
    for role in filter(table.has, USAGE):
        _read_usage(table, role, layout.roles[role])
    for role in ("confidence", "probability"):
        if table.has(role):
            _read_share(table, role, options)
    if table.has("quantiles"):
        read_quantile_cells(table)
    if table.has("probability"):
        _event(table)
    elif layout.classes or table.has("probabilities"):
        read_distributions(table, options.confidence_scale)
    for role in filter(table.has, ("correct", "success")):
        _read_verdicts(table, role)


def _read_times(table: InputTable, options: ReadOptions) -> None:
    roles = [role for role in ("at", "resolved_at") if table.has(role)]
    read = cells.times([table.rows[role] for role in roles], options, table.name)
    for role, moments in zip(roles, read, strict=True):
        costs = (
            ["truth", "correct", "success", SCORES]
            if role == "resolved_at"
            else signal_columns(table)
        )
        unread = pl.col(role).is_not_null() & pl.lit(moments).is_null()
        table.reject(unread, role, "is not a time; write it as 2026-01-31 09:30", costs)
        table.set(**{role: moments})
    if table.has("resolved_at"):
        local = pl.col("resolved_at").dt.convert_time_zone(options.timezone.key)
        table.set(is_day=local.dt.time() == time())


def _read_share(table: InputTable, role: str, options: ReadOptions) -> None:
    """Read a confidence or a probability. A bad one costs its signal, but is ignored beside an abstention."""
    shares = cells.shares(table.rows[role], options.confidence_scale)
    shares = shares.set((shares > 1).fill_null(False) & cells.is_share(shares), 1.0)
    share, costs = pl.lit(shares), signal_columns(table)
    stated = pl.col(role).is_not_null()
    if role == "confidence":
        stated &= pl.any_horizontal(pl.col(name).is_not_null() for name in costs)
    remedy = "for percentages pass --confidence-scale 100"
    over = f"is above {options.confidence_scale:g}" + (
        f"; {remedy}" * (options.confidence_scale == 1)
    )
    if options.confidence_scale == 1 and (shares > 1).sum() * 2 > shares.count():
        # Skipping these would let the few values of 0 and 1 in on the wrong scale.
        table.reject(stated & (share > 1), role, over, costs)
        if len(found := table.problems.filter(field=role)):
            problem = found["reason"][0].removesuffix(f"; {remedy}")
            raise Ambiguous(problem, role, {"--confidence-scale 100": "for percentages"})
    largest: float = shares.to_frame().max().item() or 0
    if (
        0
        < largest * options.confidence_scale
        <= 1 + cells.OVER_BY_ROUNDING
        < options.confidence_scale
    ):
        fault = f"no {role} in {table.name} is above 1; import it without --confidence-scale"
        raise Invalid(fault, "confidence_scale")
    table.reject(
        stated & ~share.is_finite().fill_null(False),
        role,
        "is not a number; write 0.85 or 85%, or leave it blank",
        costs,
    )
    table.reject(stated & (share > 1), role, over, costs)
    table.reject(stated & (share < 0), role, "is below 0; leave it blank if it is missing", costs)
    table.set(**{role: pl.when(share.is_between(0, 1)).then(share)})


def _event(table: InputTable) -> None:
    """Turn an event's probability into an answer: "yes", or under one half "no" with the complement as confidence."""
    p = pl.col("probability")
    table.set(
        answer=pl.when(p >= 0.5).then(pl.lit("yes")).when(p < 0.5).then(pl.lit("no")),
        confidence=pl.when(p >= 0.5).then(p).otherwise((1 - p).round(15)),
    )
    if table.has("truth"):
        table.set(truth=cells.filled(table.rows["truth"]))
        said = pl.col("truth").str.to_lowercase().replace_strict(YES_NO, default=None)
        unread = pl.col("truth").is_not_null() & said.is_null()
        table.reject(
            unread, "truth", "does not say whether the event happened; write 1 or 0", ["truth"]
        )
        table.set(truth=said)


def _read_samples(table: InputTable) -> None:
    number = pl.col("sample").str.strip_suffix(".0").cast(pl.Int64, strict=False)
    is_bad = pl.col("sample").is_not_null() & ~number.is_between(0, MAX_SAMPLE).fill_null(False)
    table.reject(
        is_bad, "sample", "is not the number of a draw; write 1, 2, 3", signal_columns(table)
    )
    table.set(sample=pl.when(number.is_between(0, MAX_SAMPLE)).then(number))


def _read_usage(table: InputTable, role: str, column: str) -> None:
    amounts = cells.amounts(table.rows[role], role)
    is_unread = pl.col(role).is_not_null() & pl.lit(amounts).is_null()
    table.reject(is_unread, role, "is not an amount of 0 or more", [role])
    in_milliseconds = role == "latency" and plain(column).endswith(("ms", "millis", "milliseconds"))
    table.set(**{role: amounts / 1000 if in_milliseconds else amounts})


def signal_columns(table: InputTable) -> list[str]:
    return [name for name in table.rows.columns if name in _SIGNAL or name.startswith(CLASS)]


def _read_verdicts(table: InputTable, role: str) -> None:
    table.set(**{role: cells.filled(table.rows[role])})
    said = (
        pl.col(role)
        .str.to_lowercase()
        .replace_strict(_VERDICTS, default=None, return_dtype=pl.Boolean)
    )
    table.reject(
        pl.col(role).is_not_null() & said.is_null(),
        role,
        "is neither true nor false; write 1 or 0"
        + ", or if the column holds the right answer, --map it to truth" * (role == "correct"),
        [role],
    )
    table.set(**{role: said})
