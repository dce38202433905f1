"""Choosing among sentences, and grading them by a truth."""

import logging
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from helpers import START, open_ledger, serving_here, simulated

from trackrecord import Client, Policy
from trackrecord.calibration import Combiner
from trackrecord.calibration.fit.prediction import predict
from trackrecord.calibration.metrics.scores import aurc, auroc
from trackrecord.learning.scoring import population
from trackrecord.signals.values.sentences import verdict
from trackrecord.store.history.selection import Selection
from trackrecord.store.store import Address, Store

FRAMES = (
    "It was {}, as I recall.",
    "The answer to that is {}.",
    "{}",
    "Most sources name {} for this one.",
)


def name(number):
    return "".join("bcdfgklmnp"[int(digit)] + "a" for digit in f"{number:04}"[::-1]).title()


def spoken(cases, skills=(0.8, 0.7, 0.6), seed=0, first=0, draws=False):
    """Sources that each word a name in their own way. Some cases are hard for all."""
    random, rows = np.random.default_rng(seed), []
    for number in range(first, first + cases):
        truth, ease = name(number), random.choice([-0.4, 0.15, 0.25])
        for place, skill in enumerate(skills):
            is_right = bool(random.random() < skill + ease)
            said = truth if is_right else name(random.integers(5000, 9999))
            rows.append(
                {"case_id": f"c{number}", "text": f"Who built tower {number}?", "truth": truth}
                | ({"source": "llm", "sample": place} if draws else {"source": f"s{place}"})
                | {"answer": random.choice(FRAMES).format(said), "correct": is_right}
            )
    return pl.DataFrame(rows)


def is_right(decided, rows):
    truths = decided.join(rows.unique("case_id"), "case_id", maintain_order="left")
    return truths["leading"].str.contains(truths["truth"], literal=True)


@pytest.mark.parametrize(
    ("answer", "truth", "right"),
    [
        ("The hero of that film is Batman.", "batman", True),
        ("It was Gödel's proof, from 1931.", "Godel", True),
        ("There are four of them in all.", "4", True),
        ("It has about 30,000 people now.", "30000", True),
        ("No, it cannot be done.", "No", True),
        ("答案是北京市。", "北京", True),
        ("Beatles", "The Beatles", True),
        ("Yes, it can be done.", "no", False),
        ("Superman", "Batman", False),
        ("It is the Dark Knight of Gotham.", "Batman", None),
        ("Meir", "Golda Meir", None),
        ("It is not Batman, but Robin.", "Batman", None),
        ("It is either Batman or Robin.", "Batman", None),
        ("It was held in Australia that year.", "Austria", None),
        ("It is written in C++ and is fast.", "C", None),
        ("The distance is 4.37 light years.", "4", None),
        ("Of Oslo and Rome, Rome is the larger.", "Oslo", None),
        ("The wolf ate the sheep at night.", "The sheep ate the wolf.", None),
    ],
)
def test_a_truth_says_only_what_words_can_show(answer, truth, right):
    assert verdict(answer, truth, "Which is larger, Oslo or Rome?") is right


def test_a_short_truth_marks_no_sentence_wrong_with_no_setting(ledger, caplog):
    case = ledger.case("q", "Who guards Gotham?")
    case.propose("a", "Gotham is guarded by Batman.")
    case.propose("b", "That would be the Dark Knight.")
    case.propose("c", "Superman")
    with caplog.at_level(logging.WARNING, "trackrecord"):
        case.resolve("Batman")
    assert "taken for free text" in caplog.text
    assert ledger.history(oldest_first=True)["correct"].to_list() == [True, None, False]
    unknown = ledger.scorecard().filter(source="b").row(0, named=True)
    assert (unknown["accuracy"], unknown["accuracy_low"], unknown["accuracy_high"]) == (None, 0, 1)
    assert ledger.compare("a", "b").winner is None
    case.grade("b", correct=True)
    assert ledger.scorecard().filter(source="b")["accuracy"][0] == 1


def test_long_labels_stay_labels_and_a_policy_has_the_last_word(ledger, tmp_path):
    rows = simulated(60).with_columns(
        pl.format("The customer has a problem of kind {}.", own).alias(own)
        for own in ("answer", "truth")
    )
    assert not ledger.import_tables(rows).notes
    assert ledger.history()["correct"].null_count() == 0
    (other := open_ledger(tmp_path / "other")).set_policy(Policy(answers=None))
    other.import_tables(spoken(30).drop("correct"), answers="exact")
    other.calibrate()
    assert other.history()["correct"].null_count() == 0


