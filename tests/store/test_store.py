import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import duckdb
import lance
import polars as pl
import pytest
from helpers import (
    AWKWARD_IDS,
    ROOT,
    START,
    WordEmbedder,
    edge_types,
    files,
    open_ledger,
    python,
    simulated,
    stored_anywhere,
)

from trackrecord import Conflict, Invalid, Ledger, NotFound, Rejected, StoreError
from trackrecord.store.log.rows import FORMAT, FORMAT_KEY, SCHEMA


def test_a_batch_is_one_commit_or_none(ledger):
    def write(case_id, fails):
        with ledger.batch():
            case = ledger.case(case_id, text="t")
            case.propose("a", "x")
            with pytest.raises(Rejected):
                case.propose("b", "x", 7)
            case.propose("b", "x")
            assert case.decide().action == "accept"
            if fails:
                raise KeyError

    write("kept", fails=False)
    with pytest.raises(KeyError):
        write("lost", fails=True)
    assert (ledger.version, set(ledger.history()["case_id"])) == (1, {"kept"})
    assert ledger.verify().ok


def test_a_batch_that_another_writer_overtook_is_never_stored_differently(ledger, store):
    def write(own, theirs):
        with ledger.batch():
            ledger.case(own).propose("a", "x")
            ledger.case(own).decide()
            open_ledger(store).case(theirs).propose("b", "y")

    write("one", "unrelated")
    with pytest.raises(Conflict, match="was not written"):
        write("two", "two")
    assert [len(ledger.case(c).decisions) for c in ("one", "two")] == [1, 0]
    assert ledger.verify().ok


def test_another_process_is_seen_without_reopening(ledger, store):
    ledger.case("c").propose("a", "x")
    assert ledger.scorecard()["pending"].item() == 1
    python("Ledger(sys.argv[1]).case('c').resolve('x')", store)
    assert ledger.scorecard()["accuracy"].item() == 1


def test_threads_share_commits_and_compaction_keeps_every_version_readable(ledger, store):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: ledger.case(f"c{n}").propose("a", "x"), range(160)))
    assert (shared := ledger.version) < 160
    for number in range(110):
        ledger.case(f"d{number}").propose("a", "x")
        ledger.close()
    assert len(lance.dataset(store / "log.lance").get_fragments()) <= 26
    assert [len(ledger.history(version=v)) for v in (0, shared, shared + 7, None)] == [
        0,
        160,
        167,
        270,
    ]
    with pytest.raises(NotFound, match="does not exist"):
        ledger.history(version=10_000)


@pytest.mark.parametrize("cases", [1, 30_000])
def test_a_commit_is_synced_before_it_is_acknowledged(ledger, store, tmp_path, cases):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-y",
        "-e",
        "trace=fsync,fdatasync",
        "-o",
        tmp_path / "calls",
    ]
    rows = f"{{'case_id': range({cases}), 'answer': range({cases})}}"
    code = f"""import os
(ledger := Ledger(sys.argv[1])).import_tables({rows})
for number in range(20):
    ledger.case(f"single {{number}}").propose("m", "a")
os._exit(0)"""
    python(code, store, wrapper=trace)
    calls = (tmp_path / "calls").read_text()
    assert calls.count("tail.sqlite-wal") >= 20
    assert "log.lance/data/" in calls
    assert "log.lance/_versions" in calls


def test_awkward_ids_find_exactly_their_row(ledger):
    for name in [*AWKWARD_IDS, "nul\0", "commit"]:
        ledger.case(name, domain=name).propose(name, name)
    for name in [*AWKWARD_IDS, "nul\0", "commit"]:
        quoted = name.replace("'", "''")
        found = [
            ledger.history(name),
            ledger.history(case_id=name, domain=name),
            ledger.query(f"decisions WHERE case_id = '{quoted}'"),
        ]
        assert [rows["answer"].to_list() for rows in found] == [[name]] * 3


