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

from common import header, row, synthetic, timed
from playwright.sync_api import sync_playwright

from trackrecord import Ledger
from trackrecord.dashboards.app import PAGES

PORT = 18_766


def fill(store, cases):
    """The last tenth of the cases is decided before its truth is known."""
    ledger, new = Ledger(store, embedder=None, mlflow=False), cases // 10
    ledger.import_tables(*synthetic(cases - new))
    ledger.calibrate()
    signals, truths = synthetic(new, first=cases - new)
    ledger.import_tables(signals, truths.drop("truth"))
    ledger.decide(max_error=0.05)
    ledger.import_tables(signals, truths)


def visit(page, name):
    page.goto(f"http://127.0.0.1:{PORT}/{'' if name == 'Overview' else name.lower()}")
    page.get_by_role("heading", name=PAGES[name][1]).wait_for()
    page.locator('[data-test-script-state="notRunning"]').wait_for()


def costs(browser, store):
    """By page: seconds for a first visit and for a later one, and the kilobytes of data sent."""
    page, sent, found = browser.new_page(), [], {}
    page.set_default_timeout(300_000)
    page.on("websocket", lambda socket: socket.on("framereceived", lambda f: sent.append(len(f))))
    words = [Path(sys.executable).with_name("trackrecord"), "dashboard", "--port", str(PORT)]
    settings = os.environ | {"TRACKRECORD_STORE": str(store), "BROWSER": "true"}
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=settings) as server:
        try:
            next(line for line in server.stderr if "started on" in line)
            for name in PAGES:
                sent.clear()
                first = timed(partial(visit, page, name))
                size = sum(sent) / 1000
                found[name] = first, timed(partial(visit, page, name), 3), size
        finally:
            server.kill()
    return found


def main(folder):
    with sync_playwright() as playwright:
        browser, measured = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for cases in (1250, 125_000):
            fill(store := folder / str(cases), cases)
            measured.append(costs(browser, store))
    header("Page", "Warm at 1M signals", "Warm at 10k", "Ratio", "First visit at 1M", "Sent at 1M")
    for name, (first, warm, size) in measured[1].items():
        small = measured[0][name][1]
        times = f"{warm:.2f} s", f"{small:.2f} s", f"{warm / small:.1f}×", f"{first:.1f} s"
        row(name, *times, f"{size:.0f} kB")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
