"""Each dashboard page in Chromium, on a million signals and on ten thousand.

uv run python benchmarks/pages.py
"""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from common import header, row, synthetic, timed
from playwright.sync_api import sync_playwright

from trackrecord import Ledger
from trackrecord.dashboards.menu import PAGES

PORT = 18_766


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


def costs(browser, store, ledger):
    """The seconds that the dashboard works after it starts, and then each page's cost."""
    page, sent = browser.new_page(), []
    page.set_default_timeout(300_000)
    page.on("websocket", lambda socket: socket.on("framereceived", lambda f: sent.append(len(f))))
    words = [Path(sys.executable).with_name("trackrecord"), "dashboard", "--port", str(PORT)]
    settings = os.environ | {"TRACKRECORD_STORE": str(store), "BROWSER": "true"}
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=settings) as server:
        try:
            next(line for line in server.stderr if "started on" in line)
            starting, found = timed(partial(until_idle, server)), {}
            for name in PAGES:
                found[name] = cost(page, name, sent, ledger)
                until_idle(server)
        finally:
            server.kill()
    return starting, found


def main(folder):
    with sync_playwright() as playwright:
        browser, measured = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for cases in (1250, 125_000):
            store = folder / str(cases)
            measured.append(costs(browser, store, fill(store, cases)))
    (_, small), (starting, large) = measured
    print(f"At 1M signals, the dashboard works for {starting:.0f} s after it starts.")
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