def test_one_domain_can_be_free_text_beside_labels(ledger):
    ledger.import_tables(simulated(100))
    (note,) = ledger.import_tables(
        spoken(30, first=500).drop("correct").with_columns(domain=pl.lit("qa"))
    ).notes
    assert note.startswith("in qa, the answers are sentences")
    assert ledger.history(domain="d0")["correct"].null_count() == 0
    assert (
        not ledger.history(domain="qa")
        .filter(~pl.col("correct"), pl.col("answer").str.ends_with("."))
        .height
    )
    ledger.calibrate()


@pytest.mark.parametrize("feedback", ["correct", "truth"])
def test_sentences_are_automated_under_the_bound_and_replay(ledger, store, feedback):
    past, new = spoken(900), spoken(500, seed=1, first=900)
    unlabelled = new.drop("correct", "truth")
    notes = ledger.import_tables(past.select(*unlabelled.columns, feedback), unlabelled).notes
    assert any("free text" in note for note in notes)
    ledger.set_policy(Policy(max_error=0.05))
    decided = ledger.decide()
    accepted = decided.filter(action="accept")
    assert len(accepted) > 300
    assert is_right(accepted, new).mean() >= 0.95
    assert abs(decided["probability"].mean() - is_right(decided, new).mean()) < 0.04
    assert (
        decided.join(new, left_on=["case_id", "leading"], right_on=["case_id", "answer"])[
            "case_id"
        ].n_unique()
        == 500
    )
    decision = ledger.case(accepted["case_id"][0]).decisions[-1]
    assert len(decision.agreement[0].candidates[0].overlaps) == 2
    assert "words that others share" in decision.explain()
    assert ledger.verify().ok
    fit = ledger.calibrations.active.schemas["answer/1"]
    votes = population(Store(Address(store)), Selection())[0]["answer/1"]
    both = predict(fit, votes).join(decided, "case_id")
    assert both["probability"].to_list() == pytest.approx(
        both["probability_right"].to_list(), abs=1e-6
    )


def test_with_no_calibration_the_most_typical_sentence_leads(ledger):
    ledger.set_policy(Policy(answers="free-text"))
    case = ledger.case("q")
    for source, answer in {
        "a": "A town called Lyon.",
        "b": "It is Paris.",
        "c": "Paris, of course",
    }.items():
        case.propose(source, answer)
    decision = case.decide()
    assert "Paris" in decision.leading
    assert [part.agreed for part in decision.attribution] == [False, True, True]
    ledger.case("q", "Is the capital Paris or Lyon?")
    assert ledger.verify().ok


def test_one_model_gets_a_probability_from_the_consistency_of_its_draws(ledger):
    past, new = (spoken(400, [0.65] * 5, seed, 400 * seed, draws=True) for seed in (0, 1))
    ledger.import_tables(past.drop("truth"), new.drop("correct", "truth"))
    ledger.calibrate()
    decided = ledger.decide()
    right = is_right(decided, new).cast(pl.Float64).to_numpy()
    assert right.mean() > new["correct"].mean() + 0.05
    assert auroc(decided["probability"].to_numpy(), right) > 0.85
    assert abs(decided["probability"].mean() - right.mean()) < 0.05
    assert ledger.verify().ok


def test_a_scorer_and_a_combiner_decide_as_the_store_does(ledger):
    past, new = spoken(300).drop("truth"), spoken(5, seed=1, first=300).drop("correct", "truth")
    ledger.import_tables(past)
    ledger.calibrate()
    with pytest.warns(UserWarning, match="free-text"):
        combined = Combiner().fit(past).predict(new)
    with serving_here(ledger) as url, Client(url, ledger.tokens.create("shop", "app")) as client:
        scorer = client.scorer()
        decisions = [
            scorer.decide(
                own["case_id"][0],
                own["text"][0],
                answers=dict(own.select("source", "answer").rows()),
            )
            for own in new.partition_by("case_id")
        ]
    assert [own.probability for own in decisions] == pytest.approx(
        combined["probability"].to_list()
    )
    assert [ledger.case(own.case_id).decisions[0].id for own in decisions] == [
        own.id for own in decisions
    ]
    assert ledger.verify().ok


