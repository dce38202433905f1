"""Runs the demo through a real store. Every step is idempotent, so it can be run again."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.demo.corpus import Document, documents
from trackrecord.demo.models import TopicEmbedder, signals
from trackrecord.errors import Conflict
from trackrecord.ledger.ledger import Ledger
from trackrecord.progress import Progress
from trackrecord.signals.signal import PRECEDENT

_TRAINING, _KNOWN, _PENDING = 0.5, 0.6, 0.08
_MAX_ERROR = 0.1


class Demo(NamedTuple):
    ledger: Ledger
    cases: int
    text: str
    decision: Decision
    """On that text: one that was right against its most confident source."""


def run_demo(store: str, advance: Progress) -> Demo:
    advance("Reading the standard library's docstrings", 0, 1)
    corpus = documents()
    training, cases = corpus[: (cut := round(len(corpus) * _TRAINING))], corpus[cut:]
    ledger = _fill(store, training, cases, advance)
    overruled = ledger.query(
        "decisions WHERE action = 'accept' AND agreed = false AND decision_correct "
        "ORDER BY confidence DESC, case_id",
        limit=1,
    ).row(0, named=True)
    return Demo(
        ledger, len(cases), overruled["text"], ledger.case(overruled["case_id"]).decisions[-1]
    )


def _fill(
    store: str, training: Sequence[Document], cases: Sequence[Document], advance: Progress
) -> Ledger:
    advance("Training five classifiers", 0, 1)
    said, texts = signals(training, cases), [document.text for document in training]
    ledger = Ledger(store, embedder=TopicEmbedder(texts, 32), progress=advance)
    inputs = pl.DataFrame(cases, ["case_id", "text", "domain", "truth"], orient="row")
    if not ledger.history(limit=1)["source"].is_in([*said["source"].unique(), PRECEDENT]).all():
        raise Conflict(f"{store} holds other data; give the demo its own store with --store")
    known, later = round(len(cases) * _KNOWN), len(cases) - round(len(cases) * _PENDING)
    ledger.import_tables(inputs.drop("truth"), said, inputs.head(known).select("case_id", "truth"))
    if ledger.calibrations.active is None:
        ledger.precedents.on()
        ledger.calibrate()
    ledger.decide(max_error=_MAX_ERROR)
    # The truth arrives later, and for the last few cases not yet.
    ledger.import_tables(inputs.head(later).select("case_id", "truth"))
    ledger.decide(max_error=_MAX_ERROR)  # The cases that still wait now have more precedents.
    if len(ledger.embeddings.status()) < 2:
        ledger.embeddings.start(TopicEmbedder(texts, 128))
    if not ledger.graph.schema.edge_types:
        _share_facts(ledger, said)
    return ledger


def _share_facts(ledger: Ledger, said: pl.DataFrame) -> None:
    """Have each classifier assert the area that it gave most often for a module. Some disagree."""
    writers = [{"agent": source, "task": "route"} for source in said["source"].unique().sort()]
    ends = {"name": "belongs_to", "subject": "module", "object": "area", "writers": writers}
    ledger.graph.define(
        {"edge_types": [ends | {"cardinality": "many-to-one", "conflict_policy": "quarantine"}]}
    )
    modules = said.with_columns(module=pl.col("case_id").str.split(".").list.first())
    views = modules.group_by("module", "source").agg(pl.col("answer").mode().min(), n=pl.len())
    with ledger.batch():
        for module, source, area, _ in (
            views.filter(pl.col("n") >= 4).sort("module", "source").iter_rows()
        ):
            ledger.graph.assert_edge(module, "belongs_to", area, agent=source, task="route")
