"""Makes the store that stands for a format. Run it once, when a format is first released."""

import shutil
import sys
from tempfile import TemporaryDirectory

from helpers import edge_types, open_ledger, simulated

from trackrecord import Policy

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
    ledger.erase(["c0"])
    ledger.loop("m0").step()
    with TemporaryDirectory() as copy:
        ledger.backup(copy)
        shutil.make_archive(sys.argv[1], "gztar", copy, "log.lance", owner="root", group="root")
