"""A simulated team that sets a bound, sends its models' answers each week, and labels what it is asked to."""

from datetime import timedelta

import numpy as np
import polars as pl
from helpers import START, open_ledger

from trackrecord import Policy


class Team:
    """Each case is easy or hard. Its sources err on a hard one, and say so in their confidence."""

    def __init__(self, store, seed=0, policy=None, **options):
        self.now, self.random, self.count = (
            START + timedelta(hours=9),
            np.random.default_rng(seed),
            0,
        )
        self.ledger = open_ledger(store, clock=lambda: self.now, **options)
        self.ledger.set_policy(policy or Policy(max_error=0.05))
        self.sources, self.truths = {"a": "1", "b": "1", "c": "1"}, {}

    def answers(self, cases, slips=0.0):
        """`slips` is the share of cases on which all sources are wrong alike, as surely as ever."""
        random, ids = self.random, [f"c{n}" for n in range(self.count, self.count + cases)]
        truth, hard = random.integers(6, size=cases), random.beta(0.3, 1.6, cases)
        slipped = random.random(cases) < slips
        self.count += cases
        self.truths |= dict(zip(ids, map("label {}".format, truth), strict=True))

        def of(source, version):
            off = np.where(slipped, 1, (random.random(cases) < hard) * random.integers(1, 3, cases))
            answer = [f"label {n}" for n in (truth + off) % 6]
            claim = (1 - hard + random.normal(0, 0.05, cases)).clip(0.01, 0.99)
            columns = {"case_id": ids, "source": source, "source_version": version}
            return pl.DataFrame(columns | {"answer": answer, "confidence": claim, "at": self.now})

        return pl.concat(of(*each) for each in self.sources.items())

    def week(self, cases=400, slips=0.0, answering=("audit", "escalation")):
        """Return the week's decisions, with whether each was `accepted` and `right`."""
        self.ledger.import_tables(said := self.answers(cases, slips))
        decided = self.ledger.decide().join(said, "case_id", "semi")
        self.now += timedelta(days=1)
        self.label(self.ledger.labels.pending().filter(pl.col("why").is_in(list(answering))))
        self.now += timedelta(days=6)
        is_right = pl.col("leading") == pl.col("case_id").replace_strict(self.truths)
        return decided.with_columns(accepted=pl.col("action") == "accept", right=is_right)

    def weeks(self, count, **how):
        return pl.concat(self.week(**how) for _ in range(count))

    def label(self, cases):
        if len(cases):
            truth = pl.col("case_id").replace_strict(self.truths)
            self.ledger.import_tables(cases.select("case_id", truth=truth, resolved_at=self.now))


def error(decided):
    return 1 - decided.filter("accepted")["right"].mean()
