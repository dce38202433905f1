"""Scores: how they come in, which stands, and the figures made of them."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from helpers import START, open_ledger, run, serving_here, simulated, stored_anywhere

from trackrecord import Client, Forbidden, Invalid, NotFound, Policy
from trackrecord.calibration.metrics.drift import score_alerts
from trackrecord.calibration.metrics.means import mean_of
from trackrecord.outcomes import Score

SHAPES = {
    "normal": (lambda random, n: random.normal(3, 1, n), 3),
    "revenue": (lambda random, n: random.lognormal(0, 1.5, n), np.exp(1.125)),
    "mostly nothing": (
        lambda random, n: (random.random(n) < 0.1) * random.lognormal(3, 1, n),
        0.1 * np.exp(3.5),
    ),
    "losses": (lambda random, n: -random.exponential(2, n), -2),
    "a share": (lambda random, n: random.beta(5, 1, n), 5 / 6),
}


def answered(ledger, case_id="c", sources="ab", **details):
    case = ledger.case(case_id, **details)
    for source in sources:
        case.propose(source, f"{source} says")
    return case


def means(ledger, score, **options):
    return dict(ledger.scorecard(score=score, **options).select("source", "mean").rows())


def revenue(cases=1500, seed=0):
    """Version 2 sells half as often, and earns far more."""
    random = np.random.default_rng(seed)
    is_new = random.random(cases) < 0.5
    sold = random.random(cases) < np.where(is_new, 0.25, 0.5)
    return pl.DataFrame(
        {
            "case_id": [f"c{n}" for n in range(cases)],
            "source": "llm",
            "source_version": np.where(is_new, "2", "1"),
            "answer": "offer",
            "revenue": sold * random.lognormal(np.where(is_new, 3.7, 2.1), 0.8),
        }
    )


def judged(cases=2000, seed=0):
    """A source that is right 70% of the time, and a judge that passes half of its mistakes."""
    random = np.random.default_rng(seed)
    right = random.random(cases) < 0.7
    passes = random.random(cases) < np.where(right, 0.95, 0.5)
    return pl.DataFrame(
        {
            "case_id": [f"c{n}" for n in range(cases)],
            "source": "llm",
            "answer": [f"a{n % 5}" for n in range(cases)],
            "judge": np.where(passes, 0.7, 0.1) + 0.25 * random.random(cases),
            "right": right,
        }
    )


def test_a_score_is_of_one_answer_or_of_all_that_took_part(ledger):
    case = answered(ledger)
    case.score("revenue", 14.3)
    given = case.score("judge", 0.8, source="a", by="judge-1")
    case.propose("c", "came too late")
    assert (given.measurer, given.source, given.metrics) == ("judge-1", "a", {"judge": 0.8})
    assert means(ledger, "revenue") == {"a": 14.3, "b": 14.3, "c": None}
    assert means(ledger, "judge") == {"a": 0.8, "b": None, "c": None}
    assert json.loads(ledger.history("a")["scores"][0]) == {"judge": 0.8, "revenue": 14.3}
    assert ledger.scorecard()["pending"].to_list() == [1, 1, 1]
    assert len(ledger.decide()) == 1
    assert ledger.verify().ok


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf"), "much", None, 1e200])
def test_what_is_no_finite_number_is_refused(ledger, value):
    with pytest.raises(Invalid):
        answered(ledger).score("revenue", value)
    assert ledger.case("c").scores == []


def test_a_source_cannot_score_its_case_and_a_score_needs_its_answer(ledger):
    case = answered(ledger)
    with pytest.raises(Invalid, match="cannot grade"):
        case.score("judge", 1, source="b", by="a")
    with pytest.raises(NotFound, match="has not answered"):
        case.score("judge", 1, source="z")
    case.score("judge", 1, source="a")
    with pytest.raises(NotFound, match="the scores are"):
        ledger.scorecard(score="jugde")


def test_the_score_known_last_stands_and_a_pinned_read_keeps_the_old_one(ledger):
    case = answered(ledger, sources="a")
    case.score("judge", 0.2, source="a")
    before = ledger.version
    case.score("judge", 0.2, source="a")
    assert ledger.version == before
    for value in (0.9, 0.2, 0.6):
        case.score("judge", value, source="a")
        assert means(ledger, "judge") == {"a": value}
    case.score("judge", 0.1, source="a", at=START)
    assert means(ledger, "judge") == {"a": 0.6}
    assert means(ledger, "judge", version=before) == {"a": 0.2}


def test_an_outcome_s_metrics_are_scores_even_on_a_repeated_truth(ledger):
    case = answered(ledger, sources="a")
    case.resolve("x", metrics={"minutes": 4, 'odd "name", {a}:': 1e-7})
    case.resolve("x", metrics={"minutes": 6})
    assert means(ledger, "minutes") == {"a": 6}
    assert ledger.history(score='odd "name", {a}:')["score"].to_list() == [1e-7]
    assert len(case.outcomes) == 1


def test_erasure_takes_scores(ledger, store):
    answered(ledger).score("a-telling-name", 123456.789)
    answered(ledger, "kept").score("revenue", 2)
    assert means(ledger, "a-telling-name")["a"] == 123456.789
    ledger.erase("c")
    assert not stored_anywhere(store, "a-telling-name")
    assert means(ledger, "revenue") == {"a": 2, "b": 2}
    assert ledger.verify().ok


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [100, 1000])
def test_intervals_hold_95_times_in_100(shape, size):
    (draw, true), random = SHAPES[shape], np.random.default_rng(0)
    found = [mean_of(draw(random, size)) for _ in range(600)]
    assert 0.94 <= np.mean([own.low <= true <= own.high for own in found]) <= 0.995
    differences = [a.less(b) for a, b in zip(found[::2], found[1::2], strict=True)]
    assert np.mean([own.low <= 0 <= own.high for own in differences]) >= 0.94


def test_compare_goes_by_the_mean_and_not_by_how_often(ledger, store):
    ledger.import_tables(rows := revenue(), scores=["revenue"])
    true = dict(rows.group_by("source_version").agg(pl.mean("revenue")).rows())
    found = ledger.compare("llm@2", "llm@1", score="revenue")
    difference, low, high = found.overall.select("difference", "low", "high").row(0)
    assert difference == pytest.approx(true["2"] - true["1"])
    assert 0 < low < difference < high
    assert found.winner == "llm@2"
    gate = "--score", "revenue", "--fail-if-worse"
    assert "llm@2 is better" in run("compare", "llm@2", "llm@1", *gate, store=store).stdout
    assert run("compare", "llm@1", "llm@2", *gate, "--json", store=store, ok=False).returncode == 1
    run("compare", "llm@1", "llm@2", *gate, "--lower-is-better", store=store)
    ledger.set_policy(Policy(lower_is_better=["revenue"]))
    assert ledger.compare("llm@2", "llm@1", score="revenue").winner == "llm@1"
    assert ledger.scorecard(score="revenue", by_version=True)["source_version"][0] == "1"


def test_a_gate_with_nothing_to_go_by_does_not_pass(ledger, store):
    answered(ledger)
    refusal = run("compare", "a", "b", "--fail-if-worse", store=store, ok=False)
    assert "no interval" in refusal.stderr


def test_scores_of_the_same_cases_are_paired(ledger):
    hardness = np.random.default_rng(0).normal(0, 5, 60)
    rows = [
        {
            "case_id": f"c{n}",
            "source": source,
            "answer": "x",
            "judge": own + lead + n % 3 / 10 * lead,
        }
        for n, own in enumerate(hardness)
        for source, lead in (("a", 0.3), ("b", 0))
    ]
    ledger.import_tables(pl.DataFrame(rows), scores=["judge"])
    found = ledger.compare("a", "b", score="judge")
    assert (found.paired, found.winner, len(found.cases)) == (True, "a", 60)


@pytest.mark.parametrize("subjects", [None, ["plan", "write"]])
def test_feedback_on_a_run_counts_toward_each_step_s_version(ledger, subjects):
    random = np.random.default_rng(0)
    with ledger.batch():
        for number in range(160):
            case, version = ledger.case(f"run-{number}", subject=subjects), str(number % 2)
            case.propose("planner", "a plan", source_version=version, subject=subjects and "plan")
            case.propose("writer", "a text", subject=subjects and "write")
            case.score("rating", 3 + int(version) + random.normal())
            case.resolve(success=bool(random.random() < (0.3, 0.8)[int(version)]))
    for score in ("rating", None):
        found = ledger.compare("planner@1", "planner@0", score=score)
        assert (found.winner, found.score) == ("planner@1", score or "success")
        assert any("association" in note for note in found.notes)
    assert ledger.compare("planner", "writer", score="rating").overall["difference"][0] is None


def test_young_and_selected_scores_give_no_confident_mean(store):
    now = START + timedelta(days=100)
    ledger, days = open_ledger(store, clock=lambda: now), range(100)
    ledger.set_policy(Policy(horizon=timedelta(days=30)))
    rows = pl.DataFrame(
        {
            "case_id": f"c{day}-{n}",
            "answer": "x",
            "confidence": (0.6, 0.99)[n % 2],
            "at": (at := START + timedelta(days=day)),
            "resolved_at": at + timedelta(hours=1),
            "refund": (n if day < 70 else 100 if n == 0 else None),
            "rating": n if n % 2 else None,
        }
        for day in days
        for n in range(4)
    )
    ledger.import_tables(rows, scores=["refund", "rating"], source="a")
    refund, rating = (
        ledger.scorecard(score=name).row(0, named=True) for name in ("refund", "rating")
    )
    assert (refund["mean"], refund["early"]) == (1.5, 30)
    assert "not representative" in rating["note"]
    assert rating["mean_high"] - rating["mean_low"] > 1


def test_right_if_grades_by_a_score_and_can_be_changed(ledger):
    ledger.import_tables((rows := judged(300)).drop("right"), scores=["judge"])
    for policy, passes in (
        (Policy(right_if={"judge": 0.7}), rows["judge"] >= 0.7),
        (Policy(right_if={"judge": 0.9}), rows["judge"] >= 0.9),
        (Policy(right_if={"judge": 0.2}, lower_is_better=["judge"]), rows["judge"] <= 0.2),
    ):
        ledger.set_policy(policy)
        card = ledger.scorecard().row(0, named=True)
        assert card["accuracy"] == pytest.approx(passes.mean())
        assert "come from a score" in card["note"]
    pinned = ledger.version
    ledger.set_policy(Policy())
    assert ledger.scorecard()["n"][0] == 0
    assert ledger.scorecard(version=pinned)["n"][0] == 300
    assert ledger.verify().ok


@pytest.mark.parametrize(
    "misspelt",
    [
        {"right_if": {"Minutes": 10}},
        {"right_if": {"minutes": 10}, "lower_is_better": ["minute"]},
    ],
)
def test_a_policy_that_misspells_a_score_is_refused(ledger, misspelt):
    answered(ledger, sources="a").score("minutes", 3, source="a")
    before = ledger.version
    with pytest.raises(Invalid, match="did you mean 'minutes'"):
        ledger.set_policy(Policy(**misspelt))
    assert ledger.version == before
    ledger.set_policy(Policy(right_if={"minutes": 1, "minutes_2": 1, "tone": 0.5}))
    assert ledger.history()["correct"].to_list() == [True]


def test_a_fit_names_a_score_of_the_policy_that_never_came(ledger):
    ledger.set_policy(Policy(right_if={"jugde": 0.7}))
    ledger.import_tables(judged(60).drop("right"), scores=["judge"])
    with pytest.raises(Invalid, match=r"names 'jugde'.*the scores are \['judge'\]"):
        ledger.calibrate()


def test_a_person_and_a_truth_come_before_a_score(ledger):
    ledger.set_policy(Policy(right_if={"judge": 0.7}))
    first, second, third = (answered(ledger, name, "a") for name in "xyz")
    first.grade("a", correct=False)
    second.resolve("something else")
    for case in (first, second):
        case.score("judge", 1, source="a")
    third.score("judge", 0.7)
    assert ledger.history(oldest_first=True)["correct"].to_list() == [False, False, True]
    with pytest.raises(Invalid, match="too late"):
        ledger.as_source("b").propose("z", "a says")


def test_a_bound_is_not_kept_over_a_change_of_right_if(ledger):
    rows = judged(1500).with_columns(confidence=pl.col("judge"))
    ledger.import_tables(rows.drop("right"), scores=["judge"])
    ledger.set_policy(Policy(right_if={"judge": 0.7}, max_error=0.05))
    ledger.calibrate()
    (case := ledger.case("new")).propose("llm", "a1", 0.8)
    assert case.preview()[0].action == "accept"
    ledger.set_policy(Policy(right_if={"judge": 0.9}))
    assert "graded otherwise" in case.preview()[0].reason
    assert ledger.decide()["action"].to_list() == ["escalate"]
    assert ledger.calibrations.active.number == 2


def test_estimate_corrects_a_judge_by_the_labels_that_were_asked_for(ledger, store):
    ledger.import_tables((rows := judged()).drop("right"), scores=["judge"])
    ledger.set_policy(Policy(right_if={"judge": 0.7}))
    uncorrected = ledger.estimate().filter(of="source").row(0, named=True)
    assert uncorrected["low"] > 0.78
    assert "no person has graded" in uncorrected["note"]
    asked = ledger.labels.ask(400, seed=1)
    ledger.import_tables(
        rows.join(asked, "case_id", "semi").select("case_id", "source", correct="right")
    )
    found = ledger.estimate().filter(of="source").row(0, named=True)
    assert found["labels"] == 400
    assert found["low"] < rows["right"].mean() < found["high"] < 0.77
    assert found["high"] - found["low"] < found["plain_high"] - found["plain_low"]
    card, both = (
        ledger.scorecard(score="judge").row(0, named=True),
        rows.join(asked, "case_id", "semi"),
    )
    assert card["agreement"] == pytest.approx(((both["judge"] >= 0.7) == both["right"]).mean())
    assert card["too_kind"] > 3 * card["too_harsh"]
    assert 0.3 < card["kappa"] < 0.7 < card["auroc"] + 0.1
    assert "agrees with people" in run("scorecard", "--score", "judge", store=store).stdout


def test_people_who_check_only_the_judge_s_failures_give_no_estimate(ledger):
    rows = judged().with_columns(correct=pl.when(pl.col("judge") < 0.7).then("right"))
    ledger.import_tables(rows.drop("right"), scores=["judge"])
    ledger.set_policy(Policy(right_if={"judge": 0.7}))
    found = ledger.estimate().filter(of="source").row(0, named=True)
    assert found["estimate"] is None
    assert found["low"] < rows["right"].mean() < found["high"]


def stream(values):
    times = [START + timedelta(hours=n) for n in range(len(values))]
    ids = {"position": range(len(values)), "case_id": [f"c{n}" for n in range(len(values))]}
    return pl.DataFrame(ids | {"source": "a", "domain": "d", "at": times, "value": values})


def test_drift_of_a_skewed_score_is_found_and_seldom_imagined(ledger, store):
    random, draw = np.random.default_rng(0), SHAPES["mostly nothing"][0]
    assert (
        sum(len(score_alerts(stream(draw(random, 400)), False, 0.05)) > 0 for _ in range(100)) <= 5
    )
    fallen = stream(np.concatenate([random.lognormal(2, 1, 300), random.lognormal(1.2, 1, 200)]))
    ledger.import_tables(fallen.with_columns(answer=pl.lit("x")), scores=["value"])
    (alert,) = ledger.reports().alerts(score="value").to_dicts()
    assert alert["change"] == "worse"
    assert alert["earliest"] <= START + timedelta(hours=300) <= alert["latest"]
    assert alert["mean_since"] < 0.6 * alert["mean_before"]
    assert "got worse" in run("drift", "--score", "value", store=store, ok=False).stderr
    ledger.set_policy(Policy(lower_is_better=["value"]))
    assert "better" in run("drift", "--score", "value", store=store).stdout


def test_queries_and_briefings_go_by_a_score(ledger):
    for number, topic in enumerate(["refund"] * 6 + ["parcel"] * 6):
        case = answered(ledger, f"c{number}", "a", text=f"about the {topic} number {number}")
        case.score("user rating", 1 + number / 10 if topic == "refund" else 5, source="a")
    found = ledger.query(
        'decisions WHERE scores."user rating" < 1.25 ORDER BY scores."user rating" DESC'
    )
    assert found["case_id"].to_list() == ["c2", "c1", "c0"]
    with pytest.raises(NotFound):
        ledger.query("decisions WHERE scores.nothing > 1")
    ledger.case("new", "where is my refund")
    worst = ledger.loop("a", "cautious", score="user rating").briefing("new", 2)
    assert all(example.score < 2 for example in worst.examples)
    assert len(worst.examples) == 2
    usual = ledger.loop("a").briefing("new").render()
    assert 'Overall your mean "user rating" was 3.125 over 12 cases' in usual
    assert "and scored 1." in usual
    assert {own.case_id for own in ledger.loop("a").briefing("c2").examples} <= {"c0", "c1"}


def test_a_measurer_s_scores_are_counted_once_and_keep_a_correction(ledger):
    case, seen = answered(ledger, sources="a"), [{"case_id": "c", "revenue": "14,5"}]
    assert [ledger.measure(Score("revenue"), seen).recorded for _ in range(2)] == [1, 0]
    assert means(ledger, "revenue") == {"a": 14.5}
    case.score("revenue", 0)
    assert ledger.measure(Score("revenue"), seen).recorded == 0
    assert means(ledger, "revenue") == {"a": 0}


def test_scores_come_by_the_command_and_the_client_within_their_roles(ledger, store):
    answered(ledger)
    assert "the case scored profit -2.5" in run("score", "c", "profit", "-2.5", store=store).stdout
    with serving_here(ledger) as url:
        judge, app, source = (
            Client(url, ledger.tokens.create(name, role))
            for name, role in (("judge-1", "measurer"), ("shop", "app"), ("a", "source"))
        )
        assert judge.score("c", "judge", 0.25, source="b").measurer == "judge-1"
        app.score("c", "profit", 7)
        for caller, about in ((app, "a"), (source, None)):
            with pytest.raises(Forbidden):
                caller.score("c", "judge", 1, source=about)
        with pytest.raises(Invalid):
            judge.score("c", "judge", float("nan"))
        assert [json.loads(row.scores) for row in source.history()] == [{"profit": 7}]
    assert all(own.source is None for own in ledger.as_source("a").case("c").scores)
    assert means(ledger, "judge")["b"] == 0.25


def test_a_bound_stops_resting_on_a_judge_that_people_found_too_kind(ledger):
    rows = simulated(900, skills=(0.72,)).with_columns(
        judge=0.9, correct=pl.col("answer") == pl.col("truth")
    )
    ledger.set_policy(Policy(right_if={"judge": 0.7}, max_error=0.05))
    ledger.import_tables(
        rows[:800].drop("truth", "correct"),
        rows[800:].drop("truth", "correct", "judge"),
        scores=["judge"],
    )
    ledger.calibrate()
    preview = ledger.case(rows["case_id"][-1]).preview()[0]
    assert (preview.action, "right_if" in preview.caveat) == ("accept", True)
    ledger.import_tables(rows[:100].select("case_id", "source", "correct"))
    assert (ledger.decide()["action"] == "accept").mean() < 0.1
    assert "judge_too_kind" in [alert.code for alert in ledger.status().alerts]
    assert ledger.scorecard(score="judge")["too_kind"].item() > 15
    ledger.set_policy(Policy(right_if={"judge": 0.95}))
    assert (ledger.scorecard()["n"].item(), ledger.verify().ok) == (800, True)


def test_a_new_limit_keeps_the_direction_of_its_score(ledger):
    ledger.case("c").propose("a", "x")
    ledger.case("c").score("minutes", 3, source="a")
    ledger.set_policy(Policy(lower_is_better=["minutes"], right_if={"minutes": 10}))
    ledger.set_policy(Policy(right_if={"minutes": 12}))
    assert ledger.history()["correct"].to_list() == [True]


def test_a_source_reads_no_score_of_a_case_that_it_has_not_answered(ledger):
    ledger.case("c").propose("a", "x")
    ledger.case("c").score("revenue", 77.7)
    assert [len(ledger.as_source(name).case("c").scores) for name in "ab"] == [1, 0]


@pytest.mark.parametrize(("scored", "objection"), [(100, None), (20, "no result on 80 of the 100")])
def test_a_release_gate_minds_the_cases_that_have_no_result(ledger, scored, objection):
    old = pl.DataFrame({"case_id": range(100)}).with_columns(
        source=pl.lit("old"), answer=pl.lit("x"), judge=1.0
    )
    ledger.import_tables(old, old[:scored].with_columns(source=pl.lit("new")), scores=["judge"])
    found = ledger.compare("new", "old", score="judge").objection
    assert objection in found if objection else found is None


def test_new_cases_do_not_widen_a_score_s_interval(ledger):
    rows = simulated(400).with_columns(judge=pl.col("confidence")).drop("truth")
    is_new = pl.col("case_id").is_in(
        rows["case_id"].unique(maintain_order=True).tail(200).implode()
    )
    ledger.import_tables(rows.filter(~is_new), scores=["judge"])
    ledger.decide()
    before = ledger.scorecard(score="judge")["mean_low"]
    ledger.import_tables(rows.filter(is_new).drop("judge"))
    assert ledger.scorecard(score="judge")["mean_low"].equals(before)