@pytest.mark.slow
@pytest.mark.parametrize("feedback", ["grades", "reviews", "judge"])
def test_the_loop_runs_itself_on_sentences(store, feedback):
    now = [START]
    ledger, made = open_ledger(store, clock=lambda: now[0], mlflow=False), []
    ledger.set_policy(
        Policy(max_error=0.05, right_if={"judge": 0.5} if feedback == "judge" else {})
    )
    for week in range(10):
        rows = spoken(200, seed=week, first=200 * week).with_columns(at=now[0])
        ledger.import_tables(rows.drop("correct", "truth"))
        decided = ledger.decide().join(rows, "case_id", "semi")
        made.append(decided.with_columns(right=is_right(decided, rows)))
        now[0] += timedelta(days=7)
        queued = rows.join(ledger.labels.pending(), "case_id", "semi")
        if feedback == "judge":
            ledger.import_tables(
                rows.select("case_id", "source", judge=pl.col("correct") * 0.9), scores=["judge"]
            )
        elif feedback == "grades":
            ledger.import_tables(queued.select("case_id", "source", "correct"))
        else:
            with ledger.batch():
                for case_id, truth in (
                    queued.select("case_id", "truth").unique().sort("case_id").rows()
                ):
                    ledger.case(case_id).review("reviewer-1", truth)
    accepted = pl.concat(made[-5:]).filter(action="accept")
    assert len(accepted) > 550
    assert accepted["right"].mean() >= 0.945
    assert bool(ledger.status().notes) == (feedback != "grades")


@pytest.mark.slow
def test_open_qa_is_automated_from_people_s_grades(ledger, shared):
    signals, cases = (
        pl.read_parquet(shared / f"data/open-qa/{part}.parquet") for part in ("signals", "cases")
    )
    is_past = pl.col("case_id").is_in(cases["case_id"].head(len(cases) // 2).implode())
    ledger.import_tables(signals.with_columns(pl.when(is_past).then("correct")), cases)
    ledger.calibrate()
    said = signals.with_columns(leading=pl.col("answer").str.strip_chars().str.normalize("NFC"))
    grades = said.group_by("case_id", "leading").agg(pl.col("correct").all())
    decided = ledger.decide(max_error=0.05).join(grades, ["case_id", "leading"])
    accepted = decided.filter(action="accept")
    assert decided["correct"].mean() >= 0.855
    assert (
        aurc(decided["probability"].to_numpy(), decided["correct"].cast(pl.Float64).to_numpy())
        <= 0.05
    )
    assert len(accepted) >= len(decided) / 2
    assert accepted["correct"].mean() >= 0.95


@pytest.mark.parametrize(
    ("answer", "truth"),
    [
        ("2021-04-03", "2021-03-04"),
        ("It ended 1-2.", "2-1"),
        ("€5", "$5"),
        ("It cannot be Prague.", "Prague"),
        ("Es ist nicht Berlin.", "Berlin"),
        ("不是北京", "北京"),
        ("Italy beat Spain.", "Spain beat Italy"),
    ],
)
def test_the_same_words_can_say_something_else(answer, truth):
    assert verdict(answer, truth) is None


def test_the_file_of_labels_takes_a_grade_of_each_sentence(ledger, tmp_path):
    rows = spoken(60)
    ledger.import_tables(rows.drop("truth", "correct"))
    ledger.labels.ask(20, out=(path := tmp_path / "sample.csv"), seed=0)
    ledger.labels.pending(out=path)
    sample = pl.read_csv(path, infer_schema=False)
    sample.drop("correct").join(
        rows["case_id", "source", "correct"], ["case_id", "source"]
    ).write_csv(path)
    imported = ledger.import_tables(path)
    assert (imported.signals, imported.outcomes, imported.notes) == (0, 60, ())
    assert (ledger.labels.status()["labelled"].item(), ledger.labels.pending().is_empty()) == (
        20,
        True,
    )


def test_a_release_gate_fails_sentences_that_never_state_their_truth(ledger):
    good = spoken(40, skills=(1.5,)).drop("correct")
    ledger.import_tables(
        good,
        good.with_columns(
            source=pl.lit("new"), answer=pl.format("Sorry, I have no idea of {}.", "case_id")
        ),
    )
    assert "need grades" in ledger.compare("new", "s0").objection
