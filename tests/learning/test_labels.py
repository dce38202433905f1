"""The label queue, and what is estimated from its labels."""

import csv
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from helpers import START, open_ledger, run, simulated

from trackrecord import Conflict, Forbidden, Invalid, NotFound, Policy
from trackrecord.calibration.metrics import ppi
from trackrecord.calibration.sampling import design
from trackrecord.reports.page import report_page

ROWS = simulated(1500, skills=(0.9, 0.8, 0.7, 0.6))
TRUTHS = ROWS.select("case_id", "truth").unique(maintain_order=True)


def accuracies(rows):
    return dict(rows.group_by("source").agg((pl.col("answer") == pl.col("truth")).mean()).rows())


def label(ledger, asked):
    ledger.import_tables(TRUTHS.join(asked, "case_id", "semi"))


def assert_holds(found, rows):
    truly = accuracies(rows)
    for name, low, high in found.filter(of="source").select("name", "low", "high").rows():
        assert low <= truly[name] <= high


@pytest.fixture
def unlabelled(ledger):
    ledger.import_tables(ROWS.drop("truth"))
    return ledger


def test_the_intervals_are_those_of_ppi_python():
    with warnings.catch_warnings():  # Importing it silences every warning.
        from ppi_py import ppi_mean_ci

    random = np.random.default_rng(0)
    for noise in (0.05, 0.2, 0.4):
        chances = random.beta(0.6, 0.4, 3000)
        values = (random.random(3000) < chances).astype(float)
        predictions = chances + random.normal(0, noise, 3000)
        found = ppi.powered(values, predictions, (np.arange(3000) < 200).astype(float))
        low, high = ppi_mean_ci(values[:200], predictions[:200], predictions[200:], alpha=0.05)
        assert (found.low, found.high) == pytest.approx((low.item(), high.item()), abs=1e-7)


def test_labels_that_never_surprise_do_not_give_a_point_for_an_interval():
    values = (np.arange(5000) % 100 > 0).astype(float)
    found = ppi.powered(values, values, ((np.arange(5000) % 100) < 1.5) * 1.0)
    assert found.high - found.low > 0.02


def test_draws_are_unbiased_across_rounds_late_cases_and_selected_outcomes():
    """Errors are in the unsure cases and the later ones, and half of the early errors are known."""
    number = np.arange(900)
    wrong = (number % 3 == 0) | ((number >= 600) & (number % 3 == 1))
    units = pl.DataFrame({"position": number, "wrong": wrong}).with_columns(
        case_id=pl.col("position").cast(pl.String),
        subject=pl.lit(None, pl.String),
        uncertainty=(pl.col("position") % 3 == 0) * 0.5,
        answered_in=1 + (pl.col("position") >= 600) * 2,
        labelled_in=pl.when(pl.col("position") % 6 == 0, pl.col("position") < 600).then(1),
    )
    means = []
    for seed in range(60):
        draws, asked = [], []
        for version in (2, 4):
            draw = design.Draw(number=version, version=version)
            pool = units.filter(draw.reaches(), pl.col("labelled_in").is_null())
            pool = pool.join(asked[0], "case_id", "anti") if asked else pool
            found, level = design.drawn(pool, draws, 80, seed * version)
            draws.append(draw.model_copy(update={"level": level}))
            asked.append(
                found.select(
                    "case_id", "subject", "turn", "chance", "oversampling", "surplus", draw=version
                )
            )
        asked = pl.concat(asked)
        assert asked["case_id"].n_unique() == 160
        is_asked = pl.col("case_id").is_in(asked["case_id"].implode())
        done = units.with_columns(labelled_in=pl.when(is_asked).then(5).otherwise("labelled_in"))
        weights = design.sample(design.with_progress(done, asked), draws)["sample_weight"]
        means.append(np.average(wrong, weights=weights))
    assert np.mean(means) == pytest.approx(wrong.mean(), abs=0.012)


