"""No sentence says more than its data supports."""

from functools import partial

import polars as pl
import pytest
from helpers import START, WordEmbedder, edge_types, open_ledger, run, simulated, wait_until

from trackrecord import Conflict
from trackrecord.charts import findings
from trackrecord.charts.names import shortened
from trackrecord.constrainer.explanation import percents_apart
from trackrecord.dashboards.figures import Figures
from trackrecord.ledger.dossiers import dossier, precedents_of
from trackrecord.reports.page import report_page
from trackrecord.store.records.changes import Change, add_change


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
    assert ledger.reports().cases("42").first["case_id"][0] == "42"
    assert ledger.reports().cases("299x LATE").first["case_id"].to_list() == ["299"]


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


def test_one_lucky_answer_does_not_head_the_estimates(ledger):
    lucky = [{"case_id": "x", "source": "lucky", "answer": "a", "truth": "a"}]
    ledger.import_tables(simulated(60), lucky)
    assert "lucky" not in findings.estimated(ledger.reports().estimates)


def test_a_list_says_how_many_there_are_and_gives_them_all(ledger):
    ledger.import_tables(simulated(230).drop("truth"))
    ledger.decide()
    ledger.case("undecided", "a needle").propose("m0", "a")
    reports = ledger.reports()
    lists = reports.cases(), reports.answers("m1"), reports.query("decisions WHERE source = 'm1'")
    assert [(len(own.first), own.total, len(own.everything())) for own in lists] == [
        (200, 230, 230)
    ] * 3
    assert reports.cases("needle").first["case_id"].to_list() == ["undecided"]


def test_a_reviewed_case_is_listed_with_the_answer_that_stands(ledger):
    (case := ledger.case("c")).propose("m", "a")
    case.decide()
    case.review("ann", "b")
    listed = ledger.reports().cases().first
    assert listed["action", "answer", "reviewer", "leading"].rows() == [("accept", "b", "ann", "a")]


def test_a_story_is_in_the_order_of_time_and_names_the_bound(ledger):
    (case := ledger.case("c")).propose("m", "a")
    case.resolve("a", measurer="audit")
    case.decide(max_error=0.02)
    first, second, *_ = dossier(ledger.cases, "c", None, ledger.version).story()
    assert ("By audit" in first, "Under a bound of 2%" in second) == (True, True)


def test_a_probability_is_never_said_to_be_under_itself():
    assert percents_apart(0.96104, 0.96132) == ("96.10%", "96.13%")


def test_a_cited_truth_is_shown_as_it_was(ledger):
    ledger.import_tables(simulated(40))
    ledger.precedents.on()
    ledger.case("new", ledger.case("c0").details.text).decide()
    was = ledger.case("c0").outcomes[0].truth["answer"]
    ledger.case("c0").resolve("z")
    found = dossier(ledger.cases, "new", None, ledger.version)
    cited = precedents_of(ledger.cases, found, ledger.version).filter(case_id="c0")
    assert cited["truth", "corrected_since"].rows() == [(f'"{was}"', '"z"')]


def test_each_version_has_a_row_and_the_most_overconfident_is_named(ledger):
    old, new = simulated(300, (0.9,)), simulated(300, (0.3,), first=300, seed=1)
    modest = old.with_columns(source=pl.lit("shy"), confidence=0.1)
    ledger.import_tables(
        *(
            own.with_columns(source_version=pl.lit(v))
            for own, v in ((old, "1"), (new, "2"), (modest, "1"))
        )
    )
    card = ledger.reports().by_version
    assert card.sort("gap")["source"].to_list() == ["shy", "m0@1", "m0@2"]
    assert "The most overconfident is m0@2" in findings.belief(card)
    assert set(ledger.reports().reliability["source"]) == set(card["source"])


def test_a_filter_on_one_domain_asks_for_no_labels_in_others(ledger):
    ledger.import_tables(simulated(60))
    reports = ledger.reports(domain="d0")
    assert "that the filters leave" in findings.specialists(
        reports.specialisation, reports.has_domain_filter
    )


def test_the_report_warns_of_a_bad_domain_and_says_what_each_source_adds(ledger):
    good = simulated(900, (0.97, 0.95)).with_columns(domain=None)
    ledger.import_tables(good)
    ledger.calibrate()
    ledger.import_tables(
        simulated(60, (0.97, 0.95), first=900).with_columns(
            domain=pl.lit("hard"), truth=pl.lit("z")
        )
    )
    page = report_page(ledger.reports(), 0.05)
    assert all(
        words in page for words in ("in hard. A bound holds over all", "What does each source add?")
    )


def test_the_report_names_every_rise(ledger):
    ledger.import_tables(
        simulated(300, (0.9, 0.9), dated=True), simulated(300, (0.4, 0.4), 1, 300, dated=True)
    )
    page = report_page(ledger.reports())
    assert all(f": {source}, from" in page for source in ("m0", "m1"))


def test_a_settlement_s_effects_are_told_beforehand_and_nothing_is_stored(ledger):
    ledger.graph.define(edge_types())
    for agent, place in (("a", "dev"), ("b", "prod")):
        ledger.graph.assert_edge("api", "runs_on", place, agent=agent, task="t")
    version, changed = (
        ledger.version,
        ledger.graph.effects_of_settling(("api", "runs_on", "dev"), False),
    )
    assert [(own.object, own.status) for own in changed] == [("dev", "retired"), ("prod", "active")]
    assert ledger.version == version


def test_a_migration_s_verdict_outlasts_two_new_cases_and_not_the_switch(store):
    ledger = open_ledger(store, embedder=WordEmbedder())
    ledger.import_tables(simulated(120))
    ledger.embeddings.start(WordEmbedder("other"))
    (other := open_ledger(store)).import_tables(simulated(2, first=200, seed=1))
    assert other.embeddings.report().verdict.startswith("No clear gain")
    ledger.embeddings.switch()
    assert other.embeddings.report().verdict.startswith("The switch to custom:other has been made")


def test_what_is_shown_of_a_bound_leaves_out_the_cases_from_before_a_change(ledger):
    bad = simulated(600, (0.95, 0.95)).with_columns(
        truth=pl.when(pl.col("domain") == "d0").then("truth").otherwise(pl.lit("z"))
    )
    ledger.import_tables(bad.drop("domain"))
    ledger.import_tables(simulated(600, (0.95, 0.95), 1, 600).drop("domain"))
    since = {
        "from_position": ledger.version << 32,
        "since": None,
        "found_at": START,
        "version": ledger.version,
    }
    change = Change(kind="better", schema_id="answer/1", cause="the labels were mended", **since)
    ledger.cases.writer.write(partial(add_change, change=change))
    ledger.calibrate()
    shown = ledger.reports().certify(0.1)
    assert (shown.cases, shown.accepted > 300, shown.errors / shown.accepted < 0.1) == (
        600,
        True,
        True,
    )
