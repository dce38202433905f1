"""Whole distributions, costs and bounds on one class."""

import json
import math

import numpy as np
import polars as pl
import pytest
from helpers import open_ledger, run, stored_anywhere

from trackrecord import Invalid, Policy, Rejected
from trackrecord.calibration.risk.bounds import with_errors
from trackrecord.calibration.risk.misses import certify_misses
from trackrecord.reports.page import report_page

COSTS = {"no": {"yes": 50}, "yes": {"no": 1}}


@pytest.fixture(scope="module")
def payments(tmp_path_factory):
    """One source, whose confidence is true. The last 300 cases are pending."""
    random, store = np.random.default_rng(0), tmp_path_factory.mktemp("store")
    risk = random.beta(0.4, 5, 2300).round(4)
    rows = pl.DataFrame(
        {
            "case_id": range(2300),
            "source": "model",
            "probability": risk,
            "truth": random.random(2300) < risk,
        }
    )
    ledger = open_ledger(store)
    ledger.import_tables(rows.with_columns(pl.when(pl.col("case_id") < 2000).then("truth")))
    ledger.calibrate()
    return ledger, store, risk[2000:]


def test_a_label_that_every_source_ranks_second_can_win(ledger):
    def lists(number):
        truth, *others = np.roll(list("abcd"), number).tolist()
        return truth, {s: {others[n]: 0.5, truth: 0.4} for n, s in enumerate("pqr")}

    rows = [
        {
            "id": number,
            "source": source,
            "probabilities": json.dumps(own),
            "truth": lists(number)[0],
        }
        for number in range(60)
        for source, own in lists(number)[1].items()
    ]
    ledger.import_tables(pl.DataFrame(rows))
    ledger.calibrate()
    case = ledger.case("new")
    for source, own in lists(0)[1].items():
        case.propose(source, probabilities=own)
    decision = case.decide()
    assert (decision.answer, sorted(decision.probabilities)) == ("a", list("abcd"))
    first, second = decision.agreement[0].candidates[:2]
    scores = [sum(c.contributions) + sum(c.listed.values()) + c.lean for c in (first, second)]
    assert math.log(first.probability / second.probability) == pytest.approx(
        scores[0] - scores[1], abs=1e-4
    )
    assert "probabilities add" in decision.explain()
    assert json.loads(ledger.decide()["probabilities"][0]) == decision.probabilities
    case.propose("p", "b", 0.5)
    assert "p gave no probabilities" in case.decide().caveat
    assert ledger.verify().ok


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ({"a": -0.1, "b": 0.5}, "negative"),
        ({"a": math.nan}, "not a number"),
        ({"a": "0.5"}, "not a number"),
        ({"a": 0.9, "b": 0.6}, "sum to 1.5"),
        ({"a": 0}, "all 0"),
        ({" ": 0.5}, "label"),
        ([0.5, 0.5], "must map"),
    ],
)
def test_bad_probabilities_are_refused_by_name(ledger, listed, cause):
    with pytest.raises(Rejected, match=f"^probabilities .*{cause}"):
        ledger.case("c").propose("net", probabilities=listed)
    with pytest.raises(Invalid, match=f"^probabilities .* row 1 .*({cause}|JSON object)"):
        ledger.import_tables(pl.DataFrame({"id": ["c"], "probabilities": json.dumps(listed)}))


def test_probabilities_are_kept_alike_however_they_come_and_are_erased(ledger, store):
    listed = {np.int64(7): np.float32(0.67), "secret": 0.34, "rare": 1e-30}
    signal = ledger.case("c").propose("net", probabilities=listed)
    assert (signal.answer, signal.confidence) == (7, 0.67)
    assert signal.probabilities == {"7": 0.67, "rare": 1e-30, "secret": 0.34}
    row = {"id": ["d"], "source": "net"}
    ledger.import_tables(pl.DataFrame(row | {f"p_{k}": p for k, p in signal.probabilities.items()}))
    assert (
        ledger.import_tables(
            pl.DataFrame(row | {"probabilities": repr(signal.probabilities)})
        ).signals
        == 0
    )
    assert ledger.case("d").signals[0].probabilities == signal.probabilities
    ledger.history()
    ledger.erase(["c", "d"])
    assert not stored_anywhere(store, "secret")


