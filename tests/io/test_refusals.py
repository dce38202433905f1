"""A table with two readings is refused with the very commands that settle it."""

import gzip
import json
import shlex
import subprocess
from datetime import UTC, datetime

import openpyxl
import polars as pl
import pytest
from helpers import COMMAND, run

from trackrecord import Invalid
from trackrecord.io.columns.cells import times
from trackrecord.io.options import ReadOptions


def lines(header, row, count=10):
    return "/".join([header, *(row(n) for n in range(count))])


CROWD = "id,tweet_id,worker,answer/1,t,a,x/2,t,b,y/3,u,a,x/4,u,b,x"
LONG = ",question,model,answer/0,q,a,x/1,q,b,x/2,r,a,y/3,r,b,x"
PROSE = "Translate this long sentence for me please"
AMBIGUOUS = {
    "an id of rows": ([CROWD], "--map case_id=tweet_id", 2),
    "an index of rows": ([LONG], "--map case_id=question", 2),
    "a source that is a text": ([f"id,source,answer/1,{PROSE},x"], "--map source=", 1),
    "two kinds of source": (
        ["id,model,annotator,answer/1,m,a,x/1,m,b,y"],
        "--map source=model",
        None,
    ),
    "files of other lengths": (
        [",answer/0,a/1,b/2,c/3,d", ",truth/0,b/1,c/2,d"],
        "--map 'case_id=unnamed 1'",
        4,
    ),
    "dropped zeros": (["id,answer/001,a/002,b", "id,truth/1,a/2,b"], "--map case_id=id", 4),
    "NA as a truth": (["id,answer,truth/1,a,NA"], "--missing NA", 1),
    "NA in every column": (["id,answer,conf,truth/1,NA,NA,NA/2,a,1,a"], "--missing NA", 1),
    "NA on both sides, by chance": (
        [
            lines(
                "id,answer,truth",
                lambda n: f"{n},{['NA', 'a'][n % 2]},{['NA', 'a'][n % 4 < 2]}",
                20,
            )
        ],
        "--missing NA",
        15,
    ),
    "ids that start again": (
        ["dataset,id,answer,at/x,1,a,2026-01-01/y,1,b,2026-01-02"],
        "--map case_id=dataset,id",
        2,
    ),
    "one source's own terms": (
        [lines("id,model,answer,truth", lambda n: f"{n},a,B,B/{n},b,{PROSE},B")],
        "--answers exact",
        10,
    ),
    "two answers": (["id,answer/1,a/1,b"], "--repeats last", 1),
    "days or milliseconds": (["id,answer,time/1,a,45123"], "--map at=time", 1),
    "letters for numbers": (
        [lines("id,answer,truth", lambda n: f"{n},A,0")],
        "--answers exact",
        10,
    ),
    "replies for words": (
        [lines("id,answer,truth", lambda n: f"{n},{PROSE} {n},x")],
        "--answers exact",
        10,
    ),
    "letter case": ([lines("id,answer,truth", lambda n: f"{n},Yes.,yes")], "--answers text", 10),
    "a date": (
        ["id,answer,at/1,a,01.02.2026 /2,a,1-13-2026/3,a,1-2-2026"],
        "--date-order dmy",
        None,
    ),
}


@pytest.fixture
def saved(tmp_path):
    def save(*texts):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text.replace("/", "\n"))
        return paths

    return save


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_the_first_command_that_a_refusal_prints_settles_it(saved, store, name):
    texts, flags, cases = AMBIGUOUS[name]
    refusal = run(
        "import", *saved(*texts), "--json", "--skip-invalid", store=store, ok=False
    ).stderr
    first = next(line for line in refusal.splitlines() if line.startswith("  trackrecord import "))
    assert first.endswith(flags)
    if cases:
        assert json.loads(run(*shlex.split(first)[1:]).stdout)["cases"] == cases


