"""With a bound and no other setting, the store audits, refits, stops and resumes by itself."""

import json
import time
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler

import numpy as np
import polars as pl
import pytest
from helpers import START, handling, open_ledger
from teams import Team, error

from trackrecord import Invalid, Policy
from trackrecord.calibration.risk import changes
from trackrecord.calibration.sampling.audits import stratified
from trackrecord.constrainer.audits import Workload, audit_rate
from trackrecord.learning.loop.wording import details, headline


@pytest.fixture
def webhook():
    """A local server that refuses its first request, and keeps the others."""
    taken, tries = [], []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            tries.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            taken.extend(tries[1:][-1:])
            self.send_response(200 if taken else 500)
            self.end_headers()

    with handling(Hook) as url:
        yield f"{url}/secret", taken


@pytest.mark.slow
def test_it_starts_stops_at_a_silent_change_and_resumes_by_itself(store):
    team = Team(store)
    assert not team.week()["accepted"].any()
    assert team.ledger.status().state == "learning"
    before = team.weeks(4)
    assert (before["accepted"].mean() > 0.7, error(before) < 0.055) == (True, True)
    assert 0.01 < before["audit"].sum() / before["accepted"].sum() < 0.1
    status = team.ledger.status()
    assert (status.state, status.alerts, status.audits_waiting) == ("automating", (), 0)
    assert status.error_low < error(before) < status.error_high
    assert "Automating under the 5% bound" in headline(status)

    worse = [team.week(slips=0.4) for _ in range(4)]
    assert not worse[2]["accepted"].any()
    status = team.ledger.status()
    assert (status.state, "changed" in {alert.code for alert in status.alerts}) == ("stopped", True)

    after = [team.week() for _ in range(4)]
    assert (after[-1]["accepted"].mean() > 0.6, error(pl.concat(after)) < 0.055) == (True, True)
    episode = team.ledger.reports().alerts().filter(source="a").row(0, named=True)
    weeks = [round((episode[end] - START) / timedelta(weeks=1)) for end in ("since", "until")]
    assert (episode["change"], weeks[0] in (5, 6), weeks[1]) == ("episode", True, 9)
    assert episode["error_since"] == pytest.approx(0.5, abs=0.1)
    assert team.ledger.verify().problems == ()


@pytest.mark.slow
def test_unanswered_audits_are_an_alert_and_then_the_bound_lapses_until_they_are_answered(
    store, webhook, monkeypatch, caplog
):
    monkeypatch.setattr("trackrecord.learning.loop.alerts._RETRY_SECONDS", 0)
    address, taken = webhook
    team = Team(store, webhook=address)
    weeks = [team.week(answering=["escalation"]) for _ in range(3)]
    assert weeks[-1]["accepted"].mean() > 0.7
    assert [alert.code for alert in team.ledger.status().alerts] == ["audits_overdue"]
    lapsed = team.week(answering=[])
    assert set(lapsed["reason_code"]) == {"bound_not_certified"}
    assert "lapsed" in lapsed["reason"][0]
    team.ledger.calibrate()
    assert not team.week(answering=[])["accepted"].any()
    team.week()
    assert team.week()["accepted"].mean() > 0.7
    assert {"audits_overdue", "bound_lapsed"} <= {alert["code"] for alert in taken}
    assert len({alert["key"] for alert in taken}) == len(taken)
    assert ("did not take an alert (500)" in caplog.text, "secret" in caplog.text) == (True, False)


def test_a_new_version_runs_in_the_shadow_while_the_others_decide(store):
    team = Team(store)
    team.weeks(3)
    team.sources["c"] = "2"
    decided = team.week()
    assert (decided["accepted"].mean() > 0.5, error(decided) < 0.07) == (True, True)
    assert team.ledger.status().shadow == ("c",)
    parts = team.ledger.case(decided["case_id"][0]).decisions[-1].attribution
    assert [part.source for part in parts if part.excluded] == ["c"]
    assert team.ledger.verify().problems == ()


