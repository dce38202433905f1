"""Any sequence of operations leaves the store as a plain model in memory says it should be."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

import polars as pl
import pytest
from helpers import open_ledger
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from trackrecord import Conflict, Invalid, Ledger, NotFound
from trackrecord.store.log import tail

CASES = st.sampled_from(["c0", "c1", "c2", "c3"])
SOURCES, ANSWERS = st.sampled_from(["m0", "m1", "m2"]), st.sampled_from("ab")
SEEN = "case_id", "source", "answer", "truth", "correct", "action", "reviewer"


@dataclass
class Model:
    answers: dict = field(default_factory=dict)
    truths: dict = field(default_factory=dict)
    reviewed: set = field(default_factory=set)
    """The cases whose truth is a review's, which the next review replaces."""
    decisions: dict = field(default_factory=dict)
    """By case, the action and the reviewer."""
    erased: set = field(default_factory=set)
    in_force: list = field(default_factory=list)
    """The calibrations that a rollback can return to, and last the active one."""
    pinned: dict = field(default_factory=dict)

    def history(self):
        rows = set()
        for (case, source), answer in self.answers.items():
            truth = self.truths.get(case)
            correct = truth and answer == truth
            rows.add(
                (case, source, answer, truth, correct, *self.decisions.get(case, (None, None)))
            )
        return {row for row in rows if row[0] not in self.erased}

    def has(self, case):
        return case in {*self.truths, *self.decisions, *(known for known, _ in self.answers)}

    def decided(self, case, action):
        """A review stands. Uncalibrated, two sources and a majority accept."""
        _, reviewer = self.decisions.get(case, (None, None))
        said = [answer for (known, _), answer in self.answers.items() if known == case]
        most = max(map(said.count, "ab"))
        if reviewer or not self.in_force:
            assert (action == "accept") == bool(reviewer or (most > 1 and 2 * most > len(said)))
        self.decisions[case] = action, reviewer


@seed(int(os.environ.get("SEQUENCE_SEED", "0")))
class Sequences(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.copies, self.backup = Path(mkdtemp()), 0, None
        self.store = self.folder / "store"
        self.ledger, self.model = open_ledger(self.store), Model()

    def teardown(self):
        shutil.rmtree(self.folder)

    def unless_erased(self, case, call):
        if case not in self.model.erased:
            return call(self.ledger.case(case))
        with pytest.raises(Conflict, match="erased"):
            call(self.ledger.case(case))
        return None

    @initialize()
    def start(self):
        self.import_({"c0": "a", "c1": "b"}, "m0", True)

    @rule(case=CASES, source=SOURCES, answer=ANSWERS)
    def propose(self, case, source, answer):
        if self.unless_erased(case, lambda it: it.propose(source, answer, 0.8)):
            self.model.answers[case, source] = answer

    @rule(answers=st.dictionaries(CASES, ANSWERS, min_size=1), source=SOURCES, truth=st.booleans())
    def import_(self, answers, source, truth):
        source, model = f"{source}-file-{self.ledger.version}", self.model
        truths = {case: "a" for case in answers if truth and case not in model.truths}
        rows = [(case, source, answer, truths.get(case)) for case, answer in answers.items()]
        columns = dict.fromkeys(("case_id", "source", "answer", "truth"), pl.String)
        self.ledger.import_tables(pl.DataFrame(rows, columns, orient="row"))
        model.answers |= {(case, source): answer for case, answer in answers.items()}
        model.truths |= truths

    @rule(case=CASES)
    def decide(self, case):
        if decision := self.unless_erased(case, lambda it: it.decide()):
            self.model.decided(case, decision.action)

    @rule()
    def decide_pending(self):
        pending = {row[0] for row in self.model.history() if row[3] is None}
        decided = dict(self.ledger.decide().select("case_id", "action").rows())
        assert decided.keys() == pending
        for case, action in decided.items():
            self.model.decided(case, action)

    @rule(case=CASES, truth=ANSWERS)
    def resolve_or_correct(self, case, truth):
        if self.unless_erased(case, lambda it: it.resolve(truth)):
            self.model.truths[case] = truth
            self.model.reviewed.discard(case)

    @rule(case=CASES, answer=ANSWERS)
    def review(self, case, answer):
        model = self.model
        if model.has(case) and self.unless_erased(case, lambda it: it.review("r", answer)):
            model.decisions[case] = "accept", "r"
            if case in model.reviewed or case not in model.truths:
                model.truths[case] = answer
                model.reviewed.add(case)

    @rule()
    def calibrate(self):
        if self.ledger.history().filter(pl.col("truth").is_not_null(), ~pl.col("late")).height:
            self.model.in_force.append(self.ledger.calibrate().number)
        elif not self.model.truths.keys() - self.model.erased:
            with pytest.raises(Invalid):
                self.ledger.calibrate()

    @rule()
    def rollback(self):
        if len(self.model.in_force) < 2:
            with pytest.raises(NotFound):
                self.ledger.calibrations.rollback()
        else:
            self.model.in_force.pop()
            assert self.ledger.calibrations.rollback() == self.model.in_force[-1]

    @rule(case=CASES)
    def erase(self, case):
        is_new = self.model.has(case) and case not in self.model.erased
        assert self.ledger.erase([case]).cases == is_new
        self.model.erased |= {case} if is_new else set()

    @rule()
    def back_up(self):
        self.copies += 1
        assert self.ledger.backup(place := self.folder / f"copy-{self.copies}").problems == ()
        self.backup = place, deepcopy(self.model)

    @precondition(lambda self: self.backup)
    @rule()
    def restore(self):
        place, model = self.backup
        shutil.rmtree(self.store)
        assert open_ledger(place).backup(self.store).problems == ()
        self.ledger, self.model = open_ledger(self.store), deepcopy(model)

    @rule()
    def repair(self):
        Ledger.repair(self.store)

    @rule()
    def close(self):
        self.ledger.close()

    @rule(answers=st.dictionaries(st.tuples(CASES, SOURCES), ANSWERS, min_size=2, max_size=6))
    def propose_at_once(self, answers):
        """Each writer has a ledger of its own, as a process would, and some move the tail."""

        def write(number, case, source):
            ledger = open_ledger(self.store, create=False)
            ledger.case(case).propose(source, answers[case, source], 0.8)
            if number % 2:
                ledger.close()

        answers = {
            own: answer for own, answer in answers.items() if own[0] not in self.model.erased
        }
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda each: write(each[0], *each[1]), enumerate(answers)))
        self.model.answers |= answers

    @rule()
    def reopen(self):
        self.ledger = open_ledger(self.store, create=False)

    @invariant()
    def holds(self):
        ledger, model = self.ledger, self.model
        history = ledger.history()
        assert sorted(history.select(SEEN).rows(), key=str) == sorted(model.history(), key=str)
        active = ledger.calibrations.active
        assert [active.number] == model.in_force[-1:] if active else not model.in_force
        versions = list(model.pinned)
        for version in {*versions[:1], *versions[-2:-1], *versions[len(versions) // 2 :][:1]}:
            kept = model.pinned[version].filter(~pl.col("case_id").is_in(list(model.erased)))
            assert ledger.history(version=version).equals(kept)
        model.pinned[ledger.version] = history
        assert ledger.verify().problems == ()


@pytest.mark.slow
def test_sequences(monkeypatch):
    monkeypatch.setattr(tail, "MOST_ROWS", 12)
    sequences = int(os.environ.get("SEQUENCES", "4"))
    many = settings(max_examples=sequences, stateful_step_count=50, phases=[Phase.generate])
    run_state_machine_as_test(Sequences, settings=many)
