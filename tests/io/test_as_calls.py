"""Rows that are imported end as the same single calls would."""

import json
from contextlib import suppress
from datetime import timedelta
from random import Random

import polars as pl
import pytest
from helpers import START, open_ledger
from polars.testing import assert_frame_equal

from trackrecord import Invalid, Policy
from trackrecord.constrainer import gate
from trackrecord.io.importing import signals as imported_signals

COLUMNS = (
    "case_id",
    "subject",
    "source",
    "at",
    "answer",
    "correct",
    "truth",
    "outcome",
    "resolved_at",
    "late",
)


def story(dice, case_id):
    """The rows of one case. Each has its own time, and each source first answers before any."""
    times = (START + timedelta(minutes=minute) for minute in dice.sample(range(1, 999), 20))
    sources, subjects = (
        dice.choice(["a", "ab", "abc"]),
        dice.choice([[None], [None], ["s"], ["s", "t"]]),
    )

    def answer(source, subject, at):
        return {"source": source, "subject_id": subject, "answer": dice.choice("xyz"), "at": at}

    def feedback(**said):
        return {
            "subject_id": dice.choice([*subjects, *subjects, None]),
            "resolved_at": next(times),
            **said,
        }

    makers = (
        lambda: answer(dice.choice(sources), dice.choice(subjects), next(times)),
        lambda: feedback(truth=dice.choice("xy")),
        lambda: feedback(thumb=dice.random() < 0.5),
        lambda: feedback(source=dice.choice(sources), correct=dice.random() < 0.5),
    )
    rows = [answer(source, subject, START) for source in sources for subject in subjects]
    rows += [dice.choice(makers)() for _ in range(dice.randint(1, 8))]
    return [row | {"case_id": case_id} for row in rows]


def call(ledger, row):
    case, subject, at = ledger.case(row["case_id"]), row.get("subject_id"), row.get("resolved_at")
    with suppress(Invalid):
        if "answer" in row:
            case.propose(row["source"], row["answer"], subject=subject, at=row.get("at"))
        elif "correct" in row:
            case.grade(row["source"], correct=row["correct"], subject=subject, at=at)
        else:
            case.resolve(row.get("truth"), success=row.get("thumb"), subject=subject, at=at)


def import_rows(ledger, rows):
    tables = (
        [row for row in rows if role in row] for role in ("answer", "truth", "thumb", "correct")
    )
    frames = [pl.DataFrame(own, infer_schema_length=None) for own in tables if own]
    if frames:
        ledger.import_tables(*frames, skip_invalid=True)


def contents(ledger):
    return ledger.history().select(COLUMNS).sort(COLUMNS)


@pytest.mark.parametrize("imports", [1, 2, 5])
def test_any_rows_in_any_number_of_imports_equal_the_same_calls(store, imports):
    dice, parts = Random(imports), [[] for _ in range(imports)]
    for number in range(150):
        rows = story(dice, f"c{number}")
        places = (0 if row.get("at") == START else dice.randrange(imports) for row in rows)
        for place, row in zip(places, rows, strict=True):
            parts[place].append(row)
    called, imported = open_ledger(store / "called"), open_ledger(store / "imported")
    for part in parts:
        with called.batch():
            for row in part:
                call(called, row)
        import_rows(imported, part)
        for ledger in (called, imported):
            ledger.decide()
        assert_frame_equal(contents(imported), contents(called))
    assert_frame_equal(imported.scorecard(), called.scorecard())
    assert contents(called)["outcome"].n_unique() == 5
    version = imported.version
    for part in parts:
        import_rows(imported, part)
    assert (imported.version, imported.verify().problems) == (version, ())


@pytest.mark.parametrize("seed", range(4))
def test_an_import_keeps_the_rows_that_calls_keep_of_a_full_case(store, monkeypatch, seed):
    for module in (gate, imported_signals):
        monkeypatch.setattr(module, "MAX_SIGNALS_PER_CASE", 8)
        monkeypatch.setattr(module, "MAX_SUBJECTS", 3)
    dice = Random(seed)
    rows = [
        {
            "case_id": dice.choice("cde"),
            "subject_id": dice.choice("stuvw"),
            "source": f"m{n}",
            "answer": "x",
            "at": START,
        }
        for n in range(60)
    ]
    called, imported = open_ledger(store / "called"), open_ledger(store / "imported")
    with called.batch():
        for row in rows:
            call(called, row)
    import_rows(imported, rows[:15]), import_rows(imported, rows[15:])
    assert_frame_equal(contents(imported), contents(called))
    assert (len(contents(called)), len(imported.rejections())) == (24, 36)


def test_truths_of_single_fields_merge_as_calls_merge_them(store):
    dice = Random(0)
    rows = [
        {
            "case_id": f"c{n % 20}",
            "truth": {dice.choice(["due", "total"]): dice.randrange(3)},
            "resolved_at": START + timedelta(minutes=minute),
        }
        for n, minute in enumerate(dice.sample(range(1, 500), 90))
    ]
    ledgers = called, imported = open_ledger(store / "called"), open_ledger(store / "imported")
    for ledger in ledgers:
        ledger.add_schema("s/1", {"properties": {"due": {}, "total": {}}})
        ledger.set_policy(Policy(per_field=True))
        with ledger.batch():
            for n in range(20):
                ledger.case(f"c{n}", schema="s/1").propose("m", {"due": 1, "total": 1}, at=START)
    with called.batch():
        for row in rows:
            call(called, row)
    for part in (rows[:10], rows[10:]):
        import_rows(imported, [row | {"truth": json.dumps(row["truth"])} for row in part])
    assert_frame_equal(contents(imported), contents(called))


def test_an_undated_repeat_is_known_when_it_comes_again_after_a_correction(ledger):
    ledger.case("c").propose("m", "a")
    files = [
        {"truth": "b", "resolved_at": "2025-03-02"},
        {"truth": "b"},
        {"truth": "a", "resolved_at": "2025-03-03"},
    ]
    added = [ledger.import_tables([{"case_id": "c"} | files[n]]).outcomes for n in (0, 1, 2, 1)]
    assert (added, ledger.history()["truth"].item()) == ([1, 0, 1, 0], "a")


def test_an_imported_grade_of_several_draws_is_of_their_commonest(ledger):
    for number, answer in enumerate("aab"):
        ledger.case("c").propose("m", answer, sample=number, at=START + timedelta(minutes=number))
    ledger.import_tables(
        [{"case_id": "c", "source": "m", "correct": False, "resolved_at": "2025-03-05"}]
    )
    assert ledger.history(correct=False)["answer"].unique().to_list() == ["a"]
