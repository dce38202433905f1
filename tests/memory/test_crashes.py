import os
import random
import subprocess
import sys
import time

import polars as pl
from helpers import ROOT, WordEmbedder, open_ledger

ROUNDS = int(os.environ.get("KILL_ROUNDS", "3"))


def test_killed_writers_lose_nothing_that_was_acknowledged(ledger, store):
    chance, acknowledged = random.Random(0), set()
    for round_ in range(ROUNDS):
        writers = [
            subprocess.Popen(
                [
                    sys.executable,
                    ROOT / "tests/support/writer.py",
                    store,
                    f"{round_}-{chore}",
                    chore,
                ],
                stdout=subprocess.PIPE,
                text=True,
            )
            for chore in ("none", "compact", "refit", "backfill")
        ]
        acknowledged |= {writer.stdout.readline().strip() for writer in writers}
        for writer in chance.sample(writers, 4):
            time.sleep(chance.uniform(0, 0.5))
            assert writer.poll() is None
            writer.kill()
            acknowledged |= set(writer.stdout.read().split("\n")[:-1])
            writer.wait()

        reopened = open_ledger(store, embedder=WordEmbedder())
        cases = (
            reopened.history()
            .group_by("case_id")
            .agg(pl.len(), done=pl.count("truth") + pl.count("action"))
        )
        assert set(cases["len"]) == {3}
        assert acknowledged <= set(cases.filter(done=6)["case_id"])
    assert reopened.verify().problems == ()
    reopened.embeddings.update()
    assert reopened.embeddings.status()["embedded"].item() == len(cases)
