import asyncio
import shutil

import numpy as np
import polars as pl
import pytest
from helpers import open_ledger, serving_here, simulated

from trackrecord import Client, Invalid, Policy
from trackrecord.calibration.plans.plan import Asked
from trackrecord.calibration.plans.search import Scored, Search, follow, promising_sets
from trackrecord.charts.plans import thrift
from trackrecord.constrainer.submission import Inquiry
from trackrecord.ledger.live import Budget, Consensus, Source, Waves
from trackrecord.reports.page import report_page

SKILLS = 0.85, 0.82, 0.8, 0.4, 0.35
EVERYONE = [f"m{n}" for n in range(len(SKILLS))]


def new_cases(count, first=10_000, skills=SKILLS):
    rows = simulated(count, skills, seed=first, first=first)
    for (case_id, truth), own in rows.group_by("case_id", "truth", maintain_order=True):
        yield (
            case_id,
            truth,
            {s: (a, c) for s, a, c in own.select("source", "answer", "confidence").rows()},
        )


def run(ledger, case_id, said, version=None, **means):
    case, asked = ledger.case(case_id), []
    while names := case.next_sources(failed=asked, **means):
        asked += names
        for name in said.keys() & names:
            case.propose(name, *said[name], source_version=(version or {}).get(name))
    return case.decide(), asked


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    ledger = open_ledger(place := tmp_path_factory.mktemp("plans"))
    ledger.precedents.off()
    ledger.import_tables(simulated(1600, SKILLS).drop("domain"))
    ledger.set_policy(Policy(max_error=0.05))
    ledger.calibrations.activate(ledger.calibrate().number)
    return place


@pytest.fixture
def planned(learnt, store):
    return open_ledger(shutil.copytree(learnt, store))


def test_the_plan_asks_few_keeps_the_bound_and_biases_no_figure(planned, tmp_path):
    before, runs = planned.scorecard(), []
    with planned.batch():
        for case_id, truth, said in new_cases(700):
            runs.append((*run(planned, case_id, said, explore=0.1), truth))
            planned.case(case_id).resolve(truth)
    followed = [own for own in runs if own[0].route.why == "plan"]
    accepted = [d.answer == truth for d, _, truth in followed if d.action == "accept"]
    assert np.mean([len(asked) for _, asked, _ in followed]) < 2.6
    assert len(accepted) > 0.75 * len(followed)
    assert np.mean(accepted) > 0.95 - 2 * (0.05 * 0.95 / len(accepted)) ** 0.5
    assert {(len(asked), d.route.chance) for d, asked, _ in runs if d.route.why == "exploring"} == {
        (5, 0.1)
    }
    longest, asked, _ = max(followed, key=lambda own: len(own[1]))
    assert [name for wave in longest.route.waves for name in wave.sources] == asked
    assert f"then {asked[-1]} at " in longest.explain()

    card, late = planned.scorecard(), asked[-1]
    explored = len(runs) - len(followed)
    assert card.filter(source=late)["n"].item() == before.filter(source=late)["n"].item() + explored
    assert "a plan asked the source only" in card.filter(source=late)["note"].item()
    copy = open_ledger(tmp_path / "copy")
    for kind in ("signals", "outcomes"):
        planned.export(kind, tmp_path / f"{kind}.csv")
        copy.import_tables(tmp_path / f"{kind}.csv")
    assert (
        copy.scorecard()
        .select("source", "n", "accuracy")
        .equals(card.select("source", "n", "accuracy"))
    )
    assert planned.status().state == "automating"
    assert planned.calibrate().cases == 1600 + explored
    assert planned.verify().ok


def test_estimates_weigh_each_answer_by_the_chance_that_it_was_asked_for(planned):
    """The unasked source has become far better, and only the answers that were asked for get a grade."""
    with planned.batch():
        for case_id, truth, said in new_cases(800, skills=(*SKILLS[:4], 0.85)):
            for name in run(planned, case_id, said, explore=0.2)[1]:
                planned.case(case_id).grade(name, correct=said[name][0] == truth)
    found = planned.estimate().filter(of="source", name="m4").row(0, named=True)
    assert found["estimate"] == pytest.approx((1600 * 0.35 + 800 * 0.85) / 2400, abs=0.03)
    assert "by the chance that its source was asked" in found["note"]


