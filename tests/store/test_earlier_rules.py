"""What format 2 stored under its looser rules still replays, and keeps its meaning."""

import tarfile

import pytest
from helpers import ROOT, open_ledger, serving_here

from trackrecord import Client


@pytest.fixture
def store(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/format-2-values.tar.gz") as archive:
        archive.extractall(tmp_path / "store", filter="data")
    return tmp_path / "store"


def test_old_decisions_replay_under_the_old_tolerance_and_new_ones_use_none(ledger):
    assert (ledger.verify().decisions, ledger.verify().problems) == (5, ())
    ledger.set_bound(None)
    for name in ("real", "version", "typed"):
        case = ledger.case(name)
        assert (case.decisions[0].conflicts, bool(case.decide().conflicts)) == ((), True)
    assert ledger.history("a", case_id="real")["correct"].item() is False
    assert ledger.verify().problems == ()


def test_cells_that_were_imported_as_spellings_of_one_number_stay_right(ledger, tmp_path):
    ledger.case("new").propose("a", "3.10")
    ledger.case("new").resolve("3.1")
    ledger.backup(tmp_path / "copy")
    for own in (ledger, open_ledger(tmp_path / "copy")):
        rows = own.history(case_id=["padded", "price", "new"], oldest_first=True)
        assert rows.select("answer", "truth", "correct").rows() == [
            ("3.0", "3", True),
            ("2.50", "2.5", True),
            ("3.10", "3.1", False),
        ]


def test_an_old_policy_inherits_the_bound_which_needs_a_new_calibration(ledger):
    case = ledger.case("unbounded")
    assert (case.decisions[0].limit, case.decide().limit.max_error) == (None, 0.1)
    assert "earlier release" in case.decide().reason
    ledger.calibrate()
    assert ledger.reports().certify(0.1).accepted


def test_a_spool_that_the_last_release_left_is_still_taken_in(ledger, store):
    with serving_here(ledger) as url, Client(url, ledger.tokens.create("shop", "app")) as client:
        client.scorer(spool=store / "spool").flush()
    actions = [ledger.case(f"spooled-{name}").decisions[0].action for name in ("sure", "unsure")]
    assert (actions, ledger.verify().problems) == (["accept", "escalate"], ())
