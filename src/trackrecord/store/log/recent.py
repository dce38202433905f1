"""Keeps the rows of the cases that this process has just written, as it will soon read them again."""

import threading
from collections.abc import Iterable, Mapping

from trackrecord.store.log.rows import Row

_MOST_CASES = 256


class RecentCases:
    """A cache of cases' rows at one version, kept only while this process makes every commit."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._version = 0
        self._rows: dict[str, list[Row]] = {}

    def among(self, keys: Iterable[str], version: int) -> dict[str, list[Row]]:
        """Return the cached rows of those of the keys that are held at this version."""
        with self._mutex:
            held = self._rows if version == self._version else {}
            return {key: list(held[key]) for key in keys if key in held}

    def committed(self, version: int, rows_by_key: Mapping[str, list[Row]]) -> None:
        """Cache all the rows of every case that a commit added to."""
        with self._mutex:
            if version != self._version + 1:
                self._rows = {}
            for key, rows in rows_by_key.items():
                self._rows.pop(key, None)
                if rows and rows[0].kind == "case":
                    self._rows[key] = rows
            self._version, self._rows = version, dict(list(self._rows.items())[-_MOST_CASES:])
