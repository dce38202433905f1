"""Blending numbers and forecasts."""

import json
import logging
import math
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from helpers import START, open_ledger, priced, serving_here, simulated

from trackrecord import Client, Invalid, Policy, Proposal, Rejected
from trackrecord.calibration import Combiner
from trackrecord.calibration.fit.prediction import predict
from trackrecord.learning.scoring import population
from trackrecord.store.history.selection import Selection
from trackrecord.store.store import Address, Store

pytestmark = pytest.mark.filterwarnings("ignore:the answers are taken for quantity")
QUANTITY = Policy(answers="quantity")
PRICE = {"type": "number", "x-compare": {"rule": "quantity", "relative": 0.1}}


def judged(decided, rows):
    truths = decided.join(rows.unique("case_id").select("case_id", "truth"), "case_id")
    return truths.with_columns(
        off=(pl.col("leading").cast(pl.Float64) / pl.col("truth")).log().abs(),
        held=pl.col("truth").is_between("low", "high"),
    )


def blended(past, new, **settings):
    return judged(
        Combiner(answers="quantity", **settings).fit(past).predict(new.drop("truth")), new
    )


def as_forecasts(rows, width):
    def quantiles(point):
        return json.dumps({"0.1": point / width, "0.5": point, "0.9": point * width})

    return rows.with_columns(quantiles=pl.Series(map(quantiles, rows["answer"]))).drop("answer")


def test_with_no_outcomes_it_is_the_median_and_claims_no_coverage(ledger):
    ledger.set_policy(QUANTITY.but(coverage=0.8))
    points, forecasts = ledger.case("points"), ledger.case("forecasts")
    for source, point in {"a": 4.2, "b": 5, "c": 90}.items():
        points.propose(source, point)
        forecasts.propose(source, quantiles={0.1: point - 1, 0.5: point, 0.9: point + 2})
    ledger.calibrate()
    plain, spread = points.decide(), forecasts.decide()
    assert (plain.answer, plain.low, plain.high, plain.quantiles, plain.probability) == (
        5,
        None,
        None,
        {},
        None,
    )
    assert (spread.quantiles, spread.low, spread.high) == ({0.1: 4, 0.5: 5, 0.9: 7}, 4, 7)
    assert spread.forecasts["answer"].coverage is None
    assert "claims no coverage" in spread.caveat


@pytest.mark.parametrize(
    ("offer", "cause"),
    [
        ({"quantiles": {0.1: 5, 0.5: 4, 0.9: 6}}, "cross: 5 at the level 0.1 is above 4 at 0.5"),
        ({"quantiles": {0.1: math.nan, 0.5: 4}}, "nan at the level 0.1"),
        ({"quantiles": {10: 3, 50: 4}}, "level 10"),
        ({"quantiles": {0.6: 3, 0.9: 4}}, "one side of the median"),
        ({"quantiles": [3, 4]}, "must map"),
        ({"answer": math.inf}, "inf"),
        ({"answer": "nan"}, "no finite number"),
        ({"answer": "about five"}, "no finite number"),
        ({"answer": True}, "no finite number"),
    ],
)
def test_what_is_no_forecast_is_refused_and_kept(ledger, offer, cause):
    ledger.set_policy(QUANTITY)
    with pytest.raises(Rejected, match=cause):
        ledger.case("c").propose("m", **offer)
    assert len(ledger.rejections()) == 1


def test_it_learns_each_source_s_bias_and_weight_on_series_of_any_size(ledger):
    new = priced(600, seed=1, first=300)
    notes = ledger.import_tables(
        pl.concat([priced(), new.with_columns(truth=None)], how="vertical_relaxed")
    ).notes
    assert "taken for quantities" in notes[0]
    decided = judged(ledger.decide(), new)
    assert decided["off"].mean() < 0.035  # The best source alone, corrected, is off by 0.032.
    for part in decided.sort("truth").iter_slices(200):
        assert 0.83 < part["held"].mean() < 0.96
    decision = ledger.case("c300").decisions[-1]
    parts = decision.forecasts["answer"].parts
    assert parts["s0"].weight > 0.7 > 0.1 > parts["s2"].weight
    assert parts["s0"].bias == pytest.approx(0.2 * decision.answer, rel=0.25)
    assert decision.quantiles[0.5] == decision.answer
    assert "usually off by" in decision.explain()
    assert ledger.verify().ok


