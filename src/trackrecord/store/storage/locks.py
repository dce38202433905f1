"""Named locks that exclude other threads, and for a local store other processes.

A holder shows that it is alive by touching a file every second. So others wait minutes for one
that is busy, and only seconds for one that has been stopped.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trackrecord.errors import StoreError

BUSY_SECONDS, STOPPED_SECONDS = 600, 5
_PULSE_SECONDS, _LOOK_SECONDS, _POLL_SECONDS = 1, 0.05, 0.002


class Locks:
    def __init__(self, folder: Path | None) -> None:
        """Keep the lock files in `folder`. With None, only threads are excluded."""
        self._folder = folder
        self._mutexes: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._claimed: dict[str, object] = {}
        self._pulses: dict[str, tuple[int | None, float]] = {}

    @contextmanager
    def hold(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Take a lock, and yield whether it is held, which is always so with `wait`."""
        if not self._mutexes[name].acquire(timeout=BUSY_SECONDS if wait else 0):
            if wait:
                raise _busy(name)
            yield False
            return
        try:
            with self._among_processes(name, wait) as held:
                yield held
        finally:
            self._mutexes[name].release()

    @contextmanager
    def claim(self, name: str) -> Iterator[bool]:
        """Take a lock as `hold` does without waiting, but leave no file behind, so any number of names may be used."""
        if self._claimed.setdefault(name, ours := object()) is not ours:
            yield False
            return
        lock = None if self._folder is None else FileLock(self._folder / name)
        try:
            yield lock is None or _acquired(lock, 0)
        finally:
            if lock and lock.is_locked:
                Path(lock.lock_file).unlink(missing_ok=True)
                lock.release()
            del self._claimed[name]

    @contextmanager
    def _among_processes(self, name: str, wait: bool) -> Iterator[bool]:
        if self._folder is None:
            yield True
            return
        lock, pulse = FileLock(self._folder / name), self._folder / f"{name}.pulse"
        if not _acquired(lock, 0):
            if not wait:
                yield False
                return
            self._wait_for(lock, name, pulse)
        try:
            with _pulsing(pulse):
                yield True
        finally:
            lock.release()

    def _wait_for(self, lock: FileLock, name: str, pulse: Path) -> None:
        deadline = time.monotonic() + BUSY_SECONDS
        while not _acquired(lock, _LOOK_SECONDS):
            if self._silent_for(name, pulse) > STOPPED_SECONDS:
                remedy = "resume or end that process, and try again"
                raise StoreError(f"a process holds the lock {name}, and has stopped; {remedy}")
            if time.monotonic() > deadline:
                raise _busy(name)
        self._pulses.pop(name, None)

    def _silent_for(self, name: str, pulse: Path) -> float:
        """Return the seconds since a holder's last pulse, remembered between waits so only the first finds it out."""
        beat = None
        with suppress(OSError):
            beat = pulse.stat().st_mtime_ns
        if name not in self._pulses or self._pulses[name][0] != beat:
            self._pulses[name] = beat, time.monotonic()
        return time.monotonic() - self._pulses[name][1]


def _acquired(lock: FileLock, seconds: float) -> bool:
    path = Path(lock.lock_file)
    try:
        path.parent.mkdir(exist_ok=True)  # Never the store's own folder, which may have been moved.
        lock.acquire(timeout=seconds, poll_interval=_POLL_SECONDS)
    except Timeout:
        return False
    except OSError as error:
        raise StoreError(f"cannot write to the store {path.parents[1]}: {error}") from error
    return True


@contextmanager
def _pulsing(pulse: Path) -> Iterator[None]:
    released = threading.Event()

    def beat() -> None:
        with suppress(OSError):
            pulse.touch()

    def keep_beating() -> None:
        while not released.wait(_PULSE_SECONDS):
            beat()

    beat()
    with suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
        threading.Thread(target=keep_beating, name="trackrecord-pulse", daemon=True).start()
    try:
        yield
    finally:
        released.set()


def _busy(name: str) -> StoreError:
    return StoreError(f"the lock {name} was busy for {BUSY_SECONDS} s; try again")
