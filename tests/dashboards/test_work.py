"""Work that people finish in a real browser, on one store that starts empty."""

import polars as pl
import pytest
from browsing import HOSTILE, choose, downloaded, key, named, press, says, settle, visit
from helpers import WordEmbedder, edge_types, endpoint, open_ledger, serving, simulated, wait_until
from playwright.sync_api import expect

from trackrecord import Policy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    ledger = open_ledger(store := tmp_path_factory.mktemp("store"))
    with serving("dashboard", "--allow-writes", store=store) as url:
        yield ledger, url


def escalated(ledger, name, answers=(7, 8), **details):
    with ledger.batch():
        case = ledger.case(name, f"text of {name}", **details)
        for source, answer in zip("pq", answers, strict=True):
            case.propose(source, answer)
        case.decide(max_error=None if "schema" in details else 0.0001)
    return case


def test_from_dropped_files_to_a_running_bound_with_precedents(tab, served, tmp_path):
    """Names and texts hold Markdown and HTML, which must stay text."""
    ledger, url = served
    rows = pl.concat(
        [simulated(150, (0.95, 0.9)), simulated(20, (0.95, 0.9), first=200).drop("truth")],
        how="diagonal",
    )
    rows = rows.with_columns(
        pl.col("domain", "answer", "truth").replace(dict.fromkeys(("d0", "a"), HOSTILE)),
        pl.col("confidence") * 100,
    )
    for (source,), own in rows.rename({"answer": "guess"}).group_by("source"):
        (tmp_path / source).mkdir()
        own.drop("source").write_csv(tmp_path / source / "results.csv")
    says(page := tab(url), "no signals yet")
    page.locator("input[type=file]").set_input_files(sorted(tmp_path.glob("*/results.csv")))
    says(page, "name one with “Column for answer”")
    page.get_by_text("Correct how the files are read").click()
    choose(page, "Column for answer", "guess")
    says(page, "set “Confidence scale” 100")
    choose(page, "Confidence scale", "100")
    says(page, "This would import 340 signals")
    assert ledger.version == 0
    press(page, "Import")
    says(page, "Imported 340 signals")
    says(page, "Next: calibrate")
    page.get_by_label("Days that outcomes take", exact=True).fill("2")
    press(page, "Calibrate")
    says(page, "Under a bound of 5%")
    assert [policy.horizon.days for policy in ledger.policies.values()] == [2]
    press(page, "Turn precedents on")
    says(page, "Turn precedents off")
    settle(page)
    page.get_by_role("slider").press("PageUp")
    page.wait_for_url("**bound=*")
    bound = float(page.url.split("bound=")[1])
    press(page, f"Set a bound of {bound * 100:g}%, and decide")
    says(page, "Decided 20 cases. Automating")
    page.reload()
    says(page, f"under a bound of {bound * 100:g}%: ")
    assert downloaded(page)["action"].to_list() == ledger.decide()["action"].to_list()
    assert (
        ledger.case("c200").decisions[0].limit.max_error,
        set(ledger.scorecard()["source"]),
    ) == (
        bound,
        {"results", "results (2)", "precedent"},
    )
    page.get_by_label("A policy for a domain").fill("domain: strict\nmax_error: 0.01")
    press(page, "Put it in force")
    says(page, "max_error is 0.01")
    for name in ("Overview", "Specialisation", "Trends", "Decisions", "Memory"):
        visit(page, name)
        expect(page.locator("strong", has_text="bold")).to_have_count(0)
    ledger.set_bound(None)
    ledger.precedents.off()
    says(tab(f"{url}/data"), "The bound has changed since that run")


def test_a_migration_to_a_local_endpoint(tab, served):
    ledger, url = served
    ledger.import_tables(simulated(80, first=900))

    def embed(body):
        vectors = WordEmbedder().embed(body["input"])
        return 200, {
            "data": [{"index": n, "embedding": own.tolist()} for n, own in enumerate(vectors)]
        }

    def start(model):
        page.get_by_role("textbox", name="Model").fill(model)
        press(page, "Embed the cases with it")

    page = tab(f"{url}/embeddings")
    with endpoint(embed) as address:
        start("openai:nowhere")
        says(page, "as openai:MODEL@https://HOST/v1")
        if not ledger.embeddings.migration.active:
            start(f"openai:first@{address}")
            says(page, "No migration is under way")
        start(f"openai:second@{address}")
        says(page, "Cases compared")
        settle(page)
        if page.get_by_label("Why switch").count():
            page.get_by_label("Why switch").fill("it is cheaper")
        press(page, "Switch")
        says(page, "The switch to openai:second")
        assert ledger.embeddings.status()["model"][0].startswith("openai:second")
        press(page, "Delete the old vectors")
        says(page, "No migration is under way")