def test_unsure_cases_are_asked_more_often_and_every_figure_allows_for_it(unlabelled):
    asked = unlabelled.labels.ask(500, seed=1)
    is_split = ROWS.group_by("case_id").agg(split=pl.n_unique("answer") > 1)
    chances = dict(asked.join(is_split, "case_id").group_by("split").agg(pl.mean("chance")).rows())
    assert chances[True] > 1.2 * chances[False] > 0.2
    label(unlabelled, asked)

    found, card = unlabelled.estimate(), unlabelled.scorecard()
    assert found.columns[:6] == ["of", "name", "estimate", "low", "high", "labels"]
    assert set(found["labels"]) == set(card["n"]) == {500}
    assert_holds(found, ROWS)
    assert (found["high"] - found["low"] < 0.85 * (found["plain_high"] - found["plain_low"])).all()
    shares = dict(TRUTHS["truth"].value_counts(normalize=True).rows())
    for name, low, high in found.filter(of="answer").select("name", "low", "high").rows():
        assert low <= shares.pop(name) <= high
    assert not shares

    weighted = (
        ROWS.join(asked, "case_id")
        .group_by("source")
        .agg(
            ((pl.col("answer") == pl.col("truth")) / pl.col("chance")).sum()
            / (1 / pl.col("chance")).sum()
        )
    )
    assert dict(card.select("source", "accuracy").rows()) == pytest.approx(dict(weighted.rows()))
    assert "weighs each by its chance" in card["note"][0]
    assert unlabelled.compare("m0", "m1").overall["n"].item() < 480
    assert "What is true of all cases?" in report_page(unlabelled.reports())


def test_asking_again_adds_to_the_sample_and_reaches_later_cases(unlabelled):
    first = unlabelled.labels.ask(100, seed=0)
    label(unlabelled, first)
    before, pinned = unlabelled.estimate(width=0.06), unlabelled.version
    later = simulated(500, skills=(0.3, 0.8, 0.7, 0.6), seed=1, first=1500)
    unlabelled.import_tables(later.drop("truth"))
    assert "500 cases had no chance" in unlabelled.estimate()["note"][0]

    second = unlabelled.labels.ask(before.filter(name="m3")["more_labels"].item(), seed=0)
    assert second.join(first, "case_id").is_empty()
    both = pl.concat([ROWS, later])
    unlabelled.import_tables(both.select("case_id", "truth").join(second, "case_id", "semi"))
    after = unlabelled.estimate()
    assert_holds(after, both)
    assert after.filter(name="m3").select(pl.col("high") - pl.col("low")).item() == pytest.approx(
        0.06, abs=0.015
    )
    assert unlabelled.estimate(width=0.06, version=pinned).equals(before)


def test_selected_outcomes_give_no_estimate_until_the_rest_is_sampled(unlabelled):
    label(unlabelled, ROWS.filter(pl.n_unique("answer").over("case_id") > 2))
    declined = unlabelled.estimate()
    assert declined["estimate"].is_null().all()
    assert "not representative" in declined["note"][0]
    assert_holds(declined, ROWS)

    label(unlabelled, unlabelled.labels.ask(150, seed=0))
    found = unlabelled.estimate()
    assert_holds(found, ROWS)
    assert (found["high"] - found["low"]).max() < 0.1
    assert_holds(unlabelled.estimate(domain="d1"), ROWS.filter(domain="d1"))


def test_stopping_early_costs_no_bias_and_skipping_widens_the_interval(unlabelled):
    asked = unlabelled.labels.ask(300, seed=0)
    assert unlabelled.estimate()["estimate"].is_null().all()
    easy = ROWS.filter((pl.col("answer") == pl.col("truth")).sum().over("case_id") > 2)
    label(unlabelled, asked.head(200).join(easy, "case_id", "semi"))
    status, found = unlabelled.labels.status().row(0, named=True), unlabelled.estimate()
    assert status["skipped"] > 30 < status["waiting"]
    assert f"{300 - status['labelled']} of the 300 labels" in found["note"][0]
    assert_holds(found, ROWS)

    label(unlabelled, asked.head(200))
    assert unlabelled.labels.pending().equals(asked.tail(100))
    found = unlabelled.estimate()
    assert_holds(found, ROWS)
    assert (found["high"] - found["low"]).max() < 0.1


