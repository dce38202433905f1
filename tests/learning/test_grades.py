"""Late outcomes, selected labels, versions and drift."""

from datetime import UTC, datetime, timedelta

import feedback
import numpy as np
import polars as pl
import pytest
from helpers import START, simulated

from trackrecord import Invalid, NotFound, Policy
from trackrecord.outcomes import EventWindow

MONTH = timedelta(days=30)


def payments(count=2400, days=60):
    """A steady source that is right 91% of the time, up to now."""
    start, random = datetime.now(UTC) - timedelta(days), np.random.default_rng(0)
    rows = pl.DataFrame({"fraud": random.random(count) < 0.09}).with_row_index("case_id")
    at = start + timedelta(days) / count * pl.col("case_id")
    return rows.with_columns(source=pl.lit("m"), answer=pl.lit("fine"), confidence=0.91, at=at)


def is_steady(ledger):
    score = ledger.scorecard().row(0, named=True)
    assert score["accuracy_low"] < 0.91 < score["accuracy_high"]
    assert (score["verdict"], score["early"] > 50) == ("consistent", True)
    assert "horizon of 30 days" in score["note"]
    assert ledger.reports().alerts().is_empty()
    assert "early outcomes" in ledger.calibrate().notes[0]
    ledger.case("new").propose("m", "fine", 0.91)
    decision = ledger.case("new").decide(max_error=0.13)
    assert (decision.action, decision.probability) == ("accept", pytest.approx(0.91, abs=0.02))
    assert ledger.backtest().methods["accuracy"][0] == pytest.approx(0.91, abs=0.02)
    assert ledger.verify().problems == ()


def test_a_measurer_s_window_is_the_horizon_of_every_figure(ledger):
    rows = payments()
    ledger.import_tables(rows.drop("fraud"))
    events = rows.filter("fraud").select("case_id", at=pl.col("at") + timedelta(minutes=5))
    ledger.measure(EventWindow(MONTH, if_event="fraud", if_silent="fine"), events)
    version = ledger.version
    ledger.measure(EventWindow(MONTH, if_event="fraud", if_silent="fine"), events)
    assert ledger.version == version
    is_steady(ledger)


@pytest.mark.parametrize("told", [True, False])
def test_bad_news_that_comes_first_is_not_taken_for_all_the_news(ledger, told):
    wait = pl.when("fraud").then(timedelta(minutes=5)).otherwise(MONTH)
    rows = payments().with_columns(resolved_at=pl.col("at") + wait)
    known = rows.filter(pl.col("resolved_at") < datetime.now(UTC))
    truth = pl.when("fraud").then(pl.lit("fraud")).otherwise(pl.lit("fine"))
    if told:
        ledger.set_policy(Policy(horizon=MONTH))
    ledger.import_tables(
        rows.drop("fraud", "resolved_at"), known.select("case_id", "resolved_at", truth=truth)
    )
    is_steady(ledger)


def test_cases_do_not_mature_while_their_outcomes_are_not_being_brought_in(ledger):
    rows = payments().with_columns(pl.col("at") - timedelta(100))
    resolved_at = pl.col("at") + pl.when("fraud").then(timedelta(0)).otherwise(MONTH)
    known = rows.with_columns(resolved_at=resolved_at).filter(pl.col("resolved_at") < pl.max("at"))
    ledger.set_policy(Policy(horizon=MONTH))
    ledger.import_tables(
        rows.drop("fraud"), known.select("case_id", "resolved_at", thumbs=~pl.col("fraud"))
    )
    is_steady(ledger)


def test_an_event_that_is_reported_after_its_window_closed_corrects_the_silence(ledger):
    ledger.case("c").propose("m", "fine", at=START)
    window = EventWindow(MONTH, if_event="fraud", if_silent="fine")
    for events in ([], [{"case_id": "c", "at": START + timedelta(1)}]):
        ledger.measure(
            window, pl.DataFrame(events, {"case_id": pl.String, "at": pl.Datetime("us", "UTC")})
        )
    assert ledger.history()["truth"].item() == "fraud"


def test_a_fit_says_so_when_every_outcome_is_early(ledger):
    ledger.set_policy(Policy(horizon=MONTH))
    for case_id in ("awaited", "c"):
        ledger.case(case_id).propose("m", "x")
    ledger.case("c").resolve("y")
    with pytest.raises(Invalid, match="within the horizon of 30 days"):
        ledger.calibrate()


@pytest.mark.parametrize("chosen", ["disagreements", "one answer", "at random"])
def test_labels_that_were_selected_are_called_so_and_the_intervals_still_hold(ledger, chosen):
    rows = simulated(900)
    is_labelled = {
        "disagreements": pl.n_unique("answer").over("case_id") > 1,
        "one answer": pl.first("answer").over("case_id") == "a",
        "at random": pl.col("case_id").str.ends_with("1") | pl.col("case_id").str.ends_with("2"),
    }[chosen]
    ledger.import_tables(rows.with_columns(pl.when(is_labelled).then("truth")))
    truly = rows.group_by("source").agg(truly=(pl.col("answer") == pl.col("truth")).mean())
    card = ledger.scorecard().join(truly, on="source")
    assert card.select(pl.col("truly").is_between("accuracy_low", "accuracy_high").all()).item()
    ledger.calibrate()
    ledger.case("new").propose("m0", "a")
    said = (
        card["note"][0],
        ledger.case("new").decide().explain(),
        *map(" ".join, (ledger.reports().notes, ledger.backtest().notes)),
    )
    assert ["not representative" in (text or "") for text in said] == [chosen != "at random"] * 4


def versions(count=600):
    rows = simulated(count, (0.61, 0.79))
    return rows.with_columns(
        source=pl.lit("llm"), source_version=pl.col("source").replace({"m0": "old", "m1": "new"})
    )


