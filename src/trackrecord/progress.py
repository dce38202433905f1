"""How long work says how far it has got."""

from collections.abc import Callable

Progress = Callable[[str, int, int], object]
"""Told what is being done, how many steps are done, and how many there are."""


def silent(doing: str, done: int, total: int) -> None:
    pass
