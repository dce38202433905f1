"""No column is given a role that its values deny, and no value changes on the way in."""

import bz2
import gzip
import json
import zipfile
from datetime import date

import openpyxl
import polars as pl
import pytest
from helpers import open_ledger, run
from hypothesis import given, settings
from hypothesis import strategies as st

from trackrecord import Invalid
from trackrecord.signals.values.labels import label, plain_numeral


@pytest.fixture
def load(ledger, tmp_path):
    def load(text, name="runs.csv", **options):
        (tmp_path / name).write_text(text.replace("/", "\n") if name.endswith("csv") else text)
        return ledger.import_tables(tmp_path / name, **options)

    return load


def read(ledger, *columns):
    return (
        ledger.history().sort("case_id", "source").select(columns or ("answer", "correct")).rows()
    )


RIGHT_THEN_WRONG = [("a", True), ("b", False)]
RECORDS = [{"id": 1, "answer": "a", "truth": "a"}, {"id": 2, "answer": "b", "truth": "c"}]
COLUMNS = {name: [row[name] for row in RECORDS] for name in RECORDS[0]}


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("id,answer,prediction/1,a,a/2,b,c", "--map answer=prediction, or --map truth=answer"),
        ("id,answer,response/1,a,It is a", "--map answer="),
        ("id,output,expected,actual/1,a,a,b", "--map truth="),
        ("id,source,model,answer/1,web,p,a/1,web,q,a", "--map source="),
        ("id,prediction,label/1,0.9,1/2,0.2,0", "--map probability=prediction"),
        ("id;answer/1;1,250", "--decimal"),
        ("id,answer,correct/1,B,B", "--map it to truth"),
    ],
)
def test_with_two_readings_it_stops_and_names_the_flag(ledger, load, text, flag):
    with pytest.raises(Invalid, match=flag):
        load(text)
    assert ledger.version == 0


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("id,truth,prediction,pred_label/1,a,0.9,a/2,a,0.2,b", {}, RIGHT_THEN_WRONG),
        ("id,truth,answer,prediction/1,a,a,a/2,a,a,b", {}, RIGHT_THEN_WRONG),
        ("id,answer,prediction/1,a,a/2,c,b", {"columns": {"truth": "answer"}}, RIGHT_THEN_WRONG),
        ("id,truth,answer,a,b/1,a,a,0.9,0.1/2,a,b,0.2,0.8", {}, RIGHT_THEN_WRONG),
        (
            "d,h,answer,truth/1,x|y,a,a/1|x,y,b,c",
            {"columns": {"case_id": "d,h"}},
            RIGHT_THEN_WRONG[::-1],
        ),
        (
            "id,note,p,truth/1,x,a,a/2,y,b,c",
            {"wide": "answers", "sources": ["p"], "columns": {"probability": ""}},
            RIGHT_THEN_WRONG,
        ),
        ("id,answer,truth/1,a,\"['z', 'a']\"/2,b,\"['z']\"", {}, RIGHT_THEN_WRONG),
        ("id,answer,truth/1,2.50,2.5/2,1e-05,0.00001", {}, [("2.5", True), ("0.00001", True)]),
        ("id;answer;truth/1;2,5;2,50/2;1,250;1250", {}, [("2.5", True), ("1.250", False)]),
        ("id;answer;conf;truth/1;1,250;0.5;1250", {}, [("1250", True)]),
    ],
)
def test_values_settle_what_names_do_not(ledger, load, text, options, expected):
    load(text, **options)
    assert read(ledger) == expected


def test_the_command_shows_rows_and_uses_a_repeated_map(tmp_path, store):
    for name in "pq":
        (tmp_path / f"{name}.csv").write_text(f",{name}_said,conf\n0,x,1.00001\n1,y,NaN\n2,x,0.5")
    said = run(
        "import",
        *tmp_path.glob("*.csv"),
        "--map",
        "answer=p_said",
        "--map",
        "answer=q_said",
        "--dry-run",
        store=store,
    ).stdout
    assert "Would import 6 signals" in said
    assert "row: case_id '0', source 'q', answer 'x', confidence '1.0'" in said


def test_a_column_named_subject_counts_where_it_tells_answers_apart(ledger, load):
    assert load("id,subject,answer/1,physics,a").tables[0].ignored == ("subject",)
    load("id,subject,answer/2,left,a/2,right,b")
    assert load("id,subject,truth/2,right,b").tables[0].columns["subject"] == "subject"
    assert sorted(read(ledger, "subject", "correct")[1:]) == [("left", None), ("right", True)]


