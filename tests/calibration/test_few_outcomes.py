"""Calibrating with no outcomes, or a handful."""

import numpy as np
import polars as pl
import pytest
from helpers import open_ledger, run, simulated

from trackrecord import Invalid
from trackrecord.reports.page import report_page

ROWS = simulated(600, skills=(0.9, 0.75, 0.6, 0.45, 0.35))
TRUTHS = ROWS.select("case_id", "truth").unique(maintain_order=True)


def accuracy(ledger):
    made = ledger.decide().join(TRUTHS, "case_id")
    return (made["leading"] == made["truth"]).mean()


def test_with_no_outcomes_agreement_ranks_and_weighs_but_states_no_probability(ledger, store):
    is_changed = pl.col("case_id").str.ends_with("00")
    copy = ROWS.filter(source="m3").with_columns(
        source=pl.lit("copy"), answer=pl.when(is_changed).then(pl.lit("a")).otherwise("answer")
    )
    ledger.import_tables(pl.concat([ROWS, copy]).drop("truth"))
    by_vote = accuracy(ledger)
    assert ledger.case("c1").decisions[-1].calibration is None

    said = run("calibrate", store=store).stdout
    assert "Unverified ranking, with weights: m0" in said
    assert "copy and m3 are near copies" in said
    assert accuracy(ledger) > by_vote + 0.08
    decision = ledger.case("c1").decide()
    assert (decision.calibration, decision.probability) == (1, None)
    assert "no outcome has verified them" in decision.explain()
    assert ledger.case("c2").decide(max_error=0.5).reason_code == "bound_not_certified"
    assert ledger.calibrations.list()["held_out_accuracy"].is_null().all()
    assert ledger.verify().ok

    reports = ledger.reports()
    assert set(reports.agreement.filter("near_copy")["source"]) == {"copy", "m3"}
    page = report_page(reports)
    assert "An unverified ranking" in page
    assert "copy and m3" in page

    ledger.import_tables(TRUTHS.head(30))
    assert ledger.calibrations.refit(30).cases == 30
    assert ledger.case("c99").decide().probability


def test_a_lone_source_with_no_outcomes_has_nothing_to_learn(ledger):
    ledger.import_tables(ROWS.filter(source="m0").drop("truth"))
    with pytest.raises(Invalid, match="two sources"):
        ledger.calibrate()


def test_three_outcomes_on_which_all_were_wrong_leave_it_near_the_vote(ledger):
    ledger.import_tables(ROWS.drop("truth"))
    by_vote = accuracy(ledger)
    hardest = ROWS.group_by("case_id").agg(right=(pl.col("answer") == pl.col("truth")).sum())
    ledger.import_tables(TRUTHS.join(hardest.sort("right", "case_id").head(3), "case_id", "semi"))
    ledger.calibrate()
    assert accuracy(ledger) >= by_vote - 0.06


def test_domains_that_mean_nothing_change_next_to_nothing(tmp_path):
    rows = ROWS.with_columns(truth=pl.when(pl.int_range(pl.len()) < 1000).then("truth"))
    chances = []
    for count in (1, 30):
        domain = (pl.col("case_id").str.slice(1).cast(int) % count).cast(str)
        (ledger := open_ledger(tmp_path / str(count))).import_tables(
            rows.with_columns(domain=domain)
        )
        ledger.calibrate()
        chances.append(ledger.decide().sort("case_id")["probability"].to_numpy())
    assert np.abs(chances[0] - chances[1]).mean() < 0.015
