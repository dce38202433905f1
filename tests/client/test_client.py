import asyncio
import json
import os
import runpy
import shutil
import subprocess
import sys
import tomllib

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import (
    ROOT,
    START,
    endpoint,
    free_port,
    open_ledger,
    python,
    serving_here,
    simulated,
    wait_until,
)
from prometheus_client.parser import text_string_to_metric_families

from trackrecord import (
    AsyncClient,
    Client,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Proposal,
    Rejected,
    StoreError,
)

ANSWERS = {"llm": ("refund", 0.95), "rules": ("refund", None), "silent": None}


@pytest.fixture
def url(ledger):
    with serving_here(ledger) as url:
        yield url


@pytest.fixture
def client(ledger, url):
    with Client(url, ledger.tokens.create("shop", "app")) as client:
        yield client


def test_one_request_is_one_commit_and_can_be_repeated(ledger, client):
    version = ledger.version
    first, again = (
        client.decide("t", "Charged twice", domain="billing", answers=ANSWERS) for _ in range(2)
    )
    assert (first.answer, again, ledger.version) == ("refund", first, version + 1)
    assert (ledger.case("t").decisions, ledger.case("t").details.domain) == ([first], "billing")
    assert client.resolve("t", success=True).decided == {"answer": "refund"}
    assert ledger.verify().ok


@pytest.mark.parametrize("way", [lambda client: client, Client.scorer], ids=["server", "scorer"])
def test_richer_answers_and_refusals(ledger, client, way):
    listed = dict(zip(np.arange(2), np.array([0.25, 0.75], np.float32), strict=True))
    draws = [Proposal(answer=1, sample=n, cost=0.5, tokens=np.int64(7)) for n in range(3)]
    decide = way(client).decide
    assert (
        decide(
            "t", subject="u", answers={"net": Proposal(probabilities=listed), "llm": draws}
        ).answer
        == 1
    )
    for bad in (("a", 85), ("a", float("nan")), "", Proposal(answer="a", cost=-1), object()):
        with pytest.raises(Rejected, match="of 'bad' was refused"):
            decide("refused", answers={"good": "a", "bad": bad})
    with pytest.raises(Rejected, match="store's own source"):
        decide("refused", answers={"precedent": "a"})
    with pytest.raises(Invalid, match="own sample"):
        decide("refused", answers={"llm": [Proposal(answer="a"), Proposal(answer="b")]})
    with pytest.raises(NotFound, match="add it first"):
        decide("refused", schema="new/1", answers={})
    client.close()
    assert (ledger.case("refused").signals, ledger.verify().ok) == ([], True)
    assert ledger.scorecard().filter(source="llm").select("cost", "tokens").row(0) == (1.5, 21)


def test_an_app_answers_only_for_its_sources_and_gives_no_truth(ledger, url):
    with Client(url, ledger.tokens.create("shop", "app", sources=["llm"])) as client:
        for decide in (client.decide, client.scorer().decide):
            with pytest.raises(Forbidden, match="not 'rules'"):
                decide("t", answers=ANSWERS)
        client.decide("t", "one", answers={"llm": "a"})
        with pytest.raises(Conflict, match="never changes"):
            client.decide("t", "two", answers={"llm": "a"})
        with pytest.raises(Forbidden, match="only success"):
            client.resolve("t", "a")
    with pytest.raises(Forbidden, match="tokens create"):
        Client(url, "tr_wrong").decide("t", answers={})


def test_one_request_hears_a_precedent_for_its_new_text(ledger, client):
    ledger.case("old", "my parcel is late").resolve("delivery")
    ledger.precedents.on()
    assert client.decide("new", "my parcel is very late", answers={}).leading == "delivery"
    local = client.scorer().decide("local", "my parcel is late", answers=ANSWERS)
    assert {part.source for part in local.attribution} == {"llm", "rules"}
    client.close()
    assert (ledger.verify().decisions, ledger.verify().ok) == (2, True)


def test_grades_history_and_briefings_from_asyncio(ledger, url):
    ledger.import_tables(simulated(20, dated=True))

    async def main():
        async with (
            AsyncClient(url, ledger.tokens.create("m0")) as source,
            AsyncClient(url, ledger.tokens.create("r", "reviewer")) as reviewer,
        ):
            briefing = await source.briefing("new", "refund word1")
            await asyncio.gather(
                *(source.propose(name, "a", 0.5, latency=0.2) for name in ("new", "other"))
            )
            await reviewer.grade("new", "m0", correct=False)
            return briefing, await source.history("m0", case_id="new", correct=False, since=START)

    briefing, (row,) = asyncio.run(main())
    assert (len(briefing.messages), row.answer, row.latency) == (8, "a", 0.2)


def test_retries_time_outs_and_a_later_server_s_fields(ledger):
    record = json.loads(ledger.case("t").decide().model_dump_json()) | {"from_the_future": 1}
    replies = iter([(None, None), (503, "<html>"), (200, {"record": record})])
    with endpoint(lambda _: next(replies)) as url:
        assert Client(url, "t").decide("t", answers={}).case_id == "t"
    with endpoint(lambda _: wait_until(lambda: done) and (None, None)) as url:
        done = False
        with pytest.raises(StoreError, match="timed out"):
            Client(url, "t", timeout=0.05, retries=0).decide("t", answers={})
        done = True
    with pytest.raises(StoreError, match="needs the server once"):
        Client(f"http://127.0.0.1:{free_port()}", "t", retries=0).scorer()


