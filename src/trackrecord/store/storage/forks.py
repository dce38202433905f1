"""Refuses a forked process, in which Polars would wait for ever for threads that were not copied."""

import os
from contextlib import suppress
from pathlib import Path

from trackrecord.errors import StoreError

_state = {"has_threads": False, "is_forked": False}


def refuse_if_forked() -> None:
    if _state["is_forked"]:
        raise StoreError(
            "this process was forked from one that had used Polars or a store, so it would hang; "
            'start workers with "spawn" or "forkserver", or open the ledger only after the fork'
        )
    _state["has_threads"] = True


def _before_fork() -> None:
    with suppress(OSError):
        names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
        _state["has_threads"] |= "polars-0\n" in names


def _in_child() -> None:
    _state["is_forked"] = _state["has_threads"]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
