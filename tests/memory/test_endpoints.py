"""Chat and embedding endpoints as they really answer, a real llama-server, and models on disk."""

import asyncio
import json
import math
import shutil
import subprocess
import threading

import numpy as np
import pytest
from helpers import answers, endpoint, free_port, open_ledger, python, wait_until
from tiny_models import save_gguf, save_onnx

from trackrecord import Invalid, TrackrecordError
from trackrecord.ledger.live import Consensus, OpenAIProposer, Source
from trackrecord.memory import embedders
from trackrecord.memory.embedders.openai_requests import Patience

CONTENT = '{"answer": "yes"}'
SPELT = [('{"answer": "', -1), ("yes", -0.1), ('"}', -1)]


def ask(ledger, url, text="Is it?", case_id="c", proposer=None, **details):
    async def main():
        source = Source("llm", OpenAIProposer("small", url, "Answer.", **proposer or {}))
        async with Consensus(ledger, [source]) as consensus:
            await consensus.decide(case_id, text, **details)

    asyncio.run(main())
    return ledger.case(case_id)


def chat(content=CONTENT, **choice):
    return {"choices": [{"message": {"content": content}, **choice}]}


@pytest.mark.parametrize(
    ("before", "after", "content"),
    [
        ("", "<|im_end|>", CONTENT),
        ("```json\n", "\n```", CONTENT),
        ("```json\n", "\n```", f"```json\n{CONTENT}\n```"),
        (f'<think>{CONTENT}, or "answer": "no"?</think>', "", CONTENT),
        ("Hm.</think>", "", f"Hm.</think>\n{CONTENT}"),
        ("", "", [{"type": "thinking", "thinking": []}, {"type": "text", "text": CONTENT}]),
    ],
    ids=["end token", "fence", "fenced content", "reasoning", "reasoning in the content", "blocks"],
)
def test_the_answer_s_tokens_are_found_among_others(ledger, before, after, content):
    tokens = [
        {"token": token, "logprob": log} for token, log in [(before, -9), *SPELT, (after, -9)]
    ]
    with endpoint(lambda _: (200, chat(content, logprobs={"content": tokens}))) as url:
        (signal,) = ask(ledger, url, proposer={"confidence": "logprobs"}).signals
    assert signal.confidence == pytest.approx(math.exp(-0.1))


def test_only_the_answer_s_own_tokens_set_the_confidence(ledger):
    spelt = [
        ('{"why": "the \\"answer\\": é", "answer": "', -1),
        ("yes", -0.1),
        ('", "more": "x"}', -1),
    ]
    tokens = [{"token": token, "logprob": log} for token, log in spelt]
    reply = chat("".join(token for token, _ in spelt), logprobs={"content": tokens})
    with endpoint(lambda _: (200, reply)) as url:
        (signal,) = ask(ledger, url, proposer={"confidence": "logprobs"}).signals
    assert signal.confidence == pytest.approx(math.exp(-0.1))


def test_an_input_is_sent_where_there_is_no_text_and_hidden_reasoning_is_priced(ledger):
    bodies, usage = [], {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 1015}
    with endpoint(lambda body: bodies.append(body) or (200, chat() | {"usage": usage})) as url:
        case = ask(ledger, url, None, proposer={"prices": (1, 10)}, input={"amount": 12})
        assert "was not asked" in ask(ledger, url, None, "empty").rejections[0].reason
    assert (len(bodies), "12" in bodies[0]["messages"][-1]["content"]) == (1, True)
    assert case.signals[0].cost == pytest.approx(0.01006)


def test_it_cites_only_what_it_sent_and_says_what_the_answer_took(ledger):
    cited, bodies = [ledger.add_evidence("The log says yes"), ledger.add_evidence(b"\xff\x00")], []
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    with endpoint(lambda body: bodies.append(body) or (200, chat() | {"usage": usage})) as url:
        (signal,) = ask(ledger, url, None, proposer={"prices": (2, 8)}, evidence=cited).signals
    assert "The log says yes" in bodies[0]["messages"][-1]["content"]
    assert [pointer.id for pointer in signal.evidence] == [cited[0].id]
    assert (signal.cost, signal.tokens, signal.latency > 0) == (0.00208, 1010, True)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((400, {"error": {"message": "logprobs are not supported"}}), "logprobs are not supported"),
        ((200, chat(None, finish_reason="length")), "ran out of tokens"),
        ((200, chat(None, finish_reason="content_filter")), "content filter"),
        (
            (200, {"choices": [{"message": {"content": None, "refusal": "I will not"}}]}),
            "I will not",
        ),
        ((200, {"error": {"message": "Provider returned error"}}), "Provider returned error"),
        ((200, {"choices": []}), "no choices"),
        ((200, chat('{"answer": "y', finish_reason="error")), "failed while it answered"),
        ((200, chat("I cannot help")), "I cannot help"),
        ((200, ["odd"]), "no chat completion"),
        ((200, chat('{"answer": "Yes!"}')), "not one of its choices"),
    ],
    ids=range(10),
)
def test_why_there_was_no_answer_is_recorded(ledger, caplog, reply, reason):
    with endpoint(lambda _: reply) as url:
        ask(ledger, url, proposer={"choices": ["yes", "no"]})
    assert reason in ledger.rejections()["reason"].item()
    assert reason in caplog.text


