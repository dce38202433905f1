import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from trackrecord import Rejected
from trackrecord.calibration.metrics import scores


def card(ledger, confidences, right, **options):
    """The scorecard of one source that always says yes."""
    truths = [None if r is None else "yes" if r else "no" for r in right]
    rows = pl.DataFrame(
        {"confidence": confidences, "truth": truths}, {"confidence": pl.Float64, "truth": pl.String}
    )
    ledger.import_tables(
        rows.with_row_index("case_id").with_columns(source=pl.lit("m"), answer=pl.lit("yes"))
    )
    return ledger.scorecard(**options).row(0, named=True)


@pytest.mark.parametrize(
    ("column", "mcb", "dsc"),
    [
        ("ENS", 0.066, 0.044),
        ("EPC", 0.022, 0.032),
        ("EMOS", 0.0183, 0.0305),
        ("Logistic", 0.017, 0.056),
    ],
)
def test_the_brier_decomposition_is_as_published(ledger, shared, column, mcb, dsc):
    rain = pl.read_csv(shared / "reference/niamey.csv", infer_schema_length=None)
    row = card(ledger, rain[column], rain["obs"])
    assert (row["mcb"], row["dsc"], row["unc"]) == pytest.approx((mcb, dsc, 0.244), abs=5e-4)
    assert row["brier"] == pytest.approx(row["mcb"] - row["dsc"] + row["unc"])


def test_the_calibration_errors_of_flare_forecasts_are_as_published(ledger, shared):
    flares = pl.read_csv(shared / "reference/daffs.csv")
    row = card(ledger, flares["p"], flares["y"])
    assert (row["smooth_ece"], row["ece"]) == pytest.approx((0.067, 0.075), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("resnet34", {"ece": 0.0779, "smooth_ece": 0.078}), ("snacks", {"ece": 0.0244})],
)
def test_the_calibration_errors_of_image_models_are_as_published(ledger, shared, name, expected):
    images = pl.read_csv(shared / f"reference/{name}.csv")
    row = card(ledger, images["confidence"], images["true_label"] == images["pred_label"], bins=10)
    assert {score: row[score] for score in expected} == pytest.approx(expected, abs=5e-4)


def test_certainty_belongs_to_the_last_bin(ledger):
    assert card(ledger, [0.95, 1.0], [True, False], bins=10)["ece"] == pytest.approx(0.475)


def test_confidence_is_in_the_answer_given(ledger):
    ledger.case("c").propose("m", "no", 0.9)
    ledger.case("c").resolve("no")
    assert ledger.scorecard()["brier"].item() == pytest.approx(0.01)


def test_an_undefined_score_is_null_and_explained(ledger):
    row = card(ledger, [0.8] * 30, [False] * 30)
    assert (row["accuracy"], row["auroc"]) == (0, None)
    assert "both right and wrong" in row["note"]


def test_pending_signals_are_not_counted(ledger):
    row = card(ledger, [0.9] * 100, [True] * 10 + [None] * 90)
    assert (row["n"], row["pending"], row["accuracy"]) == (10, 90, 1)


def test_no_grades_give_null_scores(ledger):
    row = card(ledger, [0.9], [None])
    assert [row[name] for name in ("accuracy", "brier", "ece", "smooth_ece", "mcb")] == [None] * 5


def test_noise_alone_is_rarely_flagged_and_a_real_gap_is():
    random = np.random.default_rng(0)
    claims = random.uniform(0.3, 1, (300, 20))
    verdicts = [scores.verdict(p, (random.random(20) < p).astype(float)) for p in claims]
    assert verdicts.count("consistent") >= 297
    assert scores.verdict(np.full(200, 0.9), np.arange(200) % 2.0) == "overconfident"


@pytest.mark.parametrize("confidence", [float("nan"), float("inf"), -0.1, 85, True, "0.9"])
def test_a_confidence_that_is_no_probability_is_refused_by_its_value(ledger, confidence):
    with pytest.raises(Rejected, match=f"confidence {confidence!r}"):
        ledger.case("c").propose("m", "yes", confidence)
    assert not ledger.case("c").signals


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.5, 0.75, 0.9]), st.booleans()), max_size=30))
def test_scores_agree_with_scikit_learn(pairs):
    p, y = np.array([*pairs, (0.5, 0), (0.9, 1)], float).T
    assert scores.auroc(p, y) == pytest.approx(roc_auc_score(y, p))
    assert scores.log_loss(p, y) == pytest.approx(log_loss(y, p))


def test_ties_share_their_errors_in_aurc():
    assert scores.aurc(np.array([0.9, 0.5, 0.5]), np.array([1.0, 1, 0])) == pytest.approx(
        (0 + 0.5 / 2 + 1 / 3) / 3
    )
