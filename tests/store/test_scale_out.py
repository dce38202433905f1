"""S3 and Ray, each against a real server on loopback."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import httpx
import pytest
from helpers import (
    WordEmbedder,
    edge_types,
    free_port,
    handling,
    open_ledger,
    simulated,
    wait_until,
)

from trackrecord import StoreError


def options_for(url):
    keys = {"access_key_id": "dummy", "secret_access_key": "dummy"}
    return keys | {"endpoint": url, "region": "us-east-1", "allow_http": "true"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not (weed := shutil.which("weed")):
        pytest.skip("needs SeaweedFS's `weed` on the path; .ci/run installs it")
    ports = [
        f"-{part}.port{grpc}={free_port()}"
        for part in ("master", "volume", "filer")
        for grpc in ("", ".grpc")
    ]
    folder, url = tmp_path_factory.mktemp("s3"), f"http://127.0.0.1:{(port := free_port())}"
    (folder / "s3.json").write_text(
        '{"identities": [{"name": "t", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], '
        '"actions": ["Admin"]}, {"name": "anonymous", "actions": ["Admin"]}]}'
    )
    flags = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={folder}",
        "-s3",
        f"-s3.port={port}",
        f"-s3.port.grpc={free_port()}",
        "-s3.port.iceberg=0",
    ]
    quiet = [
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=20",
        f"-s3.config={folder}/s3.json",
    ]
    server = subprocess.Popen(
        [weed, "server", *flags, *quiet, *ports], cwd=folder, stderr=(folder / "log").open("w")
    )

    def ready():
        try:
            httpx.put(f"{url}/bucket", timeout=10)
            return httpx.put(f"{url}/bucket/probe", content=b"x", timeout=10).is_success
        except httpx.TransportError:
            return False

    try:
        wait_until(lambda: server.poll() is not None or ready())
        assert server.poll() is None, (folder / "log").read_text()[-2000:]
        yield options_for(url)
    finally:
        server.kill()
        server.wait()


@pytest.mark.slow
def test_concurrent_writers_on_s3_lose_nothing(s3, tmp_path):
    """Each ledger has its own locks, so only conditional writes keep them apart."""

    def write(agent):
        own = open_ledger("s3://bucket/store", storage_options=s3)
        for number in range(4):
            own.case(f"c{number}").propose(agent, "x", 0.9)
        own.case("c0").decide()
        return own.graph.assert_edge("api", "runs_on", agent, agent=agent, task="t").status

    ledger = open_ledger("s3://bucket/store", storage_options=s3)
    ledger.graph.define(edge_types(agents="abcd"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, "abcd")).count("active") == 1
    assert ledger.scorecard()["pending"].to_list() == [4] * 4
    ledger.case("c1").resolve("x")
    ledger.cases.writer.log.tidy()
    ledger.calibrate()
    assert len(ledger.decide()) == 3
    ledger.erase(["c2"])
    assert ledger.verify().problems == ()
    assert ledger.backup(tmp_path / "copy").ok


class DiesOnce(WordEmbedder):
    def __init__(self, marker):
        super().__init__()
        self.marker = marker

    def embed(self, texts):
        if self.marker and not self.marker.exists():
            self.marker.touch()
            os._exit(1)
        return super().embed(texts)


@pytest.fixture
def cluster(monkeypatch):
    for name, value in {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    import ray

    # With usage stats and the dashboard both off, this process still asks cloud metadata addresses.
    monkeypatch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)  # noqa: SLF001
    for module in (sys.modules[__name__], sys.modules["helpers"]):
        ray.cloudpickle.register_pickle_by_value(module)
    context = ray.init(
        "local",
        num_cpus=1,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        object_store_memory=200_000_000,
    )
    yield context.address_info["gcs_address"]
    ray.shutdown()


@pytest.mark.slow
def test_ray_gives_the_same_results_and_survives_a_lost_worker(cluster, tmp_path):
    assert cluster.startswith("127.0.0.1:")
    marker, results = tmp_path / "died", []
    for address in (None, cluster):
        ledger = open_ledger(tmp_path / str(bool(address)), embedder=DiesOnce(address and marker))
        ledger.import_tables(simulated(60), simulated(300, first=100, seed=1).drop("truth"))
        ledger.calibrate()
        decided = ledger.decide(ray_address=address)
        assert ledger.embeddings.update(ray_address=address) == 360
        results.append(
            (
                decided.rows(),
                ledger.history(like="refund word7", limit=30).select("case_id", "found_by").rows(),
            )
        )
        assert ledger.verify().ok
    assert marker.exists()
    assert results[0] == results[1]


def test_a_server_that_ignores_conditional_writes_is_refused():
    written = []

    class Careless(BaseHTTPRequestHandler):
        def reply(self, body=b""):
            written.append(self.path) if self.command == "PUT" else None
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            self.send_response(404 if self.command == "HEAD" else 200)
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(b"<ListBucketResult></ListBucketResult>" * ("list-type" in self.path))

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = reply

    with handling(Careless) as url, pytest.raises(StoreError, match="ignores conditional writes"):
        open_ledger("s3://bucket/store", storage_options=options_for(url))
    assert written == written[:1] * 2
