"""Named locks that exclude other threads, and for a local store other processes.

A holder shows that it is alive by touching a file every second. So others wait minutes for one
that is busy, and only seconds for one that has been stopped.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path

from filelock import FileLock, Timeout, lock_descriptor, unlock_descriptor

from trackrecord.errors import StoreError

BUSY_SECONDS, STOPPED_SECONDS = 600, 5
_PULSE_SECONDS, _POLL_SECONDS = 1, 0.001


class Locks:
    def __init__(self, folder: Path | None) -> None:
        """Keep the lock files in `folder`. With None, only threads are excluded."""
        self._folder = folder
        self._mutexes: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._claimed: dict[str, object] = {}
        self._pulses: dict[str, tuple[int | None, float]] = {}
        self._pulse = _Pulse()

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
            yield lock is None or _acquired(lock)
        finally:
            if lock and lock.is_locked:
                Path(lock.lock_file).unlink(missing_ok=True)
                lock.release()
            del self._claimed[name]

    @contextmanager
    def _among_processes(self, name: str, wait: bool) -> Iterator[bool]:
        """Lock a descriptor, as making a `FileLock` takes longer than a commit."""
        if self._folder is None:
            yield True
            return
        descriptor = _opened(path := f"{self._folder}/{name}")
        try:
            if wait:
                self._wait_for(descriptor, name)
            elif not lock_descriptor(descriptor, blocking=False):
                yield False
                return
            with self._pulse.shown(f"{path}.pulse"):
                yield True
        finally:
            unlock_descriptor(descriptor)
            os.close(descriptor)

    def _wait_for(self, descriptor: int, name: str) -> None:
        deadline = time.monotonic() + BUSY_SECONDS
        while not lock_descriptor(descriptor, blocking=False):
            if self._silent_for(name, Path(f"{self._folder}/{name}.pulse")) > STOPPED_SECONDS:
                remedy = "resume or end that process, and try again"
                raise StoreError(f"a process holds the lock {name}, and has stopped; {remedy}")
            if time.monotonic() > deadline:
                raise _busy(name)
            time.sleep(_POLL_SECONDS)
        self._pulses.pop(name, None)

    def _silent_for(self, name: str, pulse: Path) -> float:
        """Return the seconds since a holder's last pulse, remembered between waits so only the first finds it out."""
        beat = None
        with suppress(OSError):
            beat = pulse.stat().st_mtime_ns
        if name not in self._pulses or self._pulses[name][0] != beat:
            self._pulses[name] = beat, time.monotonic()
        return time.monotonic() - self._pulses[name][1]


class _Pulse:
    """Touches the files of the locks that are held, from one thread that ends when none is."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._held: set[str] = set()
        self._touched: dict[str, float] = {}
        self._is_beating = False

    @contextmanager
    def shown(self, path: str) -> Iterator[None]:
        with self._mutex:
            self._held.add(path)
            self._touch(path)
            if not self._is_beating:
                with suppress(
                    RuntimeError
                ):  # No thread can start while the interpreter shuts down.
                    threading.Thread(
                        target=self._beat, name="trackrecord-pulse", daemon=True
                    ).start()
                    self._is_beating = True
        try:
            yield
        finally:
            with self._mutex:
                self._held.remove(path)

    def _beat(self) -> None:
        while True:
            time.sleep(_PULSE_SECONDS)
            with self._mutex:
                for path in self._held:
                    self._touch(path)
                if not self._held:
                    self._is_beating = False
                    return

    def _touch(self, path: str) -> None:
        if time.monotonic() - self._touched.get(path, -inf) >= _PULSE_SECONDS / 2:
            self._touched[path] = time.monotonic()
            with suppress(OSError):
                Path(path).touch()


def _opened(path: str) -> int:
    with _writing(path):
        with suppress(FileNotFoundError):
            return os.open(path, os.O_RDWR)
        Path(path).parent.mkdir(exist_ok=True)  # Never the store's own, which may have been moved.
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def _acquired(lock: FileLock) -> bool:
    with _writing(lock.lock_file):
        Path(lock.lock_file).parent.mkdir(exist_ok=True)
        with suppress(Timeout):
            lock.acquire(blocking=False)
    return lock.is_locked


@contextmanager
def _writing(lock_file: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        store = Path(lock_file).parents[1]
        raise StoreError(f"cannot write to the store {store}: {error}") from error


def _busy(name: str) -> StoreError:
    return StoreError(f"the lock {name} was busy for {BUSY_SECONDS} s; try again")
