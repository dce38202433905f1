import io
from datetime import UTC, datetime, timedelta
from functools import reduce

import polars as pl
import pytest
from coloraide import Color
from helpers import START, open_ledger
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import BaseModel, ValidationError

from trackrecord import Conflict, Invalid, Pointer, Rejected, Signal
from trackrecord.signals.evidence import FolderStore
from trackrecord.signals.fingerprints import content_ids
from trackrecord.signals.values.resolvers import colour_difference

BOT = {"properties": {"bot": {"type": "boolean"}}, "required": ["bot"], "x-evidence": "required"}


def typed(ledger, declared):
    ledger.add_schema("s/1", {"properties": {"v": declared}})
    return ledger.case("c", schema="s/1")


@pytest.mark.parametrize(
    ("form", "offered", "canonical"),
    [
        ("time", "2026-01-31T10:30:00+01:00", "2026-01-31T09:30:00Z"),
        ({"form": "time", "timezone": "Asia/Tokyo"}, "2026-01-31 09:00", "2026-01-31T00:00:00Z"),
        ("colour", "Blue", "#0000ff"),
        ({"form": "quantity", "unit": "m"}, "1.5 km", 1500),
        ({"form": "quantity", "unit": "m/s"}, {"value": 36, "unit": "km/h"}, 10),
        ({"form": "quantity", "unit": "degC"}, "212 °F", 100),
        ("coordinates", "48°51'36\"N 2°18'0\"W", {"lat": 48.86, "lon": -2.3}),
        ("coordinates", [-33.9, 151.2], {"lat": -33.9, "lon": 151.2}),
        ("number", "6.02 × 10²³", 6.02e23),
        ({"form": "number", "strip": ["$"]}, "$30,000", 30000),
        ({"form": "text", "aliases": {"NYC": "New York"}}, "  nyc ", "new york"),
    ],
)
def test_facts_are_made_canonical(ledger, form, offered, canonical):
    assert typed(ledger, {"x-canonical": form}).propose("m", {"v": offered}).facts == {
        "v": canonical
    }


@pytest.mark.parametrize(
    ("declared", "offered", "reason"),
    [
        ({"x-canonical": "time"}, "2026-01-31 09:00", "no UTC offset"),
        ({"x-canonical": "colour"}, "bleu", "not a CSS colour"),
        ({"x-canonical": {"form": "quantity", "unit": "m"}}, "5 kg", "cannot be converted"),
        (
            {"x-canonical": {"form": "quantity", "unit": "m"}},
            "5 m**9**9**9",
            "where a unit should be",
        ),
        ({"x-canonical": "number"}, "1,5", "after the number"),
        ({"x-canonical": "coordinates"}, "151.2, -33.9", "off the globe"),
        ({"type": "number", "maximum": 1}, float("nan"), "not JSON data"),
        ({"type": "string", "format": "date-time"}, "yesterday", "date-time"),
        ({}, reduce(lambda inner, _: [inner], range(40), 1), "nested"),
        ({}, "x" * 300_000, "the limit is"),
    ],
    ids=range(10),
)
def test_a_refusal_is_recorded_and_the_source_can_retry(ledger, declared, offered, reason):
    case = typed(ledger, declared)
    with pytest.raises(Rejected, match=reason):
        case.propose("m", {"v": offered})
    assert reason in case.rejections[0].reason
    assert case.propose("m", {}).facts == {}