def test_a_source_can_be_good_in_one_domain_and_bad_in_another():
    def rows(seed):
        errors = {"north": ((1, 0.02), (1.3, 0.3)), "south": ((0.7, 0.3), (1, 0.02))}
        return pl.concat(
            priced(150, seed + n, 1000 * (seed + n), own).with_columns(domain=pl.lit(name))
            for n, (name, own) in enumerate(errors.items())
        )

    assert blended(rows(0), rows(2))["off"].mean() < 0.022


@pytest.mark.parametrize("left", [["s2"], ["s1", "s2"], ["s0"]])
def test_intervals_hold_when_sources_are_missing(left):
    found = blended(priced(600), priced(500, 1, 600).filter(pl.col("source").is_in(left)))
    assert 0.83 < found["held"].mean() < 0.97


@pytest.mark.parametrize("sources", [2, 3])
def test_outliers_bend_neither_the_fit_nor_a_forecast(sources):
    def spoilt(rows):
        is_wild = (pl.int_range(pl.len()) % 20 == 0) & (pl.col("source") == "s0")
        rows = rows.filter(pl.col("source") < f"s{sources}")
        return rows.with_columns(answer=pl.when(is_wild).then(1e9).otherwise("answer"))

    past = spoilt(priced()).with_columns(truth=pl.when(case_id="c7").then(1e12).otherwise("truth"))
    found = blended(past, spoilt(priced(400, 1, 300)))
    assert (found["off"].mean() < 0.05, found["off"].max() < 0.5) == (True, True)
    assert 0.83 < found["held"].mean() < 0.97


def test_a_new_source_or_version_has_no_say_until_it_has_a_record(ledger):
    ledger.import_tables(priced())
    ledger.calibrate()
    case, alone = ledger.case("new"), ledger.case("alone")
    case.propose("s1", 100)
    before = case.decide()
    case.propose("stranger", 170)
    case.propose("s0", 30, source_version="2")
    after = case.decide()
    assert (after.answer, after.low) == (before.answer, before.low)
    assert "no outcome of this source" in after.explain()
    alone.propose("stranger", 170)
    assert (alone.decide().action, alone.decide().leading, alone.decide().low) == (
        "escalate",
        170,
        None,
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "shape",
    [
        lambda x: x * 0,
        lambda x: x * 0 + 7,
        lambda x: x.log() - 4,
        lambda x: (x / 100).floor(),
        lambda x: x * 1e-9,
        lambda x: x * 1e12,
    ],
    ids=["zeros", "constant", "negative", "counts", "tiny", "huge"],
)
@pytest.mark.parametrize("cases", [12, 200])
def test_awkward_values_give_an_ordered_forecast(shape, cases):
    past, new = (
        own.with_columns(shape(pl.col("answer", "truth")))
        for own in (priced(cases), priced(200, 1, 300))
    )
    found = blended(past, new)
    assert found.select(pl.col("leading").cast(pl.Float64).is_between("low", "high").all()).item()
    assert found["held"].mean() > 0.7


def test_overconfident_forecasts_are_widened_and_mix_with_points():
    def rows(*arguments):
        every = priced(*arguments, errors=((1, 0.2), (1, 0.2), (1, 0.2)))
        points = every.filter(source="s2")
        return pl.concat(
            [as_forecasts(every.filter(pl.col("source") != "s2"), 1.02), points], how="diagonal"
        )

    found = blended(rows(400, 0, 0), rows(500, 1, 400), coverage=0.8)
    assert 0.74 < found["held"].mean() < 0.86
    assert list(json.loads(found["quantiles"][0])) == ["0.1", "0.5", "0.9"]


@pytest.mark.parametrize("tolerance", ["5%", 2.0])
def test_under_a_tolerance_the_probability_and_the_bound_hold(ledger, store, tolerance):
    ledger.set_policy(
        QUANTITY.but(tolerance=tolerance, max_error=0.3 if tolerance == "5%" else 0.1)
    )
    new = priced(700, seed=1, first=700)
    ledger.import_tables(
        pl.concat([priced(700), new.with_columns(truth=None)], how="vertical_relaxed")
    )
    point = pl.col("leading").cast(pl.Float64)
    allowed = 0.05 * pl.max_horizontal(point, "truth") if tolerance == "5%" else tolerance
    decided = judged(ledger.decide(), new).with_columns(
        right=(point - pl.col("truth")).abs() <= allowed
    )
    assert decided["probability"].mean() == pytest.approx(decided["right"].mean(), abs=0.05)
    accepted = decided.filter(action="accept")
    assert len(accepted) > 200
    assert (
        accepted["right"].mean() >= (0.7 if tolerance == "5%" else 0.9) - 0.03
    )  # Two standard errors.
    votes = population(Store(Address(store)), Selection())[0]["answer/1"]
    twins = decided.join(predict(ledger.calibrations.active.schemas["answer/1"], votes), "case_id")
    assert twins["probability"].to_list() == pytest.approx(
        twins["probability_right"].to_list(), abs=1e-3
    )
    assert ledger.scorecard()["accuracy"].null_count() == 0


