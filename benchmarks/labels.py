"""What a few labels buy: decisions as outcomes arrive, estimates from 200, and the watch on a bound.

Everything runs through a store. A set's own truths are the labellers, and its whole is the population.

    uv run python benchmarks/labels.py [curve|domains|estimates|watch] [RUNS] [SET...]
"""

import gc
import logging
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import halves, header, row
from scipy.stats import binomtest

from trackrecord import Ledger, Policy

LABELS, OUTCOMES, MOST_CASES, SCORED = 200, (0, 20, 50, 200, 1000), 12_000, 1000


@contextmanager
def opened(copy_of=None):
    with TemporaryDirectory() as folder:
        if copy_of:
            shutil.copytree(copy_of, Path(folder, "store"))
        yield Ledger(Path(folder, "store"), embedder=None, mlflow=False), Path(folder, "store")


def undated(name):
    signals, *parts = halves(name)
    columns = pl.selectors.by_name("case_id", "domain", "truth", require_all=False)
    return signals.drop("at", strict=False), *(part.select(columns) for part in parts)


def vote(signals, cases):
    """Its accuracy, with ties shared."""
    counts = signals.join(cases, on="case_id").group_by("case_id", "answer", "truth").len()
    leaders = counts.filter(pl.col("len") == pl.max("len").over("case_id"))
    return (
        leaders.group_by("case_id")
        .agg(right=(pl.col("answer") == pl.col("truth")).mean())["right"]
        .mean()
    )


def decided(signals, known, scored, max_error=None):
    """The accuracy of the leading answers on the scored cases, and the share that is accepted."""
    cases = pl.concat([known, scored.drop("truth")], how="diagonal")
    with opened() as (ledger, _):
        ledger.import_tables(signals.join(cases, on="case_id", how="semi"), cases)
        ledger.calibrate()
        made = ledger.decide(max_error=max_error).join(scored, on="case_id")
    return (made["leading"] == made["truth"]).mean(), (made["action"] == "accept").mean()


def curve(runs, sets):
    header("Set", "Vote", *(f"{count:,} outcomes" for count in OUTCOMES))
    for name in sets or ("mmlu-pro", "mmlu-atlas", "llmbar"):
        signals, learn, scored = undated(name)
        scored, cells = scored.head(SCORED), []
        for count in OUTCOMES:
            seeds = range(runs if 0 < count < len(learn) else 1)
            known = (learn.sample(min(count, len(learn)), seed=seed) for seed in seeds)
            found = [decided(signals, own, scored)[0] for own in known]
            spread = f" ({min(found):.3f})" if len(found) > 1 else f" ({len(learn)})" * (count > 0)
            cells.append(f"{np.mean(found):.3f}{spread}")
        row(f"`{name}`", f"{vote(signals, scored):.3f}", *cells)


def domains(runs, _):
    """On 400 outcomes of mmlu-pro, under a bound of 10%."""
    signals, learn, scored = undated("mmlu-pro")
    kinds = {
        "None": pl.lit(None, pl.String),
        "Its own 14": pl.col("domain"),
        "40 at random": (pl.col("case_id").hash() % 40).cast(pl.String),
    }
    header("Domains", "Accuracy", "Automated")
    for name, domain in kinds.items():
        known = (learn.sample(400, seed=seed).with_columns(domain=domain) for seed in range(runs))
        ahead = scored.head(SCORED).with_columns(domain=domain)
        found = np.array([decided(signals, own, ahead, 0.1) for own in known])
        spread = 1.96 * found[:, 1].std(ddof=1) / np.sqrt(runs)
        row(name, f"{found[:, 0].mean():.3f}", f"{found[:, 1].mean():.1%} ± {spread:.1%}")


def estimated(signals, cases, runs):
    """Every row of `estimate` in each run, with what is true of the whole."""
    graded = signals.join(cases, on="case_id")
    accuracies = graded.group_by(name="source").agg(
        truly=(pl.col("answer") == pl.col("truth")).mean()
    )
    shares = (
        graded.unique("case_id")["truth"].alias("name").value_counts(normalize=True, name="truly")
    )
    truly = pl.concat(
        [accuracies.with_columns(of=pl.lit("source")), shares.with_columns(of=pl.lit("answer"))]
    )
    found = []
    with opened() as (unlabelled, place):
        unlabelled.import_tables(signals, cases.drop("truth"))
        unlabelled.scorecard()
        for seed in range(runs):
            with opened(place) as (ledger, _):
                asked = ledger.labels.ask(LABELS, seed=seed)
                ledger.import_tables(
                    cases.select("case_id", "truth").join(asked, "case_id", "semi")
                )
                found.append(ledger.estimate())
    return pl.concat(found).join(truly, ["of", "name"])


