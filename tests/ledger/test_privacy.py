"""Content reaches no one who may not read it, is gone when it should be, and is never lost."""

import asyncio
import shutil
from datetime import timedelta

import httpx
import polars as pl
import pytest
from helpers import (
    WordEmbedder,
    endpoint,
    open_ledger,
    python,
    serving_here,
    simulated,
    stored_anywhere,
)

from trackrecord import Client, Conflict, Forbidden, Policy
from trackrecord.memory.embedders import openai_requests


@pytest.fixture
def url(ledger):
    with serving_here(ledger) as url:
        yield url


def post(url, token, route, **body):
    return httpx.post(f"{url}/v1/{route}", json=body, headers={"Authorization": f"Bearer {token}"})


def test_an_application_learns_nothing_of_a_case_that_is_not_its_own(ledger, url):
    case = ledger.case("t", "SECRET text", domain="SECRET domain", subject=["SECRET one", "two"])
    case.propose("llm", "SECRET answer", subject="two")
    case.decide("two")
    token, said = ledger.tokens.create("other", "app", sources=["own"]), {"own": {"answer": "x"}}
    tries = {"text": "?"}, {"subject": "two"}, {"subject": "?"}, {"domain": "?"}, {}
    replies = [post(url, token, "decide", case_id="t", answers=said, **more) for more in tries]
    replies += [post(url, token, "cases", case_id="t", **more) for more in tries]
    replies += [
        post(url, token, "outcomes", case_id="t", success=True, **more) for more in tries[1:]
    ]
    assert [reply.text for reply in replies if "SECRET" in reply.text] == []


def test_a_limited_token_can_neither_read_nor_judge_a_case_that_has_no_text(ledger, url):
    ledger.case("t").propose("llm", "SECRET")
    token = ledger.tokens.create("other", "app", sources=["own"])
    replies = [
        post(url, token, "decide", case_id="t", answers={}, text=text) for text in (None, "?")
    ]
    replies.append(post(url, token, "outcomes", case_id="t", success=False))
    assert [reply.status_code for reply in replies] == [403] * 3


def test_an_application_is_shown_no_note_and_no_rival_of_another_source(ledger, url):
    case = ledger.case("t", "text")
    case.propose("other", "zSECRET"), case.propose("own", "x")
    case.review("reviewer-1", "x", note="SECRET")
    with Client(url, ledger.tokens.create("shop", "app", sources=["own"])) as client:
        decision = client.decide("t", answers={"own": "x"})
    assert (decision.answer, "SECRET" in decision.model_dump_json()) == ("x", False)


def test_a_source_cannot_choose_its_policy_or_keep_a_case_from_the_application(ledger, url):
    ledger.set_policy(Policy(domain="lax", min_sources=1))
    source = ledger.as_source("llm")
    with pytest.raises(Forbidden, match="its own policy"):
        source.open_case("t", domain="lax")
    source.open_case("t", "a squatter's text", domain="later", subject="someone")
    source.propose("t", "refund")
    ledger.set_policy(Policy(domain="later", min_sources=1))
    with Client(url, ledger.tokens.create("shop", "app")) as client:
        assert client.decide("t", "the text", answers={"rules": "fraud"}).action == "escalate"
    assert ledger.history().select("text", "domain").unique().rows() == [("the text", None)]
    with pytest.raises(Conflict):
        ledger.case("t", "yet another")
    assert ledger.verify().ok


def test_a_refusal_whose_check_was_put_off_is_no_server_error(ledger, url):
    ledger.add_schema("s/1", {"properties": {"name": {"pattern": "^a$"}}})
    ledger.case("c", schema="s/1")
    reply = post(url, ledger.tokens.create("llm"), "signals", case_id="c", answer={"name": "b"})
    assert (reply.status_code, reply.json()["error"]["field"]) == (422, "name")


