"""Whether two decisions are the same. Their wording, which a release may improve, plays no part."""

from collections.abc import Mapping
from typing import Any

from trackrecord.calibration.model import DIGITS
from trackrecord.constrainer.decision import Decision
from trackrecord.record import to_json

_WORDING: Any = {
    "reason": True,
    "caveat": True,
    "route": {"reason"},
    "limit": {"reason", "note"},
    "misses": {"__all__": {"reason", "note"}},
    "attribution": {"__all__": {"excluded"}},
}
_GROUNDS = (
    "calibration",
    "policy",
    "action",
    "facts",
    "audit",
    "own_bound",
    "limit",
    "misses",
    "review",
    "route",
    "attribution",
)


def repeats(decision: Decision, previous: Decision) -> bool:
    """Whether nothing that the previous one depended on has changed."""
    changed = {name for name in _GROUNDS if getattr(decision, name) != getattr(previous, name)}
    if not changed or not changed <= _WORDING.keys():
        return not changed
    new, old = (each.model_dump(include=changed, exclude=_WORDING) for each in (decision, previous))
    return new == old


def differences(stored: Decision, replayed: Decision) -> list[str]:
    """The fields in which a replay departs from the record, beyond a platform's rounding."""
    if stored == replayed:
        return []
    ignored = _WORDING | {"reason_code": True} if stored.reason_code is None else _WORDING
    a, b = (each.model_dump(mode="json", exclude=ignored) for each in (stored, replayed))
    return unlike(a, b)


def unlike(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[str]:
    return [name for name in a if not _alike(a[name], b[name])]


def _alike(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return abs(a - b) <= 10.0 ** (2 - DIGITS)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_alike(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_alike, a, b))
    return to_json(a) == to_json(b)
