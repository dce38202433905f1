"""Which past cases can speak for a decision, going by who answered.

A panel is the sources that a decision rests on, each at its version. A bound is certified for it on
the past cases that had a panel like it, so that a new source, a new version or a thinner panel has
to earn its own.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trackrecord.calibration.array_types import Mask
from trackrecord.signals.draws import member, parts

Panel = tuple[str, ...]
"""Its members, in order."""

_USUAL = 0.8
"""A member is usual if it answered this share of the cases, and so is a panel of this share of the median size."""
_STEADY, _LEAST_STEADY = 0.1, 30
"""A member that answers now and then all along is usual too.

It needs this share and so many of the cases, and a quarter of them or more in each half of history.
Whether it answers is then part of what a case is.
"""
_NEARLY_ALWAYS, _SLIGHT = 0.9, 0.1
"""Without members that answered this share of the cases, a panel is of another kind, unless together
they hold no more than this share of the weight."""
_SIZES = 1, 2, 3, 4, 6, 10, 20, 50, 100


def members() -> pl.Expr:
    """Return an expression for `member`, with the draws in the version as `version_with_draws` writes them."""
    source, most = pl.col("source"), 2 ** pl.col("draws").log(2).round(9).ceil().cast(pl.Int64)
    draws = pl.when(pl.col("draws") > 1).then(pl.format(" (up to {} draws)", most)).fill_null("")
    return pl.format(
        "{}:{}{}{}", source.str.len_chars(), source, pl.col("source_version").fill_null(""), draws
    )


def panel_of(voices: Iterable[tuple[str, str | None]]) -> Panel:
    return tuple(sorted(member(*voice) for voice in voices))


def in_words(member: str) -> str:
    source, version = parts(member)
    return f"{source}@{version}" if version else source


class Kind(NamedTuple):
    """What makes panels alike."""

    replaced: frozenset[str]
    """The other versions of the panel's sources."""
    rarest: str | None
    """The member that answered the fewest cases, unless all are usual."""
    sizes: tuple[int, int]
    absent: str | None = None
    """The weightiest member that nearly every case had, and that the panel lacks."""


class Panels:
    """The panels of past cases, given as lists, which of those cases have a label, and their places in history."""

    def __init__(
        self,
        panels: pl.Series,
        labelled: Mask,
        places: NDArray[np.int64],
        influence: Mapping[str, float],
    ) -> None:
        """Index the panels by member. `influence` is each source's share of the weight."""
        self._places, self._influence = places, influence
        seats = panels.to_frame("member").with_row_index("case").explode("member")
        cases = seats.group_by("member").agg("case")
        self._cases = {
            name: own.to_numpy() for name, own in zip(cases["member"], cases["case"], strict=True)
        }
        self._sizes, self._labelled = panels.list.len().to_numpy(), labelled
        self._tested = {name for name, own in self._cases.items() if labelled[own].any()}
        self._versions: dict[str, set[str]] = {}
        for name in self._cases:
            self._versions.setdefault(parts(name)[0], set()).add(name)
        self._shares: dict[frozenset[str], dict[str, float]] = {}

    def untested(self, panel: Panel) -> list[str]:
        return [name for name in panel if name not in self._tested]

    def replaced_by(self, panel: Panel) -> frozenset[str]:
        return frozenset().union(*(self._versions.get(parts(name)[0], ()) for name in panel)) - set(
            panel
        )

    def kind(self, panel: Panel) -> Kind | None:
        """Return the panel's kind, or None if no labelled case like it had so few sources, or none so many.

        Every member must be tested.
        """
        shares = self._shares_without(replaced := self.replaced_by(panel))
        share, rarest = min((shares[name], name) for name in panel)
        kind = Kind(
            replaced,
            rarest if share < _USUAL else None,
            (1, len(self._cases)),
            self._absent(panel, replaced),
        )
        sizes = self._sizes[self.cases(kind) & self._labelled]
        if not (len(sizes) and sizes.min() <= len(panel) <= sizes.max()):
            return None
        usual = int(np.ceil(_USUAL * np.median(sizes)))
        if len(panel) >= usual:
            return kind._replace(sizes=(usual, len(self._cases)))
        least = 1 + max([0, *(size for size in _SIZES if size < len(panel))])
        return kind._replace(
            sizes=(least, min([usual - 1, *(size for size in _SIZES if size >= len(panel))]))
        )

    def cases(self, kind: Kind) -> Mask:
        if kind.rarest:
            found = self._with([kind.rarest])
        else:
            shares = self._shares_without(kind.replaced)
            found = ~self._with(name for name, share in shares.items() if share < _USUAL)
        least, most = kind.sizes
        unlike = self._with(filter(None, (*kind.replaced, kind.absent)))
        return found & ~unlike & (self._sizes >= least) & (self._sizes <= most)

    def _absent(self, panel: Panel, replaced: frozenset[str]) -> str | None:
        counted = self._labelled & ~self._with(replaced)
        weights = {
            name: self._influence.get(parts(name)[0], 1.0)
            for name in sorted(self._cases.keys() - replaced - set(panel))
            if counted[self._cases[name]].sum() >= _NEARLY_ALWAYS * max(counted.sum(), 1)
        }
        return max(weights, key=weights.__getitem__) if sum(weights.values()) > _SLIGHT else None

    def _with(self, names: Iterable[str]) -> Mask:
        found = np.zeros(len(self._sizes), bool)
        for name in names:
            found[self._cases[name]] = True
        return found

    def _shares_without(self, replaced: frozenset[str]) -> dict[str, float]:
        """Return each member's share of the labelled cases that have none of `replaced`. A steady member's is 1."""
        if replaced not in self._shares:
            counted = self._labelled & ~self._with(replaced)
            total = max(int(counted.sum()), 1)
            middle = np.median(self._places[counted]) if counted.any() else 0
            shares = self._shares[replaced] = {}
            for name, own in self._cases.items():
                places = self._places[own[counted[own]]]
                shares[name] = 1 if _is_steady(places, middle, total) else len(places) / total
        return self._shares[replaced]


def _is_steady(places: NDArray[np.int64], middle: float, total: int) -> bool:
    is_common = len(places) >= _STEADY * total and len(np.unique(places)) >= _LEAST_STEADY
    return bool(is_common and 0.25 <= np.mean(places > middle) <= 0.75)
