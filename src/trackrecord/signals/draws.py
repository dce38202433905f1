"""Several draws of one source are one voice: their commonest answer, as sure as they agree."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from json import loads

from trackrecord.record import to_json
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.signal import Signal, recency
from trackrecord.signals.values.labels import without_unit

_MOST_TRIED = 32
"""Only so many of the most repeated answers are held against all others."""

Pool = Callable[[Sequence[str]], tuple[int, float]]
"""Picks one of several draws, and says how far they agree, as `commonest` does."""


def commonest(draws: Sequence[str], comparison: Comparison) -> tuple[int, float]:
    """Return the index of the draw that agrees most with the rest, and the share that agree with it wholly.

    Draws are facts as JSON, compared fact by fact. A tie goes to one with no unit, the most repeated, then the
    earliest.
    """
    counts = Counter(draws)
    facts = {draw: loads(draw) for draw in counts}

    def verdicts(draw: str) -> list[tuple[int, dict[str, bool]]]:
        return [(n, comparison.by_fact(facts[draw], facts[other])) for other, n in counts.items()]

    def support(draw: str) -> tuple[int, bool]:
        is_bare = without_unit(facts[draw].get("answer"))[1] is None
        return sum(n * sum(each.values()) for n, each in verdicts(draw)), is_bare

    tried = (draw for draw, _ in counts.most_common(_MOST_TRIED))
    best = max(tried, key=support)
    alike = sum(n for n, each in verdicts(best) if each and all(each.values()))
    return draws.index(best), alike / len(draws)


def last_words(signals: Iterable[Signal], pool: Pool) -> list[tuple[Signal, int]]:
    """Return each source's last answer, in order of name, with the number of draws that it stands for."""
    ordered = sorted(signals, key=lambda signal: (signal.source, recency(signal)))
    return [_voice(list(own), pool) for _, own in groupby(ordered, lambda s: s.source)]


def _voice(own: Sequence[Signal], pool: Pool) -> tuple[Signal, int]:
    """Return a source's last signal and 1 or, if that is a draw, the commonest of its draws and their number.

    The draws are the last of each number from that version of the source.
    """
    if (last := own[-1]).sample is None:
        return last, 1
    run = last.source_version, last.schema_id
    latest = {
        s.sample: s for s in own if s.sample is not None and (s.source_version, s.schema_id) == run
    }
    if len(draws := [latest[number] for number in sorted(latest)]) == 1:
        return last, 1
    place, agreement = pool([to_json(draw.facts) for draw in draws])
    return draws[place].model_copy(update={"confidence": agreement}), len(draws)


def version_with_draws(version: str | None, draws: int) -> str | None:
    """Name a version for each doubling of the draws, since to a bound agreement among few is worth less."""
    return (
        f"{version or ''} (up to {2 ** (draws - 1).bit_length()} draws)" if draws > 1 else version
    )


def member(source: str, version: str | None) -> str:
    """Return one name for a source at a version."""
    return f"{len(source)}:{source}{version or ''}"


def parts(member: str) -> tuple[str, str]:
    """Return the source and the version that a `member` names."""
    length, _, rest = member.partition(":")
    return rest[: int(length)], rest[int(length) :]
