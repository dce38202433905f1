"""Long work that a visitor starts, and that goes on when they leave the page."""

import threading
from collections.abc import Callable

from trackrecord.errors import Conflict


class Jobs:
    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._threads: dict[str, threading.Thread] = {}
        self._failures: dict[str, str] = {}

    def start(self, name: str, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self._failures[name] = str(error)

        with self._mutex:
            if self.is_running(name):
                raise Conflict(f"The {name} is under way already")
            self._failures.pop(name, None)
            self._threads[name] = threading.Thread(target=run, name=name)
            self._threads[name].start()

    def is_running(self, name: str) -> bool:
        return name in self._threads and self._threads[name].is_alive()

    def failure(self, name: str) -> str | None:
        """Return why the last job of this name failed, if it did."""
        return self._failures.get(name)
