"""Operations that run at the same time leave each other's records alone."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event

import polars as pl
import pytest
from filelock import FileLock
from helpers import WordEmbedder, edge_types, open_ledger, simulated, wait_until

from trackrecord import Conflict, Ledger, StoreError


def in_one_commit(store, ledger, *calls):
    """The results of calls that queued, in this order, behind a commit, and so share the next."""
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        with FileLock(store / "locks" / "write"):
            queued = []
            for call in (lambda: ledger.case("ahead", "of the queue"), *calls):
                queued.append(pool.submit(call))
                time.sleep(0.2)
        return [call.result() for call in queued[1:]]


def test_an_erasure_spares_the_cases_that_share_its_commit(store, ledger):
    ledger.case("x").propose("m0", "a")
    _, erasure = in_one_commit(
        store, ledger, lambda: ledger.case("other").propose("m0", "a"), lambda: ledger.erase(["x"])
    )
    assert erasure.cases == 1
    assert ledger.history()["case_id"].to_list() == ["other"]


def test_an_import_sees_only_its_own_cases_among_the_rows_of_its_commit(store, ledger):
    rows = pl.DataFrame({"case_id": ["mine"], "source": ["m0"], "answer": ["a"], "truth": ["a"]})
    _, imported = in_one_commit(
        store,
        ledger,
        lambda: ledger.case("other", subject="s").propose("m0", "a"),
        lambda: ledger.import_tables(rows),
    )
    assert (imported.cases, imported.signals, imported.outcomes) == (1, 1, 1)
    assert ledger.history(case_id="mine").select("subject", "correct").row(0) == (None, True)


def test_a_decision_queued_behind_a_calibration_is_made(store, ledger):
    ledger.import_tables(simulated(5))
    ledger.calibrate()  # So that the next one is quick to reach the queue.
    calibration, decision = in_one_commit(store, ledger, ledger.calibrate, ledger.case("c0").decide)
    assert decision.calibration in (1, calibration.number)


@contextmanager
def busy_writers(ledger, threads=3):
    """Gives the cases whose signal, decision and outcome have all been acknowledged."""
    acknowledged, stop = [], Event()

    def write(name):
        for number in count():
            case = ledger.case(f"{name}-{number}", f"text {number}")
            case.propose("m0", "a", 0.9)
            case.decide()
            case.resolve("a")
            acknowledged.append(case.id)
            if stop.is_set():
                return

    with ThreadPoolExecutor(threads) as pool:
        writers = [pool.submit(write, f"w{number}") for number in range(threads)]
        try:
            wait_until(lambda: acknowledged or any(writer.done() for writer in writers))
            yield acknowledged
        finally:
            stop.set()
    for writer in writers:
        writer.result()


CHORES = {
    "erase": lambda ledger, place, turn: ledger.erase([f"c{turn}"]),
    "backup": lambda ledger, place, turn: ledger.backup(place / f"copy-{turn}").ok,
    "verify": lambda ledger, place, turn: ledger.verify().ok,
    "repair": lambda ledger, place, turn: Ledger.repair(place / "store"),
    "calibrate": lambda ledger, place, turn: ledger.calibrate(),
    "decide": lambda ledger, place, turn: len(ledger.decide()),
    "embed": lambda ledger, place, turn: ledger.embeddings.update() + 1,
    "collect": lambda ledger, place, turn: ledger.graph.collect(ledger.version) + 1,
    "export": lambda ledger, place, turn: ledger.export("history", place / "history.csv"),
}


@pytest.mark.parametrize("chore", CHORES)
def test_maintenance_beside_busy_writers_loses_nothing(store, tmp_path, chore):
    ledger = open_ledger(store, embedder=WordEmbedder())
    ledger.import_tables(simulated(10), simulated(3, first=10).drop("truth"))
    with busy_writers(ledger) as acknowledged:
        for turn in range(2):
            assert CHORES[chore](ledger, tmp_path, turn)
    whole = ledger.history().drop_nulls(["text", "action", "truth"]).filter(answer="a")
    assert set(acknowledged) <= set(whole["case_id"])
    imported = {f"c{number}" for number in range(2 * (chore == "erase"), 13)}
    assert set(ledger.history()["case_id"]) == imported | set(acknowledged)
    assert ledger.verify().problems == ()


def test_a_pinned_read_holds_nothing_later_while_others_write(ledger):
    reads = []
    with busy_writers(ledger):
        for _ in range(12):
            reads.append((version := ledger.version, ledger.history(version=version)))
    for version, rows in reads:
        assert rows["version"].max() <= version
        assert rows.equals(ledger.history(version=version))


@pytest.mark.parametrize("oldest_first", [False, True])
def test_a_pinned_page_is_the_page_that_was_read_then(ledger, oldest_first):
    rows = simulated(30)
    ledger.import_tables(rows.with_columns(pl.when(pl.col("domain") == "d0").then("truth")))
    pages = [{"limit": 7, "offset": 5}, {"limit": 5, "correct": True}, {"source": "m1"}]
    version, then = ledger.version, [ledger.history(oldest_first=oldest_first, **p) for p in pages]
    ledger.import_tables(rows, simulated(5, first=30))
    ledger.case("c0").resolve("z")
    for page, expected in zip(pages, then, strict=True):
        assert ledger.history(version=version, oldest_first=oldest_first, **page).equals(expected)


def test_a_process_that_outlives_a_restore_refuses_to_write(ledger, store, tmp_path):
    ledger.case("kept").propose("m", "a")
    ledger.backup(tmp_path / "copy")
    ledger.case("lost").propose("m", "a")
    shutil.move(store, tmp_path / "old")
    open_ledger(tmp_path / "copy").backup(store)
    for name in ("one", "two", "three"):  # The restored store overtakes what the process remembers.
        with pytest.raises(StoreError, match="open it again"):
            ledger.case("after").propose("m", "a")
        open_ledger(store).case(name).propose("m", "a")
    assert open_ledger(store).verify().problems == ()


def test_a_batch_never_returns_a_status_that_it_does_not_store(ledger, store):
    def write():
        with ledger.batch():
            edge = ledger.graph.assert_edge("api", "runs_on", "staging", agent="a", task="t")
            assert edge.status == "active"
            open_ledger(store).graph.assert_edge("api", "runs_on", "live", agent="b", task="t")

    ledger.graph.define(edge_types())
    with pytest.raises(Conflict, match="was not written"):
        write()
    assert ledger.graph.read("api", "runs_on").objects == ["live"]


def test_a_rollback_undoes_the_last_activation(ledger):
    ledger.import_tables(simulated(5))
    for _ in range(3):
        ledger.calibrate()
    ledger.calibrations.activate(2)
    assert [ledger.calibrations.rollback() for _ in range(3)] == [3, 2, 1]