@pytest.mark.parametrize(
    ("declared", "first", "near", "far"),
    [
        ({"type": "integer"}, 2024, 2024, 2026),
        ({}, 0.3, 0.1 + 0.2, 0.3000001),
        ({"type": "number"}, 2024, 2024.0, 2025),
        ({"x-compare": {"rule": "number", "relative": 0.001}}, 1000, 1000.9, 1002),
        ({"x-compare": {"rule": "number", "absolute": 2}}, 10, 12, 13),
        ({"x-canonical": "colour"}, "blue", "#00F", "#0000CC"),
        ({"x-canonical": "colour", "x-compare": "colour"}, "blue", "#0000CC", "purple"),
        (
            {"x-canonical": "time", "x-compare": {"rule": "time", "seconds": 60}},
            1e9,
            1e9 + 60,
            1e9 + 61,
        ),
        (
            {"x-canonical": "coordinates", "x-compare": {"rule": "distance", "metres": 200}},
            [0, 0],
            [0.001, 0],
            [0.002, 0],
        ),
        (
            {"type": "array", "x-compare": {"rule": "set", "overlap": 0.6}},
            [1, 2],
            [2, 1, 3],
            [2, 3],
        ),
        ({}, True, True, 1),
    ],
)
def test_resolvers_decide_what_agrees_and_what_is_right(ledger, declared, first, near, far):
    case = typed(ledger, declared)
    for source, value in {"first": first, "near": near, "far": far}.items():
        case.propose(source, {"v": value})
    case.resolve({"v": first})
    assert dict(ledger.history().select("source", "correct").iter_rows()) == {
        "first": True,
        "near": True,
        "far": False,
    }


def test_colour_differences_are_as_published(shared):
    for _, *lab, expected in pl.read_csv(shared / "reference/ciede2000.csv").iter_rows():
        a, b = (Color("lab-d65", part).to_string(precision=12) for part in (lab[:3], lab[3:]))
        assert colour_difference(a, b) == pytest.approx(expected, abs=1e-4)


def test_a_schema_comes_from_a_model_or_a_file_and_never_changes(ledger, tmp_path):
    class Verdict(BaseModel):
        bot: bool

    (file := tmp_path / "bot.yaml").write_text("properties: {bot: {type: boolean}}")
    for _ in range(2):
        ledger.add_schema("model/1", Verdict)
        ledger.add_schema("file/1", file)
    assert ledger.version == 2
    with pytest.raises(Conflict, match="never changes"):
        ledger.add_schema("file/1", BOT)
    with pytest.raises(Invalid, match="never fetched"):
        ledger.add_schema("remote/1", {"properties": {"v": {"$ref": "http://127.0.0.1:1/v.json"}}})


def test_a_repeat_is_the_same_signal_and_an_id_keeps_its_content(ledger):
    case = ledger.case("c")
    first = case.propose("m", "a", 0.9, id="s1")
    assert case.propose("m", "a", 0.9, id="s1") == case.propose("m", "a", 0.9) == first
    for other in (case, ledger.case("other")):
        with pytest.raises(Rejected, match="'s1' belongs to"):
            other.propose("m", "b", id="s1")
    with pytest.raises(ValidationError, match="frozen"):
        first.confidence = 1


def test_a_source_can_change_its_mind_and_change_it_back(ledger):
    for answer in "aba":
        ledger.case("c").propose("m", answer)
    assert ledger.case("c").decide().leading == ledger.history()["answer"].item() == "a"


def test_each_check_of_evidence_can_refuse(ledger):
    ledger.add_schema("bot/1", BOT)
    case, line = ledger.case("c", schema="bot/1"), ledger.add_evidence("GET /admin curl/8.5")
    ledger.revoke_evidence((revoked := ledger.add_evidence("gone")).id)
    faults = {
        "requires evidence": [],
        "does not exist": [line.span(0, 3), Pointer(kind="request", id="nothing")],
        "lies outside": [line.span(11, 20)],
        "no longer matches": [line.span(0, 3).model_copy(update={"sha256": "0" * 64})],
        "may not be cited by m": [ledger.add_evidence("secret", readers=["other"]).request()],
        "expired": [ledger.add_evidence("old", expires_at=START).request()],
        "revoked": [revoked.request()],
    }
    for reason, evidence in faults.items():
        with pytest.raises(Rejected, match=reason):
            case.propose("m", {"bot": True}, evidence=evidence)
    assert case.propose(
        "m", {"bot": True}, evidence=[line.span(11, 19), line.row(0), line.chunk(0)]
    ).version
    assert len(ledger.rejections()) == len(faults)


