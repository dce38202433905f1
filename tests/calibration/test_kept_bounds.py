"""A bound holds by every way of deciding, and stays until it is lifted."""

import asyncio
from random import Random

import polars as pl
import pytest
from helpers import run, serving_here, simulated
from scipy.stats import binomtest

from trackrecord import Client, Policy
from trackrecord.ledger.live import Consensus, Source

LABELS = "refund", "delivery", "fraud", "login"


def tickets(seed, first, count, skills):
    """Their words tell the truth nine times in ten, which is more than any source knows."""
    dice = Random(f"{seed} {first}")
    for number in range(first, first + count):
        truth = dice.choice(LABELS)
        topic = truth if dice.random() < 0.9 else dice.choice(LABELS)
        answers = {
            f"m{n}": truth if dice.random() < skill else dice.choice(LABELS)
            for n, skill in enumerate(skills)
        }
        yield (
            f"c{number}",
            f"{topic} {topic}ish trouble w{dice.randrange(40)} n{number}",
            truth,
            answers,
        )


def table(cases):
    rows = [(*case, *said) for *case, answers in cases for said in answers.items()]
    return pl.DataFrame(rows, ["case_id", "text", "truth", "source", "answer"], orient="row")


def in_bulk(ledger, cases, _):
    ledger.import_tables(table(cases).drop("truth"))
    return ledger.decide().filter(action="accept").select("case_id", "answer").rows()


def one_by_one(ledger, cases, _):
    ledger.import_tables(table(cases).drop("truth"))
    with ledger.batch():
        return accepted(ledger.case(case_id).decide() for case_id, *_ in cases)


def over_http(_, cases, client):
    return accepted(client.decide(case_id, text, answers=said) for case_id, text, _, said in cases)


def by_the_scorer(_, cases, client):
    made = [client.scorer().decide(case_id, text, answers=said) for case_id, text, _, said in cases]
    client.scorer().flush()
    return accepted(made)


def live(ledger, cases, _):
    sources = [Source(name, lambda request, name=name: request.input[name]) for name in cases[0][3]]

    async def ask():
        async with Consensus(ledger, sources) as consensus:
            asked = (
                consensus.decide(case_id, text, input=said) for case_id, text, _, said in cases
            )
            return await asyncio.gather(*asked)

    return accepted(asyncio.run(ask()))


def accepted(decisions):
    return [(own.case_id, own.answer) for own in decisions if own.action == "accept"]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "precedents"), [(0, False), (1, True)])
def test_the_bound_holds_by_every_way_of_deciding(ledger, seed, precedents):
    """One past case has no text, so that a panel without a precedent has been seen."""
    skills = [0.45] * 5
    ledger.import_tables(
        table(tickets(seed, 0, 900, skills)).with_columns(
            pl.when(pl.col("case_id") != "c7").then("text")
        )
    )
    ledger.set_bound(0.05)
    if precedents:
        ledger.precedents.on()
    ledger.calibrate()
    sizes = {in_bulk: 1000, by_the_scorer: 1000, one_by_one: 150, over_http: 60, live: 40}
    with serving_here(ledger) as url, Client(url, ledger.tokens.create("shop", "app")) as client:
        for turn, (way, size) in enumerate(sizes.items(), 1):
            cases = list(tickets(seed, 1000 * turn, size, skills))
            truths, taken = {case[0]: case[2] for case in cases}, way(ledger, cases, client)
            errors = sum(answer != truths[case_id] for case_id, answer in taken)
            assert len(taken) >= 0.1 * size, way.__name__
            assert binomtest(errors, len(taken), 0.05, "greater").pvalue > 0.01, way.__name__
    assert ledger.verify().problems == ()


def test_a_panel_that_lacks_a_slight_source_keeps_the_bound(ledger):
    skills = 0.95, 0.9, 0.9, 0.9, 0.9, 0.9, 0.3
    past = table(tickets(0, 0, 600, skills))
    ledger.import_tables(past.filter((pl.col("case_id") != "c7") | (pl.col("source") != "m6")))
    ledger.calibrate()
    ledger.import_tables(
        table(tickets(0, 600, 50, skills)).drop("truth").filter(pl.col("source") != "m6")
    )
    assert "accept" in ledger.decide(max_error=0.05)["action"]