def test_a_time_out_a_dropped_connection_and_a_rate_limit_are_retried(ledger):
    soon = "retry-after-ms", "1.5"
    replies = iter([(None, None), (408, {}, soon), (429, {}, soon), (200, chat())])
    with endpoint(lambda _: next(replies)) as url:
        assert ask(ledger, url).signals[0].answer == "yes"


def test_the_reply_s_schema_resolves_and_bounds_the_confidence(ledger):
    import jsonschema

    ledger.add_schema(
        "s/1",
        {
            "properties": {"size": {"$ref": "#/definitions/n"}},
            "definitions": {"n": {"type": "integer"}},
        },
    )
    said, bodies = {"answer": {"size": 3}, "confidence": 0.5}, []
    with endpoint(lambda body: bodies.append(body) or (200, chat(json.dumps(said)))) as url:
        ask(ledger, url, schema="s/1")
    sent = jsonschema.Draft202012Validator(bodies[0]["response_format"]["json_schema"]["schema"])
    replies = said, said | {"confidence": 85}, said | {"answer": {"size": "3"}}
    assert list(map(sent.is_valid, replies)) == [True, False, False]


def test_a_batch_is_split_and_a_missing_index_is_zero():
    def respond(body):
        if len(texts := body["input"]) > 32:
            return 413, {"error": f"batch size {len(texts)} > 32"}
        data = [
            {"embedding": [len(t), 1]} | ({"index": n} if n else {}) for n, t in enumerate(texts)
        ]
        return 200, {"data": data[::-1]}

    with endpoint(respond) as url:
        vectors = embedders.load(f"openai:m@{url}").embed(["x" * n for n in range(1, 71)])
    assert [size for size, _ in vectors] == list(range(1, 71))


def vectors(body):
    return 200, {
        "data": [{"index": n, "embedding": [1, len(text)]} for n, text in enumerate(body["input"])]
    }


def test_neither_a_limit_on_tokens_nor_a_refused_text_holds_up_the_backlog(store):
    def respond(body):
        if sum(map(len, body["input"])) > 3000:
            return 400, {"error": {"message": "Requested 9000 tokens, max 3000 tokens per request"}}
        return (400, {"error": "flagged"}) if "forbidden" in body["input"] else vectors(body)

    with endpoint(respond) as url:
        ledger = open_ledger(store, embedder=f"openai:m@{url}")
        texts = ["forbidden", *(f"{n} " + "word " * 200 for n in range(9))]
        ledger.import_tables(
            [{"id": n, "text": text, "answer": "a"} for n, text in enumerate(texts)]
        )
        assert ledger.embeddings.update() == 10
        assert ledger.history(like="word", limit=1)["case_id"].item() != "0"
        assert ledger.history(like="forbidden", limit=1)["case_id"].item() == "0"


def test_a_time_out_shortens_no_text():
    sent = []

    def respond(body):
        sent.extend(body["input"])
        late = 500, {"error": "context deadline exceeded"}, ("retry-after-ms", "1")
        return vectors(body) if body["input"] == ["size"] else late

    with endpoint(respond) as url, pytest.raises(TrackrecordError, match="500"):
        embedders.load(f"openai:m@{url}").embed(["x" * 1000])
    assert set(map(len, sent)) == {len("size"), 1000}


