"""Keeps vectors up to date off the write path, and answers `like=`."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from trackrecord.errors import Invalid, StoreError
from trackrecord.memory import embedders
from trackrecord.memory.embedders import Embedder
from trackrecord.memory.embedders.endpoint import in_a_hurry
from trackrecord.memory.embedders.model_files import Unavailable
from trackrecord.memory.search.recall import Search, recall
from trackrecord.progress import Progress
from trackrecord.signals.embedding_model import EmbeddingModel, Vectors
from trackrecord.store.history.selection import Selection
from trackrecord.store.store import Store

logger = logging.getLogger("trackrecord")

CUSTOM = "custom:"
INLINE = 256
"""A reader embeds a backlog up to this size itself. A longer one is found by its words."""
_TEXTS_AT_ONCE, _PRECOMPUTED_AT_ONCE = 256, 20_000
_RETRY_SECONDS = 300


Embedded = tuple[pl.DataFrame, Vectors]
Spread = Callable[
    [Callable[[Store, list[str]], Embedded], list[list[str]], str | None], Iterator[Embedded]
]
"""Runs a job on each part, here or on the Ray cluster at an address."""


class Recaller:
    def __init__(
        self, store: Store, embedder: Embedder | str | None, spread: Spread, progress: Progress
    ) -> None:
        self._store, self._vectors, self._preferred = store, store.vectors, embedder
        self._spread, self._progress = spread, progress
        self._loaded: dict[str, Embedder] = {}
        self._failed: dict[str, tuple[float, Unavailable]] = {}
        self._said: set[str] = set()
        if embedder is not None and not isinstance(embedder, str):
            self.keep(embedder)

    def keep(self, embedder: Embedder) -> EmbeddingModel:
        self._loaded[embedder.model.key] = embedder
        return embedder.model

    def active(self) -> EmbeddingModel:
        """Return the active embedding model: the store's once it has chosen one, and until then this process's."""
        if stored := self._vectors.migration.active:
            return stored
        if self._preferred is None:
            raise Unavailable("there is no embedder")
        if isinstance(self._preferred, str):
            self._preferred = self._load(self._preferred, self._preferred)
            self.keep(self._preferred)
        return self._preferred.model

    def embedder(self, model: EmbeddingModel) -> Embedder:
        if model.key not in self._loaded:
            if model.name.startswith(CUSTOM) or (
                self._preferred is None and not model.is_precomputed
            ):
                raise Unavailable(f"{model.name} was not passed to Ledger(embedder=...)")
            settings = model.model_dump(exclude={"name", "dimensions"})
            if self.keep(self._load(model.key, model.name, **settings)) != model:
                raise Unavailable(
                    f"{model.name} has changed; migrate to it with `embeddings start`"
                )
        return self._loaded[model.key]

    def catch_up(
        self, model: EmbeddingModel, ray_address: str | None = None, wait: bool = True
    ) -> int:
        """Embed the backlog, storing each part as it is done. Returns how many were embedded."""
        with self._vectors.filling(model, wait) as held:
            if not held or (ids := self._vectors.backlog(model)["case_id"]).is_empty():
                return 0
            size = _PRECOMPUTED_AT_ONCE if model.is_precomputed else _TEXTS_AT_ONCE
            parts = [ids[start : start + size].to_list() for start in range(0, len(ids), size)]
            portable = ray_address and not model.name.startswith(CUSTOM)
            job = partial(_embed, embedder=model if portable else self.embedder(model))
            done, began = 0, self._store.pin()
            for cases, vectors in self._spread(job, parts, ray_address):
                self._vectors.put(model, cases, vectors, began)
                self._progress(f"Embedding with {model.name}", done := done + len(cases), len(ids))
                if not threading.main_thread().is_alive():
                    break
            if done > INLINE:
                self._vectors.of(model).index()
            return done

    def recall(
        self, like: Any, selection: Selection, columns: Sequence[str], cases: int
    ) -> pl.DataFrame:
        """Return the selected rows of the cases most similar to `like`: a text, a vector, or a `Like`."""
        case_id, text = (
            like if isinstance(like, Like) else (None, like if isinstance(like, str) else None)
        )
        searches: dict[str, Search] = {}
        if text is not None or case_id is not None:
            searches["words"] = partial(self._store.texts.search, text or "")
        try:
            with in_a_hurry():
                model = self.active()
                vector = self._vector(model, like, case_id, text)
                self._embed_inline(model)
            if vector is not None:
                searches["meaning"] = partial(self._vectors.of(model).search, vector)
        except Unavailable as error:
            if not searches:
                raise Invalid(f"cannot search by a vector: {error}", "like") from None
            self.say(f"recall is by full text alone: {error}")
        return recall(self._store.history, selection, searches, columns, cases)

    def _vector(
        self, model: EmbeddingModel, like: Any, case_id: str | None, text: str | None
    ) -> Vectors | None:
        if case_id is None and text is None:
            return model.checked(like, 1)
        # The stored vector of a case without text comes from rivals' answers, so it is not used.
        if case_id is not None and (
            model.is_precomputed or (text and model.query_prefix == model.document_prefix)
        ):
            self._embed_inline(model)
            if len(stored := self._vectors.of(model).frame(["vector"], [case_id])):
                return stored["vector"].to_numpy()
        return embedders.embed(self.embedder(model), [text], as_query=True) if text else None

    def _embed_inline(self, model: EmbeddingModel) -> None:
        if (behind := len(self._vectors.backlog(model))) > INLINE and not model.is_precomputed:
            remedy = "run `trackrecord embeddings update`"
            self.say(
                f"some cases are not embedded yet, and are found by their words alone; {remedy}"
            )
        elif behind:
            with suppress(StoreError, Unavailable):  # Those cases are still found by their words.
                self.catch_up(model, wait=False)

    def _load(self, key: str, spec: str, **settings: Any) -> Embedder:
        if key in self._failed and time.monotonic() < self._failed[key][0]:
            raise self._failed[key][1]
        try:
            return embedders.load(spec, **settings)
        except Unavailable as error:
            self._failed[key] = time.monotonic() + _RETRY_SECONDS, error
            raise

    def say(self, note: str) -> None:
        """Warn, once in a process."""
        if note not in self._said:
            self._said.add(note)
            logger.warning(note)


class Like(NamedTuple):
    """A stored case, to recall others by."""

    case_id: str
    text: str | None


def _embed(store: Store, case_ids: list[str], embedder: Embedder | EmbeddingModel) -> Embedded:
    if isinstance(embedder, EmbeddingModel):
        embedder = _load_once(embedder)
    model = embedder.model
    if model.is_precomputed:
        return store.vectors.precomputed(model, case_ids)
    cases = store.texts.frame(["case_id", "digest", "text"], case_ids)
    if cases.is_empty():
        return cases, np.empty((0, model.dimensions), np.float32)
    return cases.drop("text"), embedders.embed(embedder, cases["text"].to_list())


@lru_cache(maxsize=2)
def _load_once(model: EmbeddingModel) -> Embedder:
    """Load a model once in each worker, however many parts the worker is given."""
    return embedders.load(model.name, **model.model_dump(exclude={"name", "dimensions"}))