@pytest.mark.slow
def test_what_a_person_chose_stays(store):
    team = Team(store)
    team.ledger.precedents.off()
    team.weeks(2)
    team.ledger.calibrations.activate(1)
    team.weeks(3)
    assert (len(team.ledger.calibrations.list()), team.ledger.status().pinned) == (1, True)
    team.ledger.calibrate(half_life=timedelta(days=90))
    team.weeks(3)
    active = team.ledger.calibrations.active
    assert (active.number > 2, active.half_life) == (True, timedelta(days=90))


@pytest.mark.parametrize("is_off", [False, True])
def test_precedents_come_on_where_they_win_unless_they_were_turned_off(ledger, is_off):
    random, topics = np.random.default_rng(0), ["refund", "delivery", "password", "invoice"]
    truths = random.choice(topics, 300)
    rows = {
        "case_id": range(300),
        "truth": truths,
        "text": [f"about my {truth}, number {n}" for n, truth in enumerate(truths)],
    }
    guesses = np.where(random.random(300) < 0.5, truths, random.choice(topics, 300))
    ledger.import_tables(pl.DataFrame(rows | {"source": "weak", "answer": guesses}))
    ledger.import_tables(
        [{"case_id": "new", "text": "about my refund", "source": "weak", "answer": "invoice"}]
    )
    if is_off:
        ledger.precedents.off()
    decided = ledger.decide(max_error=0.05).select("action", "leading").row(0)
    assert decided == (("escalate", "invoice") if is_off else ("accept", "refund"))
    assert ledger.precedents.enabled != is_off


def test_single_decisions_and_reviews_run_the_loop_in_the_background(ledger, store):
    team = Team(store / "unused")
    ledger.set_bound(0.1)
    said = team.answers(150).partition_by("case_id")

    def decide(rows):
        with ledger.batch():
            case = ledger.case(rows["case_id"][0])
            for source, answer, confidence in rows.select("source", "answer", "confidence").rows():
                case.propose(source, answer, confidence)
        return case, case.decide()

    for case, decision in map(decide, said[:100]):
        if decision.action == "escalate" or decision.audit:
            case.review("ana", team.truths[case.id])
    deadline = time.monotonic() + 60
    while ledger.status().state != "automating" and time.monotonic() < deadline:
        time.sleep(0.2)
    assert sum(decision.action == "accept" for _, decision in map(decide, said[100:])) > 25


def test_audits_escalations_and_asked_labels_are_one_queue_and_one_file(store, tmp_path):
    team = Team(store)
    team.week()
    decided = team.week(answering=[])
    team.ledger.labels.ask(5, seed=0)
    queue = team.ledger.labels.pending(out=tmp_path / "queue.csv")
    assert queue["why"].unique(maintain_order=True).to_list() == ["audit", "escalation", "asked"]
    wanted = decided.filter(pl.col("audit") | ~pl.col("accepted"))["case_id"]
    assert set(wanted) <= set(queue["case_id"])
    assert team.ledger.history().filter("audit")["case_id"].n_unique() == decided["audit"].sum()
    blank = pl.read_csv(tmp_path / "queue.csv")
    assert "why" not in blank.columns
    blank.with_columns(truth=pl.col("case_id").replace_strict(team.truths)).write_csv(
        tmp_path / "queue.csv"
    )
    assert team.ledger.import_tables(tmp_path / "queue.csv").outcomes == len(queue)
    assert team.ledger.labels.pending().is_empty()


def test_a_review_is_the_truth_unless_it_says_otherwise_or_there_is_one(ledger):
    for name in ("plain", "opinion", "known", "own"):
        ledger.case(name).propose("m", "a")
    ledger.case("plain").review("ana", "b")
    ledger.case("opinion").review("ana", "b", as_truth=False)
    ledger.case("known").resolve("a"), ledger.case("known").review("ana", "b")
    ledger.case("own").review("m", "b")
    assert dict(ledger.history().select("case_id", "truth").rows()) == {
        "plain": "b",
        "opinion": None,
        "known": "a",
        "own": None,
    }


