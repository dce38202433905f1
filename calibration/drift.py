"""Finds streams of grades whose error rate has changed, at a controlled rate of false alarms."""

import numpy as np
import polars as pl

from trackrecord.calibration.scores import Array

UNDATED = "These signals have no times, so a file sorted by topic or difficulty can be the cause."
_LEAST = 20
"""Neither side of a change may be shorter than this."""
_SCHEMA: dict[str, pl.DataType | type[pl.DataType]] = {
    "kind": pl.String,
    "source": pl.String,
    "domain": pl.String,
    "error_before": pl.Float64,
    "error_since": pl.Float64,
    "n_since": pl.Int64,
    "since": pl.Datetime("us", "UTC"),
    "since_case": pl.String,
    "p_value": pl.Float64,
}


def alerts(signals: pl.DataFrame, accepted: pl.DataFrame, false_alarms: float) -> pl.DataFrame:
    """Rises in the error rate of each source, each source in each domain, and accepted decisions.

    Both frames are in order, with `case_id`, `at` and `correct`. Were each stream's errors
    independent at a steady rate, the chance of any alert in one call is at most `false_alarms`:
    Fisher's exact test at each split, with Bonferroni's correction over splits and streams.
    """
    streams = [("accepted", None, None, accepted)]
    streams += [("source", s["source"][0], None, s) for s in signals.partition_by("source")]
    if signals["domain"].n_unique() > 1:
        parts = signals.drop_nulls("domain").partition_by("source", "domain")
        streams += [("source", s["source"][0], s["domain"][0], s) for s in parts]
    streams = [stream for stream in streams if len(stream[-1]) >= 2 * _LEAST]
    rows = []
    for *names, stream in streams:
        errors = 1 - stream["correct"].cast(pl.Float64).to_numpy()
        recent, p_value = _likeliest_rise(errors)
        if p_value * len(streams) <= false_alarms:
            rates = errors[:-recent].mean(), errors[-recent:].mean()
            start = stream["at"][-recent], stream["case_id"][-recent]
            rows.append((*names, *rates, recent, *start, p_value * len(streams)))
    return pl.DataFrame(rows, _SCHEMA, orient="row").sort("p_value", "source", "domain")


def _likeliest_rise(errors: Array) -> tuple[int, float]:
    """The length of the recent run that differs most from what came before, and its p-value."""
    from scipy.stats import hypergeom

    longest = len(errors) * 3 // 4 if len(errors) >= 4 * _LEAST else len(errors) - _LEAST
    count = 1 + int(np.log(longest / _LEAST) / np.log(1.5))
    lengths = np.unique(np.geomspace(_LEAST, longest, count).round().astype(int))
    recent = np.cumsum(errors[::-1])[lengths - 1]
    logs = hypergeom.logsf(recent - 1, len(errors), errors.sum(), lengths)
    return int(lengths[logs.argmin()]), float(np.exp(logs.min()) * len(lengths))
