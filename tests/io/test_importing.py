from datetime import UTC, datetime

import polars as pl
import pytest
from helpers import AWKWARD_IDS, open_ledger, simulated

from trackrecord import Invalid

CLEAN = """case_id,source,answer,confidence,truth,at
007,Zoë,"a, b",0.85,"a, b",2026-01-31 09:30
007,模型,c,,"a, b",2026-02-01 10:00
8,Zoë,c,0.5,,2026-02-01 10:00
8,模型,,0.9,,2026-02-01 10:00
"""
EXPECTED = [
    ("007", "Zoë", "a, b", 0.85, True, datetime(2026, 1, 31, 9, 30, tzinfo=UTC)),
    ("007", "模型", "c", None, False, datetime(2026, 2, 1, 10, tzinfo=UTC)),
    ("8", "Zoë", "c", 0.5, None, datetime(2026, 2, 1, 10, tzinfo=UTC)),
]
SEMICOLONS = CLEAN.replace(",", ";").replace("a; b", "a, b").replace("0.", "0,")
SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "title and empty rows": "Model results, March\n,,,,,\n" + CLEAN.replace("\n8", "\n\n,,,,,\n8"),
    "padded": CLEAN.replace(",Zoë,c,", ", Zoë\u00a0, c ,"),
    "percent": CLEAN.replace("0.85", "85%").replace("0.5", "50 %"),
    "other names": CLEAN.replace(
        "case_id,source,answer,confidence,truth,at",
        "Item ID,MODEL,Prediction,Conf,Ground Truth,Timestamp",
    ),
    "day first": CLEAN.replace("2026-01-31", "31/01/2026").replace("2026-02-01", "01/02/2026"),
    "month names": CLEAN.replace("2026-01-31", "31 Jan 2026").replace(
        "2026-02-01 10:00", "Feb 1 2026 10am"
    ),
    "decomposed accents": CLEAN.replace("ë", "e\u0308"),
    "NaN for no confidence": CLEAN.replace("c,,", "c,NaN,", 1),
    "two files joined": CLEAN + CLEAN,
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="runs.csv", encoding="utf-8"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return save


def read(ledger, *columns):
    columns = columns or ("case_id", "source", "answer", "confidence", "correct", "at")
    return ledger.history().sort("case_id", "source").select(columns).rows()


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(ledger, saved, how):
    ledger.import_tables(saved(SAVED[how]))
    assert read(ledger) == EXPECTED


@pytest.mark.parametrize("suffix", ["parquet", "ndjson", "xlsx"])
def test_other_formats_read_alike(ledger, tmp_path, suffix):
    rows = pl.read_csv(
        CLEAN.encode(), schema_overrides={"case_id": pl.String}, try_parse_dates=True
    )
    path = tmp_path / f"runs.{suffix}"
    rows.write_excel(path, position="B3") if suffix == "xlsx" else getattr(rows, f"write_{suffix}")(
        path
    )
    ledger.import_tables(path)
    assert read(ledger) == EXPECTED


@pytest.mark.parametrize(
    ("text", "encoding", "flag", "remedy"),
    [
        (CLEAN, "utf-16", "--encoding", {"encoding": "utf-16"}),
        (
            CLEAN.replace("0.85", "85").replace("0.5", "50").replace("0.9", "90"),
            "utf-8",
            "--confidence-scale 100",
            {"confidence_scale": 100},
        ),
        (
            CLEAN.replace("case_id", "ref"),
            "utf-8",
            "--map case_id=",
            {"columns": {"case_id": "ref"}},
        ),
        (
            CLEAN.replace("confidence", "score"),
            "utf-8",
            "--map confidence=",
            {"columns": {"confidence": "score"}},
        ),
    ],
    ids=range(4),
)
def test_what_is_ambiguous_names_its_flag(ledger, saved, text, encoding, flag, remedy):
    with pytest.raises(Invalid, match=flag):
        ledger.import_tables(saved(text, encoding=encoding), skip_invalid=True)
    ledger.import_tables(saved(text, encoding=encoding), **remedy)
    assert read(ledger) == EXPECTED


