"""Finds streams of grades whose error rate has changed, at a controlled rate of false alarms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.metrics.episodes import LEAST, Stretch, differs, stretches
from trackrecord.calibration.metrics.scorecard import TRAITS
from trackrecord.calibration.metrics.selection import selected_overall
from trackrecord.signals.fingerprints import lots

UNDATED = "These signals have no times, so a file sorted by topic or difficulty can be the cause."
_LEAST_IF_GUESSED = 0.03
"""Where some grades are guesses, a smaller difference may be only their bias."""
_FEWER_LABELS = 0.8
_CUTS = 0.1, 0.5, 0.9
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
    call is at most `false_alarms`.
    """
    streams = [s for s in _streams(signals, accepted) if s[1]["correct"].count() >= 2 * LEAST]
    rows, level, seen = [], false_alarms / max(len(streams), 1), set()
    for names, stream in streams:
        graded = stream.with_row_index().drop_nulls("correct")
        found = [] if names in seen else list(stretches(_errors(graded), level))
        for stretch in found:
            row = _described(graded, stretch) | {"p_value": min(stretch.p_value * len(streams), 1)}
            is_slight = (
                "guessed" in graded.columns
                and graded["guessed"].any()
                and abs(row["error_since"] - row["error_before"]) < _LEAST_IF_GUESSED
            )
            if not (is_slight or _is_of_the_labelling(stream, graded["index"], stretch, level)):
                rows.append(dict(zip(_SCHEMA, names, strict=False)) | row)
                seen.add(names)
    return _sorted(rows, _SCHEMA)


def score_alerts(cases: pl.DataFrame, lower_is_better: bool, false_alarms: float) -> pl.DataFrame:
    """Find changes in each source's scores, from a row for each of its cases with their `value`.

    A stream is tested as a stream of errors is, for how often it is worse than its median and than
    its extremes. So the rate of false alarms holds for values of any shape.
    """
    streams = [own for own in _streams(cases, cases.clear()) if len(own[1]) >= 2 * LEAST]
    rows, seen, tests = [], set(), max(len(streams), 1) * len(_CUTS)
    for names, stream in streams:
        values = stream["value"].to_numpy()
        loss = values if lower_is_better else -values
        cuts = np.unique(np.quantile(loss, _CUTS, method="lower"))
        cuts[cuts == loss.max()] = np.nextafter(loss.max(), -np.inf)
        tried = [
            list(stretches(np.asarray(loss > cut, float), false_alarms / tests)) for cut in cuts
        ]
        for own in min(filter(None, tried), key=lambda found: found[0].p_value, default=[]):
            before, since = values[own.baseline : own.start], values[own.start : own.end]
            is_worse = (since.mean() > before.mean()) == lower_is_better
            if names not in seen and is_worse == (own.change != "better"):
                means = {"mean_before": before.mean(), "mean_since": since.mean()}
                found = _placed(stream, own) | means | {"p_value": min(own.p_value * tests, 1)}
                rows.append(dict(zip(_SCHEMA, names, strict=False)) | found)
        seen |= {names} if any(tried) else set()
    return _sorted(rows, {name.replace("error", "mean"): kind for name, kind in _SCHEMA.items()})


def _sorted(rows: list[dict[str, Any]], schema: dict[str, Any]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema).sort(
        pl.col("change") != "worse", "p_value", "source", "domain", "since"
    )


def fairly_graded(signals: pl.DataFrame) -> pl.DataFrame:
    """Return signals whose `correct` keeps its rate whoever labels what, though hard cases are escalated.

    Where audits are answered, that is the even sample of them and of escalations. If most are not,
    each case without a label is `guessed` by lot, at the odds that its decision gave.
    """
    signals = signals.sort("position").with_columns(correct="graded", guessed=False)
    is_sampled, is_label = (
        pl.col("label_probability").is_not_null(),
        pl.col("asked") & pl.col("grade").is_not_null(),
    )
    answered = pl.when(pl.col("audit") & (pl.col("label_probability") < 1)).then("asked")
    if signals.select(answered.mean().fill_null(1) >= 0.5).item():
        is_fair = is_label & (
            (pl.col("label_level") == 1) | answered.forward_fill().fill_null(True)
        )
        return signals.filter(~is_sampled | (is_fair & ~pl.col("surplus")))
    doubt = 1 - pl.col("probability")
    guess = lots("drift") >= pl.when("agreed").then(doubt).otherwise(1 - doubt / 2)
    return signals.with_columns(
        correct=pl.when(~is_sampled).then("correct").when(is_label).then("grade").otherwise(guess),
        guessed=is_sampled & ~is_label,
    )


def _errors(graded: pl.DataFrame) -> Array:
    return np.asarray(~graded["correct"], float)


def _described(graded: pl.DataFrame, stretch: Stretch) -> dict[str, Any]:
    errors = _errors(graded)
    return _placed(graded, stretch) | {
        "error_before": errors[stretch.baseline : stretch.start].mean(),
        "error_since": errors[stretch.start : stretch.end].mean(),
    }


def _placed(graded: pl.DataFrame, stretch: Stretch) -> dict[str, Any]:
    places = {"since": stretch.start, "earliest": stretch.earliest, "latest": stretch.latest}
    places |= {"until": stretch.end} if stretch.change == "episode" else {}
    return {
        "change": stretch.change,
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
