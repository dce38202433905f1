"""What the benchmarks share: the data sets, timing, and running the command."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

DATA = Path(os.environ.get("TRACKRECORD_SHARED", Path(__file__).parents[2] / "shared")) / "data"

LAST_RELEASE, THIS_RELEASE = "6adb1f1", Path(sys.executable).parent

# A child's peak memory starts at its parent's, so a small process starts each command.
_METER = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def halves(name: str) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """A set's signals, the cases to learn from, and the cases to score."""
    if not (DATA / name).is_dir():
        sys.exit(f"{DATA / name} is missing; set TRACKRECORD_SHARED to the folder that holds data/")
    signals, cases = (
        pl.read_parquet(DATA / name / f"{part}.parquet") for part in ("signals", "cases")
    )
    return signals, cases.head(len(cases) // 2), cases.slice(len(cases) // 2)


def withheld(learn: pl.DataFrame, scored: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([learn, scored.drop("truth", "resolved_at", strict=False)], how="diagonal")


def synthetic(cases: int, sources: int = 8, first: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Signals and cases of any size, for speed only."""
    random, count = np.random.default_rng(first), cases * sources
    case, truth = np.repeat(np.arange(cases), sources), random.integers(4, size=cases)
    confidence = random.beta(5, 2, count).round(2)
    answer = np.where(
        random.random(count) < confidence * 0.9, truth[case], random.integers(4, size=count)
    )
    signals = pl.DataFrame(
        {
            "case": case + first,
            "source": np.tile(np.arange(sources), cases),
            "answer": answer,
            "confidence": confidence,
        }
    )
    truths = pl.DataFrame({"case": np.arange(cases) + first, "truth": truth})
    case_id = pl.format("case-{}", "case").alias("case_id")
    return (
        signals.select(
            case_id,
            pl.format("model-{}", "source").alias("source"),
            pl.col("answer").cast(pl.String),
            "confidence",
        ),
        truths.select(
            case_id,
            pl.col("truth").cast(pl.String),
            domain=pl.format("domain-{}", pl.col("case") % 10),
        ),
    )


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time of a call, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def earlier_release(folder: Path) -> Path:
    """Install the last release from this repository's history, and return its `bin` folder."""
    source, environment = folder / "source", folder / "environment"
    for words in (
        ["git", "clone", "--quiet", Path(__file__).parents[1], source],
        ["git", "-C", source, "checkout", "--quiet", LAST_RELEASE],
        ["uv", "venv", "--quiet", "--python", sys.executable, environment],
        ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", environment, source],
    ):
        subprocess.run(words, check=True)
    return environment / "bin"


def command(store: Path, *arguments: object, release: Path = THIS_RELEASE) -> tuple[float, float]:
    """Run `trackrecord` in a process of its own. Gives its seconds and its peak memory in GB."""
    words = [release / "trackrecord", *map(str, arguments), "--store", store]
    run = subprocess.run([sys.executable, "-c", _METER, *words], capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    seconds, kilobytes = map(float, run.stdout.split())
    return seconds, kilobytes / 1e6


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
