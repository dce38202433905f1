"""Chat and embedding endpoints as they really answer, a real llama-server, and models on disk."""

import asyncio
import json
import math
import shutil
import subprocess

import numpy as np
import pytest
from helpers import answers, endpoint, free_port, python, wait_until
from tiny_models import save_gguf, save_onnx

from trackrecord import Invalid
from trackrecord.ledger.live import Consensus, OpenAIProposer, Source
from trackrecord.memory import embedders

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
    ],
    ids=["end token", "fence", "fenced content", "reasoning"],
)
def test_the_answer_s_tokens_are_found_among_others(ledger, before, after, content):
    tokens = [
        {"token": token, "logprob": log} for token, log in [(before, -9), *SPELT, (after, -9)]
    ]
    with endpoint(lambda _: (200, chat(content, logprobs={"content": tokens}))) as url:
        (signal,) = ask(ledger, url, proposer={"confidence": "logprobs"}).signals
    assert signal.confidence == pytest.approx(math.exp(-0.1))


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
    ],
    ids=range(4),
)
def test_why_there_was_no_answer_is_recorded(ledger, caplog, reply, reason):
    with endpoint(lambda _: reply) as url:
        ask(ledger, url)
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


def test_a_hub_s_error_on_the_pooling_file_is_not_taken_for_its_absence(tmp_path, monkeypatch):
    commit, cache = "c" * 40, tmp_path / "models--org--tiny"
    save_onnx(snapshot := cache / "snapshots" / commit, {"pooling_mode": "cls"})
    for name, folder in (("model.onnx", "a"), ("model.onnx_data", "b")):
        (blob := cache / folder).mkdir()
        (snapshot / name).symlink_to((snapshot / name).rename(blob / folder))
    for name, value in {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
    (absent := cache / ".no_exist" / commit / "onnx").mkdir(parents=True)
    (absent / "model.onnx").touch()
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