def test_history_can_be_read_without_trackrecord(ledger, store):
    ledger.import_tables(simulated(10))
    ledger.scorecard()
    history = lance.dataset(store / "history.lance")
    assert duckdb.from_arrow(history).filter("NOT superseded").count("*").fetchall() == [(30,)]


def test_a_newer_format_is_refused_untouched(store):
    lance.write_dataset(
        SCHEMA.with_metadata({FORMAT_KEY: str(FORMAT + 1)}).empty_table(), store / "log.lance"
    )
    before = files(store)
    for use in (open_ledger, Ledger.repair):
        with pytest.raises(StoreError, match=f"format {FORMAT + 1}"):
            use(store)
    assert files(store) == before


def test_a_store_of_format_1_opens_whole(store):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1.tar.gz", store)
    ledger = open_ledger(store, create=False)
    result = ledger.verify()
    assert (result.problems, result.decisions > 10, result.erased > 0) == ((), True, True)
    assert ledger.scorecard(schema="answer/1")["n"].to_list() == [59, 59, 59]
    assert ledger.graph.read("api", "runs_on").objects == ["staging"]
    assert ledger.graph.replay("run-1").tool("clock", None) == "noon"
    assert ledger.loop("m0").lessons.overall.n == 59
    assert ledger.tokens.list()["name"].to_list() == ["m0"]
    assert ledger.case("request").signals[0].evidence[0].locator == {"start": 0, "end": 3}
    assert ledger.scorecard(score="ms").drop_nulls("mean")["source", "mean"].rows() == [
        ("rules", 12)
    ]
    assert ledger.embeddings.update() == 1
    assert {d.rules for d in ledger.case("c100").decisions} == {1}
    assert "accept" in ledger.decide(max_error=0.3)["action"]
    assert ledger.verify().problems == ()


def test_a_store_of_format_2_opens_whole(store):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-2.tar.gz", store)
    ledger = open_ledger(store, create=False)
    assert (ledger.verify().problems, ledger.verify().decisions > 40) == ((), True)
    assert ledger.case("graded").outcomes[0].correct is False
    assert ledger.case("reviewed").outcomes[0].from_review
    assert (ledger.labels.status()["asked"].item(), ledger.rejections()["field"].item()) == (
        3,
        "confidence",
    )
    assert ledger.case("bill").decisions[-1].accepted == {"total": 2, "ref": "r"}
    listed, *draws = ledger.case("listed").signals
    assert (listed.probabilities, listed.cost, [draw.sample for draw in draws]) == (
        {"a": 0.6, "b": 0.3},
        0.002,
        [0, 1, 2],
    )
    priced = ledger.case("listed").decisions[0]
    assert ([price.value for price in priced.prices], priced.misses[0].label) == (["a", "b"], "b")
    assert ledger.case("scored0").decisions[0].in_process
    assert ledger.tokens.list()["sources"][-1] == "m0, m1, m2"
    assert ledger.case("remembered").signals[0].evidence[0].id == "c1"
    assert ledger.case("quoting").decide().review.facts == {"answer": "c"}
    assert ledger.case("c100").decide().reason_code == "bound_broken"
    assert (ledger.calibrate().number, ledger.verify().problems) == (3, ())