def test_a_lenient_judge_has_its_true_pass_rate_estimated(ledger):
    random = np.random.default_rng(0)
    passes = random.random(3000) < 0.6
    cases = pl.DataFrame({"case_id": np.arange(3000), "truth": np.where(passes, "pass", "fail")})
    says = np.where(passes | (random.random(3000) < 0.3), "pass", "fail")
    ledger.import_tables(cases.select("case_id", answer=pl.Series(says)), source="judge")
    asked = ledger.labels.ask(200, seed=0)
    ledger.import_tables(
        cases.filter(pl.col("case_id").cast(str).is_in(asked["case_id"].implode()))
    )
    rate = ledger.estimate().filter(name="pass").row(0, named=True)
    assert rate["low"] < passes.mean() < rate["high"] < (says == "pass").mean()
    assert rate["worth"] > 350


def test_the_sample_certifies_a_bound_on_dated_cases_that_mostly_have_no_outcome(ledger):
    rows = simulated(1500, skills=(0.9, 0.8, 0.7, 0.6), dated=True).drop("resolved_at")
    ledger.import_tables(rows.drop("truth"))
    ledger.case("late").propose("m0", "a", 0.9, at=START + timedelta(days=90))
    label(ledger, ledger.labels.ask(250, domain="d0", seed=0))
    ledger.calibrate()
    made = ledger.decide(max_error=0.05).join(rows.unique("case_id"), "case_id")
    accepted = made.filter(action="accept")
    assert set(accepted["domain"]) == {"d0"}
    assert len(accepted) > 250
    assert accepted.select((pl.col("answer") != pl.col("truth")).mean()).item() < 0.05
    assert "weighed by its chance" in ledger.case(accepted["case_id"][0]).decisions[-1].limit.note
    assert "other domains" in ledger.case("c1").decisions[-1].reason
    shown = ledger.reports(domain="d0").certify(0.05)
    assert shown.accepted / shown.cases == pytest.approx(len(accepted) / 500, abs=0.1)
    assert ledger.verify().ok


def test_a_file_of_labels_survives_a_spreadsheet_and_its_slips(store, tmp_path):
    ids = ["007", "7", "=1+1", "12345678901234567890", "a", "b", "c", "d", "e"]
    rows = pl.DataFrame(
        {"case_id": ids, "answer": "spam", "text": '=HYPERLINK("é")', "source": "m"}
    )
    (ledger := open_ledger(store)).import_tables(rows)
    run("labels", "ask", 20, "--out", path := tmp_path / "labels.csv", store=store)
    lines = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert [*lines[0]] == ["asked_as", "case_id", "text", "truth"]
    assert {(line["text"], line["truth"]) for line in lines} == {('\'=HYPERLINK("é")', "")}

    filled = {line["case_id"]: line | {"truth": "spam", "text": "cut"} for line in lines}
    filled["007"] |= {"case_id": "7", "truth": "ham"}
    filled["12345678901234567890"]["case_id"] = "1.23457E+19"
    filled["a"]["case_id"], filled["d"]["truth"], filled["e"]["truth"] = "b", "Spam.", "?"
    more = [filled["b"], filled["c"] | {"truth": "ham"}, {"case_id": "nobody", "truth": "ham"}]
    pl.DataFrame([*filled.values(), *more]).write_csv(path)
    with pytest.raises(Conflict, match="holds 6 labels"):
        ledger.labels.ask(1, out=path)
    said = run("import", path, store=store).stdout
    for message in (
        "2 ids were changed",
        "asked for case a",
        "nobody",
        "several truths",
        "duplicate",
        "no label in 1 of",
    ):
        assert message in said
    truths = dict(ledger.history().select("case_id", "truth").rows())
    assert truths == dict.fromkeys(ids, "spam") | {"007": "ham", "a": None, "c": None, "e": None}
    assert ledger.labels.pending(show_answers=True)["answers"].to_list() == ["m: spam"] * 3
    assert json.loads(run("estimate", "--json", store=store).stdout)[0]["labels"] == 6


def test_an_outcome_for_an_unknown_case_is_named(unlabelled):
    done = unlabelled.import_tables(pl.DataFrame({"case_id": ["c1", "c1x"], "truth": "a"}))
    assert done.outcomes == 2
    assert "c1x" in done.notes[0]


