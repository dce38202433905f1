from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from helpers import START, open_ledger, simulated

from trackrecord import Invalid
from trackrecord.outcomes.measurers import (
    EventWindow,
    Measurement,
    Threshold,
    Truth,
    ValidCitations,
)


def decided(ledger, case_id, at=START, **fields):
    case = ledger.case(case_id)
    with ledger.batch():
        for source, answer in {"a": "x", "b": "x", "c": "y"}.items():
            case.propose(source, answer, 0.8, at=at, **fields)
        case.decide()
    return case


def grades(ledger, **filters):
    return dict(ledger.history(**filters).select("source", "correct").iter_rows())


def test_the_same_outcome_twice_is_one_even_months_apart(ledger):
    case = decided(ledger, "c")
    first = case.resolve("x", at=START + timedelta(days=1), metrics={"cost": 2}, measurer="audit")
    assert case.resolve("x", at=START + timedelta(days=91)) == first
    assert (first.time_to_outcome, first.metrics, first.measurer) == (
        timedelta(days=1),
        {"cost": 2},
        "audit",
    )
    assert len(case.outcomes) == 1


def test_a_correction_changes_current_reads_and_not_pinned_ones(ledger):
    case = decided(ledger, "c")
    first, version = case.resolve("x"), ledger.version
    assert case.resolve("y").corrects == first.id
    assert grades(ledger) == {"a": False, "b": False, "c": True}
    assert grades(ledger, version=version) == {"a": True, "b": True, "c": False}


def test_an_early_outcome_is_joined_but_later_signals_never_train(store):
    open_ledger(store).case("c").resolve("x")
    ledger = open_ledger(store)
    ledger.case("c").propose("peeker", "x", 1.0)
    assert ledger.scorecard().select("n", "late").row(0) == (1, 1)
    ledger.import_tables(simulated(5))
    assert "peeker" not in ledger.calibrate().schemas["answer/1"].curves.sources


def test_success_alone_grades_the_backers_and_counts_against_them(ledger):
    for number in range(12):
        decided(ledger, f"c{number}").resolve(success=False)
    assert grades(ledger, case_id="c0") == {"a": False, "b": False, "c": None}
    assert ledger.scorecard().select("n", "ungradable").unique().row(0) == (0, 12)
    assert ledger.calibrate().schemas["answer/1"].curves.ranking(None)[0] == "c"
    assert decided(ledger, "new").decide().leading == "y"


def test_success_does_not_replace_a_truth_and_no_source_grades_itself(ledger):
    case = decided(ledger, "c")
    case.resolve("y")
    case.resolve(success=True)
    assert grades(ledger)["c"] is True
    with pytest.raises(Invalid, match="cannot grade"):
        case.resolve("x", measurer="a")


def test_measuring_again_counts_nothing_twice_and_keeps_a_correction(ledger):
    case, seen = decided(ledger, "c"), pl.DataFrame({"case_id": ["c"], "label": ["x"]})
    assert [ledger.measure(Truth("label"), seen).recorded for _ in range(2)] == [1, 0]
    case.resolve("y")
    assert ledger.measure(Truth("label"), seen).recorded == 0


def test_a_metric_is_held_against_a_threshold(ledger):
    cases = [decided(ledger, name) for name in ("quick", "slow", "unseen")]
    seen = pl.DataFrame({"case_id": ["quick", "slow"], "ms": ["120", "900,5"]})
    assert ledger.measure(Threshold("ms", at_most=200), seen).pending == 1
    assert [[outcome.success for outcome in case.outcomes] for case in cases] == [
        [True],
        [False],
        [],
    ]
    with pytest.raises(Invalid, match="case 'unseen': ms 'fast' is not a number"):
        ledger.measure(
            Threshold("ms", at_most=200), pl.DataFrame({"case_id": ["unseen"], "ms": ["fast"]})
        )


def test_silence_counts_only_once_the_window_has_closed(ledger):
    cases = [decided(ledger, name) for name in ("hit", "quiet", "too-late")] + [
        decided(ledger, "young", datetime.now(UTC))
    ]
    events = pl.DataFrame(
        {"case_id": ["hit", "too-late"], "at": [START + timedelta(days=d) for d in (2, 40)]}
    )
    window = EventWindow(timedelta(days=30), if_event="x", if_silent="y")
    assert [ledger.measure(window, events).recorded for _ in range(2)] == [3, 0]
    assert [[o.truth["answer"] for o in case.outcomes] for case in cases] == [
        ["x"],
        ["y"],
        ["y"],
        [],
    ]


def test_the_share_of_valid_citations_is_measured(ledger):
    kept, gone = ledger.add_evidence("kept"), ledger.add_evidence("gone")
    case = decided(ledger, "c", evidence=[kept.request(), gone.request()])
    ledger.revoke_evidence(gone.id)
    ledger.measure(ValidCitations(0.9), pl.DataFrame({"case_id": ["c"]}))
    assert (case.outcomes[0].success, case.outcomes[0].metrics["valid_citations"]) == (False, 0.5)


def test_a_measurer_of_ones_own_is_one_method(ledger):
    class Stars:
        name, version = "stars", "2"

        def measure(self, situation):
            return Measurement(success=situation.latest("stars").values["stars"] > 3)

    case = decided(ledger, "c")
    ledger.measure(Stars(), pl.DataFrame({"case_id": ["c"], "stars": [5]}))
    assert [(o.success, o.measurer, o.measurer_version) for o in case.outcomes] == [
        (True, "stars", "2")
    ]


def test_a_measurer_keeps_to_its_domain_and_needs_its_column(ledger):
    for domain in ("billing", "support"):
        ledger.case(domain, domain=domain).propose("m", "x")
    seen = pl.DataFrame({"case_id": ["billing", "support"], "truth": "x"})
    with pytest.raises(Invalid, match="no column 'trth'"):
        ledger.measure(Truth("trth"), seen)
    assert ledger.measure(Truth(), seen, domain="billing").recorded == 1
    assert not ledger.case("support").outcomes
