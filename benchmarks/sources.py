"""On `mmlu-pro`: a source's sense of its own errors. Then the text rules.

    uv run python benchmarks/sources.py [worth] [freeform] [--validate]

`--validate` stays inside the learning half, which is where settings are chosen.
"""

import sys
from contextlib import suppress
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import DATA, halves, header, row

from trackrecord import Ledger
from trackrecord.calibration.fit.curve_set import calibrated
from trackrecord.calibration.fit.worth import NEIGHBOURS, worth
from trackrecord.calibration.metrics import scores
from trackrecord.memory import embedders
from trackrecord.signals.values.canonical import NumberForm, TextForm
from trackrecord.signals.values.resolvers import Equal


def split():
    signals, learn, scored = halves("mmlu-pro")
    return (
        (signals, learn.head(4000), learn.slice(4000))
        if "--validate" in sys.argv
        else (signals, learn, scored)
    )


def own_errors(ledger):
    """What `Loop.worth` computes, with each case's neighbours found once for all its sources."""
    signals, learn, scored = split()
    past, ahead = (
        signals.join(part.with_row_index(), on="case_id").with_columns(
            correct=pl.col("answer") == pl.col("truth"), domain=None, source_version=None
        )
        for part in (learn, scored)
    )
    ledger.import_tables(past.select("case_id", "source", "answer", "confidence", "truth"))
    curves = ledger.calibrate().schemas["answer/1"].curves
    embedder = embedders.load(embedders.DEFAULT)
    known, asked = (embedders.embed(embedder, part["text"].to_list()) for part in (learn, scored))
    nearest, rows = np.argsort(-asked @ known.T, axis=1)[:, :NEIGHBOURS], []
    past = past.with_columns(calibrated(curves, past))
    for (index,), own in ahead.with_columns(calibrated(curves, ahead)).group_by("index"):
        similar = past.filter(pl.col("index").is_in(nearest[index].tolist()))
        rows += [
            (s, c, worth(c, s, similar), right)
            for s, c, right in own.select("source", "calibrated", "correct").rows()
        ]
    found = pl.DataFrame(
        rows, ["source", "the curve alone", "with similar cases", "right"], orient="row"
    )
    header("With domains hidden", "Mean AUROC for a source's own errors")
    for name in found.columns[1:3]:
        each = [
            scores.auroc(own[name].to_numpy(), own["right"].cast(float).to_numpy())
            for own in found.partition_by("source")
        ]
        row(name, f"{np.mean(each):.4f}")


def freeform(_):
    signals, cases = (
        pl.read_parquet(DATA / "freeform" / f"{part}.parquet") for part in ("signals", "cases")
    )
    pairs = signals.join(cases, on="case_id")
    text, number = TextForm(form="text"), NumberForm(form="number", strip=("$", "%"))

    def as_number(value):
        with suppress(ValueError):
            return number.apply(value)
        return text.apply(value)

    header("Rule", "Matches the author's grade", "Stricter", "Looser")
    for name, form in {"exact": str, "text": text.apply, "number, else text": as_number}.items():
        ours = pl.Series(
            [Equal().agree(form(a), form(t)) for a, t in pairs.select("answer", "truth").rows()]
        )
        theirs = pairs["graded_correct"]
        row(
            name,
            f"{(ours == theirs).sum()} of {len(pairs)}",
            (theirs & ~ours).sum(),
            (ours & ~theirs).sum(),
        )


if __name__ == "__main__":
    parts = {"worth": own_errors, "freeform": freeform}
    for name in [word for word in sys.argv[1:] if word in parts] or parts:
        with TemporaryDirectory() as folder:
            parts[name](Ledger(folder, mlflow=False))