def test_a_bound_with_no_tolerance_accepts_nothing_and_says_why(ledger):
    ledger.import_tables(priced(100), priced(1, first=100).drop("truth"))
    (decided,) = ledger.decide(max_error=0.1).to_dicts()
    assert (decided["action"], "tolerance" in decided["reason"]) == ("escalate", True)
    assert decided["low"] < decided["high"]
    with pytest.raises(Invalid, match="tolerance"):
        Combiner(0.1).fit(priced(100))


@pytest.mark.parametrize("per_field", [False, True])
def test_a_quantity_can_be_one_field(ledger, per_field):
    def quoted(rows):
        def as_facts(role):
            return pl.struct(price=role, kind=pl.lit("part")).struct.json_encode().alias(role)

        return rows.with_columns(map(as_facts, ("answer", "truth")), schema_id=pl.lit("quote/1"))

    ledger.add_schema("quote/1", {"properties": {"price": PRICE, "kind": {"type": "string"}}})
    ledger.set_policy(Policy(max_error=0.1, per_field=per_field))
    new = priced(60, 1, 300)
    ledger.import_tables(quoted(priced()), quoted(new).drop("truth"))
    decided = ledger.decide()
    assert (decided["action"] == "accept").mean() > 0.9
    prices = decided.with_columns(leading=pl.col("leading").str.json_path_match("$.price"))
    assert judged(prices, new)["off"].mean() < 0.045
    forecast = ledger.case("c300").decisions[-1].forecasts["price"]
    assert forecast.low < forecast.point < forecast.high
    assert ledger.verify().ok
    assert len(ledger.backtest().methods) == 3
    with pytest.raises(Invalid, match="tolerance"):
        ledger.add_schema("loose/1", {"properties": {"price": PRICE | {"x-compare": "quantity"}}})


def test_labels_and_quantities_share_a_store(ledger):
    labels = simulated(100).with_columns(pl.format("l{}", "case_id"), domain=pl.lit("triage"))
    prices = priced(100).with_columns(domain=pl.lit("prices"))
    ledger.import_tables(prices)
    ledger.import_tables(labels)
    ledger.calibrate()
    price, ticket = ledger.case("p", domain="prices"), ledger.case("t", domain="triage")
    for n in range(3):
        price.propose(f"s{n}", 100 + n)
        ticket.propose(f"m{n}", "a")
    assert (price.decide().low < 100, price.decide().probability) == (True, None)
    assert (ticket.decide().answer, ticket.decide().probability > 0.9) == ("a", True)
    result = ledger.backtest()
    assert (len(result.methods), len(result.quantities)) == (3, 4)


def test_a_young_store_recognises_quantities_by_itself(ledger, store, caplog):
    with caplog.at_level(logging.WARNING, "trackrecord"):
        for number in range(8):
            ledger.case(f"c{number}").propose("m", 100.5 + 7 * number)
            ledger.case(f"c{number}").resolve(102 + 7 * number)
    assert "taken for quantities" in caplog.text
    assert ledger.scorecard().select("n", "accuracy", "bias").row(0) == (8, None, -1.5)
    ledger.case("odd").propose("m", "unknown")
    assert ledger.case("odd").decide().attribution[0].excluded == "its answer is no number"

    other = open_ledger(store.with_name("other"))
    for source in "ab":
        other.case("c").propose(source, quantiles={0.05: 3, 0.5: 4, 0.95: 6})
    assert other.case("c").decide().high == 6


def test_the_middle_draw_speaks_for_a_source(ledger):
    ledger.set_policy(QUANTITY)
    case = ledger.case("c")
    for number, answer in enumerate([9.5, 1.5, 4.5]):
        case.propose("m", answer, sample=number)
    assert case.decide().leading == 4.5
    case.resolve(4)
    assert ledger.scorecard()["bias"].item() == 0.5


