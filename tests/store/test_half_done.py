"""What did not happen is never reported as done."""

import asyncio
import os
import shutil
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from filelock import FileLock
from helpers import ROOT, open_ledger, python, simulated, stored_anywhere

from trackrecord import Ledger, NotFound, Policy, Rejected, StoreError
from trackrecord.ledger.live import Consensus, Source
from trackrecord.store.log.log import Log
from trackrecord.store.storage.database import Database

SECRET = "xylophonist"


def test_a_backup_onto_a_full_disk_leaves_nothing_to_restore(ledger, store, tmp_path):
    if subprocess.run(["sh", "-c", "unshare -rm true"], check=False).returncode:
        pytest.skip("needs Linux mount namespaces")
    ledger.case("c", os.urandom(200_000).hex()).propose("m", "a")
    (disk := tmp_path / "disk").mkdir()
    script = """
import subprocess
ledger, disk = Ledger(sys.argv[1]), sys.argv[2]
mount = lambda options: subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk], check=True)
mount("size=64k")
for step in (lambda: ledger.backup(disk + "/copy"), lambda: Ledger(disk + "/copy", create=False)):
    try:
        step()
    except TrackrecordError as error:
        print(type(error).__name__)
mount("remount,size=8m")
print(ledger.backup(disk + "/copy").records)
"""
    printed = python(script, store, disk, wrapper=["unshare", "-rm"])
    assert printed.split() == ["StoreError", "NotFound", "2"]


def test_an_erasure_during_a_backup_or_verify_alarms_neither(ledger, store, tmp_path, monkeypatch):
    def erasing_first(log, *versions):
        while due:
            open_ledger(store).erase([due.pop()])
        return in_order(log, *versions)

    ledger.import_tables(simulated(3))
    in_order, due = Log.in_order, ["c0"]
    monkeypatch.setattr(Log, "in_order", erasing_first)
    assert ledger.verify().problems == ()
    due.append("c1")
    assert ledger.backup(tmp_path / "copy").problems == ()
    assert set(open_ledger(tmp_path / "copy").history()["case_id"]) == {"c2"}


@pytest.mark.parametrize(("owner", "step"), [(Log, "erase"), (Database, "purge")])
def test_an_interrupted_erasure_hides_its_content_and_asks_for_repair(
    ledger, store, monkeypatch, owner, step
):
    def crash(*_):
        raise KeyboardInterrupt

    ledger.case("c", SECRET).propose("m", SECRET)
    pinned = ledger.version
    assert len(ledger.history(like=SECRET)) == 1
    with monkeypatch.context() as patch:
        patch.setattr(owner, step, crash)
        with pytest.raises(KeyboardInterrupt):
            ledger.erase(["c"])
    ledger = open_ledger(store)
    reads = ledger.history(), ledger.history(like=SECRET), ledger.history(version=pinned)
    assert ([len(rows) for rows in reads], ledger.case("c").details.text) == ([0, 0, 0], None)
    assert "trackrecord repair" in ledger.verify().problems[0]
    Ledger.repair(store)
    assert not stored_anywhere(store, SECRET)
    assert open_ledger(store).verify().problems == ()


_FAST_CLOCK = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    int (*real)(clockid_t, struct timespec *) = dlsym(RTLD_NEXT, "clock_gettime");
    int status = real(clock, now);
    now->tv_sec += clock == CLOCK_REALTIME ? 3600 : 0;
    return status;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler to set a clock fast")
def test_erasure_takes_what_was_written_while_the_clock_was_fast(store, tmp_path):
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-o", shim := tmp_path / "clock.so", "-"]
    subprocess.run(compiler, input=_FAST_CLOCK, text=True, check=True)
    write = "l = Ledger(sys.argv[1], embedder=None); l.case('c', sys.argv[2]).propose('m', 'a'); l.history()"
    python(write, store, SECRET, wrapper=["env", f"LD_PRELOAD={shim}"])
    open_ledger(store).erase(["c"])
    assert not stored_anywhere(store, SECRET)


