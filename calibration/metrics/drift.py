"""Finds streams of grades whose error rate has changed, at a controlled rate of false alarms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.metrics.episodes import LEAST, Stretch, differs, stretches
from trackrecord.calibration.metrics.scorecard import TRAITS
from trackrecord.calibration.metrics.scores import Array
from trackrecord.calibration.metrics.selection import selected_overall
from trackrecord.signals.fingerprints import lots

UNDATED = "These signals have no times, so a file sorted by topic or difficulty can be the cause."
_LEAST_IF_GUESSED = 0.03
"""Where some grades are guesses, a smaller difference may be only their bias."""
_FEWER_LABELS = 0.8
_TIME = pl.Datetime("us", "UTC")
_SCHEMA: dict[str, pl.DataType | type[pl.DataType]] = {
    **dict.fromkeys(("kind", "source", "domain"), pl.String),
    **dict.fromkeys(("error_before", "error_since"), pl.Float64),
    "n_since": pl.Int64,
    **dict.fromkeys(("since", "earliest", "latest"), _TIME),
    **dict.fromkeys(("since_case", "earliest_case", "latest_case"), pl.String),
    "p_value": pl.Float64,
    "change": pl.String,
    "until": _TIME,
    "until_case": pl.String,
}
Stream = tuple[tuple[str, str | None, str | None], pl.DataFrame]


def alerts(signals: pl.DataFrame, accepted: pl.DataFrame, false_alarms: float) -> pl.DataFrame:
    """Find changes in the error rate of each source, each source in each domain, and accepted decisions.

    Both frames hold matured cases, with `position`, `case_id`, `at` and, where it is known,
    `correct`. Were each stream's errors independent at a steady rate, the chance of any alert in one
    call is at most `false_alarms`. Rates go by the column `error` if there is one; see `with_guesses`.
    """
    streams = [s for s in _streams(signals, accepted) if s[1]["correct"].count() >= 2 * LEAST]
    rows, level, seen = [], false_alarms / max(len(streams), 1), set()
    for names, stream in streams:
        graded = stream.with_row_index().drop_nulls("correct")
        found = [] if names in seen else list(stretches(_errors(graded), level))
        for stretch in found:
            row = _described(graded, stretch) | {"p_value": min(stretch.p_value * len(streams), 1)}
            is_slight = (
                "error" in graded.columns
                and abs(row["error_since"] - row["error_before"]) < _LEAST_IF_GUESSED
            )
            if not (is_slight or _is_of_the_labelling(stream, graded["index"], stretch, level)):
                rows.append(dict(zip(_SCHEMA, names, strict=False)) | row)
                seen.add(names)
    return pl.DataFrame(rows, _SCHEMA).sort(
        pl.col("change") != "worse", "p_value", "source", "domain", "since"
    )


def with_guesses(signals: pl.DataFrame) -> pl.DataFrame:
    """Grade the signals of audited cases that have no label by lot, at the odds that their decision gave.

    Only hard cases are escalated, so their grades alone would show errors far too high. Filled in,
    the stream keeps its rate whoever labels what. `error` corrects each guess by the audits.
    """
    is_audited, is_label = (
        pl.col("label_probability").is_not_null(),
        pl.col("asked") & pl.col("grade").is_not_null(),
    )
    if signals.filter(is_audited, ~is_label).is_empty():
        return signals
    doubt = 1 - pl.col("probability")
    expected = pl.when("agreed").then(doubt).otherwise(1 - doubt / 2)
    wrong = (~pl.col("grade")).cast(pl.Float64)
    corrected = pl.coalesce(expected + pl.col("sample_weight") * (wrong - expected), wrong)
    return signals.with_columns(
        correct=pl.when(~is_audited)
        .then("correct")
        .when(is_label)
        .then("grade")
        .otherwise(lots("drift") >= expected),
        error=pl.when(~is_audited).then(wrong).when(is_label).then(corrected).otherwise(expected),
    )


def _errors(graded: pl.DataFrame) -> Array:
    return np.asarray(~graded["correct"], float)


def _described(graded: pl.DataFrame, stretch: Stretch) -> dict[str, Any]:
    errors = graded["error"].to_numpy() if "error" in graded.columns else _errors(graded)
    places = {"since": stretch.start, "earliest": stretch.earliest, "latest": stretch.latest}
    places |= {"until": stretch.end} if stretch.change == "episode" else {}
    return {
        "change": stretch.change,
        "error_before": errors[stretch.baseline : stretch.start].mean().clip(0, 1),
        "error_since": errors[stretch.start : stretch.end].mean().clip(0, 1),
        "n_since": stretch.end - stretch.start,
        **{name: graded["at"][place] for name, place in places.items()},
        **{f"{name}_case": graded["case_id"][place] for name, place in places.items()},
    }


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
    if rows.filter(pl.col("at").is_null())["position"].n_unique() >= LEAST:
        reached = pl.coalesce("at", pl.col("at").cum_max().forward_fill())
        yield rows.sort("position").sort(reached, maintain_order=True)


def _is_of_the_labelling(
    stream: pl.DataFrame, places: pl.Series, stretch: Stretch, level: float
) -> bool:
    """Whether the side with more errors may only be one on which people did not label the easy cases.

    That is so if fewer of its cases have a label, those are unlike the rest, and no more errors are found per case.
    """
    start, end = (
        places[stretch.start],
        places[stretch.end] if stretch.change == "episode" else len(stream),
    )
    worse, other = (slice(0, start), slice(start, end))[:: 1 if stretch.change == "better" else -1]
    stream = stream[:end].with_columns(labelled=pl.col("correct").is_not_null())
    shares = [stream[side]["correct"].count() / len(stream[side]) for side in (worse, other)]
    if shares[0] > _FEWER_LABELS * shares[1] or selected_overall(stream[worse], TRAITS) is None:
        return False
    return (
        differs(_errors(stream.with_columns(pl.col("correct").fill_null(True))), worse)
        > level / 100
    )