@pytest.mark.parametrize(
    "whole",
    [
        {name: dict(enumerate(values)) for name, values in COLUMNS.items()},
        COLUMNS,
        {
            "columns": list(COLUMNS),
            "index": [0, 1],
            "data": [list(row.values()) for row in RECORDS],
        },
        {"run": "7", "results": RECORDS},
        dict(enumerate(RECORDS)),
        [
            RECORDS[0] | {"log": "hi", "took": float("nan")},
            RECORDS[1] | {"log": [{"role": "user"}]},
        ],
    ],
    ids=["pandas", "lists", "split", "wrapped", "index", "mixed"],
)
def test_json_in_any_layout(ledger, load, whole):
    load(json.dumps(whole), "runs.json")
    assert read(ledger) == RIGHT_THEN_WRONG


def test_a_map_reaches_into_json_and_a_later_list_of_truths_regrades(ledger, load):
    rows = [
        {"id": 10**30 + n, "out": {"choices": [{"text": text, "p": 0.5}]}}
        for n, text in enumerate("ab")
    ]
    load(
        "\n".join(map(json.dumps, rows)),
        "runs.jsonl",
        columns={"answer": "out.choices.0.text", "confidence": "out.choices.0.p"},
    )
    for accepted, expected in ((["z", "b"], [False, True]), (["z", "a"], [True, False])):
        ledger.import_tables([{"id": row["id"], "truth": accepted} for row in rows])
        assert read(ledger, "confidence", "correct") == [(0.5, right) for right in expected]


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


words = st.text("aZé注 ,;\"'\n0", min_size=1, max_size=6).map(str.strip).filter(bool)
reals = st.floats(allow_nan=False, allow_infinity=False).map(lambda x: float(f"{x:.14g}"))
kinds = st.sampled_from(
    [
        words,
        reals,
        st.integers(-(10**15), 10**15),
        st.booleans(),
        st.dates(date(1950, 1, 1)),
        st.just("007"),
    ]
)


@settings(max_examples=8)
@given(st.data())
def test_every_format_of_a_table_gives_the_same_store(tmp_path_factory, data):
    folder, values = tmp_path_factory.mktemp("formats"), data.draw(kinds)
    row = st.tuples(
        values, st.none() | st.floats(0, 1).map(lambda x: round(x, 9)), st.none() | values
    )
    rows = [
        (f"0{n}", *own) for n, own in enumerate(data.draw(st.lists(row, min_size=3, max_size=6)))
    ]
    table = pl.DataFrame(rows, ["id", "answer", "confidence", "truth"], orient="row")
    table.write_csv(folder / "t.csv"), table.write_parquet(folder / "t.parquet")
    table.write_json(folder / "t.json"), table.write_ndjson(folder / "t.jsonl")
    workbook([table.columns, *rows]).save(folder / "t.xlsx")
    (folder / "t.csv.gz").write_bytes(gzip.compress((folder / "t.csv").read_bytes()))
    (folder / "t.jsonl.bz2").write_bytes(bz2.compress((folder / "t.jsonl").read_bytes()))
    with zipfile.ZipFile(folder / "t.zip", "w") as packed:
        packed.write(folder / "t.parquet", "t.parquet")
    files, ledger = sorted(folder.iterdir()), open_ledger(folder / "store")
    for file in files:
        ledger.import_tables(file, source=file.name)

    def named(value):
        return (
            None
            if value is None
            else plain_numeral(
                name := label(value.isoformat() if isinstance(value, date) else value)
            )
            or name
        )

    found = read(ledger, "case_id", "answer", "confidence", "truth")
    expected = [
        (case_id, named(answer), p, named(truth))
        for case_id, answer, p, truth in rows
        for _ in files
    ]
    assert [
        (case_id, named(answer), p, named(truth)) for case_id, answer, p, truth in found
    ] == expected


def test_a_workbook_keeps_tiny_numbers_and_refuses_errors(ledger, tmp_path):
    rows = [
        ("id", "answer", "truth"),
        (1, 1.6e-19, 9.1e-31),
        (2, date(2024, 3, 4), "2024-03-04"),
        (3, "#REF!", 1),
    ]
    workbook(rows).save(tmp_path / "t.xlsx")
    assert ledger.import_tables(tmp_path / "t.xlsx", skip_invalid=True).rejected == 1
    assert read(ledger) == [("1.6e-19", False), ("2024-03-04", True)]


def ods(path, repeats):
    def row(*cells, more=""):
        texts = "".join(
            f'<table:table-cell office:value-type="string" {more.replace("rows", "columns")}>'
            f"<text:p>{c}</text:p></table:table-cell>"
            for c in cells
        )
        return f"<table:table-row {more}>{texts}</table:table-row>"

    rows = (
        row("id", "answer", "truth")
        + row(1, "a", "a")
        + row("x", more=f'table:number-rows-repeated="{repeats}"') * (repeats > 0)
    )
    with zipfile.ZipFile(path, "w") as packed:
        packed.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        packed.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        packed.writestr(
            "content.xml",
            f'<office:spreadsheet><table:table table:name="S">{rows}</table:table></office:spreadsheet>',
        )
    return path


