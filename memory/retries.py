"""When to ask an OpenAI-compatible endpoint again."""

from typing import Any

_TRIES, _LONGEST_PAUSE = 4, 60


def pause_before_retry(reply: Any, attempt: int) -> float | None:
    """In seconds, or null if this HTTPX reply is final. Attempts count from 1."""
    if attempt == _TRIES or not (reply.status_code == 429 or reply.is_server_error):
        return None
    asked = reply.headers.get("retry-after", "")
    return min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else 2**attempt / 4