def test_a_panel_that_lacks_its_best_source_has_no_share_in_the_bound(ledger):
    skills = 0.95, 0.4, 0.4, 0.4, 0.4
    past = table(tickets(0, 0, 600, skills))
    ledger.import_tables(past.filter((pl.col("case_id") != "c7") | (pl.col("source") != "m0")))
    ledger.calibrate()
    new = table(tickets(0, 600, 100, skills)).drop("truth")
    ledger.import_tables(new.filter((pl.col("case_id") < "c650") | (pl.col("source") != "m0")))
    decided = ledger.decide(max_error=0.05)
    assert "accept" in decided.head(50)["action"]
    assert set(decided.tail(50)["reason_code"]) == {"bound_not_certified"}
    assert "that m0 did not answer" in decided["reason"][-1]


def agreeing(ledger, name, **details):
    case = ledger.case(name, **details)
    for source in "ab":
        case.propose(source, "x", 0.9)
    return case


def test_a_bound_stays_until_it_is_lifted(ledger, store):
    agreeing(ledger, "c")
    ledger.add_action("pay", (paid := []).append)
    ledger.decide(max_error=0.05)
    ledger.set_policy(Policy(horizon="30 days"))
    assert (ledger.decide()["reason_code"].item(), paid) == ("bound_not_certified", [])
    assert ledger.reports().max_error == 0.05
    run("policy", "lift", store=store)
    assert (ledger.decide()["action"].item(), len(paid)) == ("accept", 1)


def test_a_bound_on_one_case_stays_with_it_and_loosens_nothing(ledger):
    case = agreeing(ledger, "c")
    case.decide(max_error=0.05)
    agreeing(ledger, "other")
    assert ledger.decide()["action"].to_list() == ["escalate", "accept"]
    ledger.set_bound(0.01)
    assert case.decide(max_error=0.5).limit.max_error == 0.01
    assert ledger.verify().ok


def test_a_policy_inherits_what_it_leaves_unset(ledger):
    ledger.set_policy(Policy(domain="billing", floors={"a": 0.95}))
    ledger.set_policy(Policy(domain="search", max_error=None))
    ledger.set_policy(Policy(schema_id="answer/1", max_error=0.02))
    ledger.set_policy(Policy(fallback="default", default="safe"))
    billing, search = (
        agreeing(ledger, name, domain=name).decide() for name in ("billing", "search")
    )
    assert (billing.limit.max_error, billing.answer) == (0.02, "safe")
    assert billing.attribution[0].excluded
    assert (search.limit, search.action) == (None, "accept")
    with serving_here(ledger) as url, Client(url, ledger.tokens.create("shop", "app")) as client:
        scored = client.scorer().decide("s", domain="billing", answers={"a": "x", "b": "x"})
    assert (scored.limit.max_error, scored.answer, ledger.verify().problems) == (0.02, "safe", ())


def test_the_stores_bound_tightens_a_looser_one_and_spares_a_stricter(ledger):
    for domain, bound in {"loose": 0.3, "strict": 0.01}.items():
        ledger.set_policy(Policy(domain=domain, max_error=bound))
    ledger.set_bound(0.05)
    assert [policy.max_error for policy in ledger.policies.values()] == [0.05, 0.05, 0.01]


def test_a_stated_least_probability_counts_under_costs(ledger):
    ledger.import_tables(simulated(200, (0.85,)))
    ledger.calibrate()
    ledger.set_policy(Policy(costs={"a": {"b": 500}}, min_probability=0.5))
    (case := ledger.case("new")).propose("m0", "a", 0.9)
    assert (case.decide().probability < 0.5, case.decide().reason_code) == (True, "improbable")


