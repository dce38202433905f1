"""The write path of the graph: authority, entity types and evidence, and then the rules."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import polars as pl

from trackrecord.calibration.curves import Curves
from trackrecord.calibration.fit.curve_fitting import fit_curves
from trackrecord.constrainer.gate import first_fault
from trackrecord.errors import Conflict, Forbidden, Invalid, NotFound, Rejected, shown
from trackrecord.graph.edge import Edge, Voice
from trackrecord.graph.rules import Rules
from trackrecord.graph.schema import EdgeType, Writer
from trackrecord.ledger.writes.evidence import EvidenceStores, finder
from trackrecord.record import Name, Record
from trackrecord.store.graph.edges import (
    StoredEdges,
    edge_grade_row,
    edge_grades,
    entity_row,
    entity_type,
    key_of,
)
from trackrecord.store.graph.settings import grants, schema_of
from trackrecord.store.records.rejections import record_refusal, rejection_row
from trackrecord.store.writing.transaction import Transaction

CALIBRATED_AFTER = 5
"""How many of a writer's claims must have been settled before its confidence counts."""

Triple = tuple[str, str, str]
Replaced = Edge | str | int | None


class Settler(Record):
    by: Name
    role: Literal["person", "measurer", "agent"]


def rules_for(txn: Transaction, edge_type: str) -> tuple[Rules, StoredEdges]:
    declared = schema_of(txn.catalog).edge_type(edge_type)
    edges, curves = StoredEdges(txn, declared), cache(lambda: _curves(txn))

    def chance(voice: Voice) -> float | None:
        curve = curves().of_source(voice.agent, None, edge_type)
        earned = (
            voice.agent in curves().sources
            and curves().sources[voice.agent][-1].overall.n >= CALIBRATED_AFTER
        )
        return curve.at(voice.confidence) if earned else None

    return Rules(declared, edges, chance, txn.now), edges


def speak(
    txn: Transaction,
    evidence_stores: EvidenceStores,
    triple: Triple,
    voice: dict[str, Any],
    denies: bool = False,
    replaces: Replaced = None,
) -> Edge | Rejected:
    """Assert or deny an edge. A refusal is returned, not raised, so that its record is committed."""
    try:
        Edge.of(subject=triple[0], edge_type=triple[1], object=triple[2])
        spoken = Voice.of(**voice | {"at": voice.get("at") or txn.now})
        # A word dated in the future would outlast its rivals, and keep a shared edge from ageing.
        spoken = spoken.model_copy(update={"at": min(spoken.at, txn.now)})
        rules, edges = rules_for(txn, triple[1])
        _check_authority(txn, rules.edge_type, Writer(agent=spoken.agent, task=spoken.task))
        if fault := first_fault(
            spoken.evidence, spoken.agent, finder(txn, evidence_stores), txn.now
        ):
            raise Invalid(fault, "evidence")
        _hold_types(txn, triple, rules.edge_type)
    except (Invalid, NotFound) as error:
        refusal, key = Rejected(str(error), error.field), key_of(str(triple[0]))
        agent, other_end = voice.get("agent"), key_of(str(triple[2]))
        record_refusal(txn, rejection_row(key, agent, refusal, triple, other_end))
        return refusal
    edge = edges.get(triple[0], triple[2])
    return (
        rules.deny(edge, spoken)
        if denies
        else rules.assert_edge(edge, spoken, _replacing(replaces, triple))
    )


def retract(txn: Transaction, triple: Triple, agent: str) -> Edge:
    rules, edges = rules_for(txn, triple[1])
    edge = edges.get(triple[0], triple[2])
    if not edge.version:
        raise NotFound(f"there is no edge {shown(triple)}", "object")
    if not edge.is_live and all(voice.agent != agent for voice in edge.deniers):
        return edge
    if all(voice.agent != agent for voice in (*edge.supporters, *edge.deniers)):
        raise Forbidden(
            f"{agent} has not spoken on {shown(triple)}; to contest it, deny it", "agent"
        )
    return rules.retract(edge, agent)


def settle(txn: Transaction, triple: Triple, holds: bool, settler: Settler) -> Edge:
    """Rule on a quarantined edge. Only a verdict from outside the conflict grades the writers in it."""
    rules, edges = rules_for(txn, triple[1])
    edge, reason = edges.get(triple[0], triple[2]), f"settled by the {settler.role} {settler.by}"
    if settler.role == "agent" and settler.by != rules.edge_type.arbiter:
        raise Forbidden(f"{settler.by} is not the arbiter of {triple[1]}", "by")
    if edge.reason == reason and edge.is_live == holds:
        return edge
    if edge.status != "quarantined":
        last = f"; it is {edge.status}: {edge.reason}" if edge.reason else ""
        raise Conflict(f"the edge {shown(triple)} is not in quarantine{last}", "object")
    parties = {v.agent for e in (edge, *edges.rivals(edge)) for v in (*e.supporters, *e.deniers)}
    for voice, right in [] if settler.by in parties else rules.grades(edge, holds):
        txn.add(edge_grade_row(triple[1], voice, right))
    return rules.settle(edge, holds, reason)


def way_out(txn: Transaction, triple: Triple, why: str) -> Edge:
    rules, edges = rules_for(txn, triple[1])
    edge = edges.get(triple[0], triple[2])
    if edge.status != "quarantined":
        return edge
    # An escalated edge keeps its reason, but a rule or a new calibration may still settle it.
    return rules.way_out(edge, edge.reason.removeprefix("escalated: ") if edge.escalated else why)


def _check_authority(txn: Transaction, edge_type: EdgeType, writer: Writer) -> None:
    if writer in edge_type.writers or any(
        g.allows(edge_type.name, writer, txn.now) for g in grants(txn.catalog)
    ):
        return
    declared = ", ".join(f"{w.agent}/{w.task}" for w in edge_type.writers) or "nobody"
    raise Invalid(
        f"{writer.agent}/{writer.task} may not write {edge_type.name}, whose writers are {declared}",
        "agent",
    )


def _hold_types(txn: Transaction, triple: Triple, edge_type: EdgeType) -> None:
    """Check the types of an edge's ends, and record new ones: an entity takes its type from its first use."""
    types: dict[str, str] = {}
    for end, entity, wanted in (
        ("subject", triple[0], edge_type.subject),
        ("object", triple[2], edge_type.object),
    ):
        held = entity_type(txn, entity) or wanted
        if (held := types.setdefault(entity, held)) != wanted:
            raise Invalid(
                f"{shown(entity)} has the type {held}, and the {end} of {edge_type.name} needs {wanted}",
                end,
            )
    for entity, held in types.items():
        if entity_type(txn, entity) is None:
            txn.add(entity_row(entity, held))


def _replacing(replaces: Replaced, triple: Triple) -> Callable[[Edge], bool]:
    """Return a test of whether a rival is what the writer read: a version, an edge, or the edge's other end."""
    if isinstance(replaces, Edge):
        return lambda rival: (rival.triple, rival.version) == (replaces.triple, replaces.version)
    if isinstance(replaces, int):
        return lambda rival: rival.version <= replaces
    return lambda rival: replaces == (rival.object if rival.subject == triple[0] else rival.subject)


def _curves(txn: Transaction) -> Curves:
    grades = edge_grades(txn).rename(
        {"agent": "source", "edge_type": "domain", "correct": "graded"}
    )
    return fit_curves(grades.with_columns(weight=1.0, source_version=pl.lit(None, pl.String)))