@pytest.mark.parametrize(
    ("texts", "options", "accuracy"),
    [
        (["id,answer/1.0,a/2.0,b", "id,truth/1,a/2,c"], {}, 0.5),
        (["id,answer/1,a/2,b", "id,truth/1.0,a/2.0,c"], {}, 0.5),
        (["id,truth/1,['a' 'b c']/2,[1 2]", "id,answer/1,b c/2,12"], {}, 0.5),
        (["id,truth/1,1/2,0", "id,answer/1,True/2,TRUE"], {}, 0.5),
        (['id\tanswer\ttruth/1\t"Hi," he said\t"Hi," he said/2\ta\tb'], {}, 0.5),
        (["id,answer,truth/1,NA,NA/2,NA,DE"], {}, 0.5),
        (["id,answer,truth/1,a,NA/2,a,a"], {"missing": [""]}, 0.5),
        (["id,answer,truth/1,a,b/1,b,b"], {"repeats": "last"}, 1),
        (["id,answer,truth/1,a,b/1,b,b"], {"repeats": "draws"}, 0.5),
        ([",answer/0,a/1,b/2,c/3,c", ",truth/0,a/1,b/2,d/3,d"], {}, 0.5),
        (["id,user_id,answer,truth/1,u,a,a/2,u,a,b"], {}, 0.5),
        (["id,truth/1,\"['NYC', 'New York']\"/2,x", "id,answer/1,New York/2,y"], {}, 0.5),
        ([lines("id,answer,truth", lambda n: f"{n},{'aA'[n % 2]},{'aA'[n < 5]}")], {}, 0.4),
        ([lines("id,answer,truth", lambda n: f"{n},Yes,yes")], {"answers": "exact"}, 0),
    ],
)
@pytest.mark.parametrize("is_one_import", [True, False])
def test_what_has_one_reading_is_read_in_one_import_or_several(
    ledger, saved, texts, options, accuracy, is_one_import
):
    paths = saved(*texts)
    for part in [paths] if is_one_import else [[path] for path in paths]:
        ledger.import_tables(*part, **options)
    version = ledger.version
    assert ledger.scorecard()["accuracy"].item() == pytest.approx(accuracy)
    ledger.import_tables(*paths, **options)
    assert ledger.version == version


@pytest.mark.parametrize("name", ["files of other lengths", "dropped zeros"])
def test_a_join_with_the_store_is_checked_too(ledger, saved, name):
    first, second = saved(*AMBIGUOUS[name][0])
    ledger.import_tables(first)
    with pytest.raises(Invalid, match=r"--map .?case_id="):
        ledger.import_tables(second)


def test_a_wide_table_with_a_column_of_notes_is_refused(ledger, saved):
    (path,) = saved(lines("id,why,m,n,truth", lambda n: f"{n},as,a,b,b"))
    with pytest.raises(Invalid, match=r"why, m in 0.csv never match .* --sources n if"):
        ledger.import_tables(path, wide="answers")


def test_accepted_answers_hold_for_a_later_call_and_teach_a_fit(ledger):
    ledger.import_tables([{"id": n, "truth": ["NYC", "New York"]} for n in range(2)])
    for case_id, answer in (("0", "New York"), ("1", "Boston")):
        ledger.case(case_id).propose("m", answer, at=datetime(2020, 1, 1, tzinfo=UTC))
    assert ledger.history().sort("case_id")["correct"].to_list() == [True, False]
    assert ledger.calibrate().cases == 2
    assert ledger.verify().ok


def test_json_as_programs_write_it(ledger, tmp_path):
    rows = (
        '{"id": 1.1, "answer": 2.50, "truth": 2.5}',
        '{"id": 1.10, "answer": "y", "text": "cut \\ud83d", "\\ud800": 1}',
        json.dumps({"id": "Sum this up. " * 50, "answer": "z"}),
        '{"id": 3, "ans',
    )
    (path := tmp_path / "runs.jsonl").write_text("\n".join(rows))
    with pytest.raises(Invalid, match="not JSON at line 4"):
        ledger.import_tables(path)
    done = ledger.import_tables(path, skip_invalid=True)
    assert (done.cases, done.rejected, ledger.history(case_id="1.1")["correct"].item()) == (
        3,
        1,
        True,
    )
    assert ledger.history(case_id="1.10")["text"].item() == "cut \ufffd"
    path.write_text(json.dumps([{"id": "in an array", "answer": "a"}], indent=1))
    assert ledger.import_tables(path).signals == 1
    pivoted = {"columns": [["id", ""], ["llm", "answer"]], "index": [0], "data": [["p", "x"]]}
    (path := tmp_path / "runs.json").write_text(json.dumps(pivoted))
    assert ledger.import_tables(path).tables[0].sources == ("llm",)
    for text, cause in (
        ("", "empty"),
        ("[]", "empty"),
        (json.dumps(pivoted | {"index": 5}), "index"),
    ):
        path.write_text(text)
        with pytest.raises(Invalid, match=cause):
            ledger.import_tables(path)