def copied_into_another_case(ledger):
    ledger.set_policy(Policy(fallback="last_accepted"))
    for case_id, answers in {"c": (SECRET, SECRET), "other": "pq"}.items():
        case = ledger.case(case_id, subject="person")
        for source, answer in zip("ab", answers, strict=True):
            case.propose(source, answer)
        assert case.decide().answer == SECRET
    case.resolve(success=True)


def evidence_of_a_case_never_opened(ledger):
    ledger.add_evidence(SECRET, case_id="c")


def evidence_of_a_refused_signal(ledger):
    with suppress(Rejected):
        ledger.case("c").propose("m", "a", 7, evidence=[ledger.add_evidence(SECRET).request()])


def a_key_of_a_refused_answer(ledger):
    ledger.add_schema("s", {"properties": {"owed": {"additionalProperties": {"type": "number"}}}})
    with suppress(Rejected):
        ledger.case("c", schema="s").propose("m", {"owed": {SECRET: "much"}})


def a_label_of_one_case_with_many_subjects(ledger):
    with ledger.batch():
        case = ledger.case("c", subject=list("0123456789"))
        for subject in case.details.subjects:
            case.propose("m", SECRET, 0.9, subject=subject)
            case.resolve(SECRET, subject=subject)
    ledger.calibrate()


@pytest.mark.parametrize(
    "plant",
    [
        copied_into_another_case,
        evidence_of_a_case_never_opened,
        evidence_of_a_refused_signal,
        a_key_of_a_refused_answer,
        a_label_of_one_case_with_many_subjects,
    ],
)
def test_no_copy_outlives_an_erasure(ledger, store, plant):
    plant(ledger)
    assert stored_anywhere(store, SECRET)
    ledger.erase(["c"])
    assert not stored_anywhere(store, SECRET)
    assert ledger.verify().problems == ()


def test_a_signal_dated_in_the_future_does_not_hold_off_retention(ledger, store):
    ledger.case("c", SECRET).propose("m", "a", at=datetime(2999, 1, 1, tzinfo=UTC))
    assert ledger.erase(older_than=timedelta(0)).cases == 1
    assert not stored_anywhere(store, SECRET)


def test_a_decision_that_timed_out_is_never_stored_or_acted_on(ledger, store):
    lock, acted = FileLock(store / "locks" / "write", thread_local=False), []
    ledger.add_action("act", acted.append)
    for source in "ab":
        ledger.case("c").propose(source, "x")

    async def decide():
        async with Consensus(ledger, [Source("a", lambda _: "x")], store_timeout=0.5) as live:
            return await live.decide("c")

    with lock:
        decision = asyncio.run(decide())
    ledger.case("later").propose("a", "x")  # It queues behind the write that was given up.
    assert (decision.action, decision.stored) == ("degrade", False)
    assert (ledger.case("c").decisions, ledger.run_actions(), acted) == ([], 0, [])


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 100)])
def test_a_lost_or_short_log_file_is_named_as_damage(ledger, store, harm):
    ledger.import_tables(simulated(5))
    harm(next((store / "log.lance/data").iterdir()))
    for use in (lambda: open_ledger(store).history(), lambda: Ledger.repair(store)):
        with pytest.raises(StoreError, match=r"damaged.*restore a backup"):
            use()


def test_a_store_that_lost_its_log_is_not_taken_for_a_new_one(ledger, store):
    ledger.import_tables(simulated(5))
    ledger.history()
    shutil.rmtree(store / "log.lance")
    with pytest.raises(StoreError, match="log is gone"):
        open_ledger(store)
    with pytest.raises(NotFound):
        open_ledger(store / "elsewhere", create=False)


def test_verify_names_the_cases_that_a_format_1_erasure_took_unasked(store):
    """In this store, `asked` was erased while `bystander` was written in the same commit."""
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1-erased-unasked.tar.gz", store)
    ledger = open_ledger(store, create=False)
    (problem,) = ledger.verify().problems
    assert problem.startswith("case 'bystander' was erased while it was being written")
    ledger.erase(["bystander"])
    assert ledger.verify().problems == ()
