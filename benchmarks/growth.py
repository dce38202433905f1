"""What a job costs when one thing about it grows, as a ratio to the same job at its usual size.

Each measurement has a process of its own.

    uv run python benchmarks/growth.py [JOB...]
"""

import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import header, row, synthetic, timed

from trackrecord import Ledger, Policy


def processor_time(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def calibrating(ledger, sources=5, domains=3):
    signals, cases = synthetic(6000, 5)
    panel = np.random.default_rng(0).integers(sources, size=6000).repeat(5)
    source = (pl.lit(panel) + pl.int_range(pl.len()) % 5) % sources
    ledger.import_tables(
        signals.with_columns(source=source), cases.with_columns(domain=np.arange(6000) % domains)
    )
    return processor_time(ledger.calibrate)


def first_bounded_decision(ledger, policies):
    with ledger.batch():
        for number in range(policies):
            ledger.set_policy(Policy(domain=f"domain-{number}", min_sources=1))
    ledger.import_tables(*synthetic(2000), synthetic(100, first=2000)[0])
    ledger.calibrate()
    return processor_time(lambda: ledger.decide(max_error=0.05))


def proposing_on_one_case(ledger, signals):
    def propose():
        with ledger.batch():
            for number in range(signals):
                ledger.case("c").propose(f"model-{number % 20}", number)

    ledger.case("warm-up").propose("model-0", 0)
    return processor_time(propose)


def scoring_a_long_text(ledger, characters):
    ledger.case("c", os.urandom(characters // 2).hex())
    numbers = np.arange(2000)
    draws = {"case_id": "c", "source": numbers % 20, "sample": numbers // 20, "answer": numbers}
    ledger.import_tables(pl.DataFrame(draws))
    ledger.scorecard()
    return peak_megabytes()


def writing_one_by_one(ledger, writes):
    for number in range(writes):
        ledger.case(f"case-{number}").propose("model", "a", 0.9)
    return peak_megabytes()


def fill(ledger, signals):
    ledger.import_tables(*synthetic(signals // 8))
    ledger.scorecard()


def pinned_page(ledger, signals):
    fill(ledger, signals)
    version = ledger.version
    ledger.case(ledger.history(limit=1)["case_id"].item()).resolve("corrected")
    return timed(lambda: ledger.history(version=version, limit=10), 9)


def erasing_one_case(ledger, signals):
    fill(ledger, signals)
    return timed(lambda: ledger.erase(["case-7"]))


JOBS = {
    "sources": (calibrating, "sources", 5, 5000, "s of CPU"),
    "domains": (calibrating, "domains", 3, 2000, "s of CPU"),
    "policies": (first_bounded_decision, "policies", 50, 500, "s of CPU"),
    "signals on a case": (proposing_on_one_case, "signals", 100, 1000, "s of CPU"),
    "text": (scoring_a_long_text, "characters", 100_000, 1_000_000, "MB"),
    "single writes": (writing_one_by_one, "writes", 1000, 10_000, "MB"),
    "pinned page": (pinned_page, "signals", 50_000, 500_000, "s"),
    "erasure": (erasing_one_case, "signals", 50_000, 500_000, "s"),
}


def measure(job, **size):
    with TemporaryDirectory() as folder:
        return job(Ledger(folder, embedder=None, mlflow=False), **size)


if __name__ == "__main__":
    header("job", "from", "to", "cost before", "cost after", "ratio")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in sys.argv[1:] or JOBS:
            job, grown, *sizes, unit = JOBS[name]
            small, large = (pool.submit(measure, job, **{grown: size}).result() for size in sizes)
            costs = (f"{cost:.3g} {unit}" for cost in (small, large))
            row(name, *(f"{size:,}" for size in sizes), *costs, f"{large / small:.1f}×")
