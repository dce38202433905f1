import json
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import httpx
import polars as pl
import pytest
from helpers import files, free_port, serving, serving_here, simulated, wait_until

from trackrecord import Client, Forbidden, Policy, Proposal, StoreError

SURE = {f"m{n}": ("a", 0.95) for n in range(3)}


@pytest.fixture
def token(ledger):
    return ledger.tokens.create("shop", "app")


@pytest.fixture
def connect(token, tmp_path):
    """A client with its scorer started, on a port where a server may or may not be."""

    @contextmanager
    def connect(**options):
        with Client(f"http://127.0.0.1:{connect.port}", token, retries=0) as client:
            client.scorer(**{"spool": tmp_path / "spool", "refresh": 0.05} | options)
            yield client

    connect.port = free_port()
    return connect


@pytest.fixture
def bounded(ledger):
    ledger.import_tables(simulated(400))
    ledger.set_policy(Policy(max_error=0.1, on_breach="stop"))
    ledger.calibrate()


def cases(count, **options):
    for (case_id, domain), rows in simulated(count, **options).group_by(
        "case_id", "domain", maintain_order=True
    ):
        yield (
            case_id,
            domain,
            {s: (a, c) for s, a, c in rows.select("source", "answer", "confidence").rows()},
        )


def test_it_decides_as_the_server_does_and_its_records_replay(ledger, bounded, connect):
    def both(case):
        case_id, domain, answers = case
        answers = dict(list(answers.items())[: 3 - (case_id[-1] == "7")])
        local = client.scorer().decide(case_id, domain=domain, answers=answers)
        return local, client.decide(f"{case_id}-remote", domain=domain, answers=answers)

    with serving_here(ledger, connect.port), connect() as client, ThreadPoolExecutor(4) as pool:
        pairs = list(pool.map(both, cases(40, first=1000, seed=1)))
    for local, remote in pairs:
        assert (local.action, local.probability, local.limit) == (
            remote.action,
            remote.probability,
            remote.limit,
        )
        assert ledger.case(local.case_id).decisions == [local]
    assert {local.action for local, _ in pairs} == {"accept", "escalate"}
    ledger.calibrate()
    assert (ledger.verify().decisions, ledger.verify().ok) == (80, True)


def test_it_follows_calibrations_policies_a_stopped_bound_and_a_revocation(
    ledger, bounded, connect
):
    ledger.calibrations.activate(1)  # Pinned, or the breach starts a refit that races with ours.
    with serving_here(ledger, connect.port), connect() as client:

        def decide(name="probe"):
            return client.scorer().decide(name, domain="d0", answers=SURE)

        assert {decide(f"bad{n}").action for n in range(30)} == {"accept"}
        client.scorer().flush()
        ledger.import_tables(
            pl.DataFrame({"case_id": [f"bad{n}" for n in range(30)], "truth": "b"})
        )
        wait_until(lambda: decide().reason_code == "bound_broken")
        ledger.set_policy(Policy(min_sources=4, max_error=None))
        ledger.calibrate()
        assert (
            wait_until(lambda: (last := decide()).calibration == 2 and last).reason_code
            == "too_few_agree"
        )
        client.scorer().flush()
        ledger.tokens.revoke(ledger.tokens.list()["id"].item())
        with pytest.raises(Forbidden, match="has stopped"):
            wait_until(lambda: not decide())
    assert ledger.verify().ok


def test_it_outlasts_a_killed_server_and_late_records_hide_no_error(
    ledger, store, bounded, connect, caplog
):
    with ExitStack() as stack:
        with serving("serve", store=store, port=connect.port):
            client = stack.enter_context(connect())
            made = [client.scorer().decide(f"up{n}", domain="d0", answers=SURE) for n in range(300)]
        made += [
            client.scorer().decide(name, domain="d1", answers=SURE)
            for name in ("wrong", "reviewed")
        ]
        made.append(client.scorer().decide("odd", answers={"new": "a"}))
        with pytest.raises(StoreError, match="decisions wait in"):
            client.scorer().flush()
    assert [(d.action, d.without_thresholds) for d in made[-2:]] == [
        ("accept", False),
        ("escalate", True),
    ]
    assert "the next scorer with this spool sends them" in caplog.text
    ledger.case("wrong").resolve("b")
    ledger.case("reviewed", domain="d1").review("ann", "c")
    with connect() as client:  # It starts from the rules in its spool.
        made.append(client.scorer().decide("restarted", domain="d1", answers=SURE))
        with serving_here(ledger, connect.port):
            wait_until(lambda: not client.scorer().unsent)
    assert set(ledger.history()["case_id"]) >= {decision.case_id for decision in made}
    assert ledger.case("reviewed").decisions[-1].answer == "c"
    # The review counts as the truth, so both accepted answers were wrong.
    assert ledger.reports().automation.select("graded", "error").row(0) == (2, 1)
    assert (ledger.verify().decisions, ledger.verify().ok) == (len(made) + 2, True)


