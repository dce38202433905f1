import asyncio
import json
import subprocess
from pathlib import Path

import httpx
import httpx2
import pytest
from helpers import AWKWARD_IDS, COMMAND, edge_types, open_ledger, serving, serving_here, simulated
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from trackrecord import Forbidden

ROLES = "source", "app", "measurer", "reviewer", "analyst", "admin"
STAFF = "measurer reviewer analyst"
EDGE = {"subject": "web", "edge_type": "runs_on", "object": "dev"}
CLAIM = dict.fromkeys(("facts", "leading_facts", "accepted_fields", "probability", "calibration"))
SCORED = {
    "submission": {"case_id": "scored", "answers": {}},
    "claim": CLAIM | {"id": "d", "action": "escalate"},
    "at": "2026-01-01T00:00:00Z",
    "version": 0,
    "rules": 2,
    "without_thresholds": False,
}
ROUTES = {
    "POST /cases": ("source app", {"case_id": "new"}),
    "GET /cases": (f"source {STAFF}", {"case_id": "c1"}),
    "POST /evidence": ("source", {"content": "line"}),
    "POST /signals": ("source", {"case_id": "new", "answer": "x"}),
    "POST /signals/bulk": ("source", [{"case_id": "new", "answer": "x"}]),
    "POST /decisions": ("reviewer", {"case_id": "c1"}),
    "POST /next-sources": ("app", {"case_id": "asking", "among": ["m0"]}),
    "POST /decide": ("app", {"case_id": "whole", "answers": {"m1": {"answer": "a"}}}),
    "POST /scorer/rules": ("app", {}),
    "POST /scorer/decisions": ("app", [SCORED]),
    "POST /reviews": ("reviewer", {"case_id": "c2", "answer": "a"}),
    "POST /outcomes": ("measurer", {"case_id": "c3", "truth": "a"}),
    "POST /grades": ("measurer reviewer", {"case_id": "c4", "source": "m1", "correct": True}),
    "POST /scores": ("app measurer reviewer", {"case_id": "c4", "name": "revenue", "value": 3}),
    "GET /scorecard/scores": ("source reviewer analyst", {"score": "success"}),
    "GET /comparison": ("reviewer analyst", {"a": "m0", "b": "m1"}),
    "GET /estimate": ("reviewer analyst", {}),
    "GET /history": ("source reviewer analyst", {}),
    "GET /briefing": ("source analyst", {"case_id": "c9"}),
    "GET /scorecard": ("source reviewer analyst", {}),
    "GET /scorecard/classes": ("source reviewer analyst", {}),
    "GET /scorecard/fields": ("source reviewer analyst", {}),
    "GET /status": (STAFF, {}),
    "GET /queue": ("measurer reviewer", {}),
    "GET /events": (STAFF, {"follow": False}),
    "GET /graph/facts": (f"source {STAFF}", {"subject": "api", "edge_type": "runs_on"}),
    "GET /graph/neighbours": (f"source {STAFF}", {"entity": "api"}),
    "GET /graph/quarantine": (STAFF, {}),
    "POST /graph/assertions": ("source", EDGE | {"task": "t"}),
    "POST /graph/denials": ("source", EDGE | {"task": "t", "object": "test"}),
    "POST /graph/retractions": ("source", EDGE),
    "POST /graph/settlements": ("measurer reviewer", EDGE),
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    ledger = open_ledger(store := tmp_path_factory.mktemp("store"))
    ledger.import_tables(simulated(12))
    ledger.graph.define(edge_types(agents=["m0", "admin"]))
    tokens = {
        role: ledger.tokens.create("m0" if role == "source" else role, role) for role in ROLES
    }
    with serving("serve", store=store) as url:
        clients = {
            role: httpx.Client(
                base_url=f"{url}/v1", headers={"Authorization": f"Bearer {token}"}, timeout=60
            )
            for role, token in tokens.items()
        }
        yield type(
            "World",
            (),
            {
                "ledger": ledger,
                "store": store,
                "url": url,
                "tokens": tokens,
                "clients": clients,
                **clients,
            },
        )


def test_only_health_metrics_and_the_description_are_open(world):
    described = httpx.get(f"{world.url}/openapi.json").json()["paths"]
    assert {
        f"{method.upper()} {path[3:]}"
        for path, methods in described.items()
        for method in methods
        if path != "/health"
    } == {route for route in ROUTES if "/scorer/" not in route}
    assert httpx.get(f"{world.url}/health").json() == {"status": "ok"}
    for method, path in map(str.split, ROUTES):
        assert (
            httpx.request(
                method, f"{world.url}/v1{path}", headers={"Authorization": "Bearer tr_wrong"}
            ).status_code
            == 401
        )


@pytest.mark.parametrize("route", ROUTES)
def test_every_role_against_every_route(world, route):
    (method, path), (allowed, given) = route.split(), ROUTES[route]
    replies = {
        role: client.request(method, path, **{"params" if method == "GET" else "json": given})
        for role, client in world.clients.items()
    }
    expected = 409 if path.endswith("settlements") else 200  # That edge is not in quarantine.
    assert {role: reply.status_code for role, reply in replies.items()} == {
        role: expected if role in f"{allowed} admin" else 403 for role in ROLES
    }


def test_identity_comes_from_the_token_alone(world):
    reply = world.source.post("/signals", json={"case_id": "forged", "answer": "x", "source": "m1"})
    assert (reply.status_code, reply.json()["error"]["field"]) == (422, "source")
    assert world.source.get("/scorecard", params={"source": "m1"}).status_code == 403
    assert world.tokens["source"] not in str(
        world.ledger.cases.writer.log.frame(world.ledger.version).rows()
    )
    with pytest.raises(Forbidden):
        world.ledger.as_source("m0").resolve("c1", "a")


def test_a_source_learns_nothing_of_rivals_until_the_case_is_resolved(world):
    def seen():
        replies = [
            world.source.get(path, params={"case_id": "open"})
            for path in ("/cases", "/history", "/briefing")
        ]
        return "".join(reply.raise_for_status().text for reply in replies)

    case = world.ledger.case("open")
    for rival in ("m1", "m2"):
        case.propose(rival, "secret")
    world.source.post("/signals", json={"case_id": "open", "answer": "mine"}).raise_for_status()
    case.decide()
    assert "secret" not in seen()
    assert world.source.get("/history", params={"like": "secret"}).json()["items"] == []
    case.resolve("truth")
    assert "secret" in seen()
    assert (
        world.source.post("/signals", json={"case_id": "open", "answer": "mine"}).status_code == 200
    )
    assert (
        "too late"
        in world.source.post(
            "/signals", json={"case_id": "open", "answer": "truth", "at": "2020-01-01T00:00:00Z"}
        ).text
    )


def test_bulk_signals_are_one_idempotent_commit_and_any_id_works(world):
    signals = [{"case_id": name, "answer": name} for name in AWKWARD_IDS] + [
        {"case_id": "bad", "answer": "x", "confidence": 85}
    ]
    version = world.ledger.version
    first, second = (world.source.post("/signals/bulk", json=signals).json() for _ in range(2))
    assert (first, world.ledger.version, first[-1]["error"]["field"]) == (
        second,
        version + 1,
        "confidence",
    )
    for name in AWKWARD_IDS:
        assert [
            row["answer"]
            for row in world.source.get("/history", params={"case_id": name}).json()["items"]
        ] == [name]


def test_lists_come_in_pages(world):
    rows, offset = [], 0
    while offset is not None:
        page = world.analyst.get(
            "/history", params={"domain": "d0", "limit": 5, "offset": offset}
        ).json()
        rows, offset = rows + page["items"], page["next_offset"]
    assert len({row["signal_id"] for row in rows}) == len(rows) == 18


def test_a_misspelt_filter_is_refused(world):
    assert world.analyst.get("/history?sorce=m0").json()["error"]["field"] == "sorce"
    assert world.analyst.get("/history?schema=other/1").json()["items"] == []


def test_the_event_stream_resumes_from_a_version(world):
    version = world.ledger.version
    with world.analyst.stream("GET", "/events", headers={"Last-Event-ID": str(version)}) as stream:
        world.ledger.case("streamed").propose("m1", "x")
        lines = filter(None, stream.iter_lines())
        case, marker, signal = next(lines), next(lines), next(lines)
    assert ('"kind": "case"' in case, marker) == (True, f"id: {version + 1}")
    assert json.loads(signal.removeprefix("data: "))["case_id"] == "streamed"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("x" * 9_000_000, 413),
        ('{"case_id": "deep", "answer": ' + "[" * 99 + "]" * 99 + "}", 422),
        ("[" * 100_000, 400),
        ("{", 422),
        ('{"case_id": "s", "answer": "\\ud800"}', 422),
    ],
    ids=range(5),
)
def test_size_and_nesting_are_limited(world, body, status):
    reply = world.source.post(
        "/signals", content=body, headers={"Content-Type": "application/json"}
    )
    assert (reply.status_code, "message" in reply.json()["error"]) == (status, True)