def plain_width(share, count):
    """Of Wilson's interval, on average, for so many labels drawn evenly."""
    draws = np.random.default_rng(0).binomial(count, share, 200)
    return np.mean([np.ptp(binomtest(int(k), count).proportion_ci(method="wilson")) for k in draws])


def estimates(runs, sets):
    header(
        "Set",
        "Accuracies held",
        "Shares held",
        "Plain labels for the same width: median source",
        "Worst source",
        "Median answer",
    )
    for name in sets or ("mmlu-pro", "llmbar", "mmlu-atlas", "sentiment-apis", "solar-flares"):
        signals, *parts = undated(name)
        cases = pl.concat(parts).head(MOST_CASES)
        found = estimated(signals.join(cases, on="case_id", how="semi"), cases, runs)
        each = found.group_by("of", "name").agg(
            pl.first("truly"),
            held=pl.col("truly").is_between("low", "high").mean(),
            width=(pl.col("high") - pl.col("low")).mean(),
            count=(LABELS * pl.first("cases") / found["cases"].max()).round().cast(int),
        )
        plain = pl.Series([plain_width(*pair) for pair in each.select("truly", "count").rows()])
        each = each.with_columns(gain=(plain / pl.col("width")) ** 2)
        sources, answers = (each.filter(of=of) for of in ("source", "answer"))
        gains = sources["gain"].median(), sources["gain"].min(), answers["gain"].median()
        held = (f"{own['held'].mean():.1%}" for own in (sources, answers))
        row(f"`{name}`", *held, *(f"{gain:.2f}×" for gain in gains))


def stream(prefix, errors, random):
    """A lone source that always says "yes", and is wrong at these rates."""
    truth = np.where(random.random(len(errors)) < errors, "no", "yes")
    ids = [f"{prefix}-{number}" for number in range(len(errors))]
    return pl.DataFrame({"case_id": ids, "source": "m", "answer": "yes", "truth": truth})


def labels_until_stopped(place, errors, random, first_look):
    """Every case is audited. Null if automation never stops."""
    cases = stream("live", errors, random)
    with opened(place) as (ledger, _):
        ledger.import_tables(cases.drop("truth"))
        assert (ledger.decide()["action"] == "accept").all()
        for count in [*range(first_look, len(cases), 20), len(cases)]:
            ledger.import_tables(cases.head(count).select("case_id", "truth"))
            if "bound" in ledger.reports().alerts()["kind"]:
                return count
    return None


def watch(runs, _):
    """A look also sees every earlier point of the stream, so one at the end stands for all."""
    random = np.random.default_rng(0)
    header("Errors, under a bound of 5%", "Runs stopped", "Labels after the rise, median")
    with opened() as (ledger, place):
        ledger.set_policy(Policy(max_error=0.05, on_breach="stop"))
        ledger.import_tables(stream("past", np.full(1000, 0.02), random))
        ledger.calibrate()
        for rate in (0.04, 0.05):
            stops = [
                labels_until_stopped(place, np.full(2000, rate), random, 2000) for _ in range(runs)
            ]
            row(
                f"{rate:.0%} for 2,000 labels", f"{np.mean([bool(stop) for stop in stops]):.0%}", ""
            )
        for before in (200, 2000):
            errors = np.repeat([0.04, 0.15], [before, 600])
            stops = [
                labels_until_stopped(place, errors, random, before + 20) for _ in range(runs // 4)
            ]
            waits = [stop - before if stop else np.inf for stop in stops]
            row(
                f"4% for {before:,} labels, then 15%",
                f"{np.isfinite(waits).mean():.0%}",
                f"{np.median(waits):.0f}",
            )


PARTS = {
    "curve": (curve, 10),
    "domains": (domains, 10),
    "estimates": (estimates, 100),
    "watch": (watch, 100),
}

if __name__ == "__main__":
    gc.set_threshold(100_000)  # As the command does.
    logging.disable(logging.WARNING)
    for part in sys.argv[1:2] or PARTS:
        measure, runs = PARTS[part]
        measure(int(sys.argv[2]) if sys.argv[2:] else runs, sys.argv[3:])
