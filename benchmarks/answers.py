"""Distributions, costs, a bound on one class, fields and numbers, each beside its strongest simple rival.

uv run python benchmarks/answers.py [digits] [fraud] [fields] [numbers] [classes]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import DATA, halves, header, row, timed, withheld
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from trackrecord import Ledger, Policy

COSTS = {"no": {"yes": 50}, "yes": {"no": 1}}


def fresh(folder):
    return Ledger(
        Path(folder) / str(len(list(Path(folder).iterdir()))), embedder=None, mlflow=False
    )


def as_table(chances, labels, truths, learn, whole):
    """From each source's matrix of probabilities. The truth is given for the first `learn` cases."""
    cases = pl.DataFrame({"case_id": [f"{n:06}" for n in range(len(truths))], "truth": truths})
    cases = cases.with_columns(pl.when(pl.int_range(pl.len()) < learn).then("truth"))
    tables = []
    for source, own in chances.items():
        said = {"answer": np.array(labels)[own.argmax(1)], "confidence": own.max(1)}
        if whole:
            said = {f"p_{name}": own[:, place] for place, name in enumerate(labels)}
        tables.append(cases.with_columns(source=pl.lit(source), **said))
    return pl.concat(tables)


def decided(folder, table, policy=None):
    ledger = fresh(folder)
    ledger.set_policy(policy or Policy())
    ledger.import_tables(table)
    ledger.calibrate()
    return ledger, ledger.decide().sort("case_id")


def digits(folder):
    images, truths = load_digits(return_X_y=True)
    models = (
        GaussianNB(),
        KNeighborsClassifier(9),
        DecisionTreeClassifier(min_samples_leaf=3, random_state=0),
    )
    given = {
        type(m).__name__: m.fit(images[:297], truths[:297]).predict_proba(images[297:])
        for m in models
    }
    header("digits", "top label only", "whole distributions", "logistic stacking")
    splits = [
        ("first half", None, 750),
        ("the first 1,200", None, 1200),
        ("shuffled half", 0, 750),
        ("shuffled, 100", 0, 100),
    ]
    for name, seed, learn in splits:
        order = np.arange(1500) if seed is None else np.random.default_rng(seed).permutation(1500)
        chances, y = {source: own[order] for source, own in given.items()}, truths[297:][order]
        ours = [
            (
                decided(folder, as_table(chances, range(10), y, learn, whole))[1]["leading"].cast(
                    int
                )
                == y[learn:]
            ).mean()
            for whole in (False, True)
        ]
        x = np.hstack(list(chances.values()))
        stacked = (
            LogisticRegression(max_iter=1000).fit(x[:learn], y[:learn]).score(x[learn:], y[learn:])
        )
        row(name, *(f"{share:.1%}" for share in (*ours, stacked)))


def payments(seed, cases=20_000):
    """Three models' chances of fraud on synthetic payments, of which 2% are fraud."""
    x, y = make_classification(
        cases + 5000,
        n_informative=6,
        weights=[0.985],
        flip_y=0.005,
        class_sep=1.2,
        random_state=seed,
    )
    models = (
        LogisticRegression(class_weight="balanced"),
        GaussianNB(),
        RandomForestClassifier(50, random_state=0),
    )
    return {type(m).__name__: m.fit(x[:5000], y[:5000]).predict_proba(x[5000:]) for m in models}, y[
        5000:
    ] == 1


def cost(flagged, fraud):
    return (50 * (fraud & ~flagged) + (flagged & ~fraud)).mean()


def best_cut(scores, fraud):
    return min(
        np.unique(np.quantile(scores, np.linspace(0.3, 1, 1400))),
        key=lambda cut: cost(scores >= cut, fraud),
    )


def fraud(folder, learn=10_000):
    header(
        "fraud: cost of a case",
        "likeliest",
        "costs, top label",
        "costs, distributions",
        "best threshold, learnt",
        "in hindsight",
        "missed under a 20% bound",
    )
    for seed in range(3):
        chances, y = payments(seed)
        words, past, ahead = np.where(y, "yes", "no"), y[:learn], y[learn:]
        ways = (
            (False, Policy()),
            (False, Policy(costs=COSTS)),
            (True, Policy(costs=COSTS)),
            (True, Policy(max_miss={"yes": 0.2})),
        )
        *ours, bounded = (
            decided(folder, as_table(chances, ["no", "yes"], words, learn, whole), policy)[1]
            for whole, policy in ways
        )
        scores = [own[:, 1] for own in chances.values()]
        scores.append(
            LogisticRegression()
            .fit((x := np.log(np.array(scores).T + 1e-4))[:learn], past)
            .predict_proba(x)[:, 1]
        )
        cuts = [(own, best_cut(own[:learn], past)) for own in scores]
        own, cut = min(cuts, key=lambda pair: cost(pair[0][:learn] >= pair[1], past))
        hindsight = min(
            cost(each[learn:] >= best_cut(each[learn:], ahead), ahead) for each in scores
        )
        costs = [cost((each["leading"] == "yes").to_numpy(), ahead) for each in ours]
        passed = (bounded["answer"] == "no").fill_null(False).to_numpy()
        missed = f"{passed[ahead].mean():.1%}, passing {passed.mean():.0%}"
        row(
            f"seed {seed}",
            *(f"{c:.3f}" for c in (*costs, cost(own[learn:] >= cut, ahead), hindsight)),
            missed,
        )