def test_labels_that_a_team_can_spare_go_to_audits_and_it_is_told_what_that_buys(store):
    workload = Workload(cases_per_week=1000, escalated=0.2)
    assert audit_rate(Policy(max_error=0.05, labels_per_week=400), workload) == 0.25
    assert audit_rate(Policy(max_error=0.05, audit_share=0), workload) == 0
    team = Team(store, policy=Policy(max_error=0.05, labels_per_week=20))
    team.weeks(4)
    status = team.ledger.status()
    assert [alert.code for alert in status.alerts] == ["over_budget"]
    assert "twice the bound in about" in " ".join(details(status))


@pytest.mark.slow
def test_the_scorecard_of_an_audited_store_is_of_all_cases(store):
    team = Team(store)
    team.weeks(5, cases=1500)
    right = team.ledger.history("a").select(
        pl.col("answer") == pl.col("case_id").replace_strict(team.truths)
    )
    card = team.ledger.scorecard(source="a").row(0, named=True)
    assert (
        card["accuracy_low"]
        < right.mean().item()
        < card["accuracy_high"]
        < card["accuracy_low"] + 0.12
    )
    assert team.ledger.reports().alerts().is_empty()


def test_an_estimate_counts_a_labelled_history_beside_the_audited_cases(store):
    team = Team(store)
    team.ledger.import_tables(past := team.answers(1500))
    team.label(past.unique("case_id"))
    team.week(200), team.week(100, answering=())
    found = team.ledger.estimate(source="a").row(0, named=True)
    assert 1650 < found["cases"] <= 1700
    assert found["high"] - found["low"] < 0.15
    assert f"the latest {1800 - found['cases']} cases are left out" in found["note"]


def test_a_fully_labelled_history_certifies_beside_an_audit_share(store):
    team = Team(store, policy=Policy(max_error=0.05, audit_share=0.02))
    team.ledger.import_tables(past := team.answers(600))
    team.label(past.unique("case_id"))
    assert team.week()["accepted"].mean() > 0.7


def test_a_replaced_label_is_named_and_one_call_renames_it(store):
    team = Team(store)
    team.weeks(2)
    renamed_at = team.now
    team.ledger.import_tables(said := team.answers(300))
    team.ledger.decide()
    team.truths = {case: truth.replace("label 0", "zero") for case, truth in team.truths.items()}
    team.label(said.unique("case_id"))
    status = team.ledger.status()
    assert (status.replaced_labels, "rename 'label 0=zero'" in status.advice[-1]) == (
        {"label 0": "zero"},
        True,
    )
    before = team.ledger.scorecard(since=renamed_at)["accuracy"].min()
    team.ledger.labels.rename({"label 0": "zero"}, since=renamed_at)
    assert team.ledger.scorecard(since=renamed_at)["accuracy"].min() > before + 0.1
    assert "label 0" in team.ledger.history(until=renamed_at)["answer"]
    (case := team.ledger.case("next")).propose(
        "a", "label 0", probabilities={"label 0": 0.6, "zero": 0.3}
    )
    assert case.decide().leading == "zero"
    assert team.ledger.verify().problems == ()


def test_newer_truths_outvote_older_ones(ledger):
    ledger.precedents.on()
    topics = ["refund", "delivery", "password", "invoice"] * 60
    ledger.import_tables(
        [
            {"case_id": n, "text": f"about my {truth}, number {n}", "truth": truth}
            for n, truth in enumerate(topics)
        ]
    )
    ledger.import_tables(
        [
            {"case_id": f"n{n}", "text": f"about my refund, item {n}", "truth": "money back"}
            for n in range(3)
        ]
    )
    for truth in ("old", "new"):
        ledger.case(truth, "the very same words").resolve(truth)
    assert ledger.case("like", "about my refund, number 4").decide().leading == "money back"
    assert ledger.case("copy", "the very same words").decide().leading == "new"


