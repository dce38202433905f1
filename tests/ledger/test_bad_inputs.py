"""One bad case, schema, name or handler fails alone."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from filelock import FileLock, Timeout
from helpers import open_ledger, python, run, simulated, started
from writers import hold_the_lock

from trackrecord import Policy, Rejected, StoreError
from trackrecord.outcomes import Measurement
from trackrecord.signals import FolderStore

SENTENCE = "the quick brown fox jumps over the lazy dog and then some more words follow!"


def text_schema(**keywords):
    return {"properties": {"note": {"type": "string", **keywords}}}


@pytest.mark.parametrize("pattern", [r"^(\w+\s?)*$", r"^(?=t)((\w|\w\w)+\s?)*\1$"])
def test_a_pattern_that_backtracks_gets_a_quick_answer(store, pattern):
    """In a process of its own, since `re` could not be interrupted."""
    open_ledger(store).add_schema("s", text_schema(pattern=pattern))
    script = """
try:
    Ledger(sys.argv[1]).case("c", schema="s").propose("m", {"note": sys.argv[2]})
except Rejected as error:
    print(error)
"""
    assert "s: " in python(script, store, SENTENCE)


def test_no_plug_in_runs_under_the_write_lock(store, tmp_path):
    calls = {}

    def note(name, result):
        try:
            with FileLock(store / "locks" / "write", timeout=0):
                calls.setdefault(name, "free")
        except Timeout:
            calls[name] = "locked"
        return result

    class PlugIn(FolderStore):
        version = "1"

        def agree(self, a, b):
            return note("resolver", a.lower() == b.lower())

        def find(self, id):
            return note("evidence", super().find(id))

        def measure(self, situation):
            return note("measurer", Measurement(truth={"note": "A"}))

    (tmp_path / "letter").write_text("text")
    plug_in = PlugIn(tmp_path)
    ledger = open_ledger(store, resolvers={"r": plug_in}, evidence_stores={"files": plug_in})
    ledger.add_schema("s", text_schema(**{"x-compare": {"rule": "custom", "name": "r"}}))
    ledger.add_action("act", lambda _: note("action", None), when=lambda _: note("when", True))
    case = ledger.case("c", schema="s")
    for source in "aA":
        case.propose(source, {"note": source}, evidence=[plug_in.find("letter").request()])
    assert case.decide().action == "accept"
    with ledger.batch():
        case.propose("third", {"note": "b"})
        case.decide()
        open_ledger(store).case("overtakes the batch", "text")
    assert ledger.measure(plug_in, [{"case_id": "c"}]).recorded == 1
    assert calls == dict.fromkeys(("resolver", "evidence", "measurer", "action", "when"), "free")


def test_a_stopped_writer_stops_writes_with_an_error_and_no_reads(ledger, store):
    ledger.import_tables(simulated(3))
    holder, pipe = started(hold_the_lock, store)
    pipe.recv()
    os.kill(holder.pid, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(ledger.case("c").propose, "m", "a")
        try:
            assert len(ledger.history()) == 9
            with pytest.raises(StoreError, match="has stopped"):
                write.result(60)
        finally:
            holder.kill()
            holder.join()
    assert ledger.case("c").propose("m", "a").version == 2


def test_a_forked_worker_is_refused_at_once(store):
    script = """
import os, signal
ledger = Ledger(sys.argv[1])
ledger.case("before").propose("m", "a")
if not os.fork():
    signal.alarm(20)
    try:
        ledger.case("forked").propose("m", "a")
    except StoreError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(ledger.case("after").propose("m", "a").version)
"""
    refusal, version = python(script, store).splitlines()
    assert ("spawn" in refusal, version) == (True, "2")


def test_any_name_can_be_drawn(ledger, store, tmp_path):
    sources = {"m0": "constructor", "m1": "y\x0b2", "m2": "__proto__"}
    domains = {"d0": "sales\x1b[0m", "d1": "toString\ufffe"}
    rows = simulated(40).with_columns(
        pl.col("source").replace(sources), pl.col("domain").replace(domains)
    )
    ledger.import_tables(rows)
    run("report", "--out", out := tmp_path / "report.html", store=store)
    assert out.read_text().count(">constructor") > 2


def test_a_failing_condition_holds_up_only_its_own_action(store, caplog):
    def register(ledger):
        ledger.add_action("broken", acted.append, when=lambda decision: 1 / 0)
        ledger.add_action("sound", acted.append)
        return ledger

    acted = []
    case = register(open_ledger(store)).case("c")
    assert case.review("reviewer-1", case.propose("m", "a").answer).action == "accept"
    register(open_ledger(store))
    assert (len(acted), "broken failed" in caplog.text) == (1, True)


def test_a_handler_can_decide_any_number_of_further_cases(ledger):
    def follow_up(call):
        acted.append(call.decision.case_id)
        if len(acted) < 40:  # Enough for two ids to share any lock out of 256.
            ledger.case(f"c{len(acted)}", "text").review("reviewer-1", "a")

    acted = []
    ledger.add_action("follow up", follow_up)
    ledger.case("c0", "text").review("reviewer-1", "a")
    assert len(set(acted)) == 40


def test_a_default_that_fits_no_schema_escalates_only_those_cases(ledger):
    ledger.add_schema("s", text_schema())
    ledger.set_policy(Policy(fallback="default", default="unknown"))
    ledger.case("plain").propose("m", "a")
    ledger.case("typed", schema="s").propose("m", {"note": "a"})
    assert dict(ledger.decide().select("case_id", "action").rows()) == {
        "plain": "degrade",
        "typed": "escalate",
    }


def test_merged_facts_that_break_their_schema_escalate(ledger):
    flags = {name: {"type": "boolean"} for name in "xyz"}
    all_set = {"properties": {name: {"const": True} for name in "xyz"}}
    ledger.add_schema("s", {"properties": flags, "not": all_set})
    case = ledger.case("c", schema="s")
    for source in "xyz":
        case.propose(source, {name: name != source for name in "xyz"})
    decision = case.decide()
    assert (decision.action, "breaks the schema" in decision.reason) == ("escalate", True)


def test_a_resolver_that_fails_on_one_answer_costs_only_its_case(store):
    class Fussy:
        def agree(self, a, b):
            return int(a) == int(b)

    ledger = open_ledger(store, resolvers={"r": Fussy()})
    ledger.add_schema("s", text_schema(**{"x-compare": {"rule": "custom", "name": "r"}}))
    for case_id, second in {"good": "01", "bad": "one"}.items():
        for source, answer in (("a", "1"), ("b", second)):
            ledger.case(case_id, schema="s").propose(source, {"note": answer})
    assert dict(ledger.decide().select("case_id", "action").rows()) == {
        "good": "accept",
        "bad": None,
    }
    for case_id in ("good", "bad"):
        ledger.case(case_id).resolve({"note": "1"})
    assert ledger.history("b", oldest_first=True)["correct"].to_list() == [True, None]
    assert ledger.calibrate().cases == 1


def test_a_refusal_reaches_only_its_own_caller(ledger):
    def propose(confidence):
        try:
            return ledger.case(f"c{confidence}").propose("m", "a", confidence).confidence
        except Rejected:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(propose, [0.5, 7, 0.6, 8])) == [0.5, None, 0.6, None]
