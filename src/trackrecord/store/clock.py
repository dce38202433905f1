"""Where a store takes the present time from."""

from collections.abc import Callable
from datetime import UTC, datetime

from trackrecord.errors import Invalid, shown

Clock = Callable[[], datetime]


def now_by(clock: Clock | None) -> datetime:
    """Return the time in UTC, by a caller's clock or else the machine's."""
    if clock is None:
        return datetime.now(UTC)
    if not (isinstance(now := clock(), datetime) and now.tzinfo):
        raise Invalid(
            f"the clock gave {shown(now)}, which is not a datetime with a time zone", "clock"
        )
    return now.astimezone(UTC)
