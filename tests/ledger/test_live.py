import asyncio
import math
import subprocess
import sys

import polars as pl
import pytest
from helpers import endpoint, open_ledger, simulated
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from trackrecord import Invalid, Policy, StoreError
from trackrecord.ledger.live import (
    Budget,
    ClassifierProposer,
    Consensus,
    OpenAIProposer,
    Proposal,
    Source,
    Waves,
)


def fixed(**said):
    return [Source(name, lambda _, answer=answer: answer) for name, answer in said.items()]


def decide(ledger, sources, case_id="c", text=None, **options):
    async def main():
        async with Consensus(ledger, sources, **options) as live:
            return await live.decide(case_id, text)

    return asyncio.run(main())


def asked(decision):
    return [part.source for part in decision.attribution]


def test_early_signals_end_a_case_and_a_late_one_supersedes_without_acting_again(ledger):
    calls, release = [], asyncio.Event()
    ledger.add_action("block", calls.append, on_change=calls.append)

    async def slow(_):
        await release.wait()
        return "y"

    async def main():
        async with Consensus(ledger, [*fixed(a="x", b="x"), Source("slow", slow)]) as live:
            early = await live.decide("c")
            release.set()
        return early

    early = asyncio.run(main())
    _, late = ledger.case("c").decisions
    assert (asked(early), asked(late), late.supersedes) == (
        ["a", "b"],
        ["a", "b", "slow"],
        early.id,
    )
    assert [call.decision for call in calls] == [early]
    assert ledger.verify().ok


def test_an_action_runs_after_the_commit_and_a_changed_answer_has_its_own_handler(ledger, store):
    runs, changes = [], []
    ledger.add_action(
        "pay",
        lambda call: runs.append((call.key, len(open_ledger(store).case("c").decisions))),
        on_change=changes.append,
    )
    case = ledger.case("c")
    with ledger.batch():
        for source in "ab":
            case.propose(source, "x")
            case.decide()
        assert not runs
    for source in "cde":
        case.propose(source, "y")
        case.decide()
    case.resolve("y")
    ledger.verify()
    ledger.backtest()
    assert [(c.key, c.previous.answer, c.decision.answer) for c in changes] == [
        (runs[0][0], "x", "y")
    ]
    assert (len(runs), runs[0][1], ledger.run_actions()) == (1, 2, 0)


def test_an_action_that_a_crash_cut_off_runs_on_restart(ledger, store):
    ledger.case("older").propose("a", "x")
    ledger.case("older").review("reviewer-1", "x")
    crash = (
        "import os, sys; from trackrecord import Ledger; l = Ledger(sys.argv[1]); "
        "l.add_action('pay', lambda _: os._exit(9)); l.case('c', 't').review('r', 'x')"
    )
    assert subprocess.run([sys.executable, "-c", crash, store], check=False).returncode == 9
    calls = []
    for _ in range(2):
        open_ledger(store).add_action("pay", calls.append)
    assert [call.decision.case_id for call in calls] == ["c"]


def test_a_failing_or_slow_source_abstains_and_a_refused_one_retries(ledger):
    def broken(_):
        raise RuntimeError

    sources = [
        Source("broken", broken),
        Source("stuck", lambda _: asyncio.sleep(600), timeout=0.05),
        Source("learner", lambda request: ("x", 0.9 if request.rejection else 90)),
        *fixed(a="x"),
    ]
    assert asked(decide(ledger, sources)) == ["a", "learner"]
    assert "confidence 90" in ledger.rejections()["reason"].item()


def test_the_tiebreaker_is_asked_only_to_break_a_tie(ledger):
    ledger.set_policy(Policy(tiebreaker="judge"))
    assert asked(decide(ledger, fixed(a="x", b="x", judge="y"), "agreed")) == ["a", "b"]
    assert decide(ledger, fixed(a="x", b="y", judge="y"), "tied").answer == "y"


def test_a_slow_or_failing_subscriber_blocks_nobody(ledger):
    async def main():
        got = asyncio.Queue()

        async def failing(_):
            raise RuntimeError

        async with Consensus(ledger) as live:
            live.subscribe(lambda _: asyncio.sleep(600))
            live.subscribe(failing)
            live.subscribe(got.put, source="b")
            await asyncio.gather(*(live.publish("c", source, "x") for source in "abc"))
            return (await got.get()).source, got.empty()

    assert asyncio.run(main()) == ("b", True)


def test_the_breaker_gives_the_safe_default_and_closes_by_itself(ledger, store):
    calls = []
    ledger.set_policy(Policy(default="allow"))
    ledger.add_action("block", calls.append)

    async def main():
        async with Consensus(ledger, fixed(a="block", b="block"), cooldown=0.05) as live:
            store.rename(away := store.with_name("away"))
            fallback = await live.decide("c", "text")
            assert (fallback.action, fallback.answer, fallback.stored, calls) == (
                "degrade",
                "allow",
                False,
                [],
            )
            assert "unavailable" in fallback.reason
            with pytest.raises(StoreError):
                await live.publish("c", "a", "block")
            away.rename(store)
            await asyncio.sleep(0.06)
            return (await live.decide("c", "text")).action, live.breaker.is_open, len(calls)

    assert asyncio.run(main()) == ("accept", False, 1)


def test_a_classifier_proposes_and_a_briefing_arrives(ledger):
    ledger.import_tables(simulated(20))
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(
        ["refund me", "lost parcel"], ["billing", "post"]
    )
    briefings = []
    sources = [
        Source("bayes", ClassifierProposer(model)),
        Source("m0", lambda r: briefings.append(r.briefing), strategy="specialist"),
    ]
    (part,) = decide(ledger, sources, text="my refund").attribution
    assert (part.answer, part.confidence) == ("billing", pytest.approx(2 / 3))
    assert briefings[0].record[0].n == 20