def test_only_an_end_of_the_plan_is_accepted(planned):
    sure = dict.fromkeys(EVERYONE, ("a", 0.99))
    (first, *_), whole = (
        planned.case("early").next_sources(explore=0),
        run(planned, "whole", sure, explore=0)[0],
    )
    assert whole.action == "accept"
    assert f"the plan needs an answer of {first}" in planned.case("early").decide().limit.reason
    planned.case("whole").propose("m4", "b", 0.99)
    again = planned.case("whole").decide()
    assert (again.probability, again.attribution[-1].excluded is None) == (whole.probability, False)
    planned.case("begun").propose("m0", "a", 0.99)
    assert planned.case("begun").next_sources() == EVERYONE[1:]


@pytest.mark.parametrize("fault", ["fails", "new version"])
def test_losing_a_first_source_leads_to_another_plan_and_a_later_one_to_an_escalation(
    planned, fault
):
    def without(source, case_id, said):
        if fault == "fails":
            return run(planned, case_id, {k: v for k, v in said.items() if k != source}, explore=0)[
                0
            ]
        return run(planned, case_id, said, {source: "2"}, explore=0)[0]

    split = {name: ("abcdd"[n], 0.85) for n, name in enumerate(EVERYONE)} | {"m2": ("a", 0.99)}
    first, *_, last = run(planned, "usual", split, explore=0)[1]
    other = without(first, "first", dict.fromkeys(EVERYONE, ("a", 0.99)))
    assert (other.action, other.route.reason) == (
        "accept",
        f"without {first}, as {first} gave no usable answer",
    )
    assert without(last, "last", split).reason_code == "bound_not_certified"
    assert planned.verify().ok


def test_a_case_keeps_its_plan_through_a_refit_and_loses_its_route_to_erasure(planned):
    case = planned.case("c")
    names = case.next_sources(explore=0)
    planned.calibrate()
    while names:
        for name in names:
            case.propose(name, "a", 0.99)
        names = case.next_sources()
    assert (case.decide().action, case.decide().calibration) == ("accept", 1)
    planned.erase(["c"])
    assert planned.verify().ok


def test_live_consensus_follows_it_within_a_budget(planned):
    async def decide(said, case_id, **options):
        sources = [Source(name, lambda _, own=own: own) for name, own in said.items()]
        async with Consensus(planned, sources, **options) as live:
            return await live.decide(case_id)

    poor = {"budget": Budget(calls=2), "waves": Waves(explore=1)}
    made = [asyncio.run(decide(said, case_id, **poor)) for case_id, _, said in new_cases(20)]
    assert max(len(own.attribution) for own in made) == 2
    assert sum(own.action == "accept" for own in made) >= 8
    assert {own.route.chance for own in made} == {0}


def test_the_client_and_the_scorer_ask_as_the_ledger_does(planned, tmp_path):
    def ask(caller, case_id, said):
        answers = {}
        while names := caller.next_sources(case_id, answers=answers, max_calls=4):
            answers |= {name: said.get(name) for name in names}
        return caller.decide(case_id, answers=answers)

    with serving_here(planned) as url, Client(url, planned.tokens.create("shop", "app")) as client:
        scorer = client.scorer(spool=tmp_path / "spool")
        for number, (case_id, _, said) in enumerate(new_cases(12)):
            said.pop(f"m{number}", None)
            made = [
                run(planned, case_id, said, max_calls=4)[0],
                ask(client, f"{case_id}-a", said),
                ask(scorer, f"{case_id}-b", said),
            ]
            assert len({(own.action, own.probability, own.route, own.limit) for own in made}) == 1
        for caller in (client, scorer):
            assert caller.next_sources("explored", explore=1) == EVERYONE
            assert len(caller.next_sources("planned", explore=0)) < len(EVERYONE)
        scorer.flush()
        assert (scorer.refused, planned.case(f"{case_id}-b").decisions) == (0, made[2:])
    assert planned.verify().ok


