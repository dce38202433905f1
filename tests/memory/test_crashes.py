import os
import random
import time
from contextlib import suppress

import polars as pl
from helpers import WordEmbedder, open_ledger, started
from writers import write_until_killed

ROUNDS = int(os.environ.get("KILL_ROUNDS", "3"))


def test_killed_writers_lose_nothing_that_was_acknowledged(ledger, store):
    chance, acknowledged = random.Random(0), set()
    for round_ in range(ROUNDS):
        writers = [
            started(write_until_killed, store, f"{round_}-{chore}", chore)
            for chore in ("none", "compact", "refit", "backfill")
        ]
        acknowledged |= {pipe.recv() for _, pipe in writers}
        for writer, pipe in chance.sample(writers, 4):
            time.sleep(chance.uniform(0, 0.5))
            assert writer.is_alive()
            writer.kill()
            writer.join()
            with suppress(EOFError):
                while True:
                    acknowledged.add(pipe.recv())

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
