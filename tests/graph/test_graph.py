import threading
from datetime import UTC, datetime, timedelta
from itertools import count
from tempfile import TemporaryDirectory

import pytest
from helpers import START, edge_types, open_ledger, started
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from writers import replace_edges

from trackrecord import Conflict, Forbidden, NotFound, Pointer, Rejected

LAST_WINS = "last-write-wins-with-timestamp"


def graph_of(ledger, *arguments, **more):
    ledger.graph.define(edge_types(*arguments, **more))
    return ledger.graph


def say(graph, agent, place, service="api", **fields):
    return graph.assert_edge(service, "runs_on", place, agent=agent, task="t", **fields)


def held(graph, service="api"):
    found = graph.snapshot().read(service, "runs_on")
    return found.objects if found.status == "known" else found.status


def test_the_write_path_refuses_and_records(ledger):
    graph = graph_of(ledger)
    say(graph, "a", "staging")
    attempts = {
        "may not write": lambda: say(graph, "stranger", "x"),
        "a/other may not": lambda: graph.assert_edge(
            "api", "runs_on", "x", agent="a", task="other"
        ),
        "has the type environment": lambda: say(graph, "a", "x", service="staging"),
        "does not exist": lambda: say(
            graph, "a", "x", evidence=[Pointer(kind="request", id="none")]
        ),
        "is not one of": lambda: graph.assert_edge("api", "likes", "x", agent="a", task="t"),
    }
    for reason, attempt in attempts.items():
        with pytest.raises(Rejected, match=reason):
            attempt()
    assert (len(ledger.rejections()), held(graph)) == (5, ["staging"])
    with pytest.raises(Conflict, match="live edges"):
        graph_of(ledger, "one-to-one")


def test_a_grant_lasts_until_it_expires_or_is_revoked(ledger):
    graph, terms = graph_of(ledger), {"task": "t", "by": "admin"}
    graph.grant("runs_on", agent="old", expires_at=START, **terms)
    grant = graph.grant(
        "runs_on", agent="new", expires_at=datetime.now(UTC) + timedelta(1), **terms
    )
    assert say(graph, "new", "staging").owner == "new"
    graph.revoke_grant(grant.number, by="admin")
    for agent in ("old", "new"):
        with pytest.raises(Rejected):
            say(graph, agent, "staging")


def test_an_update_is_no_conflict_unless_what_it_read_has_changed(ledger):
    graph = graph_of(ledger)
    read = say(graph, "a", "dev")
    assert say(graph, "b", "staging", replaces=read).status == "active"
    assert say(graph, "b", "test", replaces="staging").status == "active"
    assert say(graph, "c", "production", replaces=read.version).status == "quarantined"
    assert held(graph) == "contested"


def test_a_denial_contests_an_edge_whichever_comes_first(ledger):
    graph = graph_of(ledger, "many-to-many")
    say(graph, "a", "dev")
    graph.deny_edge("api", "runs_on", "test", agent="b", task="t")
    assert say(graph, "a", "test").status == "quarantined"
    graph.retract_edge("api", "runs_on", "test", agent="b")
    assert held(graph) == ["dev", "test"]
    with pytest.raises(Forbidden):
        graph.retract_edge("api", "runs_on", "dev", agent="c")


def test_the_last_write_goes_by_timestamp_and_then_by_version(ledger):
    graph = graph_of(ledger, policy=LAST_WINS)
    say(graph, "a", "new", at=START + timedelta(1))
    assert say(graph, "b", "old", at=START).status == "retired"
    say(graph, "b", "tied", at=START + timedelta(1))
    assert held(graph) == ["tied"]


def test_the_weighted_merge_waits_for_a_calibration_earned_from_outsiders(ledger):
    graph = graph_of(ledger, policy="confidence-weighted", arbiter="a")
    services = (f"s{n}" for n in count())

    def conflict():
        say(graph, "a", "right", service := next(services), confidence=0.6)
        say(graph, "b", "wrong", service, confidence=0.99)
        return service

    for judge in [{"by": "a", "role": "agent"}] * 5 + [{"by": "probe", "role": "measurer"}] * 5:
        assert held(graph, service := conflict()) == "contested"
        graph.settle(service, "runs_on", "right", **judge)
    assert held(graph, conflict()) == ["right"]
    with pytest.raises(Forbidden, match="not the arbiter"):
        graph.settle("s0", "runs_on", "right", by="b", role="agent")