def test_merged_cells_have_their_value_and_a_merged_title_stays_a_title(ledger, tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (
        ["Results"],
        ["id", "model", "answer", "domain"],
        [1, "a", "cat", "pets"],
        [2, "a", "dog"],
        [None, "b"],
    ):
        sheet.append(row)
    for cells in ("A1:D1", "D3:D5", "C4:C5", "A4:A5"):
        sheet.merge_cells(cells)
    book.save(tmp_path / "runs.xlsx")
    ledger.import_tables(tmp_path / "runs.xlsx")
    assert sorted(ledger.history().select("case_id", "source", "answer", "domain").rows()) == [
        ("1", "a", "cat", "pets"),
        ("2", "a", "dog", "pets"),
        ("2", "b", "dog", "pets"),
    ]


@pytest.mark.parametrize(
    "spelt",
    [
        "Tue Jan 02 02:00:00 PST 2024",
        "Tue Jan 02 2024 11:00:00 GMT+0100 (Central European Standard Time)",
        "2024-01-02 11:00:00 +0100 CET m=+0.001",
        "2024-01-02T11:00+01:00[Europe/Paris]",
        "02/Jan/2024:03:00:00 -0700",
        "Tue, 02 Jan 2024 10:00:00 GMT",
        "2024-01-02 12:00 UTC+2",
        "1704189600000000",
        "1704189600000000000",
        "1704189600000.0",
        "20240102100000",
    ],
)
def test_times_as_other_tools_spell_them(spelt):
    assert times([pl.Series([spelt])], ReadOptions(), "f")[0].item() == datetime(
        2024, 1, 2, 10, tzinfo=UTC
    )


def save_vast(folder, name):
    path = folder / name
    match name:
        case "columns.json":
            path.write_text(
                json.dumps({"id": {"0": "a"}} | {f"c{n}": {str(n): 1} for n in range(15_000)})
            )
        case "objects.json.gz":
            path.write_bytes(gzip.compress(b"[") + gzip.compress(b"{}," * 10**6) * 60)
        case "lines.jsonl.gz":
            path.write_bytes(gzip.compress(b"\n" * 10**6) * 200 + gzip.compress(b"{}"))
        case "rows.csv":
            path.write_text("id," + ",".join(map(str, range(1500))) + "\n" * 10**6 + "a")
        case "cells.csv.gz":
            path.write_bytes(gzip.compress(b"id,answer\n") + gzip.compress(b"1,a\n" * 10**6) * 25)
        case "constant.parquet":
            pl.select(
                id=pl.repeat(1, 25 * 10**6, dtype=pl.Int8), answer=pl.lit(True)
            ).write_parquet(path)
        case "stray.xlsx":
            (book := openpyxl.Workbook()).active.append(["id", "answer"])
            book.active["XFD1048576"] = "x"
            book.save(path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "columns.json",
        "objects.json.gz",
        "lines.jsonl.gz",
        "rows.csv",
        "cells.csv.gz",
        "constant.parquet",
        "stray.xlsx",
    ],
)
def test_a_small_file_is_refused_before_it_takes_the_memory(tmp_path, name):
    command = [COMMAND, "import", save_vast(tmp_path, name), "--store", tmp_path / "store"]
    done = subprocess.run(
        ["prlimit", "--data=2000000000", *command], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "limit" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


@pytest.mark.parametrize("order", [1, -1])
def test_a_reading_joins_new_cells_to_the_spellings_that_are_stored(ledger, saved, order):
    first, second = saved("id,model,answer/1,a,Yes/1,b,YES", "id,truth/1,yes")[::order]
    ledger.import_tables(first), ledger.import_tables(second, answers="text")
    ledger.import_tables([{"id": 1, "model": "c", "answer": "yEs", "truth": "yES"}], answers="text")
    assert ledger.history()["correct"].to_list() == [True] * 3


def test_files_of_one_name_take_their_sources_from_their_folders(ledger, tmp_path):
    paths = [tmp_path / name / "p.csv" for name in "ab"]
    for path in paths:
        path.parent.mkdir(), path.write_text(f"id,answer\n1,{path.parent.name}")
    with pytest.raises(Invalid, match="--source-pattern"):
        ledger.import_tables(*paths)
    ledger.import_tables(*paths, source_pattern="(.+)/")
    assert sorted(ledger.history()["source"]) == ["a", "b"]


def test_a_word_that_the_store_has_as_a_truth_is_a_label(ledger):
    ledger.case("first").resolve("NA")
    assert ledger.import_tables([{"id": "second", "truth": "NA"}]).outcomes == 1
