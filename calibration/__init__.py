"""Curves, weights, scores, bounds and drift: arithmetic on frames, with no store."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trackrecord.combiner import Combiner

__all__ = ["Combiner"]


def __getattr__(name: str) -> Any:
    """Load `Combiner` on first use: it needs the constrainer, which needs this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("trackrecord.combiner").Combiner
