"""What tests share: made-up sources, the command, and servers on loopback."""

import json
import logging
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
import zlib
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import httpx
import lance
import numpy as np
import polars as pl
import pytest

from trackrecord import Ledger
from trackrecord.memory import EmbeddingModel

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("TRACKRECORD_SHARED", ROOT.parent / "shared"))
COMMAND = str(Path(sys.executable).with_name("trackrecord"))
START = datetime(2025, 1, 1, tzinfo=UTC)
AWKWARD_IDS = ["O'Brien", "x' OR 1=1 --", "a\\b", "50%", "007", "7", "a/b?c#d", "注文 1"]


def open_ledger(store, **options):
    return Ledger(store, **{"embedder": None} | options)


def simulated(cases=300, skills=(0.85, 0.7, 0.6), seed=0, first=0, dated=False):
    """Independent sources on four labels, which all overstate their confidence."""
    random, rows = np.random.default_rng(seed), []
    topics = "refund invoice parcel password login delivery warranty coupon".split()  # noqa: SIM905
    for number in range(first, first + cases):
        truth = random.integers(4)
        case = {"case_id": f"c{number}", "domain": f"d{number % 2}", "truth": "abcd"[truth]}
        case["text"] = " ".join(
            [topics[truth * 2 + number % 2], *(f"word{w}" for w in random.integers(400, size=6))]
        )
        if dated:
            case |= {
                "at": START + timedelta(hours=number),
                "resolved_at": START + timedelta(hours=number + 0.5),
            }
        for index, skill in enumerate(skills):
            chance = float(np.clip(skill + random.uniform(-0.15, 0.15), 0.01, 1))
            answer = truth if random.random() < chance else (truth + random.integers(1, 4)) % 4
            rows.append(
                case
                | {
                    "source": f"m{index}",
                    "answer": "abcd"[answer],
                    "confidence": round(0.5 + chance / 2, 2),
                }
            )
    return pl.DataFrame(rows)


def edge_types(cardinality="many-to-one", policy="quarantine", agents="abc", **more):
    writers = [{"agent": agent, "task": "t"} for agent in agents]
    ends = {"name": "runs_on", "subject": "service", "object": "environment", "writers": writers}
    return {"edge_types": [ends | {"cardinality": cardinality, "conflict_policy": policy} | more]}


class WordEmbedder:
    """A seeded random vector per word, summed. It remembers what it was asked to embed."""

    def __init__(self, name="words", dimensions=48, seed=0, change=lambda vectors: vectors):
        self.model = EmbeddingModel(name=f"custom:{name}", dimensions=dimensions)
        self.seed, self.change, self.seen = seed, change, []

    def embed(self, texts):
        self.seen += texts
        return self.change(np.array([sum(map(self._word, text.split() or [""])) for text in texts]))

    def _word(self, word):
        return np.random.default_rng([self.seed, zlib.crc32(word.encode())]).normal(
            size=self.model.dimensions
        )


def run(*arguments, store=None, ok=True, apart=False, **options):
    """The command. Only `apart`, or with options, does it get a process, which takes seconds to start."""
    words = [COMMAND, *map(str, arguments), *(["--store", str(store)] if store else [])]
    if apart or options:
        done = subprocess.run(
            words, capture_output=True, text=True, timeout=300, check=False, **options
        )
    else:
        done = run_here(words)
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def run_here(words):
    from trackrecord.cli import main

    with (
        patch.object(sys, "argv", words),
        patch.multiple(logging.getLogger("trackrecord"), handlers=[], propagate=True),
        redirect_stdout(StringIO()) as out,
        redirect_stderr(StringIO()) as err,
        pytest.raises(SystemExit) as ending,
    ):
        main()
    return subprocess.CompletedProcess(
        words, ending.value.code or 0, out.getvalue(), err.getvalue()
    )


def python(code, *arguments, wrapper=(), check=True):
    script = f"import gc, sys\ngc.disable()\nfrom trackrecord import *\n{code}"
    words = [*wrapper, sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, check=False, timeout=120)
    assert not (check and done.returncode), done.stderr
    return done.stdout


def files(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


def stored_anywhere(store, needle):
    """Whether any version of any table has it, or any file holds it uncompressed."""
    for folder in store.glob("*.lance"):
        if not any(folder.glob("_versions/*.manifest")):  # Its creator was killed.
            continue
        for version in lance.dataset(folder).versions():
            rows = pl.from_arrow(lance.dataset(folder, version=version["version"]).to_table())
            if needle in rows.drop(pl.selectors.binary()).write_ndjson():
                return True
    return any(needle.encode() in data for data in files(store).values())


def started(work, *arguments):
    """A process that runs `work(pipe, *arguments)`, and our end of the pipe."""
    context = multiprocessing.get_context("forkserver")
    # These are slow to import and, unlike Polars and LanceDB, safe to fork.
    context.set_forkserver_preload(["lance_namespace", "pandas", "scipy.optimize", "httpx"])
    ours, theirs = context.Pipe()
    (process := context.Process(target=work, args=(theirs, *arguments), daemon=True)).start()
    theirs.close()
    return process, ours


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def answers(url):
    try:
        return httpx.get(url, timeout=2).status_code < 500
    except httpx.TransportError:
        return False


@contextmanager
def serving(*arguments, store, port=None):
    """A command that listens on `--port`, and its address. It is killed at the end."""
    url = f"http://127.0.0.1:{(port := port or free_port())}"
    process = subprocess.Popen([COMMAND, *arguments, "--store", str(store), "--port", str(port)])
    try:
        wait_until(lambda: process.poll() is not None or answers(url))
        assert process.poll() is None
        yield url
    finally:
        process.kill()
        process.wait()


@contextmanager
def serving_here(ledger, port=None):
    """The HTTP API on a thread of this process, which starts far sooner than the command."""
    import uvicorn

    from trackrecord.server.http.app import create_app

    port = port or free_port()
    server = uvicorn.Server(
        uvicorn.Config(create_app(ledger), port=port, log_config=None, loop="asyncio")
    )
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    try:
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def handling(handler):
    """The address of a local server. It stops when a test fails too, as on a closed socket it would spin."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def endpoint(respond, seen=None):
    """A local server that gives each POSTed JSON body to `respond`, for a status, a reply and any headers.

    With no status it hangs up. Each request's path and headers are added to `seen`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if seen is not None:
                seen.append((self.path, self.headers))
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, reply, *headers = respond(body)
            if status is None:
                return
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with handling(Handler) as url:
        yield f"{url}/v1"


def priced(cases=300, seed=0, first=0, errors=((1.2, 0.04), (1, 0.1), (0.9, 0.3))):
    """Sources that guess prices of very different sizes, each with its own factor and its own noise."""
    random = np.random.default_rng(seed)
    truths = random.lognormal(4, 1.5, cases).round(3)
    return pl.concat(
        pl.DataFrame(
            {
                "case_id": [f"c{number}" for number in range(first, first + cases)],
                "source": f"s{place}",
                "answer": (truths * factor * random.lognormal(0, noise, cases)).round(3),
                "truth": truths,
            }
        )
        for place, (factor, noise) in enumerate(errors)
    )