def test_the_report_marks_the_plan_in_force_and_names_the_spare_sources(planned):
    found = planned.reports().plans
    assert found.costs.filter("in_force")["method"].to_list() == ["the plan"]
    by_all = planned.reports().certify(0.05)
    assert found.costs.filter(method="every source")["automated"].item() == pytest.approx(
        by_all.accepted / by_all.cases, abs=0.01
    )
    assert found.spare == ("m3", "m4")
    assert (
        "It never asks m3, m4, which can be switched off"
        in thrift(found.costs, found.spare)
        in report_page(planned.reports())
    )
    dear = planned.backtest(costs={"m0": 50}).costs
    assert (
        dear.filter(method="the plan")["cost"].item()
        < 20
        < dear.filter(method="every source")["cost"].item()
    )
    assert not dear["in_force"].any()


@pytest.mark.slow
def test_a_new_source_is_tried_more_often_and_then_planned_with_and_a_worse_one_is_dropped(planned):
    def plans_after(rows):
        planned.import_tables(rows.drop("domain"))
        return planned.calibrate().schemas["answer/1"].plans

    rows = simulated(460, (*SKILLS, 0.99), seed=1, first=2000)
    is_early = pl.int_range(pl.len()) < 6 * 40
    trying = plans_after(rows.filter(is_early))
    assert (trying.on_trial, any("m5" in plan.sources for plan in trying.options)) == (
        ("m5",),
        False,
    )
    assert run(planned, "next", dict.fromkeys([*EVERYONE, "m5"], ("a", 0.9)))[0].route.chance == 0.2
    assert plans_after(rows.filter(~is_early)).options[0].always == {"m5"}
    assert (
        "m5"
        not in plans_after(simulated(2500, (*SKILLS, 0.2), seed=2, first=3000)).options[0].always
    )


def test_a_source_that_was_down_is_still_explored_and_returns_to_the_plan(planned):
    rows = simulated(320, SKILLS, seed=1, first=2000).drop("domain").with_row_index()
    planned.import_tables(
        rows.filter(pl.col("index") < 1500, pl.col("source") != "m0").drop("index")
    )
    planned.calibrate()
    assert "m0" in planned.case("explored").next_sources(explore=1)
    planned.import_tables(rows.filter(pl.col("index") >= 1500).drop("index"))
    planned.calibrate()
    assert "m0" in planned.case("later").next_sources(explore=0)


def test_a_new_version_runs_in_the_shadow_after_its_first_explored_cases(planned):
    rows = simulated(5, SKILLS, seed=1, first=2000).drop("domain")
    planned.import_tables(rows.with_columns(source_version=pl.when(source="m0").then(pl.lit("2"))))
    assert planned.calibrations.renew(["m0"]).schemas["answer/1"].shadow == ("m0",)


def test_with_no_plan_everyone_is_asked_and_the_decision_says_why(ledger):
    with pytest.raises(Invalid, match="name them in `among`"):
        ledger.case("c").next_sources()
    decision, asked = run(ledger, "c", {"a": ("x",), "b": ("x",)}, among=["a", "b", "c"])
    assert (asked, decision.action) == (["a", "b", "c"], "accept")
    assert "a calibration with 400 outcomes" in decision.explain()


def test_many_weak_sources_get_a_deeper_plan_and_walking_it_is_following_it():
    random, names = np.random.default_rng(0), "abcdefg"
    said = dict(zip(names, random.normal(0.5, 1, (len(names), 800)), strict=True))

    def score(asked):
        total = sum((said[name] for name in asked), np.zeros(800))
        believed = 1 / (1 + np.exp(-np.sign(total) * sum(said.values())))
        return Scored(
            1 / (1 + np.exp(-np.abs(total))) if asked else total - 1, believed, np.ones(800, bool)
        )

    prices = dict.fromkeys(names, 1.0)
    table = promising_sets(score, everyone := score(Asked(names)), list(names), prices)
    plan = next(Search(table, everyone, prices, None).plans())
    ends = follow(plan, table, prices)
    assert ends.right.mean() > everyone.right.mean() - 0.02
    assert 3 < ends.calls.mean() < 6
    walked = [
        len(plan.walk(names, lambda asked, n=n: table[asked].probability[n]).asked)
        for n in range(800)
    ]
    assert walked == ends.calls.tolist()


def test_a_token_for_some_sources_does_not_widen_an_empty_among():
    def among(**said):
        return Inquiry(case_id="a", **said).means(allowed=["m0"]).among

    assert (among(), among(among=["m0", "m1"]), among(among=[])) == (("m0",), ("m0",), ())
