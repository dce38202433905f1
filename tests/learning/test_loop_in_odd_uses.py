"""The loop under several policies, late outcomes, and processes that decide once and end."""

import subprocess
import sys
from datetime import timedelta

import polars as pl
import pytest
from helpers import open_ledger, simulated
from teams import Team, error

from trackrecord import Policy
from trackrecord.calibration.fit.training import FOLDS, _folds
from trackrecord.learning.loop.wording import details

DECIDE_ONCE = """
import sys
from trackrecord import Ledger
case = Ledger(sys.argv[1], embedder=None, mlflow=False).case(sys.argv[2])
for source in "abc":
    case.propose(source, "label 1", 0.99, source_version="1")
print(case.decide().action)
"""


@pytest.mark.slow
def test_a_process_that_decides_once_automates_at_once_and_finishes_its_refit(store):
    team = Team(store)
    for name in ("first", "second"):
        team.ledger.import_tables(past := team.answers(400))
        team.label(past.unique("case_id"))
        command = [sys.executable, "-c", DECIDE_ONCE, store, name]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert (done.stdout.strip(), done.stderr) == ("accept", "")
    assert team.ledger.calibrations.list()["cases"].to_list() == [400, 800]


def test_each_policy_has_its_own_state_and_error(store):
    team = Team(store)
    team.ledger.set_policy(Policy(domain="loose", max_error=0.2))
    team.ledger.set_policy(Policy(domain="strict", max_error=0.0001))
    plain, domains = team.answers, pl.Series(["loose", "other", "strict"])
    place = pl.col("case_id").str.slice(1).cast(int) % 3
    team.answers = lambda *how: plain(*how).with_columns(domain=pl.lit(domains).gather(place))
    team.weeks(3, cases=600)
    status = team.ledger.status()
    assert (status.state, status.max_error, status.error) == ("automating", None, None)
    assert {own.domain: (own.max_error, own.state, own.labels > 0) for own in status.bounds} == {
        "loose": (0.2, "automating", True),
        None: (0.05, "automating", True),
        "strict": (0.0001, "learning", False),
    }
    assert "Domain strict, under the 0.01% bound: nothing is automated" in " ".join(details(status))


@pytest.mark.slow
@pytest.mark.parametrize("stated", [{"horizon": timedelta(days=21)}, {}])
def test_where_good_news_takes_weeks_the_error_is_not_flattered_and_the_bound_holds(store, stated):
    team, weeks = Team(store, policy=Policy(max_error=0.05, **stated)), []
    for _ in range(10):
        weeks.append(team.week(answering=[]))
        team.now -= timedelta(days=6)
        team.label(pl.concat([weeks[-1].filter(~pl.col("right")), *weeks[-4:-3]]))
        team.now += timedelta(days=6)
    status = team.ledger.status()
    assert all(week["accepted"].mean() > 0.7 for week in weeks[4:])
    assert status.error_low < error(pl.concat(weeks)) < status.error_high
    assert status.alerts == ()


def test_with_audits_off_escalations_still_wait_in_the_queue(store):
    team = Team(store, policy=Policy(max_error=0.05, audit_share=0))
    team.week(answering=[])
    assert team.ledger.labels.pending()["why"].to_list() == ["escalation"] * 400


def test_the_labels_needed_are_those_of_the_latest_week(store):
    team = Team(store, policy=Policy(max_error=0.05, labels_per_week=120))
    team.week()
    assert team.ledger.status().labels_needed == 400
    asked = team.week().filter(pl.col("audit") | ~pl.col("accepted"))
    status = team.ledger.status()
    assert (status.labels_needed, status.alerts) == (pytest.approx(120, abs=15), ())
    assert len(asked) < 150


def test_a_source_that_sometimes_abstains_stands_in_for_a_new_version(store):
    team = Team(store, policy=Policy(max_error=0.12))
    team.sources, plain = {"a": "1", "b": "1"}, team.answers
    abstains = (pl.col("source") == "a") & pl.col("case_id").str.ends_with("7")
    team.answers = lambda *how: plain(*how).filter(~abstains)
    team.weeks(2)
    team.sources["b"] = "2"
    assert team.week()["accepted"].mean() > 0.5


def test_the_cases_since_a_change_are_spread_over_the_folds():
    """Scored by a fit to the old cases alone, they would certify a threshold on another scale than the final fit's."""
    votes = pl.select(unit=pl.int_range(3300)).with_columns(
        case_id=pl.col("unit").cast(pl.String),
        at=pl.col("unit").cast(pl.Datetime("ms", "UTC")),
        known=True,
        weight=pl.when(pl.col("unit") < 3000).then(0.05).otherwise(1),
    )
    assert _folds(votes).tail(300).n_unique() >= FOLDS - 1


def test_cases_that_still_await_their_precedents_are_no_shift(ledger):
    ledger.precedents.on(), ledger.set_bound(0.05)
    for first, count in ((0, 400), (400, 150)):
        cases = simulated(count, first=first)
        ledger.import_tables(cases.drop("truth"))
        ledger.decide()
        ledger.import_tables(cases.select("case_id", "truth").unique(maintain_order=True))
        ledger.calibrate()
    ledger.import_tables(simulated(400, first=550).drop("truth"))
    ledger.decide()
    assert [change for change in ledger.status().changes if "agreement" in change] == []


def test_a_refit_that_a_person_s_calibration_overtook_stays_out_of_force(ledger, store):
    ledger.import_tables(simulated(120, dated=True))
    ledger.calibrate()
    other, overtaking = open_ledger(store), []

    def overtake(*_):
        if not overtaking:
            overtaking.append(other.calibrate(half_life=timedelta(days=2)))

    refit = open_ledger(store, progress=overtake).calibrations.renew([])
    assert refit.number == 3
    assert ledger.calibrations.active == overtaking[0]


def test_the_status_shows_a_breach_before_the_next_decision_records_it(store):
    team = Team(store, policy=Policy(max_error=0.05, labels_per_week=400))
    team.weeks(2)
    team.week(slips=0.5)
    version, status = team.ledger.version, team.ledger.status()
    assert (status.state, status.alerts[0].code) == ("stopped", "bound_broken")
    assert team.ledger.version == version


def test_a_decision_that_an_earlier_call_returned_is_not_new(ledger):
    def agree(name):
        for source in "pq":
            ledger.case(name).propose(source, "a")
        return ledger.decide().select("case_id", "action", "is_new").rows()

    assert agree("first") == [("first", "accept", True)]
    assert agree("second") == [("first", "accept", False), ("second", "accept", True)]