def fields(folder, learn=300):
    signals, cases = (
        pl.read_parquet(DATA / "rct-extraction" / f"{part}.parquet")
        for part in ("signals", "cases")
    )
    cases = cases.filter(domain="continuous").select("case_id", "truth")
    signals = signals.join(cases, "case_id", "semi")
    properties = {name: {"type": ["number", "null"]} for name in json.loads(cases["truth"][0])}
    header("rct-extraction", "fields accepted", "of those wrong", "whole cases accepted")
    for seed, bound in ((None, 0.1), (None, 0.15), *((seed, 0.15) for seed in range(8))):
        order = cases if seed is None else cases.sample(fraction=1, shuffle=True, seed=seed)
        ledger, scored = fresh(folder), order.slice(learn)
        ledger.add_schema("rct/1", {"properties": properties})
        ledger.set_policy(Policy(schema_id="rct/1", per_field=True, max_error=bound))
        ledger.import_tables(signals, withheld(order.head(learn), scored), schema_id="rct/1")
        ledger.calibrate()
        found = ledger.decide().join(scored, "case_id")
        right = [
            value == (true := json.loads(truth)[name])
            or (None not in (value, true) and abs(value - true) <= 1e-3 * abs(true))
            for accepted, truth in found.select("accepted", "truth").iter_rows()
            for name, value in json.loads(accepted).items()
        ]
        name = f"{bound:.0%} bound, " + ("in order" if seed is None else f"shuffle {seed}")
        row(
            name,
            f"{len(right) / 6 / len(scored):.1%}",
            f"{1 - np.mean(right or [1]):.1%}",
            f"{(found['action'] == 'accept').mean():.1%}",
        )


def numbers(folder):
    signals, learn, scored = halves("gsm8k-llms")
    header("gsm8k-llms", "accuracy", "answers left unread")
    for answers in (None, "number"):
        ledger = fresh(folder)
        imported = ledger.import_tables(
            signals, withheld(learn, scored), answers=answers, missing=["NaN"]
        )
        ledger.calibrate()
        ledger.decide()
        ledger.import_tables(scored.select("case_id", "truth"), answers=answers)
        right = (
            ledger.query("decisions WHERE decision_id IS NOT NULL", limit=100_000)
            .select("case_id", "decision_correct")
            .unique()
        )
        row(
            answers or "as written",
            f"{right['decision_correct'].mean():.1%}",
            f"{imported.unread:,} of {len(signals):,}",
        )


def classes(folder, cases=600):
    header("classes", "listed", "probabilities given", "seconds to fit", "MB stored")
    for count, listed in ((10, 10), (100, 100), (1000, 1000), (10, 5), (1000, 5)):
        random = np.random.default_rng(0)
        y = random.integers(count, size=cases)
        rows = []
        for source in "abc":
            sizes = np.exp(random.normal(size=(cases, count)) + 4 * np.eye(count)[y])
            for n, own in enumerate(sizes / sizes.sum(1, keepdims=True)):
                top = {int(k): round(own[k], 6) for k in np.argsort(-own)[:listed]}
                rows.append(
                    {
                        "case_id": n,
                        "source": source,
                        "probabilities": json.dumps(top),
                        "truth": int(y[n]),
                    }
                )
        ledger = fresh(folder)
        ledger.import_tables(pl.DataFrame(rows))
        seconds = timed(ledger.calibrate)
        place = max(Path(folder).iterdir(), key=lambda path: int(path.name))
        stored = sum(file.stat().st_size for file in place.rglob("*") if file.is_file())
        row(count, listed, f"{len(rows) * listed:,}", f"{seconds:.1f}", f"{stored / 1e6:.1f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("digits", "fraud", "fields", "numbers", "classes"):
        with TemporaryDirectory() as scratch:
            globals()[name](scratch)
