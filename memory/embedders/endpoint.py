"""Embeds through `POST {url}/embeddings`, within whatever limits the server turns out to have."""

import os
import re
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from trackrecord.errors import Invalid, shown
from trackrecord.memory.embedders import openai_requests
from trackrecord.memory.embedders.model_files import Unavailable
from trackrecord.signals.embedding_model import EmbeddingModel

_AT_ONCE, _SHORTEST = 64, 100
_IS_ABOUT_SIZE = re.compile(
    r"too (large|long|many|big)|exceed|maximum|at most|less than|context|batch size", re.IGNORECASE
)


class _TooLarge(Unavailable):
    pass


class Endpoint:
    """An OpenAI-compatible embedder. Its key is read from `TRACKRECORD_EMBEDDING_KEY`, and never stored."""

    def __init__(self, spec: str, revision: str = "", **settings: Any) -> None:
        self._name, marker, url = spec.removeprefix("openai:").partition("@http")
        if not marker:
            raise Invalid(f"write {shown(spec)} as openai:MODEL@https://HOST/v1", "model")
        self._url = f"http{url}"
        size = len(self._post(["size"])[0])
        self.model = EmbeddingModel.of(name=spec, revision=revision, dimensions=size, **settings)

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        parts = (texts[i : i + _AT_ONCE] for i in range(0, len(texts), _AT_ONCE))
        return [vector for part in parts for vector in self._fitted(part)]

    def _fitted(self, texts: Sequence[str]) -> list[list[float]]:
        """Embed texts, halving what is too large: first the batch, and then a lone text, which keeps its start."""
        try:
            return self._post(texts)
        except _TooLarge:
            if len(texts) > 1:
                return self._fitted(texts[: len(texts) // 2]) + self._fitted(
                    texts[len(texts) // 2 :]
                )
            if len(texts[0]) <= _SHORTEST:
                raise
            return self._fitted([texts[0][: len(texts[0]) // 2]])

    def _post(self, texts: Sequence[str]) -> list[list[float]]:
        from openai import APIStatusError, OpenAIError

        key = os.environ.get("TRACKRECORD_EMBEDDING_KEY")
        body = {"model": self._name, "input": [t or " " for t in texts], "encoding_format": "float"}
        try:
            reply = openai_requests.post(self._url, key, "embeddings", body, 60, _is_about_size)
            items = sorted(
                reply["data"], key=lambda item: item.get("index", 0)
            )  # Gemini leaves out a 0.
            if len(items) != len(texts):
                raise ValueError(f"it gave {len(items)} vectors for {len(texts)} texts")
            return [item["embedding"] for item in items]
        except (OpenAIError, KeyError, TypeError, ValueError, AttributeError) as error:
            is_too_large = isinstance(error, APIStatusError) and _is_about_size(error.response)
            cause = f"{self._url} did not embed: {str(error).splitlines()[0]}"
            raise (_TooLarge if is_too_large else Unavailable)(cause) from error


def _is_about_size(reply: Any) -> bool:
    """Whether a reply says that the request was too large. llama-server says so with a 500."""
    return bool(
        reply.status_code == 413
        or (reply.status_code in (400, 422, 500) and _IS_ABOUT_SIZE.search(reply.text))
    )