def test_stratified_weights_undo_the_choice_of_hard_cases():
    """An earlier fit escalated the cases that it knew to be hard, whatever today's fit says of them."""
    random = np.random.default_rng(0)
    is_hard = random.random(40_000) < 0.2
    chance = np.where(is_hard, 1, 0.1)
    cases = pl.DataFrame(
        {
            "probability": random.uniform(0.8, 1, 40_000),
            "label_probability": chance,
            "label_level": 0.1,
            "asked": random.random(40_000) < chance,
            "correct": random.random(40_000) > np.where(is_hard, 0.3, 0.02),
        }
    )
    weighed = stratified(cases, cases.with_columns(weight=1.0, sparsity=1.0).clear())
    assert np.average(~weighed["correct"], weights=weighed["weight"]) == pytest.approx(
        0.076, abs=0.012
    )


def test_the_watch_of_probabilities_seldom_errs_and_finds_doubled_odds():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(40):
        expected = random.beta(1, 3, 6000)
        errors = (random.random(6000) < expected).astype(float)
        runs = (changes.departure(errors[:n], expected[:n], []) for n in range(120, 6000, 120))
        alarms += any(run and run.is_certain for run in runs)
    assert alarms <= 1
    errors[5000:] = random.random(1000) < (2 * expected / (1 + expected))[5000:]
    run = changes.departure(errors, expected, [])
    assert (run.is_worse, abs(run.start - 5000) < 150) == (True, True)


def test_a_shift_in_confidence_raises_the_audits_before_any_label(store):
    team = Team(store)
    usual = team.weeks(3).tail(400)
    team.ledger.import_tables(
        said := team.answers(400).with_columns(pl.col("confidence").clip(0.9))
    )
    shifted = team.ledger.decide().join(said, "case_id", "semi")
    assert shifted["audit"].sum() > 2 * usual["audit"].sum()
    assert "confidence of a has shifted" in team.ledger.status().changes[0]


def test_a_clock_dates_every_record_and_must_have_a_time_zone(store):
    ledger = open_ledger(store, clock=lambda: START)
    case = ledger.case("c")
    assert {
        case.propose("m", "a").at,
        case.decide().at,
        case.resolve("a").at,
        ledger.calibrate().fitted_at,
    } == {START}
    with pytest.raises(Invalid, match="time zone"):
        open_ledger(store, clock=datetime.now).case("d").propose("m", "a")


def test_drift_names_an_episode_that_has_ended_and_an_improvement(ledger):
    random, days = np.random.default_rng(0), np.arange(3000) // 30
    rates = {
        "ill": np.where((days >= 40) & (days < 50), 0.37, 0.9),
        "mended": np.where(days < 70, 0.7, 0.9),
        "same": 0.8,
    }
    at = [START + timedelta(days=int(day)) for day in days]
    ledger.import_tables(
        pl.concat(
            pl.DataFrame(
                {
                    "case_id": range(3000),
                    "source": name,
                    "answer": "x",
                    "correct": random.random(3000) < rate,
                    "at": at,
                }
            )
            for name, rate in rates.items()
        )
    )
    found = {row["source"]: row for row in ledger.reports().alerts().to_dicts()}
    assert {name: row["change"] for name, row in found.items()} == {
        "ill": "episode",
        "mended": "better",
    }
    assert [(found["ill"][end] - START).days for end in ("since", "until")] == pytest.approx(
        [40, 50], abs=1
    )
    assert found["ill"]["error_since"] == pytest.approx(0.63, abs=0.06)


def test_two_versions_that_share_a_few_cases_are_compared_on_all(ledger):
    random = np.random.default_rng(0)
    runs = {"1": (range(1500), 0.7), "2": (range(1495, 2995), 0.86)}
    ledger.import_tables(
        pl.concat(
            pl.DataFrame(
                {
                    "case_id": ids,
                    "source": "llm",
                    "source_version": version,
                    "truth": "x",
                    "answer": np.where(random.random(1500) < rate, "x", "y"),
                }
            )
            for version, (ids, rate) in runs.items()
        )
    )
    low, difference, high = (
        ledger.compare("llm@2", "llm@1")
        .overall.select("difference_low", "difference", "difference_high")
        .row(0)
    )
    assert (0.1 < low < 0.16 < high < 0.22, difference) == (True, pytest.approx(0.16, abs=0.03))
