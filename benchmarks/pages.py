"""Each dashboard page in Chromium, on a million signals and on ten thousand.

uv run python benchmarks/pages.py
"""

import os
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial
from inspect import getsource
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from common import LAST_RELEASE, THIS_RELEASE, earlier_release, header, row, synthetic, timed
from playwright.sync_api import sync_playwright

from trackrecord import Ledger
from trackrecord.dashboards.menu import PAGES

PORT, LARGE = 18_766, 125_000


class Cost(NamedTuple):
    """In seconds, but for the kilobytes."""

    first: float
    warm: float
    after_a_write: float
    until_current: float
    kilobytes: float


def fill(store, cases):
    """The last tenth of the cases is decided before its truth is known."""
    ledger, new = Ledger(store, embedder=None, mlflow=False), cases // 10
    ledger.import_tables(*synthetic(cases - new))
    ledger.calibrate()
    signals, truths = synthetic(new, first=cases - new)
    ledger.import_tables(signals, truths.drop("truth"))
    ledger.decide(max_error=0.05)
    ledger.import_tables(signals, truths)
    return ledger


def visit(page, name):
    page.goto(f"http://127.0.0.1:{PORT}/{'' if name == 'Overview' else name.lower()}")
    page.get_by_role("heading", name=PAGES[name].question).wait_for()
    page.locator('[data-test-script-state="notRunning"]').wait_for()


def until_idle(server):
    while psutil.Process(server.pid).cpu_percent(0.5) > 20:
        pass


def cost(page, name, sent, ledger):
    sent.clear()
    first = timed(look := partial(visit, page, name))
    kilobytes, warm = sum(sent) / 1000, timed(look, 3)
    page.goto("about:blank")
    case = ledger.case(f"written for {name}")
    case.propose("model-0", "1", confidence=0.7)
    case.resolve("1")
    after_a_write = timed(look)
    lag = timed(partial(page.locator("p.lag").wait_for, state="detached"))
    return Cost(first, warm, after_a_write, after_a_write + lag, kilobytes)


@contextmanager
def dashboard(store, release=THIS_RELEASE):
    words = [release / "trackrecord", "dashboard", "--port", str(PORT)]
    settings = os.environ | {"TRACKRECORD_STORE": str(store), "BROWSER": "true"}
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=settings) as server:
        try:
            next(line for line in server.stderr if "started on" in line)
            yield server
        finally:
            server.kill()


def first_figures(page, server):
    """The seconds from the server's start until Overview is drawn, and until every page's figures are ready."""

    def look():
        page.goto(f"http://127.0.0.1:{PORT}/")
        page.get_by_test_id("stMetric").first.wait_for()

    drawn = timed(look)
    return drawn, drawn + timed(partial(until_idle, server))


def costs(page, store, ledger):
    """The dashboard's `first_figures`, and then each page's cost."""
    sent, found = [], {}
    page.on("websocket", lambda socket: socket.on("framereceived", lambda f: sent.append(len(f))))
    with dashboard(store) as server:
        starting = first_figures(page, server)
        for name in PAGES:
            found[name] = cost(page, name, sent, ledger)
            until_idle(server)
    return starting, found


def earlier_first_figures(page, folder):
    release, store = earlier_release(folder), folder / "earlier"
    script = f"""from common import *
from trackrecord import Ledger
{getsource(fill)}
fill(sys.argv[1], {LARGE}).history(limit=1)"""
    subprocess.run([release / "python", "-c", script, store], check=True, cwd=Path(__file__).parent)
    with dashboard(store, release) as server:
        return first_figures(page, server)


def main(folder):
    with sync_playwright() as playwright:
        page, measured = (
            playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(),
            [],
        )
        page.set_default_timeout(300_000)
        for cases in (1250, LARGE):
            (ledger := fill(store := folder / str(cases), cases)).history(limit=1)
            measured.append(costs(page, store, ledger))
        earlier = earlier_first_figures(page, folder)
    (_, small), (starting, large) = measured
    header("From the start, at 1M signals", "This release", LAST_RELEASE, "Ratio")
    for name, ours, theirs in zip(("Overview", "Every page"), starting, earlier, strict=True):
        row(name, f"{ours:.1f} s", f"{theirs:.1f} s", f"{ours / theirs:.2f}")
    header(
        "Page", "Warm", "Against 10k", "First visit", "After a write", "Figures current in", "Sent"
    )
    for name, took in large.items():
        baselines = small[name].warm, took.warm, took.warm
        times = took.warm, took.first, took.after_a_write
        ratios = (f"{own / base:.1f}×" for own, base in zip(times, baselines, strict=True))
        lag, size = f"{took.until_current:.0f} s", f"{took.kilobytes:.0f} kB"
        row(name, f"{took.warm:.1f} s", *ratios, lag, size)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
