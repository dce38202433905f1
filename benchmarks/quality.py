"""trackrecord beside the alternatives, through `import`, `calibrate` and `decide` with defaults.

Each method learns from the first half of a set's cases, and is scored on the second.

    uv run python benchmarks/quality.py [SET...]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from alternatives import ALTERNATIVES
from common import command, halves, header, row, withheld

from trackrecord.calibration.backtest.baselines import compare
from trackrecord.calibration.metrics.series import error_coverage
from trackrecord.calibration.risk.bounds import with_errors

SETS = "mmlu-pro", "mmlu-atlas", "sentiment-apis", "solar-flares"


def run(name, folder):
    signals, learn, scored = halves(name)
    signals.write_parquet(folder / "signals.parquet")
    withheld(learn, scored).write_parquet(folder / "cases.parquet")
    store, truths = folder / "store", scored.select("case_id", "truth").with_row_index("unit")
    costs = [
        command(store, "import", folder / "signals.parquet", folder / "cases.parquet"),
        command(store, "calibrate"),
        command(store, "decide", "--out", folder / "all.parquet"),
    ]
    past, ahead = (
        signals.join(part, on="case_id").with_columns(right=pl.col("answer") == pl.col("truth"))
        for part in (learn, scored)
    )
    found = {"trackrecord": pl.read_parquet(folder / "all.parquet").with_columns(answer="leading")}
    found |= {
        method: combine(past, ahead.with_columns(right=None, truth=None))
        for method, combine in ALTERNATIVES.items()
    }
    table = compare(
        {method: graded(answers, truths) for method, answers in found.items()}, paired_aurc=True
    )

    header(name, "accuracy", "AURC", "ECE", "our lead in accuracy", "our lead in AURC")
    for r in table.iter_rows(named=True):
        leads = (
            f"{r['lead_low']:+.3f} to {r['lead_high']:+.3f}",
            f"{r['aurc_lead_low']:+.4f} to {r['aurc_lead_high']:+.4f}",
        )
        row(
            r["method"],
            f"{r['accuracy']:.4f}",
            f"{r['aurc']:.4f}",
            f"{r['ece']:.3f}",
            *(("", "") if r["method"] == "trackrecord" else leads),
        )
    spent = ", ".join(
        f"{step} {s:.1f} s and {gb:.2f} GB"
        for step, (s, gb) in zip(("import", "calibrate", "decide"), costs, strict=True)
    )
    print(
        f"\n{len(signals):,} signals, {len(signals) / costs[0][0]:,.0f} a second imported: {spent}"
    )
    if name == "mmlu-pro":
        command(store, "decide", "--out", folder / "bounded.parquet", "--max-error", 0.05)
        accepted = (
            pl.read_parquet(folder / "bounded.parquet")
            .filter(action="accept")
            .join(truths, on="case_id")
        )
        wrong = (accepted["answer"] != accepted["truth"]).mean()
        print(
            f"With --max-error 0.05: {len(accepted) / len(truths):.1%} accepted, {wrong:.2%} of them wrong"
        )
        header("Method", "Most that could be automated at 5% errors, in hindsight")
        for method, answers in found.items():
            row(method, f"{automatable(graded(answers, truths), 0.05):.1%}")


def automatable(units, max_error):
    """The largest share that any threshold accepts with no more errors than that."""
    units = with_errors(units).with_columns(weight=1.0)
    curve = error_coverage(units).filter(pl.col("error") <= max_error)
    return curve["coverage"].max() or 0


def graded(answers, truths):
    leading = answers.sort("probability", "answer", descending=[True, False]).unique(
        "case_id", keep="first"
    )
    return leading.join(truths, on="case_id").select(
        "unit", "probability", correct=pl.col("answer") == pl.col("truth")
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or SETS:
        with TemporaryDirectory() as folder:
            run(name, Path(folder))