@pytest.mark.parametrize("exit_", ["schedule", "reads", "run"])
@pytest.mark.parametrize("rule_", ["escalation", "most-supported"])
def test_a_quarantine_always_has_an_exit(ledger, exit_, rule_):
    graph = graph_of(ledger, settle_by=rule_, blocked_reads=2, reconcile_after=0.001)
    for agent, place in {"a": "staging", "b": "production", "c": "staging"}.items():
        say(graph, agent, place)
    assert graph.read("api", "runs_on").objects == []
    assert [edge.escalated for edge in graph.snapshot().quarantine()] == [False, False]
    if exit_ == "run":
        with graph.run("r") as run:
            run.read("api", "runs_on")
    else:
        graph.reconcile() if exit_ == "schedule" else graph.read("api", "runs_on")
    escalated = [edge.escalated for edge in graph.snapshot().quarantine()]
    assert (held(graph), escalated) == (
        ("contested", [True, True]) if rule_ == "escalation" else (["staging"], [])
    )


def test_a_reader_can_wait_for_the_settlement(ledger):
    graph = graph_of(ledger)
    say(graph, "a", "staging")
    say(graph, "b", "production")
    assert graph.read("api", "runs_on", wait=timedelta(seconds=0.1)).status == "contested"
    threading.Timer(
        0.2, lambda: graph.settle("api", "runs_on", "production", by="reviewer-1")
    ).start()
    assert graph.read("api", "runs_on", wait=timedelta(seconds=60)).objects == ["production"]


def test_a_snapshot_gives_neighbours_paths_a_frame_and_differences(ledger):
    graph = graph_of(ledger, "many-to-many", object="service", max_age=3600)
    graph.assert_edges([(a, "runs_on", b) for a, b in ("ab", "bc", "ca")], agent="a", task="t")
    say(graph, "a", "c", "a", at=START)
    before = graph.snapshot()
    assert [edge.triple for edge in graph.reconcile()] == [("a", "runs_on", "c")]
    assert [[edge.object for edge in path] for path in before.paths("a", "c")] == [
        ["c"],
        ["b", "c"],
    ]
    assert (len(before.neighbours("a")), len(before.frame()), len(graph.snapshot().frame())) == (
        3,
        4,
        3,
    )
    assert before.diff(graph.snapshot()).rows() == [("a", "runs_on", "c", "active", None)]


def test_a_run_replays_and_collection_spares_what_is_needed(ledger):
    graph = graph_of(ledger, policy=LAST_WINS)
    versions = [say(graph, "a", place).version for place in ("one", "two")]
    with graph.run("deploy") as run:
        inputs = (
            run.read("api", "runs_on").objects,
            run.tool("ping", lambda host: f"{host} up", "two"),
            run.model("llm", lambda: "go"),
        )
    for place in ("one", "two", "three"):
        say(graph, "b", place)
    early = graph.snapshot(versions[0])
    assert graph.collect(ledger.version) > 0
    with graph.replay("deploy") as again:
        assert (
            again.read("api", "runs_on").objects,
            again.tool("ping", None, "two"),
            again.model("llm", None),
        ) == inputs
    with pytest.raises(Conflict, match="departs"):
        graph.replay("deploy").tool("ping", None, "elsewhere")
    with pytest.raises(NotFound, match="was collected"):
        early.read("api", "runs_on")
    graph.release_run("deploy")
    graph.collect(ledger.version)
    with pytest.raises(NotFound, match="was collected"):
        graph.replay("deploy")
    assert (held(graph), ledger.verify().problems) == (["three"], ())


