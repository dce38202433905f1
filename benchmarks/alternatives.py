"""Other ways to combine sources. Each learns from graded signals and scores proposed answers."""

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.isotonic import IsotonicRegression


def best_source(past, ahead):
    best = _best(past, ahead, ["source"])
    return best.select("case_id", "answer", probability=pl.coalesce("confidence", "record"))


def isotonic_best_source(past, ahead):
    return _best(past, _isotonic(past, ahead), ["source"]).select(
        "case_id", "answer", probability="weight"
    )


def best_per_domain(past, ahead):
    """Each domain's most accurate source, with its confidence through isotonic regression."""
    best = _best(past, _isotonic(past, ahead), ["source", "domain"])
    return best.select("case_id", "answer", probability="weight")


def _best(past, ahead, by):
    records = past.group_by(by).agg(record=pl.mean("right"))
    ranked = ahead.join(records, on=by, how="left", nulls_equal=True).sort("record", "source")
    return ranked.group_by("case_id").last()


def majority_vote(past, ahead):
    return _shares(ahead.with_columns(weight=1.0))


def calibrated_vote(past, ahead):
    return _shares(_isotonic(past, ahead))


def _isotonic(past, ahead):
    parts = []
    for (source,), own in ahead.group_by("source"):
        seen = past.filter(source=source)
        seen = (seen if len(seen) else past).fill_null(0.5)
        curve = IsotonicRegression(y_min=0.001, out_of_bounds="clip").fit(
            seen["confidence"], seen["right"].cast(float)
        )
        parts.append(own.with_columns(weight=curve.predict(own["confidence"].fill_null(0.5))))
    return pl.concat(parts)


def dawid_skene(past, ahead):
    """Confusion matrices counted from the known truths, with sources taken as independent."""
    labels = (
        pl.concat([past["truth"], past["answer"], ahead["answer"]])
        .unique()
        .alias("truth")
        .to_frame()
    )
    counts = past.group_by("source", "truth", "answer").len()
    totals = past.group_by("source", "truth").len("total")
    priors = past.unique("case_id").group_by("truth").len("prior")
    chance = (pl.col("len").fill_null(0) + 1) / (pl.col("total").fill_null(0) + len(labels))
    scores = (
        ahead.select("case_id", "source", "answer")
        .join(labels, how="cross")
        .join(counts, on=["source", "truth", "answer"], how="left")
        .join(totals, on=["source", "truth"], how="left")
        .group_by("case_id", "truth")
        .agg(score=chance.log().sum())
        .join(priors, on="truth")
    )
    weight = (pl.col("score") - pl.col("score").max().over("case_id")).exp() * pl.col("prior")
    return _shares(scores.select("case_id", answer="truth", weight=weight))


def boosted_stacker(past, ahead):
    model, features = fit_stacker(past)
    candidates, matrix = features(ahead)
    return candidates.with_columns(probability=model.predict_proba(matrix)[:, 1])


def fit_stacker(past):
    """One row per proposed answer: each source's signed confidence, the vote share, label and domain."""
    sources = past["source"].unique().sort()
    codes = {c: {v: i for i, v in enumerate(past[c].unique().sort())} for c in ("answer", "domain")}

    def features(signals):
        pairs = (
            signals.select("case_id", "answer", "domain")
            .unique()
            .join(signals, on="case_id", suffix="_said")
        )
        agrees = pl.col("answer") == pl.col("answer_said")
        signed = (pl.col("confidence").fill_null(0.5) + 0.01) * pl.when(agrees).then(1).otherwise(
            -1
        )
        table = (
            pairs.group_by("case_id", "answer", "domain")
            .agg(
                *(signed.filter(pl.col("source") == s).first().alias(f"by {s}") for s in sources),
                share=agrees.mean(),
                right=pl.col("right").filter(agrees).first(),
            )
            .sort("case_id", "answer")
        )
        coded = (pl.col(c).replace_strict(known, default=None) for c, known in codes.items())
        matrix = (
            table.select(*coded, "share", pl.selectors.starts_with("by "))
            .to_numpy()
            .astype(np.float64)
        )
        return table.select("case_id", "answer", "right"), matrix

    candidates, matrix = features(past)
    model = HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=300,
        early_stopping=True,
        categorical_features=[0, 1],
        random_state=0,
    )
    return model.fit(matrix, candidates["right"]), features


def _shares(weighted):
    totals = weighted.group_by("case_id", "answer").agg(pl.sum("weight"))
    return totals.with_columns(
        probability=(pl.col("weight") / pl.col("weight").sum().over("case_id")).round(12)
    )


ALTERNATIVES = {
    "Best single source": best_source,
    "The same, with isotonic regression": isotonic_best_source,
    "Best source per domain, isotonic": best_per_domain,
    "Majority vote": majority_vote,
    "Vote by calibrated confidence": calibrated_vote,
    "Dawid-Skene with gold": dawid_skene,
    "Boosted stacker": boosted_stacker,
}
