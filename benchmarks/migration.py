"""The agreement report between two real embedding models, and what known changes score.

uv run --extra sentence-transformers python benchmarks/migration.py [REPORT.html]
"""

import sys
from tempfile import TemporaryDirectory

import numpy as np
from common import halves, header, row
from scipy.stats import ortho_group

from trackrecord import Ledger
from trackrecord.memory import embedders

CANDIDATE = "sentence-transformers:sentence-transformers/all-MiniLM-L12-v2"
CASES, TOKENS = 3000, 96


def changes(vectors):
    step = np.abs(vectors).max() / 127
    return {
        "rotated": vectors @ ortho_group.rvs(vectors.shape[1], random_state=0),
        "rounded-to-8-bits": (vectors / step).round(),
        "random": np.random.default_rng(0).normal(size=vectors.shape),
    }


def show(name, report):
    errors = report.usefulness[-1]
    row(
        name,
        f"{report.agreement:.3f}",
        f"{report.neighbour_overlap:.3f}",
        f"{errors.current:.3f} to {errors.candidate:.3f} ({errors.low:+.3f} to {errors.high:+.3f})",
    )


def main(folder):
    signals, learn, _ = halves("mmlu-pro")
    cases, current = learn.head(CASES), embedders.load(embedders.DEFAULT, max_tokens=TOKENS)
    ledger = Ledger(folder, embedder=current, mlflow=False)
    ledger.import_tables(signals.join(cases, on="case_id"))
    header("MiniLM L6 against", "Agreement", "Neighbour overlap", "AUROC for hard cases (change)")
    for name, vectors in changes(embedders.embed(current, cases["text"].to_list())).items():
        model = f"vectors:{name}/{vectors.shape[1]}"
        ledger.embeddings.add_vectors(model, dict(zip(cases["case_id"], vectors, strict=True)))
        ledger.embeddings.start(model)
        show(name, ledger.embeddings.report())
    ledger.embeddings.start(CANDIDATE, max_tokens=TOKENS)
    show("MiniLM L12", ledger.embeddings.report(out=next(iter(sys.argv[1:]), None)))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(scratch)
