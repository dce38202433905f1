"""Small operations, each beside its peer or a bare LanceDB baseline in the same run.

uv run --with mem0ai python benchmarks/speed.py
"""

import asyncio
import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import lancedb
import numpy as np
import polars as pl
from alternatives import fit_stacker
from common import header, row, synthetic, timed

from trackrecord import Client, Ledger, Signal
from trackrecord.constrainer.constrainer import decide
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.tasks.labels import Labels

CASES, MODEL, PORT = 10_000, "vectors:random/384", 18_765
VECTORS = np.random.default_rng(0).normal(size=(CASES, 384)).astype(np.float32)


def mem0_peer(folder):
    """Its records a second, and its time for a filtered search of 10,000."""
    os.environ |= {"MEM0_TELEMETRY": "False", "MEM0_DIR": str(folder / "mem0")}
    from mem0 import Memory

    logging.getLogger("mem0").setLevel(logging.ERROR)

    class Precomputed:
        def embed(self, text, *_):
            return VECTORS[int(text.split()[-1])].tolist()

    unused = {
        "provider": "openai",
        "config": {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"},
    }
    local = {
        "provider": "qdrant",
        "config": {"path": str(folder / "qdrant"), "embedding_model_dims": 384, "on_disk": True},
    }
    memory = Memory.from_config(
        {
            "vector_store": local,
            "llm": unused,
            "embedder": unused,
            "history_db_path": str(folder / "mem0.db"),
        }
    )
    memory.embedding_model = Precomputed()
    seconds = timed(
        lambda: [
            memory.add(f"case {n}", user_id=f"model-{n % 2}", infer=False) for n in range(CASES)
        ]
    )
    return CASES / seconds, timed(
        lambda: memory.search("case 7", filters={"user_id": "model-1"}, top_k=10), 15
    )


def mlflow_peer(folder, traces=60):
    os.environ["MLFLOW_ENABLE_ASYNC_TRACE_LOGGING"] = "false"  # Feedback needs its trace stored.
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{folder}/traces.db")
    mlflow.set_experiment(
        experiment_id=mlflow.create_experiment("peer", (folder / "artifacts").as_uri())
    )

    def trace():
        with mlflow.start_span("model") as span:
            span.set_outputs({"answer": "a", "confidence": 0.9})
        mlflow.log_feedback(trace_id=span.trace_id, name="correct", value=True)

    return 1 / timed(trace, traces)


def bare_table(folder, name, rows):
    database = lancedb.connect(folder, read_consistency_interval=timedelta(0))
    return database.create_table(name, rows.to_arrow(), storage_options={"local_fsync": "true"})


def bulk_import(folder, peer_rate):
    signals, _ = synthetic(125_000)
    signals.write_parquet(file := folder / "signals.parquet")
    ours = timed(lambda: Ledger(folder / "bulk").import_tables(file))
    bare = timed(lambda: bare_table(folder, "bulk", pl.read_parquet(file)))
    rate = len(signals) / ours
    row(
        "Bulk import",
        f"{rate:,.0f}/s",
        f"faster peer {peer_rate:,.0f}/s",
        f"{rate / peer_rate:.0f}× its rate; {ours / bare:.0f}× the time of a bare read and write",
    )


def one_case(folder, ledger):
    numbers, rows = count(), synthetic(1)[0]
    table = bare_table(folder, "one", rows)

    def work():
        with ledger.batch():
            case = ledger.case(f"new-{next(numbers)}", domain="domain-1")
            for source in range(8):
                case.propose(f"model-{source}", str(source % 2), 0.8)
            case.decide()

    pairs = np.array([(timed(work), timed(lambda: table.add(rows.to_arrow()))) for _ in range(50)])
    ours, bare = np.median(pairs, axis=0)
    row(
        "A case of 8 signals, decided and durable",
        ms(ours),
        f"bare commit {ms(bare)}",
        f"{ours / bare:.1f}× the time",
    )


def readme_case(folder, cases=1500):
    """Five calls, each durable, under the README's bound. The mean includes moves to LanceDB, and the loop."""
    ledger, rows = Ledger(folder / "readme", embedder=None), synthetic(1)[0]
    table = bare_table(folder, "readme", rows)
    ledger.set_bound(0.05)

    def work(number):
        case = ledger.case(f"ticket-{number}", text="Charged twice for one order", domain="billing")
        case.propose("llm", "refund", confidence=0.95)
        case.propose("rules", "refund")
        case.decide()
        case.resolve("refund" if number % 50 else "other")

    for number in range(100):  # The first fit loads its libraries.
        work(number)
    ours = [timed(partial(work, 100 + number)) for number in range(cases)]
    bare = timed(lambda: table.add(rows.to_arrow()), 100)
    for name, took in (("median", np.median(ours)), ("mean", np.mean(ours))):
        row(
            f"The README's case, {name}",
            ms(took),
            f"bare commit {ms(bare)}",
            f"{took / bare:.1f}× the time",
        )


def concurrent_writers(folder, peer_rate, each=150):
    ledger = Ledger(folder / "threads")
    with ThreadPoolExecutor(32) as pool:
        seconds = timed(
            lambda: list(
                pool.map(
                    lambda w: [ledger.case(f"{w}-{n}").propose("m", "a", 0.8) for n in range(each)],
                    range(32),
                )
            )
        )
    alone = timed(lambda: [ledger.case(f"alone-{n}").propose("m", "a", 0.8) for n in range(5000)])
    rates = {
        "One writer, a signal at a time": 5000 / alone,
        "32 single writers, as threads": 32 * each / seconds,
        "32 single writers, as HTTP clients": 32 * each / over_http(folder / "served", each),
    }
    for name, rate in rates.items():
        row(
            name,
            f"{rate:,.0f}/s",
            f"mem0 {peer_rate:,.0f}/s",
            f"{rate / peer_rate:.2g}× its rate",
        )


@contextmanager
def serving(store):
    command = Path(sys.executable).with_name("trackrecord")
    words = [command, "serve", "--store", store, "--port", str(PORT), "--rate", "100000"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stderr if "running on" in line)
            yield
        finally:
            server.kill()


def over_http(store, each):
    token = Ledger(store).tokens.create("m")

    async def client(
        writer_number,
    ):  # By hand, as a client library would take more of the CPU than the server.
        reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
        for number in range(each):
            body = json.dumps(
                {"case_id": f"{writer_number}-{number}", "answer": "a", "confidence": 0.8}
            )
            head = f"Host: localhost\r\nAuthorization: Bearer {token}\r\n"
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"POST /v1/signals HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            await reader.readexactly(int(reply.split(b"content-length:")[1].split()[0]))

    async def clients(first):
        await asyncio.gather(*map(client, range(first, first + 32)))

    with serving(store):
        asyncio.run(clients(0))  # A new server still has modules to import.
        return timed(lambda: asyncio.run(clients(32)))


def through_the_client(folder, ledger, store, stacker, peer_rate, cases=3000):
    """Each case has 8 signals. The server is another process, on the same cores."""
    rows, numbers = synthetic(1)[0], count()
    answers = {s: (a, c) for s, a, c in rows.select("source", "answer", "confidence").rows()}
    table, token = bare_table(folder, "client", rows), ledger.tokens.create("app", "app")
    with serving(store), Client(f"http://127.0.0.1:{PORT}", token) as client:
        scorer = client.scorer(spool=folder / "spool")

        def decide(by):
            by.decide(f"client-{next(numbers)}", domain="domain-1", answers=answers)

        pairs = [
            (timed(lambda: decide(client)), timed(lambda: table.add(rows.to_arrow())))
            for _ in range(100)
        ]
        ours, bare = np.median(pairs, axis=0)
        row(
            "One HTTP decision of 8 signals",
            ms(ours),
            f"bare commit {ms(bare)}",
            f"{ours / bare:.1f}× the time",
        )
        ours, theirs = np.median(
            [(timed(lambda: decide(scorer), 20), timed(stacker, 20)) for _ in range(20)], axis=0
        )
        row(
            "A scorer's decision of 8 signals, gated and spooled",
            ms(ours),
            f"stacker {ms(theirs)}",
            f"{theirs / ours:.1f}× faster",
        )
        scorer.flush()
        rate = 8 * cases / timed(lambda: ([decide(scorer) for _ in range(cases)], scorer.flush()))
        assert not scorer.refused
        row(
            "Signals stored durably through one scorer",
            f"{rate:,.0f}/s",
            f"mem0 {peer_rate:,.0f}/s",
            f"{rate / peer_rate:.2g}× its rate",
        )


def importing():
    def seconds(code):
        return timed(lambda: subprocess.run([sys.executable, "-c", code], check=True))

    codes = (
        "pass",
        "from trackrecord import Client",
        "import httpx, pydantic",
        "import httpx; from pydantic import BaseModel",
    )
    empty, ours, bare, usable = np.median([list(map(seconds, codes)) for _ in range(11)], axis=0)
    for name, theirs in (("import httpx, pydantic", bare), ("with BaseModel", usable)):
        row(
            "Importing the client",
            ms(ours - empty),
            f"{name} {ms(theirs - empty)}",
            f"{(ours - empty) / (theirs - empty):.1f}× the time",
        )


def constrainer_alone(ledger, signals, cases):
    """Gives the stacker's one prediction, as a function."""
    past = signals.join(cases, on="case_id").with_columns(right=pl.col("answer") == pl.col("truth"))
    model, features = fit_stacker(past)
    one = past.filter(case_id="case-1")
    heard = [
        Signal(id=s, case_id="c", source=s, facts={"answer": a}, confidence=c)
        for s, a, c in one.select("source", "answer", "confidence").rows()
    ]
    inputs = DecisionInputs(
        "c",
        heard,
        Labels().comparison(),
        0,
        datetime.now(UTC),
        domain="domain-1",
        calibration=ledger.calibrations.active,
    )
    matrix = features(one)[1]
    ours = timed(lambda: decide(inputs), 500)
    stacker = timed(lambda: model.predict_proba(matrix), 200)
    row(
        "The constrainer alone, 8 signals",
        ms(ours),
        f"stacker {ms(stacker)}",
        f"{stacker / ours:.1f}× faster",
    )
    return lambda: model.predict_proba(matrix)


def recall(ledger, peer_seconds):
    ledger.embeddings.add_vectors(MODEL, {f"case-{n}": vector for n, vector in enumerate(VECTORS)})
    ledger.embeddings.start(MODEL)
    ours = timed(lambda: ledger.history("model-1", like=VECTORS[7], correct=True, limit=10), 31)
    row(
        "Filtered recall of 10 among 10,000",
        ms(ours),
        f"mem0 {ms(peer_seconds)}",
        f"{peer_seconds / ours:.1f}× faster",
    )


def single_writes(folder):
    """The last hundred take turns with a new store's first, as a disk's speed wanders."""
    old, new = Ledger(store := folder / "old"), Ledger(folder / "new")

    def write(ledger, number):
        return timed(lambda: ledger.case(f"c{number}").propose("m", "a", 0.8))

    for number in range(4900):
        write(old, number)
    first, last = np.mean([(write(new, n), write(old, n)) for n in range(4900, 5000)], axis=0)
    size = sum(path.stat().st_blocks * 512 for path in store.rglob("*")) / 1e6
    row(
        "5,000 single writes: the last hundred",
        ms(last),
        f"the first {ms(first)}",
        f"{last / first:.1f}× the time; {size:.0f} MB on disk",
    )


def ms(seconds):
    return f"{seconds * 1000:.3g} ms"


def main(folder):
    (mem0_rate, mem0_search), mlflow_rate = mem0_peer(folder), mlflow_peer(folder)
    print(
        f"mem0 wrote {mem0_rate:.0f} records a second, and MLflow {mlflow_rate:.0f} traces with feedback"
    )
    header("Work", "trackrecord", "Baseline", "Ratio")
    bulk_import(folder, max(mem0_rate, mlflow_rate))
    ledger, tables = Ledger(folder / "store", embedder=None, mlflow=False), synthetic(CASES)
    ledger.import_tables(*tables)
    ledger.calibrate()
    one_case(folder, ledger)
    readme_case(folder)
    concurrent_writers(folder, mem0_rate)
    stacker = constrainer_alone(ledger, *tables)
    through_the_client(folder, ledger, folder / "store", stacker, mem0_rate)
    importing()
    recall(ledger, mem0_search)
    single_writes(folder)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
