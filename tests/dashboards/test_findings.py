"""No sentence says more than its data supports."""

from types import SimpleNamespace

import polars as pl
import pytest
import streamlit as st
from helpers import WordEmbedder, open_ledger, run, simulated, wait_until

from trackrecord import Conflict
from trackrecord.charts import findings
from trackrecord.charts.names import shortened
from trackrecord.dashboards.figures import Figures
from trackrecord.dashboards.views.labels import _label, _skip
from trackrecord.ledger.dossiers import dossier


def test_few_cases_and_ties_get_no_verdict(ledger):
    ledger.import_tables(simulated(3, (2, 2, 2)))
    ledger.calibrate()
    assert findings.payoff(ledger.reports().methods).startswith("Too few to say")
    ledger.import_tables(simulated(80, (2, 2, 2), first=3))
    assert findings.payoff((reports := ledger.reports()).methods).startswith("No difference so far")
    assert findings.specialists(reports.specialisation).startswith(
        "In each of the 2 domains the best sources tie"
    )


def test_claims_are_set_against_the_answers_that_made_them(ledger):
    rows = [
        {
            "id": n,
            "model": "m",
            "answer": "ab"[n >= 900],
            "truth": "a",
            "confidence": (0.7, 0.9, 0.95, 1)[n % 4] * 0.6 if n < 1000 else None,
        }
        for n in range(2000)
    ]
    ledger.import_tables(rows)
    assert "on 1,000 answers it claims 53%, and is right 90%" in findings.belief(ledger.scorecard())
    assert ledger.loop("m").step().overall.leaning is None


def test_the_claims_90_95_and_100_each_get_a_point(ledger):
    claims = [0.9, 0.95, 1.0, *(n / 40 for n in range(1, 30))] * 3
    ledger.import_tables(
        [
            {"id": n, "model": "m", "answer": "a", "truth": "a", "confidence": c}
            for n, c in enumerate(claims)
        ]
    )
    assert ledger.reports().reliability.filter(kind="confidence")["claimed"].round(6).to_list()[
        -3:
    ] == [0.9, 0.95, 1]


def test_long_names_keep_what_tells_them_apart():
    names = [
        f"org/a-very-long-family-name-{size}-instruct-customer-support-{bits}"
        for size in ("8b", "70b")
        for bits in ("q4", "q8")
    ]
    short = shortened(names, 24).values()
    assert (len(set(short)), max(map(len, short)) <= 24) == (4, True)


def test_a_search_puts_the_exact_id_first_and_takes_words_in_any_order(ledger):
    ledger.import_tables(
        [
            {"id": n, "model": "m", "answer": "a", "text": f"late order 42 number {n}x"}
            for n in range(300)
        ]
    )
    ledger.decide()
    assert ledger.reports().decisions("42")["case_id"][0] == "42"
    assert ledger.reports().decisions("299x LATE")["case_id"].to_list() == ["299"]


def test_the_story_of_a_review_that_overruled_a_right_answer(ledger):
    case = ledger.case("c")
    case.propose("m", "a")
    case.decide()
    before = ledger.version
    case.review("ann", "b", note="see the receipt")
    case.resolve("a")
    story = " ".join(dossier(ledger.cases, "c", None, ledger.version).story())
    assert all(
        part in story
        for part in (
            "escalate",
            "overruling",
            "see the receipt",
            "answer was right",
            "review was wrong",
        )
    )
    assert "ann" not in " ".join(dossier(ledger.cases, "c", None, before).story())


def test_an_undecided_case_shows_its_answers(ledger):
    ledger.case("c").propose("llm", "a", 0.7)
    assert dossier(ledger.cases, "c", None, ledger.version).answers.rows() == [("llm", '"a"', 0.7)]


def test_a_shown_briefing_is_the_one_that_is_served(ledger):
    ledger.import_tables(simulated(80), simulated(1, first=80).drop("truth"))
    version, shown = ledger.version, ledger.loop("m2", "cautious").preview("c80").render()
    assert (ledger.version, "Overall" in shown) == (version, True)
    assert shown == ledger.as_source("m2").briefing("c80", strategy="cautious").render()


def test_an_embedding_report_on_half_a_backfill_is_called_partial(store):
    ledger = open_ledger(store, embedder=WordEmbedder())
    ledger.import_tables(simulated(120))
    ledger.embeddings.start(WordEmbedder("other"))
    open_ledger(store).import_tables(simulated(30, first=200, seed=1))
    report = open_ledger(store).embeddings.report()
    assert (report.finding[:17], report.verdict[:9]) == ("Partial: 30 cases", "Do not go")


def test_figures_may_lag_and_say_so_but_never_outlive_an_erasure(ledger):
    def count(reports):
        return reports.scorecard["n"].max()

    def newest():
        ready = figures.newest(count, (), ledger.version, may_lag=True)
        return count(ready.reports), ready.version

    figures = Figures(ledger)
    ledger.import_tables(simulated(5))
    assert newest() == (5, 1)
    ledger.import_tables(simulated(1, first=5))
    assert newest() == (5, 1)
    wait_until(lambda: newest() == (6, 2))
    ledger.erase(["c0"])
    assert newest() == (5, ledger.version)


def test_a_report_takes_the_dashboard_s_filters_and_names_them(ledger, store, tmp_path):
    ledger.import_tables(simulated(6, dated=True).with_columns(pl.lit(None).alias("truth")))
    filters = "--domain", "d0", "--domain", "d1", "--source", "m0", "--since", "2025-01-01"
    run("report", "--out", out := tmp_path / "r.html", *filters, store=store)
    assert (
        f"{store} at version 1, with source m0; domain d0 or d1; from 2025-01-01" in out.read_text()
    )
    assert (
        "nothing matches the domain 'Typo'"
        in run("report", "--out", out, "--domain", "Typo", store=store, ok=False).stderr
    )


def test_cases_with_no_outcome_are_not_called_wrong(ledger):
    rows = simulated(300, (2, 2), dated=True)
    ledger.import_tables(
        rows.with_columns(pl.when(~pl.col("case_id").str.ends_with("7")).then("truth"))
    )
    ledger.calibrate()
    said = findings.bound(ledger.reports().certify(0.25))
    assert "0.0% of those were wrong" in said
    assert "have no outcome, and the bound counts them as errors" in said


def test_an_erased_case_says_so(ledger):
    ledger.case("c").propose("llm", "a")
    before = ledger.version
    ledger.erase(["c"])
    for version in (before, ledger.version):
        with pytest.raises(Conflict, match="was erased"):
            dossier(ledger.cases, "c", None, version)


def test_a_late_key_does_not_label_the_case_that_was_skipped(ledger, monkeypatch):
    """A browser sends one only for a moment, so the callbacks are called as it would call them."""
    ledger.case("c").propose("llm", "a")
    found = dossier(ledger.cases, "c", None, ledger.version)
    context = SimpleNamespace(ledger=ledger, reports=ledger.reports())
    state = {"page": "Labels", "skipped": set(), "name-labeller": "ann"}
    monkeypatch.setattr(st, "session_state", state | {"address": {"case": ["c"]}})
    _skip(found)
    _label(context, found, "a")
    assert ledger.case("c").outcomes == []
    st.session_state["address"]["case"] = ["c"]
    _label(context, found, "a")
    assert len(ledger.case("c").outcomes) == 1


def test_one_lucky_answer_does_not_head_the_estimates(ledger):
    lucky = [{"case_id": "x", "source": "lucky", "answer": "a", "truth": "a"}]
    ledger.import_tables(simulated(60), lucky)
    assert "lucky" not in findings.estimated(ledger.reports().estimates)