def test_metrics_have_no_caller_s_words(ledger, client, url):
    client.decide("secret", "secret", domain="secret", answers={"secret": "secret"})
    client.scorer().decide("t", answers=ANSWERS)
    client.scorer().flush()
    httpx.request("SECRET", f"{url}/secret"), httpx.get(f"{url}/v1/secret")
    text = httpx.get(f"{url}/metrics").text
    found = {
        (s.name, *s.labels.values()): s.value
        for f in text_string_to_metric_families(text)
        for s in f.samples
    }
    assert "secret" not in text.lower()
    assert (
        found["trackrecord_decisions_total", "escalate", "server"]
        == found["trackrecord_decisions_total", "accept", "scorer"]
        == 1
    )
    assert (
        found["trackrecord_requests_total", "POST", "/v1/decide", "200"],
        found[("trackrecord_store_version",)],
    ) == (1, ledger.version)


TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(seen := InMemorySpanExporter()))
with Client(*sys.argv[1:3]) as client, trace.get_tracer("app").start_as_current_span("request") as root:
    client.decide("remote", answers={"m": "private"})
    client.scorer().decide("local", answers={"m": "private"})
    Ledger(sys.argv[3]).case("direct").decide()
spans = [span for span in seen.get_finished_spans() if span.name == "trackrecord.decide"]
assert [span.attributes["trackrecord.decision.action"] for span in spans] == ["escalate"] * 3
assert "private" not in "".join(span.to_json() for span in spans)
print(trace.format_trace_id(root.context.trace_id))
"""


def test_a_decision_is_a_span_and_records_its_trace(ledger, store, url, client):
    trace_id = python(TRACED, url, ledger.tokens.create("traced", "app"), store).strip()
    assert {ledger.case(name).decisions[0].trace_id for name in ("remote", "local", "direct")} == {
        trace_id
    }
    assert (client.decide("untraced", answers={}).trace_id, ledger.verify().ok) == (None, True)


def test_the_example_goes_from_requests_to_thumbs_and_a_refit(store, monkeypatch):
    ledger = open_ledger(store, refit_every=60)
    monkeypatch.setenv(
        "TRACKRECORD_TOKEN", ledger.tokens.create("router", "app", sources=["keywords", "numbers"])
    )
    with serving_here(ledger) as url:
        monkeypatch.setenv("TRACKRECORD_URL", url)
        with TestClient(runpy.run_path(ROOT / "examples/ticket_router.py")["app"]) as app:

            def route(name, text):
                return app.post("/tickets", json={"id": str(name), "text": text}).json()

            kinds = [
                ("refund please", "billing"),
                ("parcel 12", "delivery"),
                ("invoice 7", "billing"),
                ("late", "delivery"),
            ]
            tickets = list(enumerate(kinds * 15))
            routed = [route(number, text) for number, (text, _) in tickets]
            assert routed[1]["team"] == "triage"
            for (number, (_, team)), reply in zip(tickets, routed, strict=True):
                app.post(
                    "/thumbs", json={"id": str(number), "up": reply["suggested"] == team}
                ).raise_for_status()
            wait_until(lambda: route("later", "parcel 12")["probability"])
            assert route("last", "parcel 12")["team"] == "delivery"
    assert ledger.verify().ok


ALONE = """
import sys, trackrecord
with trackrecord.Client(*sys.argv[1:]) as client:
    answer = {"day": "March 4, 2026", "size": "3 km", "tint": "red"}
    print(client.scorer().decide("t", schema="s/1", answers={"a": answer, "b": answer}).action)
try: trackrecord.Ledger
except ImportError as error: print(error)
"""


def test_the_small_distribution_works_alone(ledger, url, tmp_path):
    if not (uv := shutil.which("uv")):
        pytest.skip("needs uv")
    projects = (
        tomllib.loads((ROOT / name / "pyproject.toml").read_text())["project"]
        for name in ("client", "")
    )
    small, full = projects
    assert (small["version"], set(small["dependencies"]) - set(full["dependencies"])) == (
        full["version"],
        set(),
    )
    subprocess.run([uv, "build", "-q", ROOT / "client", "-o", tmp_path], check=True)
    subprocess.run(
        [
            uv,
            "pip",
            "install",
            "-q",
            "--python",
            sys.executable,
            "--target",
            site := tmp_path / "site",
            *tmp_path.glob("*.whl"),
        ],
        check=True,
    )
    forms = {"day": "time", "size": {"form": "quantity", "unit": "m"}, "tint": "colour"}
    ledger.add_schema(
        "s/1", {"properties": {fact: {"x-canonical": form} for fact, form in forms.items()}}
    )
    words = [sys.executable, "-S", "-P", "-c", ALONE, url, ledger.tokens.create("shop", "app")]
    said = subprocess.check_output(words, env=os.environ | {"PYTHONPATH": str(site)}, text=True)
    assert (said.split()[0], "install the full package" in said) == ("accept", True)
    assert sum(path.stat().st_size for path in site.rglob("*")) < 50e6
    assert ledger.case("t").decisions[0].in_process