def test_a_store_of_format_3_opens_whole_with_its_tail(store):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-3.tar.gz", store)
    ledger = open_ledger(store, create=False)
    assert (ledger.verify().problems, ledger.verify().decisions > 40) == ((), True)
    assert (
        "in the tail" not in lance.dataset(store / "log.lance").to_table(["key"])["key"].to_pylist()
    )
    assert len(ledger.case("in the tail").decisions) == 1
    assert ledger.case("forecast").signals[0].answer == 4
    assert ledger.history("m0", case_id="who")["correct"].item() is True
    assert (ledger.case("c101").outcomes, ledger.case("scored0").decisions[0].in_process) == (
        [],
        True,
    )
    ledger.case("new").propose("m0", "a")
    assert (ledger.calibrate().cases > 0, ledger.verify().problems) == (True, ())


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (
            lambda log: log.update(
                {"facts": '\'{"answer":"z"}\''}, "kind = 'signal' AND source = 'a'"
            ),
            "altered content",
        ),
        (
            lambda log: log.update({"confidence": "0.1"}, "kind = 'signal'"),
            "altered, added or missing",
        ),
        (
            lambda log: log.update(dict.fromkeys(("id", "facts", "salt"), "NULL"), "source = 'a'"),
            "no erasure on record",
        ),
        (lambda log: log.delete("source = 'b'"), "altered, added or missing"),
        (lambda log: log.delete("seq = 2"), "commit 2 is missing"),
        (lambda log: log.delete("source = 'b'"), "differs in"),
    ],
    ids=range(6),
)
def test_verify_notices_damage(ledger, store, damage, problem):
    for source in "ab":
        ledger.case("c").propose(source, "x", 0.9)
    ledger.case("c").decide()
    assert ledger.verify().ok
    ledger.close()
    damage(lance.dataset(store / "log.lance"))
    assert any(problem in found for found in open_ledger(store).verify().problems)


def test_repair_recovers_a_torn_manifest_and_a_wrong_history(ledger, store):
    ledger.import_tables(simulated(10))
    card = ledger.scorecard()
    lance.dataset(store / "history.lance").update({"correct": "true"})
    assert "history table differs" in ledger.verify().problems[0]
    newest = min((store / "log.lance/_versions").glob("*.manifest"))
    newest.with_name(f"{int(newest.stem) - 1}.manifest").touch()
    with pytest.raises(StoreError, match="trackrecord repair"):
        open_ledger(store)
    assert "torn manifest" in Ledger.repair(store)[0]
    ledger = open_ledger(store)
    assert ledger.scorecard().equals(card)
    ledger.case("new").propose("a", "x")
    assert ledger.verify().ok


@pytest.mark.parametrize("fault", ["remount,ro", "remount,size=4k"], ids=["read-only", "full"])
def test_a_read_only_or_full_disk_gives_a_clear_error_and_an_intact_store(tmp_path, fault):
    if subprocess.run(
        ["sh", "-c", "unshare -rm true"], capture_output=True, check=False
    ).returncode:
        pytest.skip("needs Linux mount namespaces")
    script = f"""
import os, shutil, subprocess
disk = sys.argv[1]
mount = lambda options: subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk], check=True)
mount("size=8m")
killed = "import os; from trackrecord import *; Ledger(%r).case('a').propose('m', 'x'); os._exit(0)"
subprocess.run([sys.executable, "-c", killed % (disk + "/store")], check=True)
mount("{fault}".replace("4k", str(shutil.disk_usage(disk).used)))
ledger = Ledger(disk + "/store")
try:
    ledger.case("b").propose("m", "x")
except StoreError as error:
    print(error)
print(ledger.history()["case_id"].to_list())
mount("remount,rw,size=8m")
ledger.case("c").propose("m", "x")
print(ledger.verify().ok, len(ledger.history()))
"""
    error, readable, after = python(script, tmp_path, wrapper=["unshare", "-rm"]).splitlines()
    assert "cannot write to the store" in error
    assert ("Read-only" if fault.endswith("ro") else "disk is full") in error
    assert (readable, after) == ("['a']", "True 2")


def test_a_backup_made_while_others_write_is_a_whole_store(ledger, store, tmp_path):
    ledger.import_tables(simulated(30).drop("truth"))
    ledger.decide()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(
            lambda: [open_ledger(store).case(f"n{n}").propose("a", "x") for n in range(60)]
        )
        result = ledger.backup(tmp_path / "copy")
        writing.result()
    assert (result.ok, result.decisions) == (True, 30)
    assert open_ledger(tmp_path / "copy").history().equals(ledger.history(version=result.version))
    with pytest.raises(Conflict, match="already holds"):
        ledger.backup(tmp_path / "copy")


