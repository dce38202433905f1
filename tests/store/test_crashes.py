import os
import random
import shutil
import time
from contextlib import suppress

import polars as pl
import pytest
from helpers import WordEmbedder, open_ledger, started, stored_anywhere
from writers import write_until_killed

from trackrecord import Ledger, NotFound, StoreError

ROUNDS = int(os.environ.get("KILL_ROUNDS", "3"))
ROUNDS_A_STORE = 10


def kill_writers(store, round_):
    """What they had acknowledged: the cases that they wrote, and those that they erased."""
    chance = random.Random(round_)
    chores = "erase", "restore", ("close", "refit", "backfill", "compact")[round_ % 4]
    writers = [started(write_until_killed, store, f"{round_}-{chore}", chore) for chore in chores]
    acknowledged = {pipe.recv() for _, pipe in writers}
    for writer, pipe in chance.sample(writers, len(writers)):
        time.sleep(chance.uniform(0, 0.4))
        assert writer.is_alive()
        writer.kill()
        writer.join()
        with suppress(EOFError):
            while True:
                acknowledged.add(pipe.recv())
    erased = {case_id for case_id in acknowledged if case_id.startswith("doomed")}
    return acknowledged - erased, erased


def check_cases(ledger, written):
    """Each case has all of its batch or none, and each acknowledged one has all its records."""
    cases = (
        ledger.history()
        .filter(~pl.col("case_id").str.starts_with("doomed"))
        .group_by("case_id")
        .agg(pl.len(), done=pl.count("truth") + pl.count("action"))
    )
    assert set(cases["len"]) == {3}
    assert written <= set(cases.filter(done=6)["case_id"])


def check_copies(store, written_before):
    """A copy is whole, or does not open."""
    for place in set(store.parent.iterdir()) - {store}:
        with suppress(NotFound, StoreError):
            copy = None
            copy = open_ledger(place, create=False)
        if copy:
            check_cases(copy, written_before)
            assert copy.verify().problems == ()
        shutil.rmtree(place)


@pytest.mark.parametrize("first", range(0, ROUNDS, ROUNDS_A_STORE))
def test_killed_processes_lose_nothing_that_was_acknowledged(ledger, store, first):
    all_written = set()
    for round_ in range(first, min(first + ROUNDS_A_STORE, ROUNDS)):
        written, erased = kill_writers(store, round_)
        check_copies(store, all_written)
        check_cases(reopened := open_ledger(store), all_written := all_written | written)
        assert not erased & set(reopened.history()["case_id"])
        if problems := reopened.verify().problems:
            assert all("trackrecord repair" in problem for problem in problems)
            Ledger.repair(store)
    assert not any(stored_anywhere(store, f'text of {case_id}"') for case_id in erased)
    reopened = open_ledger(store, embedder=WordEmbedder())
    assert reopened.verify().problems == ()
    reopened.embeddings.update()
    assert (
        reopened.embeddings.status()["embedded"].item() == reopened.history()["case_id"].n_unique()
    )
    shutil.rmtree(store)


@pytest.mark.parametrize("table", ["vectors", "history"])
def test_a_table_whose_creator_was_killed_stops_nothing(store, table):
    ledger = open_ledger(store, embedder=WordEmbedder())
    for name in ("kept", "doomed"):
        ledger.case(name, f"text of {name}").propose("a", "x")
    ledger.embeddings.update()
    ledger.history()
    shutil.rmtree(folder := next(store.glob(f"{table}*.lance")))
    (folder / "_transactions").mkdir(parents=True)
    (folder / "_transactions/0-unfinished.txn").touch()

    reopened = open_ledger(store, embedder=WordEmbedder())
    assert reopened.erase(["doomed"]).cases == 1
    assert not stored_anywhere(store, "text of doomed")
    assert reopened.backup(store.parent / "copy").problems == ()
    reopened.embeddings.update()
    assert reopened.embeddings.status()["embedded"].item() == 1
    assert reopened.history()["case_id"].to_list() == ["kept"]
    assert reopened.verify().problems == ()
