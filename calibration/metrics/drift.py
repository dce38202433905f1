"""Finds streams of grades whose error rate has risen, at a controlled rate of false alarms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.metrics.scorecard import TRAITS
from trackrecord.calibration.metrics.scores import Array
from trackrecord.calibration.metrics.selection import selected_overall

UNDATED = "These signals have no times, so a file sorted by topic or difficulty can be the cause."
_LEAST = 20
"""Neither side of a tested change may be shorter than this."""
_RANGE = 7.35 / 2
"""The 95% point of the log-likelihood ratio for the place of a change (Siegmund, 1988)."""
_FEWER_LABELS = 0.8
_TIME = pl.Datetime("us", "UTC")
_SCHEMA: dict[str, pl.DataType | type[pl.DataType]] = {
    **dict.fromkeys(("kind", "source", "domain"), pl.String),
    **dict.fromkeys(("error_before", "error_since"), pl.Float64),
    "n_since": pl.Int64,
    **dict.fromkeys(("since", "earliest", "latest"), _TIME),
    **dict.fromkeys(("since_case", "earliest_case", "latest_case"), pl.String),
    "p_value": pl.Float64,
}
Stream = tuple[tuple[str, str | None, str | None], pl.DataFrame]


def alerts(signals: pl.DataFrame, accepted: pl.DataFrame, false_alarms: float) -> pl.DataFrame:
    """Find rises in the error rate of each source, each source in each domain, and accepted decisions.

    Both frames hold matured cases, with `position`, `case_id`, `at` and, where it is known,
    `correct`. Were each stream's errors independent at a steady rate, the chance of any alert in one
    call is at most `false_alarms`: Fisher's exact test at each split, with Bonferroni's correction
    over splits and streams.
    """
    streams = [s for s in _streams(signals, accepted) if s[1]["correct"].count() >= 2 * _LEAST]
    rows = []
    for names, stream in streams:
        if (p_value := _p_value(_errors(stream)) * len(streams)) <= false_alarms:
            change = _change(stream.with_row_index().drop_nulls("correct"))
            if not _is_of_the_labelling(stream, change.pop("index"), false_alarms / len(streams)):
                rows.append(dict(zip(_SCHEMA, names, strict=False)) | change | {"p_value": p_value})
    found = pl.DataFrame(rows, _SCHEMA).unique(["kind", "source", "domain"], keep="first")
    return found.sort("p_value", "source", "domain")


def _streams(signals: pl.DataFrame, accepted: pl.DataFrame) -> Iterator[Stream]:
    for ordered in _orders(accepted):
        yield ("accepted", None, None), ordered
    for ordered in _orders(signals):
        for own in ordered.partition_by("source"):
            yield ("source", own["source"][0], None), own
        if signals["domain"].n_unique() > 1:
            for own in ordered.drop_nulls("domain").partition_by("source", "domain"):
                yield ("source", own["source"][0], own["domain"][0]), own


def _orders(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the dated rows by time and then, if enough have no time, all rows.

    In the second order, each undated row comes after those that were stored before it.
    """
    dated = rows.drop_nulls("at")
    yield dated.sort("at", pl.col("case_id").hash())
    if rows.filter(pl.col("at").is_null())["position"].n_unique() >= _LEAST:
        reached = pl.coalesce("at", pl.col("at").cum_max().forward_fill())
        yield rows.sort("position").sort(reached, maintain_order=True)


def _errors(stream: pl.DataFrame) -> Array:
    return np.asarray(~stream["correct"].drop_nulls(), float)


def _p_value(errors: Array) -> float:
    """Return the p-value of the clearest rise, among splits at a geometric series of distances from either end."""
    from scipy.stats import hypergeom

    half = len(errors) // 2
    near = (
        np.geomspace(_LEAST, half, 2 + int(np.log(half / _LEAST) / np.log(1.5))).round().astype(int)
    )
    lengths = np.unique([*near, *(len(errors) - near)])
    recent = np.cumsum(errors[::-1])[lengths - 1]
    logs = hypergeom.logsf(recent - 1, len(errors), errors.sum(), lengths)
    return float(np.exp(logs.min()) * len(lengths))


def _change(graded: pl.DataFrame) -> dict[str, Any]:
    """The likeliest place of a single rise, and the places that the grades do not rule out."""
    from scipy.special import xlogy

    errors = _errors(graded)
    n_before, before = np.arange(1, len(errors)), np.cumsum(errors)[:-1]
    n_since, since = len(errors) - n_before, errors.sum() - before

    def fit(wrong: Any, n: Any) -> Any:
        return xlogy(wrong, wrong / n) + xlogy(n - wrong, 1 - wrong / n)

    likelihood = np.where(
        since / n_since > before / n_before, fit(before, n_before) + fit(since, n_since), -np.inf
    )
    best, likely = int(likelihood.argmax()), np.flatnonzero(likelihood >= likelihood.max() - _RANGE)
    places = {"since": best + 1, "earliest": int(likely[0]), "latest": int(likely[-1]) + 1}
    return {
        "error_before": before[best] / n_before[best],
        "error_since": since[best] / n_since[best],
        "n_since": int(n_since[best]),
        "index": graded["index"][best + 1],
        **{name: graded["at"][place] for name, place in places.items()},
        **{f"{name}_case": graded["case_id"][place] for name, place in places.items()},
    }


def _is_of_the_labelling(stream: pl.DataFrame, place: int, level: float) -> bool:
    """Whether a rise may only mean that people stopped labelling the easy cases.

    The signs are that fewer cases have a label than before, they are unlike the rest, and no more
    errors are found per case.
    """
    before, since = (
        part.with_columns(labelled=pl.col("correct").is_not_null())
        for part in (stream[:place], stream[place:])
    )
    shares = [part["correct"].count() / len(part) for part in (before, since)]
    if shares[1] > _FEWER_LABELS * shares[0] or selected_overall(since, TRAITS) is None:
        return False
    return _p_value(_errors(stream.with_columns(pl.col("correct").fill_null(True)))) > level
