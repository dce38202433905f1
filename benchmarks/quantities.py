"""Blending ratings and forecasts, through `import`, `calibrate` and `decide` with defaults.

uv run python benchmarks/quantities.py [ratings] [flu] [speed]
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import DATA, header, row, synthetic, timed
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

from trackrecord import Ledger, Policy

LEVELS = 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975
NAMES = [str(level) for level in LEVELS]
SECOND_SEASON = datetime(2024, 8, 1, tzinfo=UTC)


def read(name, table):
    return pl.read_parquet(DATA / name / f"{table}.parquet")


def ratings(folder):
    signals, cases = (read("story-ratings", table) for table in ("signals", "cases"))
    first, scored = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    wide = signals.pivot("source", index="case_id", values="answer")
    sources = wide.columns[1:]
    for learn in (first, first.head(200)):
        ledger = Ledger(folder / f"ratings-{len(learn)}", embedder=None, mlflow=False)
        known = pl.concat([learn, scored.with_columns(truth=None)], how="vertical_relaxed")
        ledger.import_tables(signals.join(known, "case_id", "semi"), known)
        ledger.calibrate()
        ours = scored.join(ledger.decide(), "case_id", maintain_order="left")
        rows = pl.concat([learn, scored]).join(wide, "case_id", maintain_order="left")
        features, truths = (
            rows.select(*sources, "domain").to_dummies("domain").to_numpy(),
            rows["truth"].to_numpy(),
        )
        said, count = features[:, : len(sources)], len(learn)
        best = ((said[:count] - truths[:count, None]) ** 2).mean(axis=0).argmin()
        found = {
            "trackrecord": ours["leading"].cast(pl.Float64).to_numpy(),
            "Best single source": said[count:, best],
            "Median": np.median(said[count:], axis=1),
            "Mean": said[count:].mean(axis=1),
        }
        for name, model in (
            ("Ridge regression", RidgeCV(np.logspace(-2, 3, 11))),
            (
                "Boosting",
                HistGradientBoostingRegressor(
                    learning_rate=0.05, early_stopping=True, random_state=0
                ),
            ),
        ):
            found[name] = model.fit(features[:count], truths[:count]).predict(features[count:])
        header(f"story-ratings, from {count:,} truths", "RMSE")
        for name, points in found.items():
            row(name, f"{np.mean((points - truths[count:]) ** 2) ** 0.5:.4f}")
        held, width = ours.select(
            held=pl.col("truth").is_between("low", "high").mean(),
            width=(pl.col("high") - pl.col("low")).mean(),
        ).row(0)
        print(f"\nThe 90% interval is {width:.2f} wide, and holds {held:.1%}")


def by_level(forecasts):
    values = [[json.loads(text)[name] for name in NAMES] for text in forecasts["quantiles"]]
    return forecasts.drop("quantiles").hstack(
        pl.DataFrame(values, dict.fromkeys(NAMES, pl.Float64), orient="row")
    )


def scores(forecasts, cases):
    """Return each case's weighted interval score, and whether its 95% interval held."""
    misses = [(level, pl.col("truth") - pl.col(str(level))) for level in LEVELS]
    losses = (pl.max_horizontal(level * miss, (level - 1) * miss) for level, miss in misses)
    return forecasts.join(cases, "case_id").with_columns(
        wis=2 * pl.mean_horizontal(losses), held=pl.col("truth").is_between(NAMES[0], NAMES[-1])
    )


def weekly(signals, cases, folder):
    """Yield each week's decisions. The store refits by itself, on the truths known by then."""
    now = [signals["at"].min()]
    ledger = Ledger(folder, embedder=None, mlflow=False, clock=lambda: now[0])
    ledger.set_policy(Policy(answers="quantity", coverage=0.95))
    waiting = cases
    for (week,), own in signals.sort("at").group_by("at", maintain_order=True):
        now[0] = week
        known, waiting = (
            waiting.filter((pl.col("resolved_at") <= week) == is_known)
            for is_known in (True, False)
        )
        asked = cases.join(own, "case_id", "semi").select("case_id", "domain")
        ledger.import_tables(own, asked, *[known] * bool(len(known)))
        yield ledger.decide().join(asked, "case_id", "semi").select("case_id", "quantiles")


def best_so_far(signals, cases):
    """Keep each case's forecast by the source whose score against the median's is the best by then."""
    scored = scores(signals, cases).with_columns(usual=pl.median("wis").over("case_id"))
    for (week,), own in signals.group_by("at"):
        past = scored.filter(pl.col("resolved_at") <= week).group_by("source")
        records = past.agg(record=pl.sum("wis") / pl.sum("usual"))
        yield (
            own.join(records, "source", "left")
            .sort(pl.col("record").fill_null(1), "source")
            .unique("case_id", keep="first")
        )


def flu(folder):
    signals, cases, rivals = (
        read("flu-forecasts", name) for name in ("signals", "cases", "rivals")
    )
    found = {"trackrecord": by_level(pl.concat(weekly(signals, cases, folder / "flu")))}
    signals = by_level(signals)
    found["Best single source so far"] = pl.concat(best_so_far(signals, cases))
    found["Median"] = signals.group_by("case_id").agg(pl.median(*NAMES))
    found["Mean"] = signals.group_by("case_id").agg(pl.mean(*NAMES))
    found |= {
        name: own
        for (name,), own in by_level(rivals).sort("source").group_by("source", maintain_order=True)
    }
    found = {name: scores(own.select("case_id", *NAMES), cases) for name, own in found.items()}
    for season, is_later in (("2023–24", False), ("2024–25", True)):
        header(
            f"flu-forecasts, {season}",
            "cases",
            "score over FluSight-ensemble's",
            "ours over it",
            "95% interval holds",
        )
        for name, own in found.items():
            own = own.filter((pl.col("resolved_at") > SECOND_SEASON) == is_later)
            hub, ours = (
                found[other].join(own, "case_id", "semi")["wis"].sum()
                for other in ("FluSight-ensemble", "trackrecord")
            )
            if len(own):
                row(
                    name,
                    f"{len(own):,}",
                    f"{own['wis'].sum() / hub:.3f}",
                    f"{ours / own['wis'].sum():.3f}",
                    f"{own['held'].mean():.1%}",
                )


def speed(folder):
    signals, cases = (read("flu-forecasts", name) for name in ("signals", "cases"))
    seconds = {}
    for name, tables in (
        ("forecasts", (signals, cases)),
        ("labels", synthetic(len(signals) // 20, 20)),
    ):
        ledger = Ledger(folder / name, embedder=None, mlflow=False)
        ledger.import_tables(*tables)
        ledger.calibrate()
        seconds[name] = min(timed(ledger.calibrate) for _ in range(3))
    print(
        f"\nA fit on the forecasts takes {seconds['forecasts'] / seconds['labels']:.2f} times one on as many labels"
    )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("ratings", "flu", "speed"):
            {"ratings": ratings, "flu": flu, "speed": speed}[part](Path(scratch))
