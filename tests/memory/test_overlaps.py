"""Operations that run at the same time leave each other's records alone."""

import time
from concurrent.futures import ThreadPoolExecutor

from filelock import FileLock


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