def test_a_date_with_two_readings_is_not_guessed(ledger, saved):
    path = saved("case_id,answer,at\n1,x,01/02/2026\n")
    with pytest.raises(Invalid, match="--date-order"):
        ledger.import_tables(path)
    ledger.import_tables(path, date_order="mdy")
    assert read(ledger, "source", "at") == [("runs", datetime(2026, 1, 2, tzinfo=UTC))]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            "9,m,a,85,,",
            "confidence 85 in row 6 of runs.csv is above 1; for percentages pass --confidence-scale 100",
        ),
        ("9,m,a,inf,,", "confidence inf in row 6 of runs.csv is not a number"),
        ("9,m,#REF!,0.5,,", "answer #REF! in row 6 of runs.csv is a spreadsheet's error"),
        ("9,m,a,0.5,,soon", "at soon in row 6 of runs.csv is not a time"),
        (",m,a,0.5,,", "case_id in row 6 of runs.csv is blank"),
        ("9,,a,0.5,,", "source in row 6 of runs.csv is blank"),
        ("9,m,a,0,5,,2026-01-01", "in row 6 of runs.csv lies beyond the header"),
    ],
)
def test_an_invalid_row_stops_the_import_or_is_kept_with_its_reason(ledger, saved, row, message):
    with pytest.raises(Invalid, match=message):
        ledger.import_tables(path := saved(CLEAN + row))
    assert ledger.version == 0
    assert [ledger.import_tables(path, skip_invalid=True).signals for _ in range(2)] == [3, 0]
    assert message in ledger.rejections()["reason"].item()
    assert read(ledger) == EXPECTED


def test_contradictions_about_a_case_are_refused(ledger, saved):
    with pytest.raises(Invalid, match="one of several truths"):
        ledger.import_tables(saved(CLEAN + "007,m,c,,c,\n"))
    ledger.case("1", text="one input")
    with pytest.raises(Invalid, match="differs from 'one input'"):
        ledger.import_tables(saved("case_id,answer,text\n1,x,another\n"))


def test_importing_again_changes_nothing_even_after_a_correction(ledger, saved):
    ledger.import_tables(first := saved(CLEAN))
    assert ledger.import_tables(saved("case_id,truth\n007,c\n8,c\n", "later.csv")).outcomes == 2
    ledger.import_tables(first)
    assert ledger.version == 2
    assert read(ledger, "correct") == [(False,), (True,), (True,)]


def test_a_dry_run_says_how_it_read_and_writes_nothing(ledger, saved):
    found = ledger.import_tables(saved(SAVED["other names"]), dry_run=True)
    assert (found.signals, found.abstentions, found.tables[0].columns["truth"], ledger.version) == (
        3,
        1,
        "Ground Truth",
        0,
    )


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "id,a_answer,a_confidence,b_answer,b_confidence,truth\n1,x,0.9,y,7,x",
            {"skip_invalid": True},
            [("a", "x", 0.9, True)],
        ),
        (
            "id,a,b,truth\n1,x,y,x",
            {"wide": "answers"},
            [("a", "x", None, True), ("b", "y", None, False)],
        ),
        ("id,model,p,y\n1,a,0.2,0", {}, [("a", "no", 0.8, True)]),
        ("id,model,p_cat,p_dog,label\n1,a,0.3,0.7,dog", {}, [("a", "dog", 0.7, True)]),
        ("task,worker,label\n1,a,x", {}, [("a", "x", None, None)]),
        (
            "id,model,answer,is_correct\n1,a,x,TRUE\n1,b,y,false\n2,a,z,0",
            {},
            [("a", "x", None, True), ("b", "y", None, False), ("a", "z", None, False)],
        ),
        (
            'id,model,answer,truth\n1,a,3.0,3\n2,a,"30,000",30000\n3,a,True,TRUE\n4,a,007,7',
            {},
            [
                ("a", "3", None, True),
                ("a", "30000", None, True),
                ("a", "True", None, True),
                ("a", "007", None, False),
            ],
        ),
    ],
    ids=["pairs", "wide", "event", "classes", "crowd", "grades", "spellings"],
)
def test_tables_of_other_shapes(ledger, saved, text, options, expected):
    ledger.import_tables(saved(text), **options)
    assert read(ledger, "source", "answer", "confidence", "correct") == expected


