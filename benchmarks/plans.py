"""What following the plan costs and automates, against asking everyone, one source, or a fixed set.

Each row learns from the first half of a set and decides the second, case by case, exploration included.
The single source and the fixed set have a store of their own, so that they are certified on every case.

    uv run python benchmarks/plans.py [mmlu-pro] [banking77]
"""

import sys
import time
from statistics import fmean
from tempfile import TemporaryDirectory

import polars as pl
from common import halves, header, row

from trackrecord import Ledger, Policy
from trackrecord.calibration.plans.search import FIXED, ONE

NOMINAL = pl.when(pl.col("source").str.starts_with("claude")).then(12.0).otherwise(0.5)
MIXED = (
    pl.col("source")
    .str.head(4)
    .replace_strict({"clau": 6, "deep": 3, "Llam": 3}, default=0.3, return_dtype=pl.Float64)
)
SETTINGS = {
    "mmlu-pro": [
        ("Nominal", NOMINAL, 0.05),
        ("Equal", pl.lit(1.0), 0.05),
        ("Equal", pl.lit(1.0), None),
        ("The best three dear", MIXED, 0.05),
    ],
    "banking77": [
        ("Equal, with precedents", pl.lit(1.0), 0.05),
        ("Equal, with precedents", pl.lit(1.0), None),
    ],
}
COLUMNS = (
    "Prices",
    "Bound",
    "Who is asked",
    "Calls",
    "Cost",
    "No call",
    "Right",
    "Automated",
    "Wrong among them",
)


def trained(folder, signals, learn, scored, bound, remembers):
    ledger = Ledger(folder, mlflow=False, **({} if remembers else {"embedder": None}))
    ledger.set_policy(Policy(max_error=bound))
    ledger.import_tables(signals.join(learn, "case_id", "semi"), learn)
    ledger.precedents.on() if remembers else ledger.precedents.off()
    ledger.calibrations.activate(ledger.calibrate().number)
    ledger.import_tables(scored.drop("truth"))
    if remembers:
        ledger.embeddings.update()
    return ledger


def follow(ledger, case_id, said):
    """Return the sources that were asked, the decision, and the seconds of each `next_sources` and of `decide`."""
    case, asked, seconds = ledger.case(case_id), [], []
    while True:
        began = time.perf_counter()
        names = case.next_sources(failed=asked)
        seconds.append(time.perf_counter() - began)
        if not names:
            began = time.perf_counter()
            return asked, case.decide(), seconds, time.perf_counter() - began
        asked += names
        for name in names:
            if (case_id, name) in said:
                case.propose(name, *said[case_id, name])


def figures(decided, scored, calls, cost, uncalled):
    right = decided.join(scored, "case_id").select(
        right=pl.col("leading") == pl.col("truth"), accepted=pl.col("action") == "accept"
    )
    right = right.fill_null(False)
    accepted = right.filter("accepted")["right"]
    wrong = f"{1 - accepted.mean():.1%}" if len(accepted) else "-"
    shares = uncalled, right["right"].sum() / len(scored), len(accepted) / len(scored)
    return f"{calls:.2f}", f"{cost:.1%}", *(f"{own:.1%}" for own in shares), wrong


def compare(name, title, price, bound):
    signals, learn, scored = halves(name)
    signals = signals.select("case_id", "source", "answer", "confidence", cost=price)
    prices, remembers = dict(signals.select("source", "cost").unique().rows()), name == "banking77"
    total, setting = sum(prices.values()), (title, f"{bound:.0%}" if bound else "None")
    said = {own[:2]: own[2:4] for own in signals.rows()}
    with TemporaryDirectory() as folder:
        ledger = trained(folder, signals, learn, scored.slice(timed := 200), bound, remembers)
        ids, runs = scored["case_id"].to_list(), []
        for own in scored.head(timed).to_dicts():
            ledger.case(own["case_id"], own["text"], domain=own.get("domain"))
            runs.append(follow(ledger, own["case_id"], said))
        for start in range(timed, len(ids), 500):
            with ledger.batch():
                ledger.cases.writer.view().fetch(part := ids[start : start + 500])
                runs += [follow(ledger, case_id, said) for case_id in part]
        options = ledger.calibrations.active.schemas["answer/1"].plans.options
    asked = [own[0] for own in runs]
    decided = pl.DataFrame(
        [(d.case_id, d.leading, d.action) for _, d, *_ in runs],
        ["case_id", "leading", "action"],
        orient="row",
    )
    cost = fmean(sum(prices[source] for source in own) for own in asked) / total
    row(
        *setting,
        "**The plan**",
        *figures(decided, scored, fmean(map(len, asked)), cost, fmean(not own for own in asked)),
    )
    rivals = {
        own.name: own.sources
        for own in options
        if own.max_error == bound and own.name in (ONE, FIXED)
    }
    for rival, sources in (rivals | {"everyone": prices.keys()}).items():
        own = signals.filter(pl.col("source").is_in(list(sources)))
        with TemporaryDirectory() as folder:
            ledger = trained(folder, own, learn, scored, bound, remembers)
            ledger.import_tables(own.join(scored, "case_id", "semi"))
            cost = sum(prices[source] for source in sources) / total
            row(
                *setting,
                rival.capitalize(),
                *figures(ledger.decide(), scored, len(sources), cost, 0),
            )
    return fmean(s for own in runs[:timed] for s in own[2]) / fmean(own[3] for own in runs[:timed])


if __name__ == "__main__":
    for name in sys.argv[1:] or SETTINGS:
        header(*COLUMNS)
        ratios = [compare(name, *setting) for setting in SETTINGS[name]]
        print(
            f"\nOn {name}, `next_sources` takes {min(ratios):.2f} to {max(ratios):.2f} of the time of `decide`."
        )