@pytest.mark.parametrize(
    ("mode", "logprob", "expected"),
    [
        ("stated", None, 0.7),
        ("logprobs", -0.2, math.exp(-0.3)),
        ("logprobs", -9999.0, None),
        ("logprobs", None, None),
    ],
)
def test_an_openai_compatible_endpoint_proposes(ledger, mode, logprob, expected):
    bodies = []
    pieces = [
        ('{"', -1),
        ("answer", -1),
        ('":', -1),
        (' "', -1),
        ("ref", logprob),
        ("und", -0.1),
        ('"}', -1),
    ]

    def respond(body):
        bodies.append(body)
        content = (
            '{"answer": "refund", "confidence": 0.7}'
            if mode == "stated"
            else '{"answer": "refund"}'
        )
        logprobs = logprob and {
            "content": [{"token": token, "logprob": log} for token, log in pieces]
        }
        return (503 if len(bodies) == 1 else 200), {
            "model": "small-2",
            "choices": [{"message": {"content": content}, "logprobs": logprobs}],
        }

    with endpoint(respond) as url:
        proposer = OpenAIProposer(
            "small", url, "Route the ticket.", choices=["refund", "reject"], confidence=mode
        )
        (part,) = decide(ledger, [Source("llm", proposer)], text='Say "hi"').attribution
    assert (part.answer, part.confidence, part.source_version) == (
        "refund",
        pytest.approx(expected),
        "small-2",
    )
    assert bodies[1]["messages"][1]["content"] == '"Say \\"hi\\""'
    assert bodies[1]["response_format"]["json_schema"]["schema"]["properties"]["answer"][
        "enum"
    ] == ["refund", "reject"]


def test_a_source_whose_answers_are_refused_abstains_with_a_warning(ledger, caplog):
    decision = decide(ledger, fixed(listed=["x", 0.9], percent=("x", 95), sound="x"))
    assert asked(decision) == ["sound"]
    assert all(f"{name} gave no answer" in caplog.text for name in ("listed", "percent"))


def test_an_action_that_was_never_awaited_is_not_taken_for_done(ledger):
    async def notify(call): ...

    with pytest.raises(Invalid, match="not a plain function"):
        ledger.add_action("notify", notify)
    ledger.add_action("notify", lambda call: notify(call))
    decide(ledger, fixed(a="x", b="x"))
    ledger.add_action("notify", (calls := []).append)
    assert len(calls) == 1


@pytest.mark.parametrize("key", [None, "given"])
def test_an_endpoint_is_sent_only_the_key_that_was_given_for_it(ledger, monkeypatch, key):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    reply, seen = {"choices": [{"message": {"content": '{"answer": "x"}'}}]}, []
    with endpoint(lambda _: (200, reply), seen) as url:
        proposer = OpenAIProposer("small", f"{url}?api-version=1", "Answer.", api_key=key)
        assert decide(ledger, [Source("llm", proposer)], text="Which?").leading == "x"
    ((path, headers),) = seen
    assert path == "/v1/chat/completions?api-version=1"
    assert (headers["Authorization"], "private" in str(headers)) == (key and "Bearer given", False)


def test_under_an_error_bound_every_source_is_asked(ledger):
    ledger.import_tables(simulated(300, (0.9,) * 6))
    ledger.calibrate()
    ledger.set_policy(Policy(max_error=0.1))
    sources = [Source(f"m{n}", lambda _: Proposal(answer="a", confidence=0.95)) for n in range(6)]
    decision = decide(ledger, sources)
    assert (decision.action, len(decision.attribution)) == ("accept", 6)


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_latest_version_goes_by_time_however_a_file_is_ordered(ledger, newest_first):
    old = simulated(60, (0.2, 0.2), dated=True).with_columns(source_version=pl.lit("old"), cost=10)
    new = simulated(60, (0.9, 0.9), first=60, dated=True).with_columns(
        source_version=pl.lit("new"), cost=1
    )
    rows = pl.concat([old, new]).drop("confidence", "text")
    ledger.import_tables(rows.reverse() if newest_first else rows, columns={"cost": "cost"})
    ledger.case("next").propose("m1", "a", source_version="new")
    assert ledger.loop("m0").worth("next") > 0.6
    assert ledger.calibrate().costs == {"m0": 1, "m1": 1}
    assert [voice[3:] for voice in ledger.reports().versions[:4]] == ["new", "new", "old", "old"]


def test_a_backtest_says_where_its_prices_are_not_the_scorecards(ledger):
    old, new = simulated(40, (0.8, 0.7)), simulated(20, (0.8,), first=40)
    ledger.import_tables(
        old.with_columns(cost=10), new.with_columns(source_version=pl.lit("2"), cost=1)
    )
    assert "m0 is that of its latest version, from 20 answers" in str(ledger.backtest().notes)


def test_budgets_use_measured_costs(ledger):
    prices = pl.col("source").replace_strict({"m0": 0.02, "m1": 0.001, "m2": None})
    ledger.import_tables(simulated(200, (0.9, 0.88, 0.85)).with_columns(cost=prices))
    assert ledger.calibrate().costs == pytest.approx({"m0": 0.02, "m1": 0.001})
    sources = fixed(**dict.fromkeys(("m0", "m1", "m2"), ("a", 0.99)))
    assert "m2 gave a cost" in ledger.backtest().notes[-1]
    assert asked(
        decide(ledger, sources, "capped", waves=Waves(explore=1), budget=Budget(cost=0.01))
    ) == ["m1", "m2"]