def test_a_region_must_lie_in_its_image(ledger):
    Image.new("RGB", (40, 30)).save(png := io.BytesIO(), "png")
    image = ledger.add_evidence(png.getvalue())
    assert (
        ledger.case("c")
        .propose("m", "a", evidence=[image.region(0, 0, 40, 30), image.frame(0)])
        .version
    )
    for outside in (image.region(1, 0, 40, 30), image.frame(1), image.timestamp(0)):
        with pytest.raises(Rejected, match="lies outside"):
            ledger.case("c").propose("n", "a", evidence=[outside])


def test_a_folder_store_notices_edits_and_stays_in_its_folder(store, tmp_path):
    (folder := tmp_path / "files").mkdir()
    (folder / "log.txt").write_text("one\ntwo")
    (tmp_path / "private.txt").write_text("not evidence")
    files = FolderStore(folder)
    case = open_ledger(store, evidence_stores={"files": files}).case("c")
    case.propose("m", "a", evidence=[files.find("log.txt").row(1)])
    (folder / "log.txt").write_text("one\n2")
    assert "no longer matches" in case.decide().attribution[0].excluded
    assert files.find("../private.txt") is None


def test_a_case_is_filled_in_but_never_changed(ledger):
    ledger.case("c", text="hello")
    assert ledger.case("c", domain="mail").details.text == "hello"
    with pytest.raises(Conflict, match="has another text"):
        ledger.case("c", text="goodbye")


def test_an_embedding_of_another_size_is_refused(ledger):
    ledger.case("a").propose("m", "x", embeddings={"mini": [0.1] * 384})
    with pytest.raises(Rejected, match=r"768 dimensions, but mini has 384"):
        ledger.case("b").propose("m", "x", embeddings={"mini": [0.1] * 768})


@given(
    st.text(min_size=1),
    st.text(),
    st.none() | st.floats(0, 1),
    st.none() | st.integers(-(10**15), 10**15),
)
def test_an_imported_signal_gets_the_id_of_a_proposed_one(name, answer, confidence, microseconds):
    at = (
        None
        if microseconds is None
        else datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)
    )
    signal = Signal(
        id="s", case_id=name, source=name, facts={"answer": answer}, confidence=confidence
    )
    row = pl.DataFrame(
        [signal.model_dump(exclude={"facts", "evidence", "embeddings"}) | {"answer": answer}]
    )
    row = row.with_columns(
        facts=pl.struct("answer").struct.json_encode(),
        at=pl.lit(at, pl.Datetime("us", "UTC")),
        confidence=pl.lit(confidence, pl.Float64),
    )
    assert content_ids(row).item() == signal.content_id(at)


def test_a_schema_is_read_by_the_draft_that_it_names(ledger):
    draft_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "dependencies": {"a": ["b"]}}
    name = {
        "$id": "urn:name",
        "$ref": "#/definitions/word",
        "definitions": {"word": {"pattern": r"^\p{L}+$"}},
    }
    ledger.add_schema("old/1", draft_7 | {"properties": {"a": {}, "b": {}}})
    ledger.add_schema("nested/1", {"properties": {"a": name}})
    ledger.case("n", schema="nested/1").propose("m", {"a": "Zoë"})
    for schema, answer in (("old/1", {"a": 1}), ("nested/1", {"a": "R2"})):
        with pytest.raises(Rejected, match=r"dependency|does not match"):
            ledger.case(schema, schema=schema).propose("m", answer)
    with pytest.raises(Invalid, match="known drafts"):
        ledger.add_schema("odd/1", {"$schema": "urn:draft-99", "properties": {"a": {}}})


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"^[\w-.]+$", "a-b.c"),
        (r"^[.-\d]+$", "-1."),
        (r"^[+--]$", ","),
        (r"^[a&&]+$", "a&"),
        (r"^\<a\>$", "<a>"),
    ],
)
def test_signs_that_are_plain_in_a_json_schema_pattern_match_themselves(ledger, pattern, text):
    ledger.add_schema("s/1", {"properties": {"v": {"pattern": pattern}}})
    assert ledger.case("c", schema="s/1").propose("m", {"v": text}).facts == {"v": text}
    with pytest.raises(Rejected, match="does not match"):
        ledger.case("c").propose("m", {"v": "?"})
