"""The watch on an error bound."""

import shutil

import numpy as np
import polars as pl
import pytest
from helpers import open_ledger, run

from trackrecord import Policy
from trackrecord.calibration.risk.sequential_test import evidence
from trackrecord.signals.fingerprints import in_samples


def stream(prefix, count, every):
    """A lone source that is wrong once in `every` cases."""
    number = pl.int_range(count, eager=True)
    truth = pl.when(pl.lit(number) % every == 0).then(pl.lit("no")).otherwise(pl.lit("yes"))
    ids = [f"{prefix}-{n}" for n in number]
    return pl.DataFrame({"case_id": ids, "source": "m", "answer": "yes"}).with_columns(truth=truth)


def automate(ledger, cases):
    ledger.import_tables(cases.drop("truth"))
    return set(ledger.decide().join(cases, "case_id")["action"])


def label(ledger, cases):
    ledger.import_tables(cases.select("case_id", "truth"))


def is_broken(ledger, **filters):
    return "bound" in ledger.reports(**filters).alerts()["kind"]


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    ledger = open_ledger(place := tmp_path_factory.mktemp("certified"))
    ledger.set_policy(Policy(max_error=0.05))
    ledger.import_tables(stream("past", 4000, 100))
    ledger.calibrate()
    return place


@pytest.fixture
def ledger(certified, store):
    return open_ledger(shutil.copytree(certified, store))


def test_it_seldom_stops_a_stream_at_its_bound_and_soon_stops_one_past_it():
    random = np.random.default_rng(0)
    at_the_bound = [evidence(random.random(3000) < 0.05, 0.05).p_value for _ in range(200)]
    assert np.mean(np.array(at_the_bound) <= 0.05) <= 0.05
    rising = np.repeat([0.04, 0.15], 1000)
    runs = [evidence(random.random(2000) < rising, 0.05, risk=0.025).run for _ in range(50)]
    assert np.median([run.stop for run in runs]) <= 1200
    assert np.median([run.start for run in runs]) == pytest.approx(1000, abs=30)


def test_automation_stops_until_recent_cases_certify_the_bound_again(ledger, store):
    assert automate(ledger, bad := stream("bad", 300, 6)) == {"accept"}
    before = ledger.version
    label(ledger, bad.head(200))
    assert "bound is broken" in run("drift", store=store, ok=False).stderr
    assert not is_broken(ledger, version=before)

    (case := ledger.case("next")).propose("m", "yes")
    assert (case.decide().action, case.decide().reason_code) == ("escalate", "bound_broken")
    assert "bound was broken" in run("decide", store=store).stdout

    ledger.calibrate()  # The 4,000 good cases would still certify it.
    assert case.decide().reason_code == "bound_not_certified"
    assert not is_broken(ledger)
    label(ledger, bad)
    ledger.import_tables(stream("mended", 2500, 200))
    ledger.calibrate()
    assert case.decide().action == "accept"
    ledger.calibrations.activate(1)
    assert case.decide().reason_code == "bound_broken"
    assert ledger.verify().ok


def test_a_policy_may_ask_only_for_a_warning(ledger, caplog):
    ledger.set_policy(Policy(on_breach="warn"))
    automate(ledger, bad := stream("bad", 1500, 5))
    label(ledger, bad.join(ledger.labels.ask(150, seed=0), "case_id"))
    assert automate(ledger, stream("more", 1, 5)) == {"accept"}
    assert "bound was broken" in caplog.text
    assert "bound was broken" in ledger.case("more-0").decide().explain()


@pytest.mark.parametrize("known", ["no", "yes"])
def test_selected_outcomes_raise_no_false_alarm(ledger, known):
    """Only the errors are reported; or only the rest, so that a draw finds mostly errors."""
    automate(ledger, cases := stream("live", 1500, 25))
    label(ledger, cases.filter(truth=known).head(1400))
    label(ledger, cases.join(ledger.labels.ask(60, seed=0), "case_id"))
    assert not is_broken(ledger)


def test_with_an_audit_share_the_flagged_cases_alone_show_a_breach(ledger):
    ledger.set_policy(Policy(max_error=0.05, audit_share=0.1))
    automate(ledger, bad := stream("bad", 1000, 4))
    label(ledger, bad.filter(in_samples("audit", 0.1)))
    assert is_broken(ledger)