def test_erasure_reaches_every_file_and_leaves_the_rest_unchanged(store):
    ledger = open_ledger(store, embedder=(embedder := WordEmbedder()))
    ledger.import_tables(simulated(30))
    ledger.graph.define(edge_types())
    ledger.graph.assert_on_accept("runs_on", lambda d: (d.subject, d.answer), agent="a", task="t")
    own, common = ledger.add_evidence("xylophonist's letter"), ledger.add_evidence("the rules")
    for person, word in (("p1", "xylophonist"), ("p2", "other")):
        case = ledger.case(f"of-{person}", f"about a {word}", subject=person)
        for source in ("m0", "m1"):
            case.propose(
                source, word, evidence=[common.request(), *[own.request()] * (person == "p1")]
            )
        with pytest.raises(Rejected):
            case.propose("m2", word, 9)
        case.decide()
        case.resolve(f"no {word}")
    ledger.loop("m0").step()
    assert ledger.history(like="xylophonist")["case_id"][0] == "of-p1"
    pinned, others = ledger.version, ledger.history().filter(pl.col("case_id") != "of-p1")
    vector = embedder.model.checked(embedder.embed(["about a xylophonist"]), 1).tobytes()
    assert any(vector in data for data in files(store).values())
    assert stored_anywhere(store, "xylophonist")

    erasure = ledger.erase(subjects=["p1"])
    assert (erasure.cases, erasure.evidence_kept) == (1, 1)
    assert not stored_anywhere(store, "xylophon")
    assert not any(vector in data for data in files(store).values())
    assert ledger.history().equals(others)
    assert ledger.history(version=pinned).equals(others)
    assert ledger.graph.read("p2", "runs_on").objects == ["other"]
    assert (result := ledger.verify()).problems == ()
    assert result.erased == erasure.records
    with pytest.raises(Conflict, match="erased"):
        ledger.case("of-p1").propose("m0", "again")
    assert ledger.erase(subjects=["p1"]).records == 0


def test_erasure_reaches_large_indexed_files(ledger, store):
    rows = pl.DataFrame({"case_id": range(30_000)}).with_columns(answer=pl.format("a{}", "case_id"))
    ledger.import_tables(rows.with_columns(pl.col("answer").replace("a7", "xylophonist")))
    assert ledger.history(like="xylophonist")["case_id"].to_list() == ["7"]
    assert stored_anywhere(store, "xylophonist")
    ledger.erase(["7"])
    assert not stored_anywhere(store, "xylophon")
    assert len(ledger.history()) == 29_999


def test_erasing_one_subject_keeps_the_others_of_its_case(ledger):
    case = ledger.case("photo", subject=["left", "right"])
    for subject in ("left", "right"):
        case.propose("a", f"{subject}-name", subject=subject)
    case.decide_all()
    ledger.erase(subjects=["left"])
    assert [decision.leading for decision in case.decide_all()] == ["right-name"]
    assert ledger.verify().problems == ()


def test_retention_erases_by_age_and_an_import_does_not_bring_it_back(ledger):
    ledger.import_tables(rows := simulated(5, dated=True))
    ledger.case("recent").propose("m0", "a")
    assert ledger.erase(older_than=datetime.now(UTC) - START - timedelta(days=1)).cases == 5
    assert "erased" in ledger.import_tables(rows).notes[0]
    assert ledger.history()["case_id"].to_list() == ["recent"]
    with pytest.raises(Invalid, match="outside"), ledger.batch():
        ledger.erase(["recent"])


def test_a_busy_writer_still_finds_the_cases_that_another_has_written(tmp_path):
    busy, other = open_ledger(tmp_path), open_ledger(tmp_path)
    other.case("before").propose("m", "a")
    for number in range(12):
        busy.case(f"own-{number}").propose("m", "a")
    other.case("after").propose("m", "a")
    busy.import_tables(pl.DataFrame({"case_id": ["bulk"], "source": ["m"], "answer": ["a"]}))
    busy.case("last").propose("m", "a")
    found = [len(busy.case(name).signals) for name in ("before", "own-11", "after", "bulk", "new")]
    assert found == [1, 1, 1, 1, 0]