def test_a_review_stays_on_its_case_and_the_second_reviewer_is_told(tab, served):
    ledger, url = served
    case = escalated(ledger, "disputed", domain="disputes")
    pinned, first, second = (
        tab(f"{url}/review?domain=disputes{query}")
        for query in (f"&version={ledger.version}", "", "")
    )
    says(pinned, "A past version is read-only")
    pinned.close()
    named(first, "ann"), named(second, "bo")
    first.get_by_text("Add a note").click()
    first.get_by_label("Note").fill("see the receipt")
    first.get_by_label("Or type an answer").press_sequentially("1")
    with ledger.batch():  # It arrives while someone types.
        newer = ledger.case(HOSTILE, HOSTILE, domain="disputes")
        newer.propose(HOSTILE, HOSTILE, evidence=[ledger.add_evidence(HOSTILE).span(20, 42)])
        newer.decide(max_error=0.0001)
    expect(first.get_by_text(f"Version {ledger.version} of")).to_be_visible()
    settle(first)
    first.keyboard.type("9\n")
    says(first, "Recorded 19 for disputed")
    expect(first.locator("mark")).to_have_text(HOSTILE[20:42])
    expect(first.get_by_label("Or type an answer").first).to_be_focused()
    says(second, "The answer of ann stands: 19")
    key(second, "1", "ann answered disputed first, with 19")
    (review,) = [own.review for own in case.decisions + newer.decisions if own.review]
    assert (review.reviewer, review.facts, review.note) == (
        "ann",
        {"answer": 19},
        "see the receipt",
    )
    second.get_by_text("Replace the answer that stands").click()
    settle(second)
    expect(second.get_by_role("checkbox", name="Replace")).not_to_be_focused()
    second.get_by_role("button", name="7").dblclick()
    says(second, "Recorded 7")
    settle(second)
    expect(second.locator('p[role="alert"]')).to_have_count(0)


def test_fields_are_answered_one_after_another_by_the_same_person(tab, served):
    ledger, url = served
    fields = {"total": {"type": "number"}, "ref": {"type": "string"}}
    ledger.add_schema("bill/1", {"properties": fields})
    ledger.set_policy(Policy(schema_id="bill/1", per_field=True))
    answers = [{"total": n, "ref": f"{'long ' * 30}{n}"} for n in (1, 2)]
    case = escalated(ledger, "bill", answers, schema="bill/1")
    named(page := tab(f"{url}/review?case=bill"), "ann")
    says(page, answers[1]["ref"])
    expect(page.get_by_label("Or another answer").first).to_be_focused()
    page.keyboard.type("12\n")
    says(page, "It is settled as 12")
    assert case.decisions[-1].unsettled == ("total",)
    page.get_by_label("Or another answer").last.fill("3")
    page.keyboard.press("Enter")
    assert wait_until(lambda: case.decisions[-1].answer) == {"ref": "12", "total": 3}
    expect(page.get_by_test_id("stMain")).not_to_contain_text("Case bill")


def test_labels_go_in_by_keyboard_and_a_slip_is_undone_or_caught(tab, served):
    ledger, url = served
    rows = simulated(30, first=500).drop("truth").with_columns(domain=pl.lit("fresh"))
    ledger.import_tables(rows.with_columns(pl.col("answer").replace({"d": "Delivery"})))
    named(page := tab(f"{url}/review?domain=fresh"), "ann")
    press(page, "Draw cases")
    says(page, "Drew 30 cases")
    asked = ledger.labels.pending().filter(why="asked")["case_id"]

    def truths():
        return [[own.truth["answer"] for own in ledger.case(name).outcomes] for name in asked[:4]]

    says(page, f"Case {asked[0]},")
    key(page, "2", f"Case {asked[1]},")
    key(page, "0", f"Case {asked[2]},")
    key(page, "4", f"Case {asked[3]},")
    key(page, "u", f"Case {asked[2]},")
    assert truths() == [["a"], [], [], []]
    key(page, "3", f"Case {asked[3]},")
    settle(page)
    page.get_by_label("Or type an answer").press_sequentially("Delivry\n")
    says(page, "Did you mean 'Delivery'?")
    page.get_by_label("Or type an answer").fill("delivery")
    key(page, "Enter", f"Case {asked[4]},")
    assert truths() == [["a"], [], ["b"], ["Delivery"]]
    assert downloaded(page)["case_id"].to_list() == [asked[3], asked[2], asked[0]]
    ledger.erase([asked[3]])
    expect(page.get_by_test_id("stMain")).not_to_contain_text("Recorded")
    key(page, "Alt+u", f"for {asked[2]}")
    visit(page, "Accuracy")
    says(page, "rests on 1")


def test_sentences_are_marked_right_or_wrong_and_a_quantity_is_typed(tab, served):
    ledger, url = served
    ledger.set_policy(Policy(domain="qa", answers="free-text"))
    ledger.set_policy(Policy(domain="prices", answers="quantity"))
    said = "Bruce Wayne, who is also known as Batman.", "It is Clark Kent."
    case = escalated(ledger, "who", said, domain="qa")
    named(page := tab(f"{url}/review?case=who"), "ann")
    key(page, "y", "as right")
    key(page, "n", "as wrong")
    assert ledger.history(case_id="who").sort("source")["correct"].to_list() == [True, False]
    assert case.decisions[-1].answer == said[0]

    price = escalated(ledger, "price", (4.5, 9), domain="prices")
    named(page := tab(f"{url}/review?case=price"), "ann")
    expect(page.get_by_label("The true value")).to_be_focused()
    page.keyboard.type("5.25\n")
    says(page, "Recorded 5.25")
    key(page, "Alt+u", "Undid 5.25")
    assert price.outcomes == []


def test_a_settlement_needs_a_verdict_and_the_second_is_told(tab, served):
    ledger, url = served
    ledger.graph.define(edge_types())
    for agent, place in (("a", "dev"), ("b", "prod")):
        ledger.graph.assert_edge("api", "runs_on", place, agent=agent, task="t")
    page = tab(f"{url}/facts")
    named(page, "ann")
    says(page, "is retired; “api runs_on prod” becomes a known fact")
    press(page, "Confirm the settlement")
    says(page, "Choose a verdict")
    page.get_by_text("It holds", exact=True).click()
    ledger.graph.settle("api", "runs_on", "prod", by="bo")
    says(page, "This edge is retired")
    press(page, "Confirm the settlement")
    expect(page.locator('p[role="alert"]')).to_contain_text("settled by the person bo")
    assert ledger.graph.read("api", "runs_on").objects == ["prod"]
