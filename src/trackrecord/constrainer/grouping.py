"""Sorts a case's signals by subject, so that each subject gets one decision."""

from collections.abc import Iterable, Sequence

import numpy as np

from trackrecord.signals.signal import CaseDetails, Signal

RELATED = 0.75
"""The cosine similarity from which two signals are taken to be about the same thing."""


def by_subject(case: CaseDetails, signals: Iterable[Signal]) -> dict[str | None, list[Signal]]:
    """Group a case's signals by subject.

    Embeddings place only signals that name no subject, in a case that declares several. Such a
    signal joins the group of the signal nearest to it, or else starts an unnamed group. Without an
    embedding it stays under no subject.
    """
    groups: dict[str | None, list[Signal]] = {subject: [] for subject in case.subjects}
    loose = []
    for signal in sorted(signals, key=lambda signal: (signal.id, signal.source)):
        if signal.subject is None and signal.embeddings and len(case.subjects) > 1:
            loose.append(signal)
        else:
            groups.setdefault(signal.subject or case.sole_subject, []).append(signal)
    for signal in loose:
        nearness = {name: _nearness(signal, members) for name, members in groups.items()}
        nearest = max(nearness, key=nearness.__getitem__)
        unnamed = f"unnamed-{len(groups.keys() - {*case.subjects, None}) + 1}"
        groups.setdefault(nearest if nearness[nearest] >= RELATED else unnamed, []).append(signal)
    return dict(sorted(groups.items(), key=lambda group: group[0] or "")) or {None: []}


def _nearness(signal: Signal, members: Sequence[Signal]) -> float:
    """Return the signal's highest cosine with any member. Vectors of different models or sizes are never compared."""
    cosines = [
        _direction(a.vector) @ _direction(b.vector)
        for a in signal.embeddings
        for member in members
        for b in member.embeddings
        if a.model == b.model and len(a.vector) == len(b.vector)
    ]
    return round(float(max(cosines, default=-1)), 9)


def _direction(vector: Sequence[float]) -> np.ndarray:
    scaled = np.array(vector) / (max(map(abs, vector)) or 1)  # Huge numbers would overflow.
    return np.asarray(scaled / (np.linalg.norm(scaled) or 1))