def test_offline_it_stops_at_its_stated_limits(ledger, connect):
    with ExitStack() as stack:
        with serving_here(ledger, connect.port):
            full = stack.enter_context(connect(max_spool_bytes=100_000)).scorer()
        given = []
        with pytest.raises(StoreError, match="100,000 bytes, so nothing was decided"):
            given.extend(full.decide(str(n), "x" * 1000, answers=SURE) for n in range(100))
        assert full.unsent == len(given) > 20
    time.sleep(0.1)
    with pytest.raises(StoreError, match=r"for 0\.1 s \(max_offline\)"), connect(max_offline=0.1):
        pass


APPLICATION = """
import os, sys, trackrecord
scorer = trackrecord.Client(*sys.argv[1:3]).scorer(spool=sys.argv[3])
name = "parent" if os.fork() else "child"
for number in range(10**6 if name == "parent" else 50):
    decision = scorer.decide(f"{name}{number}", answers={"a": "x", "b": "x"})
    os.write(1, f"{decision.case_id}\\n".encode())
"""


def test_a_killed_application_and_its_forked_worker_lose_nothing(ledger, token, connect, tmp_path):
    with serving_here(ledger, connect.port) as url:
        words = [sys.executable, "-c", APPLICATION, url, token, tmp_path / "spool"]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as application:
            given = [application.stdout.readline() for _ in range(300)]
            application.kill()
            given += application.stdout.readlines()
        with connect():
            pass
    assert set(ledger.history()["case_id"]) >= {line.strip() for line in given} >= {"child49"}
    assert ledger.verify().ok


def test_a_shared_spool_sends_nothing_under_a_narrower_token_and_keeps_no_text(
    ledger, connect, tmp_path
):
    narrow = ledger.tokens.create("narrow", "app", sources=["m0"])
    with ExitStack() as stack:
        with serving_here(ledger, connect.port):
            client = stack.enter_context(connect())
        client.scorer().decide("wide", "private words", answers=SURE)
    with serving_here(ledger, connect.port) as url:
        with Client(url, narrow) as other:
            other.scorer(spool=tmp_path / "spool").decide("narrow", answers={"m0": "a"})
        with connect() as client:
            client.scorer().decide("later", "private words", answers=SURE)
            wait_until(lambda: b"private words" not in b"".join(files(tmp_path / "spool").values()))
    assert set(ledger.history()["case_id"]) == {"wide", "narrow", "later"}


def test_a_client_cannot_plant_a_decision_and_a_refusal_is_kept(
    ledger, token, connect, tmp_path, caplog
):
    ledger.case("taken", "another text")
    ledger.case("erased").propose("m", "x")
    ledger.erase(["erased"])
    with ExitStack() as stack:
        with serving_here(ledger, connect.port):
            client = stack.enter_context(connect())
        for name in ("taken", "erased", "forged", "broken", "sound"):
            client.scorer().decide(name, f"text of {name}", answers={"lone": Proposal(answer="x")})
        with closing(sqlite3.connect(tmp_path / "spool/spool.db")) as spool, spool:
            change = (
                "UPDATE waiting SET record = CAST(replace(record, ?, ?) AS BLOB) WHERE number = ?"
            )
            spool.executemany(
                change, [('"escalate"', '"accept"', 3), ('"rules":3', '"rules":99', 4)]
            )
        with serving_here(ledger, connect.port) as url:
            wait_until(lambda: client.scorer().refused == 4)
            assert "scorer_refusals_total 2" in httpx.get(f"{url}/metrics").text
    lines = (tmp_path / "spool/refused.jsonl").read_text()
    reasons = {line["case_id"]: line["reason"] for line in map(json.loads, lines.splitlines())}
    assert ("differs in action" in reasons["forged"], "never changes" in reasons["taken"]) == (
        True,
        True,
    )
    assert (
        "text of taken" in lines,
        "text of erased" in lines,
        "refused 4 decisions" in caplog.text,
    ) == (True, False, True)
    assert ledger.history()["case_id"].to_list() == ["sound"]
