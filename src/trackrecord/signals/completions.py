"""Reads the replies of OpenAI-compatible chat endpoints, live or from a file."""

import json
import math
import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

CUT_SHORT = {
    "length": "ran out of tokens before its answer was complete",
    "content_filter": "was stopped by a content filter",
    "error": "failed while it answered",
}
"""By `finish_reason`."""
_UNKNOWN_LOG_PROBABILITY = -9999.0
_THOUGHTS = re.compile(r"(?s)^.*(</think(ing)?>|\[/THINK\])")
"""A chat template may hold the opening tag, so that the reply has only the closing one."""
_FENCED = re.compile(r"(?s)```(?:json)?(.*)```")
_KEY = re.compile(r'\s*[{,]\s*(?=")')
_COLON = re.compile(r"\s*:\s*")


def text_of(content: Any) -> str:
    """Return a message's text, which may come in blocks, without the reasoning before it or a code fence."""
    if isinstance(content, list):
        content = "".join(
            block["text"]
            for block in content
            if block.get("type") in ("text", "input_text", "output_text")
        )
    text = (content or "").strip()
    if not text.startswith(("{", "```")):  # An answer may quote such a tag.
        text = _THOUGHTS.sub("", text).strip()
    return fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text


def span_of(text: str, field: str) -> slice | None:
    """Return where the text of a JSON object spells one field's value, without its quote marks."""
    decode, end = json.JSONDecoder().raw_decode, 0
    while key := _KEY.match(text, end):
        name, end = decode(text, key.end())
        start = colon.end() if (colon := _COLON.match(text, end)) else end
        value, end = decode(text, start)
        if name == field:
            return (
                slice(start + 1, end - 1) if value and isinstance(value, str) else slice(start, end)
            )
    return None


def probability_of(
    logprobs: Mapping[str, Any] | None, text: str, span: slice | None = slice(None)
) -> float | None:
    """Return the joint probability of the tokens that spell a span of a reply's text, or None if any is unknown.

    The tokens may hold more than the text: reasoning before it, a code fence, or an end token.
    """
    tokens = (logprobs or {}).get("content") or []
    pieces = [bytes(t["bytes"]) if t.get("bytes") else t["token"].encode() for t in tokens]
    if not (text and span) or (offset := b"".join(pieces).rfind(text.encode())) < 0:
        return None
    start = offset + len(text[: span.start or 0].encode())
    stop = start + len(text[span].encode())
    spans = zip(tokens, pieces, accumulate(map(len, pieces)), strict=True)
    logs = [t["logprob"] for t, piece, end in spans if end > start and end - len(piece) < stop]
    if any(log is None or log <= _UNKNOWN_LOG_PROBABILITY for log in logs):
        return None
    return min(math.exp(sum(logs)), 1.0)