def test_the_cheapest_answer_wins_though_no_source_gave_it(payments):
    ledger, _, risk = payments
    ledger.set_policy(Policy(costs=COSTS))
    decided = ledger.decide()
    flagged = (decided["answer"] == "yes").to_numpy()
    assert flagged[risk > 0.06].all()
    assert not flagged[risk < 0.005].any()
    assert {*decided["reason_code"]} == {"cheapest"}
    decision = ledger.case(
        decided.filter(answer="yes").sort("probability")["case_id"][0]
    ).decisions[-1]
    assert decision.agreement[0].candidates[0].sources == ()
    assert decision.expected_cost == pytest.approx(1 - decision.probability)
    assert decision.prices[1].expected_cost == pytest.approx(50 * decision.probability)
    costs = dict(ledger.reports().costs.select("method", "cost").iter_rows())
    assert (
        costs["trackrecord"]
        < 1.25 * costs["best threshold on one source"]
        < costs["majority vote"] / 3
    )
    assert "What do the errors cost?" in report_page(ledger.reports())


def test_escalation_has_a_price_and_a_misspelt_class_a_caveat(payments):
    ledger, _, _ = payments
    ledger.set_policy(Policy(costs=COSTS, escalation_cost=0.6))
    decided = ledger.decide()
    assert (decided["reason_code"] == "too_costly").equals(decided["expected_cost"] > 0.6)
    assert decided["action"].n_unique() == 2
    ledger.set_policy(Policy(costs={"no": {"Yes": 50}}))
    assert "'Yes'" in ledger.case("2000").decide().caveat


def test_a_class_is_missed_no_more_than_its_bound_allows(payments, tmp_path):
    ledger, store, risk = payments
    ledger.set_policy(Policy(max_miss={"yes": 0.15}))
    passed = (ledger.decide()["answer"] == "no").fill_null(False).to_numpy()
    assert passed.mean() > 0.4
    assert risk[passed].sum() / risk.sum() < 0.15
    ledger.set_policy(Policy(max_miss={"yes": 0.15}, escalation_cost=0.9))
    assert ledger.reports().costs["escalated"][0] == pytest.approx(1 - passed.mean(), abs=0.1)
    ledger.set_policy(Policy(max_miss={"yes": 0.001}))
    said = run("decide", "--out", out := tmp_path / "out.csv", store=store).stdout
    assert "at least 2,302 are needed" in said
    assert set(pl.read_csv(out).filter(leading="no")["action"]) == {"escalate"}
    assert ledger.verify().ok


def test_a_bound_on_a_class_fails_no_more_often_than_its_risk():
    random, broken = np.random.default_rng(0), 0
    for _ in range(150):
        cases = pl.DataFrame({"chances": random.random((120, 1)).tolist()}).with_columns(
            true_class=0,
            led_class=1,
            weight=1.0,
            resolved=True,
            asked=False,
            correct=False,
            probability=0.5,
        )
        broken += certify_misses(with_errors(cases), 0, 0.1, 0.1).threshold > 0.1
    assert 3 <= broken <= 20


def test_the_scorecard_has_precision_and_recall(ledger):
    rows = pl.DataFrame(
        {"id": range(6), "model": "m", "answer": list("aaabbb"), "truth": [*"aabbbb"]}
    )
    ledger.import_tables(rows)
    card = ledger.scorecard(by_class=True).select("label", "n", "precision", "recall")
    assert card.rows() == [("a", 2, pytest.approx(2 / 3), 1), ("b", 4, 1, 0.75)]
    for case_id, answers in {"accepted": "bb", "escalated": "bc"}.items():
        for source, answer in zip("pq", answers, strict=True):
            ledger.case(case_id).propose(source, answer)
        ledger.case(case_id).decide()
        ledger.case(case_id).resolve("a")
    assert ledger.scorecard(by_class=True).filter(source="(decisions)", label="a").select(
        "recall", "missed"
    ).rows() == [(0, 0.5)]