def test_draws_hold_beside_each_other_erasure_and_roles(unlabelled, store):
    with ThreadPoolExecutor() as pool:
        asked = pl.concat(pool.map(lambda _: open_ledger(store).labels.ask(40), range(3)))
    assert asked["case_id"].n_unique() == 120
    label(unlabelled, asked.head(110))
    unlabelled.erase([asked["case_id"][0], asked["case_id"][-1]])
    assert unlabelled.labels.status().select(pl.sum("asked", "labelled")).row(0) == (118, 109)
    assert set(unlabelled.estimate()["labels"]) == {109}
    assert unlabelled.verify().ok
    with pytest.raises(Forbidden):
        unlabelled.as_source("m0").estimate()
    with pytest.raises(Invalid, match="n 0"):
        unlabelled.labels.ask(0)
    with pytest.raises(NotFound, match="typo"):
        unlabelled.labels.ask(5, domain="typo")
    with pytest.raises(Invalid, match="width 5"):
        unlabelled.estimate(width=5)


def test_labels_that_were_asked_for_do_not_wait_for_the_horizon(ledger):
    ledger.set_policy(Policy(horizon=timedelta(days=36_500)))
    ledger.import_tables(simulated(200, dated=True).drop("truth", "resolved_at"))
    label(ledger, ledger.labels.ask(40, seed=0))
    assert ledger.calibrate().cases == 40


def test_a_thinly_labelled_domain_is_not_covered_by_the_labels_of_another(ledger):
    good, bad = simulated(800, (0.95, 0.9, 0.9)), simulated(800, (0.5, 0.5, 0.5), 1, 800)
    rows = pl.concat([good.with_columns(domain=pl.lit("a")), bad.with_columns(domain=pl.lit("b"))])
    truths = rows.select("case_id", "truth").unique()
    ledger.import_tables(rows.drop("truth"))
    ledger.import_tables(truths.join(ledger.labels.ask(250, domain="a", seed=0), "case_id", "semi"))
    card = ledger.scorecard().filter(source="m0").row(0, named=True)
    assert card["accuracy_low"] < accuracies(rows)["m0"]
    assert "800 cases had no chance" in card["note"]

    asked = ledger.labels.ask(1, domain="b", seed=9)
    split = bad.filter(pl.n_unique("answer").over("case_id") == 3)
    assert asked["case_id"][0] in split["case_id"]  # So its one label lies under every threshold.
    ledger.import_tables(truths.join(asked, "case_id", "semi"))
    ledger.calibrate()
    accepted = ledger.decide(max_error=0.1).filter(action="accept").join(truths, "case_id")
    assert (accepted["answer"] != accepted["truth"]).sum() <= 0.1 * len(accepted)
    assert len(accepted.join(bad, "case_id", "semi")) < 50


def test_a_stray_outcome_or_a_later_source_does_not_undo_a_graded_sample(unlabelled):
    asked = unlabelled.labels.ask(300, seed=0)
    graded = ROWS.join(pl.concat([asked.head(100), asked.tail(1)]), "case_id", "semi")
    unlabelled.import_tables(
        graded.select("case_id", "source", correct=pl.col("answer") == pl.col("truth"))
    )
    unlabelled.import_tables(TRUTHS.select("case_id", answer="truth"), source="new")
    assert unlabelled.labels.status().row(0) == (1, 300, 101, 0, 199)
    found = unlabelled.estimate()
    assert dict(found.select("name", "labels").rows()) == dict.fromkeys(accuracies(ROWS), 100) | {
        "new": 0
    }
    assert_holds(found.drop_nulls("low"), ROWS)


@pytest.mark.parametrize(
    "held",
    [
        "asked_as,case_id,truth\nask_1_1,é,a\n".encode("cp1252"),
        b"case_id,answer\n1,a\n",
        b"asked_as,case_id,truth,label\nask_1_1,c1,,a\n",
    ],
)
def test_a_file_that_may_hold_work_is_not_written_over(ledger, tmp_path, held):
    (path := tmp_path / "labels.csv").write_bytes(held)
    with pytest.raises(Conflict, match="name another file"):
        ledger.labels.pending(out=path)
    assert path.read_bytes() == held