def test_a_scorer_and_a_combiner_decide_as_the_store_does(ledger):
    past, new = as_forecasts(priced(100), 1.3), as_forecasts(priced(4, 1, 100), 1.3).drop("truth")
    ledger.import_tables(past)
    ledger.calibrate()
    combined = Combiner().fit(past).predict(new)
    with serving_here(ledger) as url, Client(url, ledger.tokens.create("shop", "app")) as client:
        scorer = client.scorer()
        decisions = [
            decide(
                own["case_id"][0] + name,
                answers={
                    source: Proposal(quantiles=json.loads(text))
                    for source, text in own["source", "quantiles"].rows()
                },
            )
            for name, decide in (("", scorer.decide), ("-sent", client.decide))
            for own in new.partition_by("case_id")
        ]
    assert [own.low for own in decisions] == 2 * combined["low"].to_list()
    assert (ledger.verify().ok, ledger.verify().decisions) == (True, 8)


def test_a_source_sees_only_its_own_part(ledger):
    ledger.import_tables(priced(50), priced(1, first=50).drop("truth"))
    ledger.calibrate()
    seen = ledger.case("c50").decide().as_seen_by(["s1"])
    assert list(seen.forecasts["answer"].parts) == ["s1", ""]
    assert "other sources" in seen.explain()


def test_precedents_give_the_mean_of_similar_cases(ledger):
    random, kinds = (
        np.random.default_rng(0),
        {"small red bolt": 10, "large steel beam": 500, "copper pipe joint": 80},
    )
    texts = random.choice(list(kinds), 160)
    truths = (np.array([kinds[own] for own in texts]) * random.lognormal(0, 0.03, 160)).round(2)
    rows = pl.DataFrame({"case_id": [f"c{n}" for n in range(160)], "truth": truths}).with_columns(
        text=pl.Series([f"{own} {n}" for n, own in enumerate(texts)]),
        source=pl.lit("guess"),
        answer=truths * random.lognormal(0, 0.5, 160),
    )
    ledger.import_tables(rows[:120], rows[120:].drop("truth"))
    ledger.precedents.on()
    ledger.calibrate()
    assert judged(ledger.decide(), rows)["off"].mean() < 0.06
    assert ledger.verify().ok


def test_a_source_is_briefed_on_its_errors(ledger):
    ledger.import_tables(priced(40).with_columns(text=pl.format("part {}", "case_id")))
    ledger.case("new", "part c3")
    assert "too high on average" in ledger.loop("s0").briefing("new").render()


@pytest.mark.slow
def test_the_loop_follows_a_source_that_changes(store):
    now, made = [START], []
    ledger = open_ledger(store, clock=lambda: now[0], mlflow=False)
    ledger.set_policy(QUANTITY.but(tolerance="10%", max_error=0.1))
    for week in range(16):
        errors = ((1.2 if week < 6 else 0.9, 0.03), (1, 0.08), (0.9, 0.3))
        rows = priced(200, week, 200 * week, errors).with_columns(at=now[0])
        ledger.import_tables(rows.drop("truth"))
        made.append(judged(ledger.decide(), rows))
        now[0] += timedelta(days=7)
        queued = rows.join(ledger.labels.pending(), "case_id", "semi")
        ledger.import_tables(
            queued.select("case_id", "truth", resolved_at=now[0] - timedelta(hours=1)).unique()
        )
    for weeks in made[3:6], made[-4:]:
        accepted = pl.concat(weeks).filter(action="accept")
        assert len(accepted) > 100 * len(weeks)
        assert (accepted["off"] < -math.log(0.9)).mean() > 0.9
    assert ledger.status().changes
    assert ledger.verify().ok


