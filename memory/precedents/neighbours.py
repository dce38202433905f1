"""The nearest stored vectors to each of many, among those that each may see."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackrecord.signals.embedding_model import Vectors

Rows = NDArray[np.intp]
Visible = Callable[[Rows, Rows | slice], NDArray[np.bool_]]
"""For some queries and some stored vectors, by number: a matrix of which may see which."""

_EXACT_PAIRS = 4e8
"""Past so many pairs, a query searches only the cells of the space that are nearest to it."""
_CELL, _PROBES = 500, 16
_PAIRS_AT_ONCE = 2**23


def nearest(
    queries: Vectors, stored: Vectors, count: int, visible: Visible
) -> tuple[Rows, Vectors]:
    """Each query's neighbours and their cosines, the nearest first. A place left empty has -inf."""
    found = np.zeros((len(queries), count), np.intp)
    cosines = np.full((len(queries), count), -np.inf, np.float32)
    for asking, among in _searches(queries, stored):
        block, numbers = stored[among], np.arange(len(stored))[among]
        for rows in np.array_split(asking, 1 + len(asking) * len(block) // _PAIRS_AT_ONCE):
            scores = np.where(visible(rows, among), queries[rows] @ block.T, -np.inf)
            best = _best(scores, count)
            both = np.hstack([cosines[rows], np.take_along_axis(scores, best, 1)])
            kept = np.argsort(-both, kind="stable")[:, :count]
            found[rows] = np.take_along_axis(np.hstack([found[rows], numbers[best]]), kept, 1)
            cosines[rows] = np.take_along_axis(both, kept, 1)
    return found, cosines


def _searches(queries: Vectors, stored: Vectors) -> Iterator[tuple[Rows, Rows | slice]]:
    """Yield which queries to compare with which stored vectors: all with all, or by an inverted file."""
    if not len(stored):
        return
    if len(queries) * len(stored) <= _EXACT_PAIRS or len(stored) <= _CELL * _PROBES:
        yield np.arange(len(queries)), slice(None)
        return
    from sklearn.cluster import MiniBatchKMeans

    cells = MiniBatchKMeans(len(stored) // _CELL, init="random", max_iter=3, random_state=0)
    homes = cells.fit_predict(stored)
    probed = _best(-cells.transform(queries), _PROBES)
    for cell in np.unique(homes):
        yield np.flatnonzero((probed == cell).any(1)), np.flatnonzero(homes == cell)


def _best(scores: NDArray[Any], count: int) -> Rows:
    """The columns of each row's highest scores, in the order of the columns."""
    count = min(count, scores.shape[1])
    return np.sort(np.argpartition(scores, -count)[:, -count:])