def test_a_later_file_of_ones_and_zeros_resolves_events(ledger, saved):
    ledger.import_tables(saved("id,model,p\n1,a,0.9\n2,a,0.9"))
    ledger.import_tables(saved("id,truth\n1,1\n2,FALSE"))
    assert read(ledger, "correct") == [(True,), (False,)]


def right_of_answered(ledger):
    return {
        s: (round(a * n), n)
        for s, a, n in ledger.scorecard().select("source", "accuracy", "n").iter_rows()
    }


def test_real_files_one_per_model(ledger, shared):
    files = sorted((shared / "as-saved/one-file-per-model").iterdir())
    ledger.import_tables(
        *files, columns={"confidence": "verbal_numerical_confidence"}, source_pattern="pro_([a-z]+)"
    )
    assert right_of_answered(ledger) == {
        "claude": (3737, 4766),
        "gemma": (474, 2962),
        "gpt": (1783, 2643),
    }


def test_real_files_in_percent(ledger, shared):
    ledger.import_tables(*(shared / "as-saved/percent-scale").iterdir(), confidence_scale=100)
    assert right_of_answered(ledger) == {"zai/glm-5": (563, 598), "google/gemma-3-1b": (233, 621)}
    assert ledger.scorecard()["mean_confidence"][0] == pytest.approx(0.975, abs=5e-4)


def test_a_real_file_of_probabilities(ledger, shared):
    columns = {"case_id": "VALID_DATE", "truth": "rlz.C1"}
    ledger.import_tables(
        shared / "as-saved/wide-probabilities/SF.FC.C1.csv",
        wide="probabilities",
        columns=columns,
        skip_invalid=True,
    )
    assert ledger.scorecard(source="NOAA").select("n", "brier").row(0) == pytest.approx(
        (731, 0.1249), abs=5e-5
    )
    assert (
        ledger.scorecard(source="MCSTAT")["n"].item(),
        len(ledger.rejections().filter(source="MCSTAT")),
    ) == (595, 136)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_an_export_imports_as_the_same_records(ledger, tmp_path, suffix):
    ledger.import_tables(simulated(20, dated=True))
    for case_id in AWKWARD_IDS:
        ledger.case(case_id).propose("m0", "a")
    for truth in "xy":
        ledger.import_tables(pl.DataFrame({"id": ["corrected"], "truth": truth}))
    pinned = ledger.version
    files = {
        kind: tmp_path / f"{kind}.{suffix}"
        for kind in ("signals", "outcomes", "decisions", "history")
    }
    ledger.decide()
    assert [ledger.export(kind, path) for kind, path in files.items()] == [68, 22, 8, 68]
    assert ledger.export("decisions", files["decisions"], version=pinned) == 0
    (copy := open_ledger(tmp_path / "copy")).import_tables(files["signals"], files["outcomes"])
    assert read(copy) == read(ledger)


def test_a_csv_export_holds_no_formula(ledger, tmp_path):
    ledger.case("=1+1").propose("@m", "-3")
    ledger.export("signals", tmp_path / "signals.csv")
    assert pl.read_csv(tmp_path / "signals.csv").select("case_id", "source", "answer").row(0) == (
        "'=1+1",
        "'@m",
        -3,
    )


def test_json_lines_that_cannot_be_read_say_where(ledger, saved):
    with pytest.raises(Invalid, match="line 3"):
        ledger.import_tables(
            saved('{"id": 1, "answer": "a"}\n\n{"id": 2, "answer": "a",}', "m.jsonl")
        )


def test_names_that_differ_only_in_letter_case_are_pointed_out(ledger, saved):
    notes = ledger.import_tables(saved("id,model,answer,truth\n1,LLM,Yes,yes\n2,llm,no,\n")).notes
    assert notes == (
        "the sources LLM and llm look alike, but count as two",
        'the answers "Yes" and "yes" look alike, but count as two',
    )