def test_an_acceptance_outlasts_a_refit_and_new_precedents_but_not_a_new_signal(ledger):
    ledger.import_tables(
        table(tickets(0, 0, 60, [0.9])), table(tickets(0, 100, 5, [0.9])).drop("truth")
    )
    ledger.calibrate()
    first = ledger.decide()
    assert set(first["action"]) == {"accept"}
    ledger.import_tables(table(tickets(0, 200, 400, [0])))
    ledger.precedents.on()
    ledger.calibrate()
    assert ledger.decide().equals(first.with_columns(is_new=False))
    ledger.case("c100").propose("m1", "other")
    assert ledger.decide()["probability"][0] != first["probability"][0]


def test_a_new_policy_takes_back_no_acceptance_that_was_acted_on(ledger):
    ledger.add_action("pay", print, when=lambda decision: decision.case_id == "paid")
    for name in ("paid", "tried"):
        agreeing(ledger, name).decide()
    assert ledger.decide(max_error=0.05)["action"].to_list() == ["accept", "escalate"]


def lone(prefix, answers, truths):
    ids = [f"{prefix}{number}" for number in range(len(truths))]
    return pl.DataFrame({"case_id": ids, "source": "m", "answer": answers, "truth": truths})


@pytest.mark.parametrize(("is_overdue", "action"), [(True, "escalate"), (False, "accept")])
def test_undated_pending_cases_count_as_errors_where_they_lie_among_resolved_ones(
    ledger, is_overdue, action
):
    truths = (
        ([*"xxxxxxxxx", None] * 60)
        if is_overdue
        else [None] * 30 + ["x"] * 540 + [None] * 29 + ["x"]
    )
    ledger.import_tables(lone("old", "x", truths))
    ledger.calibrate()
    (case := ledger.case("new")).propose("m", "x")
    assert case.decide(max_error=0.05).action == action


def test_a_bound_on_a_class_is_watched_and_its_breach_stops_automation(ledger):
    rows = lone("old", past := ["fraud", "legit", "legit"] * 100, past)
    ledger.import_tables(rows.with_columns(confidence=0.5 + pl.int_range(300) / 600))
    ledger.set_policy(Policy(max_miss={"fraud": 0.05}))
    ledger.calibrate()
    later = lone("new", "legit", ["fraud"] * 15 + ["legit"] * 60)
    ledger.import_tables(later.drop("truth"))
    assert set(ledger.decide()["action"]) == {"accept"}
    ledger.import_tables(later.select("case_id", "truth"))
    assert ledger.reports().alerts().select("kind", "label").row(0) == ("bound", "fraud")
    (case := ledger.case("next")).propose("m", "legit")
    assert case.decide().reason_code == "bound_broken"
    assert ledger.verify().ok


def drawn(prefix, count, draws, truth):
    rows = [(f"{prefix}{number}", sample) for number in range(count) for sample in range(draws)]
    return pl.DataFrame(rows, ["case_id", "sample"], orient="row").with_columns(
        source=pl.lit("m"), answer=pl.lit("x"), truth=pl.lit(truth, pl.String)
    )


def test_a_bound_goes_by_the_number_of_draws(ledger):
    ledger.import_tables(drawn("old", 200, 7, "x"))
    ledger.calibrate()
    ledger.import_tables(*(drawn(f"of {draws}: ", 1, draws, None) for draws in (7, 5, 2, 1)))
    assert ledger.decide(max_error=0.05)["action"].to_list() == [
        "accept",
        "accept",
        "escalate",
        "escalate",
    ]


@pytest.mark.parametrize(("cases", "is_certified"), [(4, False), (240, True)])
def test_the_subjects_of_a_case_are_not_certified_as_cases(ledger, cases, is_certified):
    rows = [
        {
            "case_id": str(n % cases),
            "subject_id": str(n),
            "source": "m",
            "answer": "x",
            "truth": "x",
        }
        for n in range(240)
    ]
    ledger.import_tables(rows)
    ledger.calibrate()
    assert (ledger.reports().certify(0.05).threshold is not None) == is_certified