def test_a_search_gives_up_on_a_hung_endpoint_and_does_not_ask_again(store, monkeypatch):
    monkeypatch.setattr("trackrecord.memory.embedders.endpoint._HURRIED", Patience(0.3, 0))
    hung, released = [], threading.Event()

    def respond(body):
        if body["input"] == ["late"]:
            hung.append(released.wait(60))
        return vectors(body)

    with endpoint(respond, seen := []) as url:
        ledger = open_ledger(store, embedder=f"openai:m@{url}")
        ledger.case("c", "a late parcel").propose("m", "a")
        ledger.embeddings.update()
        before = len(seen)
        assert [len(ledger.history(like="late")) for _ in range(3)] == [1, 1, 1]
        assert (hung, len(seen) - before) == ([], 1)
        released.set()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not (program := shutil.which("llama-server")):
        pytest.skip("needs llama.cpp's `llama-server` on the path; .ci/run installs it")
    save_gguf(model := tmp_path_factory.mktemp("llama") / "tiny.gguf")
    ports, servers = (free_port(), free_port()), []
    for port, flags in zip(
        ports, (["--chat-template", "chatml"], ["--embeddings", "--pooling", "mean"]), strict=True
    ):
        words = [
            program,
            "-m",
            model,
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            "-t",
            "1",
            "--offline",
            *flags,
        ]
        servers.append(
            subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
    try:
        wait_until(lambda: all(answers(f"http://127.0.0.1:{port}/health") for port in ports), 30)
        yield [f"http://127.0.0.1:{port}/v1" for port in ports]
    finally:
        for server in servers:
            server.kill()
            server.wait()


def test_llama_server_answers_with_logprobs(ledger, llama):
    case = ask(ledger, llama[0], proposer={"choices": ["y", "n"], "confidence": "logprobs"})
    assert case.rejections == []
    (signal,) = case.signals
    # One byte of a model that spreads its chances almost evenly over 259 tokens.
    assert (signal.answer in "yn", signal.tokens > 100) == (True, True)
    assert 0.25 / 259 < signal.confidence < 4 / 259


def test_llama_server_embeds_the_start_of_a_text_that_is_too_long(llama):
    embedder, long = embedders.load(f"openai:tiny@{llama[1]}"), "word" * 700
    vectors = embedders.embed(embedder, ["short", long, long[:350]])
    assert vectors[1] @ vectors[2] == pytest.approx(1, abs=1e-4)
    assert vectors[0] @ vectors[1] < 0.99


def test_onnx_pools_as_its_model_says_and_that_is_part_of_its_identity(tmp_path):
    keys, folder = set(), tmp_path / "model"
    for config, pooled in (
        ({}, lambda states: states.mean(0)),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
        (
            {"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False},
            lambda states: states[-1],
        ),
    ):
        shutil.rmtree(folder, ignore_errors=True)
        states, embedder = save_onnx(folder, config), embedders.load(str(folder))
        assert np.allclose(embedder.embed(["a b"])[0], pooled(states))
        keys.add(embedder.model.key)
    assert len(keys) == 3
    with pytest.raises(Invalid, match="cannot read 512 tokens"):
        embedders.load(str(folder), max_tokens=512)


def test_onnx_refuses_a_layer_that_it_lacks_and_notices_other_weights(tmp_path):
    save_onnx(tmp_path, {})
    first = embedders.load(str(tmp_path)).model
    (data := tmp_path / "model.onnx_data").write_bytes(data.read_bytes()[::-1])
    assert embedders.load(str(tmp_path), first.revision).model != first
    (tmp_path / "modules.json").write_text('[{"type": "sentence_transformers.models.Dense"}]')
    with pytest.raises(TrackrecordError, match="Dense layer; load it as sentence-transformers:"):
        embedders.load(str(tmp_path))


def test_a_hub_s_error_on_the_pooling_file_is_not_taken_for_its_absence(tmp_path, monkeypatch):
    commit, cache = "c" * 40, tmp_path / "models--org--tiny"
    save_onnx(snapshot := cache / "snapshots" / commit, {"pooling_mode": "cls"})
    for name, folder in (("model.onnx", "a"), ("model.onnx_data", "b")):
        (blob := cache / folder).mkdir()
        (snapshot / name).symlink_to((snapshot / name).rename(blob / folder))
    for name, value in {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
    (absent := cache / ".no_exist" / commit / "onnx").mkdir(parents=True)
    (absent / "model.onnx").touch(), (absent.parent / "modules.json").touch()
    code = f"""
import os
from trackrecord.memory.embedders import load
print(load("org/tiny", "{commit}").model.pooling)
os.remove("{snapshot}/1_Pooling/config.json")
try: load("org/tiny", "{commit}")
except TrackrecordError as error: print(error)
"""
    assert python(code).startswith("cls\n1_Pooling/config.json of org/tiny cannot be fetched")


@pytest.mark.torch
def test_sentence_transformers_agrees_with_the_same_model_in_onnx():
    texts = ["Charged twice for one order", "word " * 700]
    specs = "sentence-transformers:sentence-transformers/all-MiniLM-L6-v2", embedders.DEFAULT
    ours, theirs = (embedders.embed(embedders.load(spec), texts) for spec in specs)
    assert np.allclose((ours * theirs).sum(1), 1, atol=1e-4)


@pytest.mark.torch
def test_a_static_model_loads_and_is_another_once_it_is_retrained(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.models import StaticEmbedding
    from tokenizers import Tokenizer, models

    def trained():
        layer = StaticEmbedding(Tokenizer(models.WordLevel({"?": 0}, "?")), embedding_dim=4)
        SentenceTransformer(modules=[layer], device="cpu").save(
            str(tmp_path), create_model_card=False
        )
        return embedders.load(f"sentence-transformers:{tmp_path}").model

    first = trained()
    assert (first.dimensions, trained() == first) == (4, False)