def test_a_policy_file_keeps_its_labels_as_they_are_written(ledger, tmp_path):
    (file := tmp_path / "policy.yaml").write_text("costs: {no: {yes: 5e1, 3.10: 2}}\ndefault: 010")
    (policy,) = (ledger.policies[number] for number in ledger.set_policy(file))
    assert (policy.costs, policy.default) == ({"no": {"yes": 50, "3.10": 2}}, "010")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("horizon: 30", "no unit"),
        ("horizon: '1.5'", "no unit"),
        ("max_error: 0.1\nmax_error: 0.5", "twice"),
    ],
)
def test_a_policy_file_with_two_readings_is_refused(ledger, tmp_path, text, cause):
    (file := tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(Invalid, match=cause):
        ledger.set_policy(file)


def test_a_source_that_is_left_alone_is_worth_its_own_record(ledger):
    """The calibration has only seen three sources together, each listing every class."""
    random, truths = np.random.default_rng(0), np.arange(800) % 3

    def lists(skill):
        scores = np.exp(3 * (random.normal(size=(800, 3)) + skill * np.eye(3)[truths]))
        return [dict(zip("abc", row / row.sum(), strict=True)) for row in scores]

    said = {"x": lists(2.5), "weak": lists(1.2), "z": lists(2)}
    rows = [
        {"id": n, "model": s, "probabilities": json.dumps(own[n]), "truth": "abc"[truths[n]]}
        for s, own in said.items()
        for n in range(600)
    ]
    ledger.import_tables(rows)
    ledger.calibrate()
    for way in ("probabilities", "answer"):
        decisions = []
        with ledger.batch():
            for n, listed in enumerate(said["weak"][600:]):
                case = ledger.case(f"{way}{n}")
                case.propose(
                    "weak",
                    **{way: listed if way == "probabilities" else max(listed, key=listed.get)},
                )
                decisions.append(case.decide())
        record = ledger.scorecard().filter(source="weak")["accuracy"].item()
        assert np.mean([d.probability for d in decisions]) == pytest.approx(record, abs=0.05)
    assert Policy(costs={np.int64(1): {0: 3}}).costs == {"1": {"0": 3}}


def test_a_class_that_calibration_never_saw_is_no_surer_than_those_it_did(ledger):
    random = np.random.default_rng(1)
    said = random.choice(["a", "b"], 600)
    truth = np.where(random.random(600) < 0.75, said, np.where(said == "a", "b", "a"))
    lists = {f"p_{name}": np.where(said == name, 0.9, 0.05) for name in "abc"}
    ledger.import_tables(
        pl.DataFrame({"case_id": range(600), "source": "net", "truth": truth} | lists)
    )
    ledger.calibrate()
    (case := ledger.case("new")).propose("net", probabilities={"a": 0.05, "b": 0.05, "c": 0.9})
    assert case.decide().probability == pytest.approx(0.75, abs=0.04)


@pytest.mark.slow
def test_many_lists_that_say_little_do_no_worse_than_their_top_answers(store):
    """Below each top answer, the probabilities are noise."""
    random, count, tables = np.random.default_rng(0), 1500, []
    truth, shared = random.integers(4, size=count), random.normal(0, 1.2, (count, 4))
    shared[np.arange(count), truth] += random.gamma(2, 1.5, count)
    for source in range(11):
        top = (shared + random.normal(size=(count, 4))).argmax(1)
        chances = np.sort(random.dirichlet([0.4] * 4, count))[:, ::-1]
        chances[:, 1:] = random.permuted(chances[:, 1:], axis=1)
        lists = [
            {"abcd"[(first + n) % 4]: p for n, p in enumerate(row)}
            for first, row in zip(top, chances.tolist(), strict=True)
        ]
        said = {
            "answer": [*np.array(list("abcd"))[top]],
            "confidence": chances[:, 0],
            "probabilities": list(map(json.dumps, lists)),
        }
        tables.append(pl.DataFrame({"case_id": range(count), "source": str(source), **said}))
    rows, truths, briers = pl.concat(tables), np.array(list("abcd"))[truth], []
    for number, given in enumerate([rows, rows.drop("probabilities")]):
        ledger = open_ledger(store / str(number))
        ledger.import_tables(given, pl.DataFrame({"case_id": range(500), "truth": truths[:500]}))
        ledger.calibrate()
        decided = ledger.decide()
        briers.append(
            ((decided["probability"] - (decided["leading"] == pl.Series(truths[500:]))) ** 2).mean()
        )
    assert briers[0] <= 1.01 * briers[1]