def test_an_accepted_decision_asserts_an_edge_that_points_back(ledger):
    graph, case = graph_of(ledger), ledger.case("c", subject="api")
    graph.assert_on_accept("runs_on", lambda d: (d.subject, d.answer), agent="a", task="t")
    first = case.review("reviewer-1", "staging")
    (edge,) = graph.read("api", "runs_on").edges
    assert edge.supporters[0].decision_id == first.id
    case.review("reviewer-1", "production")
    graph.collect(ledger.version)
    assert (held(graph), graph.snapshot(edge.version).read("api", "runs_on").objects) == (
        ["production"],
        ["staging"],
    )


def test_racing_processes_cannot_both_win(ledger, store):
    graph = graph_of(ledger)
    read = graph.assert_edges(
        [(f"s{n}", "runs_on", "dev") for n in range(15)], agent="a", task="t"
    )[0].version
    pipes = [started(replace_edges, store, agent, 15, read)[1] for agent in "abc"]
    assert [pipe.recv() for pipe in pipes] == ["ready"] * 3
    for pipe in pipes:
        pipe.send("go")
    assert sum(pipe.recv() for pipe in pipes) == 15
    assert {held(graph, f"s{n}") for n in range(15)} == {"contested"}


class GraphAgainstModel(RuleBasedStateMachine):
    """The model keeps who backs each pair, and derives the statuses from scratch at each read."""

    pairs, agents = st.tuples(st.sampled_from("xy"), st.sampled_from("pq")), st.sampled_from("ab")

    @initialize(
        cardinality=st.sampled_from(["one-to-one", "one-to-many", "many-to-one", "many-to-many"]),
        policy=st.sampled_from(["quarantine", LAST_WINS]),
    )
    def begin(self, cardinality, policy):
        self.folder = TemporaryDirectory()
        self.ledger = open_ledger(self.folder.name)
        self.graph = graph_of(self.ledger, cardinality, policy)
        self.cardinality = cardinality
        self.policy = policy
        self.supporters, self.past = {}, {}

    def rivals(self, pair):
        ends = [
            end
            for end, limited in enumerate(
                (self.cardinality.endswith("one"), self.cardinality.startswith("one"))
            )
            if limited
        ]
        return [
            other
            for other in self.supporters
            if other != pair and any(other[end] == pair[end] for end in ends)
        ]

    @rule(pair=pairs, agent=agents)
    def assert_edge(self, pair, agent):
        say(self.graph, agent, pair[1], pair[0])
        for rival in self.rivals(pair) if self.policy == LAST_WINS else ():
            del self.supporters[rival]
        self.supporters.setdefault(pair, set()).add(agent)
        self.check()

    @rule(pair=pairs, agent=agents)
    def retract(self, pair, agent):
        if agent in self.supporters.get(pair, ()):
            self.graph.retract_edge(pair[0], "runs_on", pair[1], agent=agent)
            self.supporters[pair].remove(agent)
            self.supporters = {p: agents for p, agents in self.supporters.items() if agents}
            self.check()

    @rule(pair=pairs, holds=st.booleans())
    def settle(self, pair, holds):
        if pair in self.supporters and self.rivals(pair):
            self.graph.settle(pair[0], "runs_on", pair[1], by="judge", holds=holds)
            for loser in self.rivals(pair) if holds else [pair]:
                del self.supporters[loser]
            self.check()

    def check(self):
        expected = {}
        for subject in "xy":
            own = sorted(pair for pair in self.supporters if pair[0] == subject)
            expected[subject] = (
                "contested"
                if any(map(self.rivals, own))
                else [pair[1] for pair in own] or "unknown"
            )
        assert {subject: held(self.graph, subject) for subject in "xy"} == expected
        self.past[self.ledger.version] = expected["x"]

    def teardown(self):
        for version, expected in getattr(self, "past", {}).items():
            found = self.graph.snapshot(version).read("x", "runs_on")
            assert (found.objects or found.status) == expected


TestGraphAgainstModel = GraphAgainstModel.TestCase
TestGraphAgainstModel.settings = settings(max_examples=10, stateful_step_count=20)
