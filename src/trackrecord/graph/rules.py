"""What an assertion, a denial, a retraction or a settlement does to the edges around it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from trackrecord.calibration.weights import log_odds
from trackrecord.graph.edge import Edge, Voice
from trackrecord.graph.schema import EdgeType

Chance = Callable[[Voice], float | None]
"""A voice's calibrated confidence, or None while its agent has not earned a calibration."""

Side = Sequence[Voice]


class Edges(Protocol):
    """The edges of one type, as the rules read and change them."""

    def rivals(self, edge: Edge) -> list[Edge]:
        """Return the live edges that cardinality does not allow beside this one."""

    def put(self, edge: Edge) -> Edge: ...


@dataclass(frozen=True)
class Rules:
    edge_type: EdgeType
    edges: Edges
    chance: Chance
    now: datetime

    def assert_edge(self, edge: Edge, voice: Voice, replaces: Callable[[Edge], bool]) -> Edge:
        """Add a voice for `edge`, given as it stands, and retire the active rivals that the writer `replaces`."""
        for rival in self.edges.rivals(edge):
            if rival.status == "active" and replaces(rival):
                self._retire(rival, f"replaced by {voice.agent}")
        supporters = _with(edge.supporters if edge.is_live else (), voice)
        edge = edge.but(supporters=supporters, deniers=_without(edge.deniers, voice.agent))
        return self._contest(edge, f"asserted by {voice.agent}", denial_is_newer=False)

    def deny(self, edge: Edge, voice: Voice) -> Edge:
        """Add a voice against an edge. It stands until withdrawn or beaten, so it also meets a later assertion."""
        supporters = _without(edge.supporters, voice.agent)
        edge = edge.but(supporters=supporters, deniers=_with(edge.deniers, voice))
        reason = f"denied by {voice.agent}"
        if not (edge.is_live and supporters):
            return self._retire(edge, reason)
        return self._contest(edge, reason, denial_is_newer=True)

    def retract(self, edge: Edge, agent: str) -> Edge:
        """Withdraw an agent's word. The edge stays while another agent backs it."""
        supporters, reason = _without(edge.supporters, agent), f"retracted by {agent}"
        edge = edge.but(deniers=_without(edge.deniers, agent))
        if not (edge.is_live and supporters):
            return self._retire(edge, reason)
        return self._release(edge.but(supporters=supporters, reason=reason))

    def settle(self, edge: Edge, holds: bool, reason: str) -> Edge:
        if not holds:
            return self._retire(edge, reason)
        edge = self.edges.put(edge.but(deniers=()).made("active", reason))
        for rival in self.edges.rivals(edge):
            self._retire(rival, reason)
        return edge

    def grades(self, edge: Edge, holds: bool) -> list[tuple[Voice, bool]]:
        """Return the voices that a settlement proves right or wrong. A false edge proves no rival true."""
        rivals = self.edges.rivals(edge) if holds else []
        beaten = [(voice, False) for rival in rivals for voice in rival.supporters]
        return (
            [(v, holds) for v in edge.supporters] + [(v, not holds) for v in edge.deniers] + beaten
        )

    def way_out(self, edge: Edge, why: str) -> Edge:
        """End an overdue quarantine by the type's rule, or else hand it to people."""
        rivals, rule = self.edges.rivals(edge), self.edge_type.settle_by
        sides = _sides(edge, rivals)
        winner = (
            self._by_weight(sides)
            if self.edge_type.conflict_policy == "confidence-weighted"
            else None
        )
        if winner is not None:
            rule = "calibrated confidence"  # type: ignore[assignment]
        elif rule != "escalation":
            winner = _sole_best(
                [_latest(side) if rule == "latest" else len(side) for side in sides]
            )
        if winner is None:
            escalated = {"escalated": True, "reason": f"escalated: {why}"}
            for rival in rivals:
                self.edges.put(rival.but(**escalated))
            return self.edges.put(edge.but(**escalated))
        return self.settle(edge, winner == 0, f"settled by {rule}: {why}")

    def retire_if_old(self, edge: Edge) -> Edge:
        age = self.edge_type.max_age
        is_old = edge.is_live and age is not None and self.now - edge.asserted_at >= age
        return self._retire(edge, f"not asserted for {age}") if is_old else edge

    def _contest(self, edge: Edge, reason: str, denial_is_newer: bool) -> Edge:
        rivals = self.edges.rivals(edge)
        if not (rivals or edge.deniers):
            return self.edges.put(edge.made("active", reason))
        sides = _sides(edge, rivals)
        policy, winner = self.edge_type.conflict_policy, None
        if policy == "confidence-weighted":
            winner = self._by_weight(sides)
        elif policy == "last-write-wins-with-timestamp":
            # Of equal timestamps the later version wins, and this write is the latest.
            newest = len(sides) - 1 if denial_is_newer else 0
            winner = max(range(len(sides)), key=lambda i: (_latest(sides[i]), i == newest))
        if winner is not None:
            return self.settle(edge, winner == 0, f"{reason}; conflict settled by {policy}")
        for rival in rivals:
            self.edges.put(
                rival.made("quarantined", f"contested: {edge.object} {reason}", self.now)
            )
        return self.edges.put(edge.made("quarantined", reason, self.now))

    def _by_weight(self, sides: Sequence[Side]) -> int | None:
        chances = [[self.chance(voice) for voice in side] for side in sides]
        if any(None in side for side in chances):
            return None
        return _sole_best([round(math.fsum(log_odds(c) for c in side if c), 9) for side in chances])

    def _retire(self, edge: Edge, reason: str) -> Edge:
        edge = self.edges.put(edge.made("retired", reason))
        for rival in self.edges.rivals(edge):
            self._release(rival)
        return edge

    def _release(self, edge: Edge) -> Edge:
        if edge.status == "quarantined" and not (edge.deniers or self.edges.rivals(edge)):
            edge = edge.made("active", "no longer contested")
        return self.edges.put(edge)


def _with(voices: Side, voice: Voice) -> tuple[Voice, ...]:
    """Add a voice, or update its agent's earlier one in place: an agent has one voice, however often it speaks."""
    if all(other.agent != voice.agent for other in voices):
        return (*voices, voice)
    return tuple(voice if v.agent == voice.agent and v.at <= voice.at else v for v in voices)


def _without(voices: Side, agent: str) -> tuple[Voice, ...]:
    return tuple(voice for voice in voices if voice.agent != agent)


def _sides(edge: Edge, rivals: Sequence[Edge]) -> list[Side]:
    """Return the sides of a conflict: the edge's supporters first, then each rival's, and its deniers last."""
    return [edge.supporters, *(r.supporters for r in rivals), *filter(None, [edge.deniers])]


def _latest(side: Side) -> float:
    return max(voice.at for voice in side).timestamp()


def _sole_best(scores: Sequence[float]) -> int | None:
    return scores.index(max(scores)) if scores.count(max(scores)) == 1 else None
