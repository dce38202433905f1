"""Files of quantities, and those of hubverse."""

import polars as pl
import pytest
from helpers import open_ledger, priced, run

from trackrecord import Invalid, Policy

HEADER = "reference_date,location,horizon,target,target_end_date,output_type,output_type_id,value\n"


def hub_file(folder, model, middle):
    rows = (
        f"2024-01-06,{place},1,cases & deaths,2024-01-13,quantile,{level},{middle + step}\n"
        for place in ("01", "US")
        for level, step in ((0.1, -2), (0.5, 0), (0.9, 3))
    )
    (path := folder / f"2024-01-06-{model}.csv").write_text(HEADER + "".join(rows))
    return path


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("nan,", "answer nan in row 3 of runs.csv is no finite number"),
        ("-inf,", "answer -inf in row 3"),
        ("soon,", "answer soon in row 3"),
        (',"{""0.1"": 5, ""0.5"": 4}"', "in row 3 of runs.csv cross: 5 at the level 0.1"),
        (',"{""0.1"": NaN, ""0.5"": 4}"', "in row 3 of runs.csv has nan at the level 0.1"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(ledger, tmp_path, cell, cause):
    ledger.set_policy(Policy(answers="quantity"))
    good = '1,m,"$1,200.5",\n', '3,m,NA,\n4,m,,"{0.25: 1, 0.75: 3}"\n'
    (path := tmp_path / "runs.csv").write_text(
        f"case_id,source,answer,quantiles\n{good[0]}2,m,{cell}\n{good[1]}"
    )
    with pytest.raises(Invalid, match=cause):
        ledger.import_tables(path)
    imported = ledger.import_tables(path, skip_invalid=True)
    assert (imported.signals, imported.rejected) == (2, 1)
    assert ledger.decide()["leading"].to_list() == ["1200.5", "2.0"]


def test_a_nan_in_a_frame_is_refused_where_the_answers_are_plainly_quantities(ledger):
    rows = priced(30).with_columns(
        answer=pl.when(case_id="c4", source="s0").then(float("nan")).otherwise("answer")
    )
    with pytest.raises(Invalid, match="answer NaN in row 5"):
        ledger.import_tables(rows)
    assert ledger.import_tables(rows, missing=["nan"]).signals == 89


def test_numbers_stay_labels_if_so_told_or_if_they_are_often_exact(ledger, store):
    ledger.import_tables(priced(30), answers="number")
    ledger.calibrate()
    assert ledger.scorecard()["mae"].count() == 0
    totals = priced(60).with_columns(
        answer=pl.when(pl.int_range(pl.len()) % 3 > 0).then("truth").otherwise("answer")
    )
    assert not open_ledger(store.with_name("totals")).import_tables(totals).notes


def test_truths_that_come_later_and_a_second_import_change_no_answer(ledger):
    rows = priced(40).with_columns(pl.col("answer", "truth").round().cast(pl.Int64) * 7)
    ledger.import_tables(rows.drop("truth"))
    assert (
        "taken for quantities" in ledger.import_tables(rows["case_id", "truth"].unique()).notes[0]
    )
    again = ledger.import_tables(rows)
    assert (again.signals, again.outcomes) == (0, 0)


def test_an_export_of_forecasts_imports_whole(ledger, store, tmp_path):
    ledger.import_tables(hub_file(tmp_path, "team-a", 10))
    ledger.export("signals", out := tmp_path / "signals.csv")
    assert ledger.import_tables(out).signals == 0
    (other := open_ledger(store.with_name("other"))).import_tables(out)
    assert other.history()["signal_id", "quantiles"].equals(
        ledger.history()["signal_id", "quantiles"]
    )


def test_a_hub_s_files_come_in_and_its_ensemble_goes_out(ledger, store, tmp_path):
    ledger.import_tables(
        *(hub_file(tmp_path, f"team-{n}", middle) for n, middle in enumerate((10, 20, 60)))
    )
    assert ledger.history()["source", "domain"].unique().sort("source").row(0) == (
        "team-0",
        "cases & deaths, horizon 1",
    )
    ledger.decide()
    run("export", "hubverse", "--out", out := tmp_path / "2024-01-06-us-blend.csv", store=store)
    written, median = (
        pl.read_csv(own, infer_schema=False) for own in (out, tmp_path / "2024-01-06-team-1.csv")
    )
    assert (
        written.select(median.columns)
        .cast({"value": pl.Float64})
        .sort(pl.all())
        .equals(median.cast({"value": pl.Float64}).sort(pl.all()))
    )
    (targets := tmp_path / "time-series.csv").write_text(
        "as_of,date,location,location_name,observation\n"
        "2024-01-27,2024-01-13,01,Alabama,22\n2024-01-20,2024-01-13,01,Alabama,15\n2024-01-20,2024-01-06,01,Alabama,9\n"
    )
    imported = ledger.import_tables(targets)
    assert (imported.cases, imported.outcomes, "1 observations" in imported.notes[0]) == (
        0,
        1,
        True,
    )
    assert ledger.scorecard()["source", "bias"].row(0) == ("team-1", -2)


@pytest.mark.parametrize("policy", [Policy(), Policy(answers="quantity")], ids=["found", "stated"])
def test_files_as_two_teams_saved_them(ledger, shared, policy):
    ledger.set_policy(policy)
    imported = ledger.import_tables(*sorted((shared / "as-saved/hubverse").glob("*.csv")))
    forecasts = ledger.history().drop_nulls("quantiles")
    assert (imported.rejected, len(forecasts), forecasts["case_id"].n_unique()) == (0, 8, 4)
    assert set(forecasts["source"]) == {"CMU-TimeSeries", "UMass-flusion"}
    decided = ledger.decide()
    assert decided["quantiles"].drop_nulls().str.count_matches(":").to_list() == [23] * 4
    if not policy.answers:
        assert (
            decided.filter(pl.col("quantiles").is_null())["leading"]
            .str.contains("crease|stable")
            .all()
        )
