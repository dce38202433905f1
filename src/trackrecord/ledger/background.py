"""Work that follows commits without holding them up."""

import concurrent.futures.thread  # noqa: F401
import logging
import threading
from collections.abc import Callable
from weakref import WeakSet

logger = logging.getLogger("trackrecord")


_running: WeakSet[threading.Thread] = WeakSet()


def _finish() -> None:
    for thread in list(_running):
        thread.join()


# At exit, Python shuts its thread pools down before it waits for threads, and Lance needs them.
# These hooks run last to first, and the pools' was registered by the import above.
threading._register_atexit(_finish)  # type: ignore[attr-defined]  # noqa: SLF001


class Background:
    """Runs a job on its own thread, and once more if it was woken meanwhile."""

    def __init__(self, name: str, job: Callable[[], object]) -> None:
        self._name, self._job = name, job
        self._mutex = threading.Lock()
        self._woken = False
        self._thread: threading.Thread | None = None

    def wake(self) -> None:
        with self._mutex:
            self._woken = True
            if self._thread is None and threading.main_thread().is_alive():
                # Not a daemon: the interpreter must not go away under a commit.
                self._thread = threading.Thread(target=self._run, name=self._name, daemon=False)
                self._thread.start()
                _running.add(self._thread)

    def _run(self) -> None:
        while self._take_turn():
            try:
                self._job()
            except Exception as error:
                logger.warning(
                    "%s failed, and runs again after the next write: %s", self._name, error
                )

    def _take_turn(self) -> bool:
        with self._mutex:
            woken, self._woken = self._woken, False
            if not woken:
                self._thread = None
            return woken