@pytest.mark.slow
def test_story_ratings_are_blended_with_no_settings(ledger, shared):
    signals, cases = (
        pl.read_parquet(shared / f"data/story-ratings/{part}.parquet")
        for part in ("signals", "cases")
    )
    ledger.import_tables(
        signals, cases.with_columns(pl.when(pl.int_range(pl.len()) < pl.len() // 2).then("truth"))
    )
    decided = judged(ledger.decide(), cases)
    assert ((decided["leading"].cast(pl.Float64) - decided["truth"]) ** 2).mean() ** 0.5 < 0.65
    assert 0.88 < decided["held"].mean() < 0.93


def answered(truths, first=0, **sources):
    ids = [f"q{n}" for n in range(first, first + len(truths))]
    cases = pl.DataFrame({"case_id": ids, "truth": truths})
    each = (cases.with_columns(source=pl.lit(name), answer=own) for name, own in sources.items())
    return pl.concat(each).drop_nans("answer")


def test_answers_beyond_all_that_were_seen_are_not_drawn_back_and_get_wider_intervals():
    random = np.random.default_rng(0)

    def around(size, count, first):
        truths = random.normal(size, size / 20, count)
        return answered(
            truths, first, **{name: truths * random.normal(1, 0.05, count) for name in "ab"}
        )

    found = blended(around(100, 600, 0), around(1000, 100, 600))
    assert found["off"].mean() < 0.04
    assert found["held"].mean() > 0.85


def test_quantiles_count_only_from_a_source_that_has_a_record_of_them():
    random = np.random.default_rng(0)
    truths = random.lognormal(5, 0.6, 800)
    rows = answered(truths, **{name: truths * random.normal(1, 0.1, 800) for name in "ab"})
    is_past = pl.col("case_id").str.slice(1).cast(int) < 600
    assert (
        blended(rows.filter(is_past), as_forecasts(rows.filter(~is_past), 1.14))["held"].mean()
        > 0.84
    )


def test_one_precise_source_that_is_often_missing_blows_no_interval_up():
    random = np.random.default_rng(0)
    truths = random.lognormal(5, 1, 1200)
    said = {
        name: truths * random.normal(1, noise, 1200)
        for name, noise in zip("abc", (0.02, 0.2, 0.1), strict=True)
    }
    rows = answered(
        truths,
        **said | {name: np.where(random.random(1200) < 0.4, np.nan, said[name]) for name in "ac"},
    )
    is_past = pl.col("case_id").str.slice(1).cast(int) < 600
    found = blended(rows.filter(is_past), rows.filter(~is_past))
    assert (found["high"] / found["low"]).max() < 4


def test_forecasts_of_a_certain_zero_that_missed_blow_no_interval_up():
    random = np.random.default_rng(0)
    means = np.where(np.arange(500) % 5, random.uniform(20, 40, 500), 0)
    truths = random.poisson(means + 0.1).astype(float)
    rows = as_forecasts(
        answered(truths, **{name: means * random.normal(1, 0.05, 500) for name in "ab"}), 1.25
    )
    found = blended(rows, rows, coverage=0.99)
    assert found["high"].max() < 150


def test_labels_beside_quantities_stay_labels_and_keep_their_figures(ledger):
    ledger.import_tables(priced(200).with_columns(domain=pl.lit("price")))
    case = ledger.case("new", domain="intent")
    case.propose("s0", 3)
    case.propose("s1", 7)
    assert (case.decide().action, case.decide().leading) == ("escalate", 3)
    with pytest.raises(Invalid, match="no finite number"):
        ledger.case("comma", domain="price").resolve("12,5")

    names = {"m0": "s0", "m1": "s1"}
    rows = simulated(200, (0.9, 0.6), first=1000).with_columns(
        pl.col("source").replace(names), domain=pl.lit("team")
    )
    ledger.import_tables(rows)
    for figures in (
        lambda **only: (
            ledger.scorecard(**only).drop_nulls("accuracy").select("accuracy_low", "accuracy_high")
        ),
        lambda **only: ledger.compare(*names.values(), **only).overall.select("low", "high"),
        lambda **only: ledger.estimate(**only).select("name").sort("name"),
    ):
        assert figures().equals(figures(domain="team"))


def test_sums_that_are_exact_now_and_then_stay_labels(ledger):
    random = np.random.default_rng(0)
    truths = random.integers(100, 99_999, 300)
    slips = {
        name: random.choice([-100, -10, 10, 100], 300) * (random.random(300) > 0.15)
        for name in "ab"
    }
    assert not ledger.import_tables(
        answered(truths, **{name: truths + own for name, own in slips.items()})
    ).notes


def test_a_currency_sign_may_follow_the_number(ledger):
    ledger.set_policy(QUANTITY)
    ledger.case("c").propose("a", "1,150.5 €")
    assert ledger.case("c").decide().leading == 1150.5


def test_next_sources_names_the_sources_of_a_quantity(ledger):
    ledger.set_policy(QUANTITY)
    ledger.import_tables(priced(200))
    ledger.calibrations.activate(ledger.calibrate().number)
    assert ledger.case("new").next_sources() == ["s0", "s1", "s2"]


def test_next_sources_asks_for_names_while_no_quantity_is_blended(ledger):
    ledger.set_policy(QUANTITY)
    ledger.import_tables(priced(3))
    ledger.calibrations.activate(ledger.calibrate().number)
    with pytest.raises(Invalid, match="name them in `among`"):
        ledger.case("new").next_sources()