def test_files_past_the_limits_are_refused(ledger, tmp_path):
    book = workbook([("id", "answer"), (1, "a")])
    book.active["XFD1048576"] = "x"
    book.save(tmp_path / "stray.xlsx")
    (tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(bytes(10**7)) * 400)
    (tmp_path / "named.csv").write_bytes(gzip.compress(b"id,answer"))
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(b"id,answer\n1,a")[:-9])
    ods(tmp_path / "vast.ods", 9000)
    causes = {
        "stray.xlsx": "limit",
        "bomb.csv.gz": "limit",
        "vast.ods": "limit",
        "named.csv": "compressed",
        "cut.csv.gz": "ended",
    }
    for name, cause in causes.items():
        with pytest.raises(Invalid, match=cause):
            ledger.import_tables(tmp_path / name)
    assert ledger.version == 0
    assert ledger.import_tables(ods(tmp_path / "small.ods", 0)).outcomes == 1


def test_a_dated_correction_wins_and_an_old_file_says_what_it_passed_over(ledger, load):
    def run(answer, truth="a"):
        return load(
            "/".join(
                ["id,answer,truth,date", *(f"{n},{answer},{truth},2024-03-04" for n in range(20))]
            )
        )

    for answer, accuracy in (("b", 0), ("c", 0), ("a", 1)):
        run(answer)
        assert ledger.scorecard()["accuracy"].item() == accuracy
    assert run("a").notes == ()
    run("a", truth="d")
    assert [note.split(" were")[0] for note in run("b").notes[:2]] == ["20 answers", "20 outcomes"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('id\ttext\tanswer/1\t"Hello\ta/2\tfoo\tb/3\tbye"\tc', "seems to hold whole rows"),
        ("id,answer,truth/1,a,b/id,truth,answer/2,a,b", "row 3 .* another order"),
    ],
)
def test_rows_are_never_swallowed_or_swapped(load, text, cause):
    with pytest.raises(Invalid, match=cause):
        load(text)


def test_joined_files_fences_formulas_and_bytes(ledger, load, tmp_path):
    assert load("\ufeffid,answer/1,a/\ufeffid,answer/2,a").cases == 2
    nested = load(
        'id,o/3,"```json {""t"": ""b""}```"/4,"{""t"": ""b"',
        columns={"answer": "o.t"},
        skip_invalid=True,
    )
    assert (nested.signals, "o in row 3 of runs.csv is not JSON" in nested.reasons[0]) == (1, True)
    book = openpyxl.Workbook()
    for row in (["id", "answer"], [5, "a"], [6, "=B2"]):
        book.active.append(row)
    book.save(tmp_path / "formulas.xlsx")
    with pytest.raises(Invalid, match=r"row 3 .* never calculated"):
        ledger.import_tables(tmp_path / "formulas.xlsx")
    with pytest.raises(Invalid, match="column id holds bytes"):
        ledger.import_tables(pl.DataFrame({"id": [b"\xff"], "answer": ["a"]}))


def test_what_an_answer_took_is_read_unless_it_is_the_case_s(ledger, load):
    load("id,model,answer,cost,total_tokens,latency_ms/1,a,x,$0.00002,12,250/1,b,x,1e-9,,1500")
    assert read(ledger, "cost", "tokens", "latency") == [(0.00002, 12, 0.25), (1e-9, None, 1.5)]
    assert ledger.case("1").signals[1].cost == 1e-9
    assert load("id,model,answer,cost/2,a,x,5/2,b,x,5/3,a,x,7/3,b,x,7").tables[0].ignored == (
        "cost",
    )
    assert load("id,model,answer,cost/4,a,x,high").tables[0].ignored == ("cost",)


def test_a_row_of_units_does_not_hide_the_costs(ledger, tmp_path):
    (file := tmp_path / "runs.csv").write_text(
        "id,model,answer,confidence,cost\n,,,-,$\nc,llm,a,0.9,0.002\n"
    )
    ledger.import_tables(file)
    assert ledger.history()["cost"].to_list() == [0.002]


def test_a_value_that_is_a_known_name_does_not_make_its_row_the_header(ledger, tmp_path):
    (file := tmp_path / "runs.csv").write_text("Ref;Engine;Said\n1;llm;a\n2;llm;b\n")
    with pytest.raises(Invalid, match="Engine"):
        ledger.import_tables(file)