def test_two_versions_on_the_same_cases_each_get_a_row_and_can_be_compared(ledger):
    assert ledger.import_tables(rows := versions()).notes == ()
    right = rows.with_columns(right=pl.col("answer") == pl.col("truth")).pivot(
        "source_version", index="case_id", values="right"
    )
    card = ledger.scorecard(by_version=True)
    assert card.select("source_version", "n", "accuracy").rows() == [
        (v, 600, right[v].mean()) for v in ("new", "old")
    ]
    assert "pools 2 versions" in ledger.scorecard()["note"].item()

    found = ledger.compare("llm@new", "old")
    overall, differences = (
        found.overall.row(0, named=True),
        (right["new"].cast(int) - right["old"].cast(int)),
    )
    assert (found.paired, overall["difference"]) == (True, pytest.approx(differences.mean()))
    reach = (overall["difference_high"] - overall["difference_low"]) / 2
    assert reach == pytest.approx(1.96 * differences.std() / 600**0.5, rel=0.02)
    assert set(found.cases.filter(right="old")["case_id"]) == set(
        right.filter(differences < 0)["case_id"]
    )
    assert found.domains["n"].to_list() == [300, 300]
    with pytest.raises(NotFound, match="llm@new"):
        ledger.compare("llm@newer", "old")


def test_versions_that_share_no_case_are_compared_unpaired(ledger):
    is_old_case = pl.col("case_id").str.strip_prefix("c").cast(int) < 300
    ledger.import_tables(versions().filter(is_old_case == (pl.col("source_version") == "old")))
    found = ledger.compare("new", "old")
    assert (found.paired, "its own cases" in found.notes[0]) == (False, True)
    assert (
        0 < found.overall["difference_low"].item() < 0.18 < found.overall["difference_high"].item()
    )


def test_labels_on_disagreements_alone_give_the_true_difference(ledger):
    rows = versions()
    ledger.import_tables(
        rows.with_columns(pl.when(pl.n_unique("answer").over("case_id") > 1).then("truth"))
    )
    old, new = rows.group_by("source_version", maintain_order=True).agg(
        (pl.col("answer") == pl.col("truth")).mean()
    )["answer"]
    assert ledger.compare("new", "old").overall["difference"].item() == pytest.approx(new - old)


def a_year_with_a_collapse():
    days = pl.date_range(START, START + timedelta(364), eager=True).repeat_by(10).explode()
    chance = np.where(days < datetime(2025, 5, 15, tzinfo=UTC).date(), 0.2, 0.53)
    rows = pl.DataFrame(
        {"at": days, "correct": np.random.default_rng(0).random(len(days)) > chance}
    )
    return rows.with_row_index("case_id").with_columns(source=pl.lit("m"), answer=pl.lit("x"))


@pytest.mark.parametrize("undated", [0, 1, 400])
def test_a_drift_alert_places_the_change_whatever_the_order_of_rows(ledger, undated):
    rows = a_year_with_a_collapse()
    extra = rows.head(undated).with_columns(pl.col("case_id") + 10_000, at=None)
    ledger.import_tables(pl.concat([rows.reverse(), extra]) if undated else rows)
    reports = ledger.reports()
    alert = reports.alerts().row(0, named=True)
    assert alert["earliest"] <= datetime(2025, 5, 15, tzinfo=UTC) <= alert["latest"]
    assert alert["latest"] - alert["earliest"] < timedelta(14)
    assert (alert["error_before"], alert["error_since"]) == pytest.approx((0.2, 0.53), abs=0.025)
    assert reports.trends["accuracy"][0] > reports.trends["accuracy"][-1] + 0.2


def test_labelling_only_the_hard_cases_from_some_day_on_is_no_drift(ledger):
    rows = simulated(1500, dated=True)
    is_labelled = (pl.col("at") < START + timedelta(hours=700)) | (
        pl.n_unique("answer").over("case_id") > 1
    )
    ledger.import_tables(rows.with_columns(pl.when(is_labelled).then("truth")))
    assert ledger.reports().alerts().is_empty()


REPRESENTATIVE = (
    feedback.thumbs_on_one_source,
    feedback.late_good_news,
    feedback.a_model_swapped_midway,
)


@pytest.mark.slow
@pytest.mark.parametrize("way", feedback.WAYS)
def test_stated_numbers_hold_under_simulated_feedback(shared, way):
    found = feedback.simulate(world := feedback.World("sentiment-apis"), way, runs=1)
    expected = (0, 1) if way in REPRESENTATIVE else (1, None)
    assert (found["intervals declined"], found["intervals hold"]) == expected
    assert found["no drift alert"] == 1
    if way is feedback.labels_only_on_disagreements:
        assert found["bound declined"] == 1
    else:
        assert found["errors among the automated"] <= world.max_error
        assert found["automated, where not declined"] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("way", REPRESENTATIVE)
def test_intervals_cover_over_many_runs(shared, tmp_path, way):
    world, held = feedback.World("sentiment-apis"), []
    for seed in range(14):
        ledger, _ = feedback.fed(tmp_path / str(seed), world, way, seed)
        held += feedback.intervals_hold(world, ledger)
    assert pl.Series(held).mean() >= 0.9
    assert held.count(None) / len(held) <= (0.125 if way is feedback.a_model_swapped_midway else 0)


def test_a_backtest_claims_no_lead_where_no_outcome_was_known_in_time(ledger):
    rows = simulated(200, (0.5, 0.55, 0.95), dated=True)
    ledger.import_tables(rows.with_columns(resolved_at=pl.max("resolved_at")))
    result = ledger.backtest()
    assert (result.methods["lead"].to_list(), "200 of the 200" in result.notes[-1]) == (
        [0, 0, 0],
        True,
    )
