"""Embeds through `POST {url}/embeddings`, within whatever limits the server turns out to have."""

import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from numpy.typing import ArrayLike

from trackrecord.errors import Invalid, shown
from trackrecord.memory.embedders import openai_requests
from trackrecord.memory.embedders.model_files import Unavailable
from trackrecord.signals.embedding_model import EmbeddingModel

logger = logging.getLogger("trackrecord")

_AT_ONCE, _SHORTEST, _PROBE = 64, 100, "size"
_PATIENT, _HURRIED = openai_requests.Patience(60, retries=3), openai_requests.Patience(5, retries=0)
_REST_SECONDS = 60
"""After it has kept a hurried caller waiting, an endpoint is not asked in a hurry for so long."""
_IS_ABOUT_SIZE = re.compile(
    r"too (large|long|many|big)|exceed|max(imum|_tokens| \d)|at most|less than|context|batch size",
    re.IGNORECASE,
)
_IS_ABOUT_TIME = re.compile(r"deadline|time[d ]*out|cancel|rate.?limit|quota", re.IGNORECASE)
_is_hurried = ContextVar("is_hurried", default=False)


@contextmanager
def in_a_hurry() -> Iterator[None]:
    """Give up on a slow endpoint within seconds, for a search or a decision that can do without it."""
    token = _is_hurried.set(True)
    try:
        yield
    finally:
        _is_hurried.reset(token)


class _TooLarge(Unavailable):
    pass


class _Refused(Unavailable):
    """The endpoint is up, and may object to what it was sent."""


class Endpoint:
    """An OpenAI-compatible embedder. Its key is read from `TRACKRECORD_EMBEDDING_KEY`, and never stored."""

    def __init__(self, spec: str, revision: str = "", **settings: Any) -> None:
        self._name, marker, url = spec.removeprefix("openai:").partition("@http")
        if not marker:
            raise Invalid(f"write {shown(spec)} as openai:MODEL@https://HOST/v1", "model")
        self._url, self._rests_until = f"http{url}", 0.0
        size = len(self._post([_PROBE])[0])
        self.model = EmbeddingModel.of(name=spec, revision=revision, dimensions=size, **settings)

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        parts = (texts[i : i + _AT_ONCE] for i in range(0, len(texts), _AT_ONCE))
        return [vector for part in parts for vector in self._fitted(part)]

    def _fitted(self, texts: Sequence[str]) -> list[list[float]]:
        """Embed texts, halving a batch that is refused, and then a lone text that is too long, which keeps its start.

        A text that is refused for anything else gets a vector of zeros, so that it holds up no other.
        """
        try:
            return self._post(texts)
        except (_TooLarge, _Refused) as error:
            if isinstance(error, _Refused):
                if _is_hurried.get():
                    raise
                self._post([_PROBE])  # If this fails too, no text is to blame.
            if half := len(texts) // 2:
                return self._fitted(texts[:half]) + self._fitted(texts[half:])
            if isinstance(error, _TooLarge) and len(texts[0]) > _SHORTEST:
                return self._fitted([texts[0][: len(texts[0]) // 2]])
        self._post([_PROBE])
        logger.warning("%s refuses one text, which will be found by its words alone", self._name)
        return [[0.0] * self.model.dimensions]

    def _post(self, texts: Sequence[str]) -> list[list[float]]:
        from openai import APIStatusError, APITimeoutError, OpenAIError

        if _is_hurried.get() and time.monotonic() < self._rests_until:
            raise Unavailable(f"{self._url} did not embed: Request timed out.")
        key, patience = (
            os.environ.get("TRACKRECORD_EMBEDDING_KEY"),
            _HURRIED if _is_hurried.get() else _PATIENT,
        )
        body = {"model": self._name, "input": [t or " " for t in texts], "encoding_format": "float"}
        try:
            reply = openai_requests.post(
                self._url, key, "embeddings", body, patience, _is_about_size
            )
            if reply.get("error"):
                raise ValueError(shown(reply["error"], 300))
            # Gemini leaves out a 0.
            items = sorted(reply["data"], key=lambda item: item.get("index", 0))
            if len(items) != len(texts):
                raise ValueError(f"it gave {len(items)} vectors for {len(texts)} texts")
            return [item["embedding"] for item in items]
        except (OpenAIError, KeyError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, APITimeoutError):
                self._rests_until = time.monotonic() + _REST_SECONDS
            kind = _kind_of(error.response) if isinstance(error, APIStatusError) else Unavailable
            raise kind(f"{self._url} did not embed: {str(error).splitlines()[0]}") from error


def _kind_of(reply: Any) -> type[Unavailable]:
    """Return what a failure says of the request. llama-server and Ollama object to one with a 500."""
    if reply.status_code == 413:
        return _TooLarge
    if reply.status_code not in (400, 422, 500) or _IS_ABOUT_TIME.search(reply.text):
        return Unavailable
    return _TooLarge if _IS_ABOUT_SIZE.search(reply.text) else _Refused


def _is_about_size(reply: Any) -> bool:
    return _kind_of(reply) is _TooLarge
