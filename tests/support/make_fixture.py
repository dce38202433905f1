"""Makes the store that stands for a format. Run it once, when a format is first released."""

import shutil
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from helpers import edge_types, open_ledger, priced, serving_here, simulated

from trackrecord import Client, Policy, Rejected
from trackrecord.ledger.answering import answer, undo
from trackrecord.ledger.reviewing import Reviewed
from trackrecord.outcomes import EventWindow


def add_feedback(ledger):
    for name in ("graded", "reviewed", "refused"):
        ledger.case(name, domain="feedback").propose("m0", "a", 0.9, source_version="v2")
    ledger.case("graded").grade("m0", correct=False, by="reviewer-1")
    ledger.case("reviewed").review("reviewer-1", "b", as_truth=True)
    with suppress(Rejected):
        ledger.case("refused").propose("m1", "a", 85)
    ledger.import_tables([{"id": "refused", "truth": "a", "resolved": "2026-01-31"}])
    ledger.labels.ask(3, domain="d0", seed=0)
    window = EventWindow(timedelta(days=30), if_event={"bot": True}, if_silent={"bot": False})
    ledger.measure(window, [{"case_id": "request", "at": datetime.now(UTC)}], schema="bot/1")


def add_richer_answers(ledger):
    ledger.add_schema(
        "bill/1", {"properties": {"total": {"type": "number"}, "ref": {"type": "string"}}}
    )
    ledger.set_policy(Policy(schema_id="bill/1", per_field=True))
    bill = ledger.case("bill", schema="bill/1")
    for source, total in (("m0", 1), ("m1", 2)):
        bill.propose(source, {"total": total, "ref": "r"})
    bill.decide()
    bill.review("reviewer-1", {"total": 2})
    ledger.set_policy(
        Policy(domain="priced", costs={"a": {"b": 9}}, max_miss={"b": 0.3}, answers="text")
    )
    case = ledger.case("listed", domain="priced")
    case.propose("m0", probabilities={"a": 0.6, "b": 0.3}, cost=0.002, tokens=30, latency=0.4)
    for number, said in enumerate("aab"):
        case.propose("m1", said, sample=number)
    case.decide()


def add_a_scorer_s_decisions(ledger):
    """They are all wrong, which breaks their bound."""
    ledger.set_policy(Policy(max_error=0.2, on_breach="stop"))
    ledger.calibrate()
    answers, token = (
        dict.fromkeys(("m0", "m1", "m2"), ("a", 0.99)),
        ledger.tokens.create("shop", "app", sources=["m0", "m1", "m2"]),
    )
    with TemporaryDirectory() as spool, serving_here(ledger) as url, Client(url, token) as client:
        for number in range(20):
            client.scorer(spool=spool).decide(f"scored{number}", domain="d0", answers=answers)
    ledger.import_tables([{"id": f"scored{number}", "truth": "b"} for number in range(20)])
    ledger.decide()
    ledger.tokens.revoke(ledger.tokens.list()["id"][-1])


def add_precedents(ledger):
    """Erasing the only case with that truth takes the decision that quoted it, and keeps its review."""
    ledger.precedents.on()
    vectors = {"unique": [0, 1], "quoting": [0.1, 1], "c1": [-1, 0], "remembered": [-1, 0.1]}
    for name in ("unique", "quoting", "remembered"):
        ledger.case(name, name)
    ledger.embeddings.add_vectors("vectors:images/2", vectors)
    ledger.case("unique").resolve("rare")
    for name in ("quoting", "remembered"):
        ledger.case(name).decide()
    ledger.case("quoting").review("reviewer-1", "c")


def add_other_kinds(ledger):
    ledger.set_policy(Policy(domain="qa", answers="free-text", right_if={"judge": 0.7}))
    ledger.set_policy(Policy(domain="prices", answers="quantity"))
    ledger.import_tables(priced(40, first=1000).with_columns(domain=pl.lit("prices")))
    ledger.labels.rename({"d": "e"})
    ledger.calibrate()
    forecast, sentence = (
        ledger.case("forecast", domain="prices"),
        ledger.case("who", "Who?", domain="qa"),
    )
    forecast.propose("s0", quantiles={0.1: 3, 0.5: 4, 0.9: 6})
    sentence.next_sources(["m0", "m1"])
    for source, said in (("m0", "It is Batman."), ("m1", "Batman, I think.")):
        sentence.propose(source, said)
    forecast.decide(), sentence.decide()
    sentence.score("judge", 0.9, source="m0", by="judge-1")
    undo(ledger.cases, answer(ledger.cases, "c101", Reviewed("reviewer-1", "slip")))


with TemporaryDirectory() as folder:
    ledger = open_ledger(folder, mlflow=False)
    ledger.import_tables(simulated(60, dated=True), simulated(12, first=100, seed=1).drop("truth"))
    ledger.calibrate()
    ledger.decide(max_error=0.3)
    with ledger.batch():
        ledger.add_schema("bot/1", {"properties": {"bot": {"type": "boolean"}}})
        ledger.set_policy(Policy(schema_id="bot/1", min_sources=3))
        case = ledger.case("request", schema="bot/1", subject="client-1")
        case.propose(
            "rules", {"bot": True}, 0.8, evidence=[ledger.add_evidence("GET /").span(0, 3)], id="s1"
        )
        case.decide()
        case.review("reviewer-1", {"bot": False})
        case.resolve(success=True, metrics={"ms": 12})
        ledger.graph.define(edge_types())
        for agent, place in (("a", "staging"), ("b", "production")):
            ledger.graph.assert_edge("api", "runs_on", place, agent=agent, task="t")
        ledger.graph.settle("api", "runs_on", "staging", by="reviewer-1")
        ledger.tokens.create("m0")
    ledger.embeddings.start("vectors:images/2")
    ledger.embeddings.add_vectors("vectors:images/2", {"request": [1, 0]})
    with ledger.graph.run("run-1") as run:
        run.tool("clock", lambda: "noon")
    add_feedback(ledger)
    add_richer_answers(ledger)
    add_a_scorer_s_decisions(ledger)
    add_precedents(ledger)
    add_other_kinds(ledger)
    ledger.erase(["c0", "unique"])
    ledger.loop("m0").step()
    with TemporaryDirectory() as copy:
        ledger.backup(copy)
        # As a crash leaves a store: its last commits are only in the tail.
        (last := open_ledger(copy).case("in the tail", "not moved")).propose("m0", "a", 0.5)
        last.decide()
        for derived in ("history.lance", "texts.lance", "locks", *Path(copy).glob("vectors-*")):
            shutil.rmtree(Path(copy, derived), ignore_errors=True)
        shutil.make_archive(sys.argv[1], "gztar", copy, owner="root", group="root")
