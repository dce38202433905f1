"""How often each caller may ask."""

import time

_BURST_SECONDS = 2


class RateLimit:
    """A token bucket for each name: it fills at `rate` a second, and holds two seconds' worth."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._buckets: dict[str, tuple[float, float]] = {}

    def allows(self, name: str) -> bool:
        now, full = time.monotonic(), self.rate * _BURST_SECONDS
        left, then = self._buckets.get(name, (full, now))
        left = min(full, left + (now - then) * self.rate)
        self._buckets[name] = left - (left >= 1), now
        return left >= 1