def test_history_comes_in_one_order_over_http_and_in_python(ledger, url):
    ledger.import_tables(simulated(3, (0.9,)))
    with Client(url, ledger.tokens.create("reader", "analyst")) as client:
        for order in ({}, {"oldest_first": True}):
            assert [row.case_id for row in client.history(**order)] == list(
                ledger.history(**order)["case_id"]
            )


@pytest.mark.parametrize("key", [None, "ours"])
def test_no_header_of_the_environments_openai_account_is_sent(monkeypatch, key):
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS", "api-key: SECRET\nauthorization: SECRET\nuser-agent: SECRET"
    )
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "SECRET")
    with endpoint(lambda _: (200, {}), seen := []) as url:
        openai_requests.post(url, key, "embeddings", {}, openai_requests.Patience(10, 0), bool)
        asyncio.run(openai_requests.post_async(url, key, "chat/completions", {}))
    assert [headers["Authorization"] for _, headers in seen] == [key and "Bearer ours"] * 2
    assert "SECRET" not in "".join(str(headers) for _, headers in seen)


def test_a_spool_serves_one_store_and_keeps_no_text_once_its_sender_has_gone(ledger, url, tmp_path):
    other, spool = open_ledger(tmp_path / "other"), tmp_path / "spool"
    job = "with Client(*sys.argv[1:3]) as c: c.scorer(spool=sys.argv[3]).decide('t', 'SECRET', answers={})"
    look = "import pathlib; print(any(b'SECRET' in p.read_bytes() for p in pathlib.Path(sys.argv[1]).iterdir()))"
    with Client(url, ledger.tokens.create("service", "app")) as service:
        service.scorer(spool=spool, refresh=600)
        python(job, url, ledger.tokens.create("job", "app", sources=["llm"]), spool)
        assert (python(look, spool), ledger.case("t").details.text) == ("False\n", "SECRET")
    with (
        serving_here(other) as elsewhere,
        Client(elsewhere, other.tokens.create("shop", "app")) as client,
        pytest.raises(Conflict, match="another store"),
    ):
        client.scorer(spool=spool)


def test_the_stores_own_records_renew_no_case(ledger, store):
    rows = simulated(20, dated=True).with_columns(text=pl.col("text") + " OLDSECRET")
    ledger.import_tables(rows.head(30).select("case_id", "text", "truth", "resolved_at").unique())
    ledger.import_tables(rows.tail(30).drop("truth", "resolved_at"), simulated(2, first=50))
    ledger.precedents.on()
    ledger.calibrate()
    ledger.decide()
    assert ledger.erase(older_than=timedelta(days=100)).cases == 20
    assert not stored_anywhere(store, "OLDSECRET")


def test_a_backup_has_the_runs_and_the_vectors_and_needs_no_original(store, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.delenv("TRACKRECORD_MLFLOW")
    ledger = open_ledger(store, embedder=WordEmbedder())
    ledger.import_tables(simulated(20))
    ledger.embeddings.update()
    ledger.calibrate()
    assert ledger.backup(copy := tmp_path / "copy").ok
    shutil.rmtree(store)
    client = mlflow.MlflowClient(f"sqlite:///{copy}/mlflow/mlflow.db")
    (logged,) = client.search_runs(client.get_experiment_by_name("trackrecord").experiment_id)
    assert mlflow.pyfunc.load_model(f"{logged.info.artifact_uri}/model")
    assert open_ledger(copy, embedder=WordEmbedder()).embeddings.update() == 0


def test_a_batch_does_not_read_from_memory_what_another_process_has_erased(ledger, store):
    ledger.case("c", "secret").propose("m", "a")
    with ledger.batch():
        open_ledger(store).erase("c")
        assert ledger.case("c").details.text is None


def test_evidence_of_an_erased_case_goes_with_the_last_case_that_cites_it(ledger):
    cited = ledger.add_evidence("secret", case_id="owner")
    ledger.case("other").propose("m", "a", evidence=[cited.request()])
    assert ledger.erase("owner").evidence_kept == 1
    assert ledger.erase("other").evidence_kept == 0
    assert ledger.case("third").evidence(cited.request()) is None
