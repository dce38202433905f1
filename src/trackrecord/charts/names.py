"""Shortens long names by what they have in common, so that what tells them apart stays."""

import json
import re
from collections import Counter
from collections.abc import Iterable

_PIECE = re.compile(r"[^\W_]+[\W_]*|[\W_]+")


def shortened(names: Iterable[str], most: int) -> dict[str, str]:
    """Map each name of more than `most` characters to a shorter one."""
    pieces = {name: _PIECE.findall(name) for name in dict.fromkeys(names)}
    counts = Counter(piece for own in pieces.values() for piece in set(own))
    return {name: _shortened(own, counts, most) for name, own in pieces.items() if len(name) > most}


def label_expression(names: Iterable[str], most: int) -> str:
    """Return a Vega expression that shortens these names on an axis or a header."""
    if not (short := shortened(filter(None, names), most)):
        return "datum.label"
    place = f"indexof({json.dumps(list(short))}, datum.value)"
    return f"{json.dumps(list(short.values()))}[{place}] || datum.value"


def _shortened(pieces: list[str], counts: Counter[str], most: int) -> str:
    kept = list(pieces[:200])
    for place in sorted(
        range(len(kept)), key=lambda place: (-counts[kept[place]], -len(kept[place]))
    )[:-1]:
        if len(_joined(kept)) <= most:
            break
        kept[place] = "…"
    text = _joined(kept)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _joined(pieces: list[str]) -> str:
    return re.sub("…+", "…", "".join(pieces))
