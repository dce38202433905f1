"""Large stores are read, written and fitted in parts. Here the parts are made small, and must change nothing."""

from datetime import timedelta

import lancedb
import polars as pl
import pytest
from helpers import open_ledger, simulated
from polars.testing import assert_frame_equal

from trackrecord import Invalid
from trackrecord.calibration.fit import thinning
from trackrecord.io.importing import parts
from trackrecord.store.log import staging
from trackrecord.store.log.wanted import Wanted
from trackrecord.store.storage import database


@pytest.fixture
def in_parts(monkeypatch):
    def start():
        monkeypatch.setattr(parts, "_ROWS_AT_ONCE", 50)
        monkeypatch.setattr(staging, "_MOST_IN_MEMORY", 10)
        monkeypatch.setattr(database, "_BATCH_ROWS", 37)

    return start


def test_an_import_in_parts_stores_what_a_whole_one_does(tmp_path, in_parts):
    rows = simulated(80, dated=True).sample(fraction=1, shuffle=True, seed=0)
    rows = pl.concat([rows, rows.head(7)]).with_columns(cost=pl.col("confidence") / 100)
    bad = rows.head(1).with_columns(source=pl.lit("odd"), confidence=-1.0)

    def imported(name):
        ledger = open_ledger(tmp_path / name)
        ledger.import_tables(rows.filter(case_id="c70", source="m0"))
        with pytest.raises(Invalid, match="Nothing was imported"):
            ledger.import_tables(pl.concat([rows, bad]))
        assert ledger.version == 1
        counts = ledger.import_tables(pl.concat([rows, bad]), skip_invalid=True)
        assert ledger.verify().problems == ()
        return counts, ledger.history().sort("signal_id")

    whole, history = imported("whole")
    in_parts()
    split, again = imported("split")
    assert (split, split.signals, split.repeated_signals) == (whole, 239, 8)
    assert_frame_equal(again, history)


def test_a_scorecard_in_parts_finds_the_same_horizon_and_selection(ledger, in_parts):
    rows = simulated(600, dated=True).with_columns(latency="confidence")
    is_right = (pl.col("answer") == pl.col("truth")).first().over("case_id")
    known = pl.col("at") + pl.when(is_right).then(timedelta(days=4)).otherwise(timedelta(hours=1))
    is_in = (known <= pl.max("at")) & (
        (pl.col("domain") == "d0") | (pl.col("text").str.len_chars() % 2 == 0)
    )
    ledger.import_tables(
        rows.with_columns(pl.when(is_in).then("truth"), resolved_at=pl.when(is_in).then(known))
    )
    whole = ledger.reports().scorecard
    assert all(words in whole["note"][0] for words in ("horizon", "their domain"))
    in_parts()
    assert_frame_equal(ledger.scorecard(), whole, check_exact=True)


def test_reading_some_cases_does_not_list_the_whole_log(ledger, store):
    ledger.import_tables(simulated(7000))
    log = lancedb.connect(store).open_table("log")

    def plan(after):
        return log.search().where(Wanted(after, 9, {"key": ["c1"]}).where()).explain_plan()

    assert "key_idx" in plan(0)
    assert "seq_idx" not in plan(0)
    assert "seq_idx" in plan(after=8)


def test_a_thinned_fit_keeps_what_is_scarce_and_leaves_a_rare_class_rare():
    unit = pl.int_range(120_000, dtype=pl.UInt32)
    units = pl.select(
        unit=unit,
        domain=pl.when(unit < 500).then(pl.lit("small")).otherwise(pl.lit("large")),
        told=pl.when(unit % 211 == 0).then(pl.lit("fraud")).otherwise(pl.lit("fine")),
        source_version=pl.when(unit.is_between(5000, 5299)).then(pl.lit("brief")),
        weight=1.0,
    )
    votes = units.join(pl.DataFrame({"source": list("abcd")}), how="cross")
    kept = thinning.thinned(votes)
    assert len(kept) < len(votes) / 3
    for scarce in ({"domain": "small"}, {"told": "fraud"}, {"source_version": "brief"}):
        assert len(kept.filter(**scarce)) == len(votes.filter(**scarce))
    share = kept.filter(told="fraud")["weight"].sum() / kept["weight"].sum()
    assert share == pytest.approx(1 / 211, rel=0.02)
