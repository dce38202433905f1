"""A `Combiner` decides as a ledger does, and behaves as a scikit-learn estimator."""

import pickle

import polars as pl
import pytest
from helpers import simulated
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from trackrecord import Invalid, Policy
from trackrecord.calibration import Combiner

PAST, NEW = simulated(500).drop("text"), simulated(80, seed=1, first=500).drop("text", "truth")


def with_draws(rows):
    again = rows.filter(source="m1").with_columns(source=pl.lit("m2"), sample=2)
    return pl.concat([rows.with_columns(sample=pl.when(source="m2").then(1)), again])


def with_lists(rows):
    listed = pl.format('{{"{}": {}, "z": 0.01}}', "answer", pl.col("confidence") * 0.9)
    return rows.with_columns(probabilities=listed).drop("confidence")


def with_gaps(rows):
    place = pl.int_range(pl.len())
    return rows.filter(place % 17 > 0).with_columns(pl.when(place % 5 > 0).then("confidence"))


@pytest.fixture(scope="module")
def fitted():
    return Combiner(max_error=0.1).fit(PAST, PAST)


@pytest.mark.parametrize("change", [pl.DataFrame.clone, with_draws, with_lists, with_gaps])
def test_it_decides_as_a_ledger_does(ledger, change):
    past = change(PAST).with_columns(pl.when(pl.col("case_id") != "c250").then("truth"))
    ledger.import_tables(past)
    ledger.set_policy(Policy(max_error=0.1))
    ledger.calibrate()
    ledger.import_tables(change(NEW))
    expected = ledger.decide().filter(pl.col("case_id") != "c250").drop("is_new")
    assert set(expected["action"]) == {"accept", "escalate"}
    assert_frame_equal(Combiner(0.1).fit(past, past).predict(change(NEW)), expected)


def test_it_takes_pandas_and_a_mapping_and_writes_no_file(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    again = clone(fitted).fit(PAST.to_pandas(), dict(PAST.select("case_id", "truth").rows()))
    assert_frame_equal(again.predict(NEW.to_pandas()), fitted.predict(NEW))
    assert not list(tmp_path.iterdir())


def test_messy_frames_give_the_same_as_clean_ones(fitted):
    def messy(rows):
        padding = pl.when(source="m0").then(pl.lit(" ")).otherwise(pl.lit(""))
        rows = rows.with_columns(
            pl.col("case_id", "answer") + padding, pl.col("confidence").cast(str)
        )
        silent = rows.filter(source="m1").with_columns(source=pl.lit("m9"), answer=pl.lit(""))
        return pl.concat([rows, silent]).rename({"confidence": "Confidence"})

    truths = PAST.unique("case_id").to_pandas()[["case_id", "truth"]]
    found = clone(fitted).fit(messy(PAST.drop("truth")), truths).predict(messy(NEW))
    assert_frame_equal(found, fitted.predict(NEW))


def test_it_refuses_answers_that_are_not_spelt_like_the_truths_unless_told_to_take_them():
    misspelt = PAST.head(90).with_columns(pl.col("truth") + "x")
    with pytest.raises(Invalid, match="not written as their truths are"):
        Combiner().fit(misspelt)
    assert Combiner(answers="exact").fit(misspelt).predict(misspelt)["probability"].max() < 0.2


def test_a_refusal_that_names_a_flag_says_what_to_do_without_one():
    with pytest.raises(Invalid, match=r"(?s)--confidence-scale.*change the frame"):
        Combiner().fit(PAST.with_columns(pl.col("confidence") * 100))


def test_it_can_be_pickled_and_must_be_fitted(fitted):
    assert_frame_equal(pickle.loads(pickle.dumps(fitted)).predict(NEW), fitted.predict(NEW))
    with pytest.raises(NotFittedError):
        clone(fitted).predict(NEW)


def test_an_untested_source_or_no_answer_is_never_accepted(fitted):
    renamed = NEW.with_columns(pl.col("source").replace("m0", "other"))
    with pytest.warns(UserWarning, match="no outcome of other"):
        assert set(fitted.predict(renamed)["reason_code"]) == {"bound_not_certified"}
    silent = NEW.head(3).with_columns(answer=None)
    assert fitted.predict(silent).select("case_id", "reason_code").rows() == [("c500", "no_signal")]


@pytest.mark.parametrize(
    ("signals", "truths", "cause"),
    [
        (PAST.drop("answer"), PAST, "none for the answer"),
        (PAST.with_columns(confidence=pl.lit("sure")), PAST, "confidence sure in row 1"),
        (
            pl.concat([PAST, PAST.head(1).with_columns(answer=pl.lit("z"))]),
            None,
            "'m0' answers case 'c0' twice",
        ),
        (PAST, PAST.with_columns(truth="answer"), "two different truths"),
        (PAST, {"elsewhere": "a"}, "and the truths .'elsewhere'"),
        (PAST.drop("truth"), None, "no answered case has a truth"),
        (PAST, PAST.to_pandas()["truth"], "does not say whose they are"),
        (PAST, {}, "no answered case has a truth"),
    ],
)
def test_bad_frames_are_refused_by_their_cause(signals, truths, cause):
    with pytest.raises(Invalid, match=cause):
        Combiner().fit(signals, truths)