def test_the_rate_is_limited_and_a_revoked_token_stops_working(ledger, store):
    headers = {"Authorization": f"Bearer {ledger.tokens.create('m')}"}
    with (
        serving("serve", "--rate", "1", store=store) as url,
        httpx.Client(base_url=url, headers=headers) as client,
    ):
        statuses = [client.get("/v1/graph/quarantine").status_code for _ in range(30)]
        assert (statuses[0], 429 in statuses) == (403, True)
        ledger.tokens.revoke(ledger.tokens.list()["id"].item())
        assert client.get("/v1/scorecard").status_code == 401


@pytest.mark.slow
def test_schemathesis_finds_no_fault(ledger, store, tmp_path):
    ledger.graph.define(edge_types())
    header = f"Authorization: Bearer {ledger.tokens.create('admin', 'admin')}"
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_schema_conformance,ignored_auth"
    )
    with serving_here(ledger) as url:
        options = [
            "--checks",
            checks,
            "--max-examples",
            "3",
            "--seed",
            "1",
            "--phases",
            "fuzzing",
            "--exclude-path",
            "/v1/events",
        ]
        done = subprocess.run(
            [
                Path(COMMAND).with_name("schemathesis"),
                "run",
                f"{url}/openapi.json",
                "-H",
                header,
                *options,
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
    assert done.returncode == 0, done.stdout[-4000:]


async def converse(transport, case_id):
    async with Client(transport) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else result.structured_content

        tools = (await client.list_tools()).tools
        assert all(tool.output_schema and tool.description for tool in tools)
        assert {tool.name for tool in tools} == {
            "propose",
            "history",
            "outcome",
            "similar_cases",
            "briefing",
            "scorecard",
            "read_fact",
            "assert_fact",
        }
        assert (
            "Answer: "
            in (await call("briefing", case_id=case_id, text="refund parcel", confidence=0.9))[
                "briefing"
            ]
        )
        assert (await call("propose", case_id=case_id, answer="007", confidence=0.9))["version"]
        assert "confidence 85" in await call("propose", case_id=case_id, answer="a", confidence=85)
        assert "takes no 'conf'" in await call("propose", case_id=case_id, answer="a", conf=0.8)
        assert (await call("history", limit=1))["items"][0]["answer"] == "007"
        assert {
            row["source"] for row in (await call("similar_cases", text="refund parcel"))["items"]
        } == {"m0"}
        assert (await call("similar_cases", text="what is a refund of tax for, in Peru or Chile"))[
            "items"
        ] == []
        results = [await call("outcome", case_id=name) for name in (case_id, "c0")]
        assert (results[0]["status"], results[1]["status"], results[1]["answer"]["truth"]) == (
            "pending",
            "right",
            "d",
        )
        assert (
            "Answer: " in (await call("briefing", case_id=case_id, strategy="nearest"))["briefing"]
        )
        assert "for a reviewer" in await call("decide", case_id=case_id)
        assert (await call("scorecard"))["score"]["source"] == "m0"
        assert (
            await call("assert_fact", subject=case_id, edge_type="runs_on", object="dev", task="t")
        )["status"] == "active"
        assert (await call("read_fact", subject=case_id, edge_type="runs_on"))["objects"] == ["dev"]


def test_mcp_over_stdio(world):
    server = StdioServerParameters(
        command=COMMAND,
        args=["mcp", "--store", str(world.store), "--source", "m0"],
        env={"TRACKRECORD_EMBEDDER": "none"},
    )
    asyncio.run(converse(server, "by-stdio"))
    assert world.ledger.case("by-stdio").signals[0].source == "m0"


def test_mcp_keeps_a_text_that_is_json_and_decodes_an_object_under_a_schema(ledger, store):
    ledger.add_schema("s/1", {"properties": {"size": {"type": "integer"}}})
    sent = {
        "list": "[0, 1]",
        "null": "null",
        "number": 3,
        "object": {"size": 3},
        "spelt": '{"size": 3}',
    }
    for case_id in ("object", "spelt"):
        ledger.case(case_id, schema="s/1")

    async def propose():
        arguments = ["mcp", "--store", str(store), "--source", "m"]
        async with Client(StdioServerParameters(command=COMMAND, args=arguments)) as client:
            for case_id, answer in sent.items():
                await client.call_tool("propose", {"case_id": case_id, "answer": answer})

    asyncio.run(propose())
    assert {name: ledger.case(name).signals[0].answer for name in sent} == sent | {
        "spelt": {"size": 3}
    }


async def review(transport):
    async with Client(transport) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {
            "queue",
            "read_case",
            "decide",
            "review",
            "grade",
            "score",
        }
        calls = {
            "decide": {},
            "grade": {"source": "m0", "correct": False},
            "review": {"answer": "b"},
            "read_case": {},
        }
        results = [
            await client.call_tool(tool, {"case_id": "by-http"} | given)
            for tool, given in calls.items()
        ]
        assert [result.is_error for result in results] == [False] * 4
        assert "by-http" not in (await client.call_tool("queue", {})).structured_content["case_ids"]
        assert results[-1].structured_content["decisions"][0]["answer"] == "b"


def test_mcp_over_http_takes_its_role_and_source_from_the_token(world):
    def headers(role):
        return {"Authorization": f"Bearer {world.tokens[role]}", "Host": "mcp.example.org"}

    async def main(url, role, talk):
        async with httpx2.AsyncClient(headers=headers(role), timeout=60) as http:
            await talk(streamable_http_client(url, http_client=http))

    with serving("mcp", "--allow-host", "mcp.example.org", store=world.store) as url:
        assert httpx.post(f"{url}/mcp", json={}).status_code == 401
        assert (
            httpx.post(
                f"{url}/mcp", json={}, headers=headers("source") | {"Host": "other.example.org"}
            ).status_code
            == 421
        )
        asyncio.run(main(f"{url}/mcp", "source", lambda transport: converse(transport, "by-http")))
        asyncio.run(main(f"{url}/mcp", "reviewer", review))


def test_grades_and_reviews_as_truth_come_under_the_caller_s_name(world):
    case = world.ledger.case("judged")
    for source in ("p", "q"):
        case.propose(source, source, source_version="1")
    world.reviewer.post("/grades", json={"case_id": "judged", "source": "p", "correct": False})
    world.reviewer.post("/reviews", json={"case_id": "judged", "answer": "q", "as_truth": True})
    assert [(o.measurer, o.correct, o.from_review) for o in case.outcomes] == [
        ("reviewer", False, False),
        ("reviewer", None, True),
    ]
    compared = world.analyst.get("/comparison", params={"a": "q@1", "b": "p"}).json()
    assert (compared["overall"]["difference"], compared["cases"][0]["right"]) == (1, "q@1")
    scores = world.analyst.get("/scorecard", params={"source": "q", "by_version": True}).json()
    assert scores["items"][0]["source_version"] == "1"


def test_probabilities_and_draws_come_over_http(world):
    body = {"case_id": "drawn", "probabilities": {"a": 0.2, "b": 0.7}, "sample": 2}
    signal = world.source.post("/signals", json=body).json()
    assert (signal["facts"], signal["confidence"], signal["sample"]) == ({"answer": "b"}, 0.7, 2)
    refused = world.source.post("/signals", json=body | {"probabilities": {"a": -1}})
    assert (refused.status_code, "negative" in refused.text) == (422, True)
    assert {row["source"] for row in world.source.get("/scorecard/classes").json()["items"]} == {
        "m0"
    }
