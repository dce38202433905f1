"""Runs the demo through a real store. Every step is idempotent, so it can be run again."""

from typing import NamedTuple

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.demo import weeks
from trackrecord.demo.corpus import documents
from trackrecord.demo.models import TopicEmbedder, signals
from trackrecord.errors import Conflict
from trackrecord.ledger.ledger import Ledger
from trackrecord.progress import Progress
from trackrecord.signals.signal import PRECEDENT

_TRAINING = 0.5


class Demo(NamedTuple):
    ledger: Ledger
    cases: int
    weeks: pl.DataFrame
    text: str
    decision: Decision
    """On that text: one that was right against its most confident source."""


def run_demo(store: str, advance: Progress) -> Demo:
    advance("Reading the standard library's docstrings", 0, 1)
    corpus = documents()
    training, cases = corpus[: (cut := round(len(corpus) * _TRAINING))], corpus[cut:]
    inputs = pl.DataFrame(cases, ["case_id", "text", "domain", "truth"], orient="row")
    inputs = inputs.with_columns(
        week=pl.Series(weeks.week_of(n, len(cases)) for n in range(len(cases)))
    )
    advance("Training five classifiers", 0, 1)
    said = signals(training, weeks.as_received(cases))
    ledger = _fill(store, [document.text for document in training], inputs, said, advance)
    overruled = ledger.query(
        "decisions WHERE action = 'accept' AND agreed = false AND decision_correct "
        "ORDER BY confidence DESC, case_id",
        limit=1,
    ).row(0, named=True)
    return Demo(
        ledger,
        len(cases),
        weeks.by_week(ledger, inputs),
        overruled["text"],
        ledger.case(overruled["case_id"]).decisions[-1],
    )


def _fill(
    store: str, texts: list[str], inputs: pl.DataFrame, said: pl.DataFrame, advance: Progress
) -> Ledger:
    embedder, calendar = TopicEmbedder(texts, 32), weeks.Calendar()
    past = Ledger(store, embedder=embedder, mlflow=False, clock=calendar)
    if not past.history(limit=1)["source"].is_in([*said["source"].unique(), PRECEDENT]).all():
        raise Conflict(f"{store} holds other data; give the demo its own store with --store")
    past.precedents.on()
    weeks.live(past, calendar, inputs, said, advance)
    # In the end the truth of every case comes in, but for the last week's.
    ledger = Ledger(store, embedder=embedder, progress=advance)
    late = inputs.filter(pl.col("week") < weeks.WEEKS - 1).select("case_id", "truth")
    if len(late := late.join(ledger.history().drop_nulls("truth"), "case_id", "anti")):
        ledger.import_tables(late)
        ledger.calibrate()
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
