"""Keeps vectors up to date off the write path, and answers `like=`."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from trackrecord.errors import Invalid, StoreError
from trackrecord.ledger.cluster import spread
from trackrecord.memory import embedders
from trackrecord.memory.embedders import Embedder, EmbeddingModel, Unavailable, Vectors
from trackrecord.memory.recall import Search, recall
from trackrecord.record import Record, Time
from trackrecord.store.selection import Selection
from trackrecord.store.store import Workspace
from trackrecord.store.vectors import VectorTable

logger = logging.getLogger("trackrecord")

CUSTOM = "custom:"
INLINE = 256
"""A reader embeds a backlog up to this size itself. A longer one is found by its words."""
_TEXTS_AT_ONCE, _BROUGHT_AT_ONCE = 256, 20_000
_RETRY_SECONDS = 300


class Migration(Record):
    """Which models have vectors. Readers use `active`; the others are kept up to date beside it."""

    active: EmbeddingModel | None = None
    candidate: EmbeddingModel | None = None
    previous: EmbeddingModel | None = None
    abandoned: tuple[EmbeddingModel, ...] = ()
    changed_at: Time | None = None
    agreement: float | None = None
    override: str | None = None
    """Why the switch was made below the gate."""


class Recaller:
    def __init__(self, workspace: Workspace, embedder: Embedder | str | None) -> None:
        self._workspace, self._preferred = workspace, embedder
        self._loaded: dict[str, Embedder] = {}
        self._failed: dict[str, tuple[float, Unavailable]] = {}
        self._complete_at: dict[tuple[str, int], int] = {}
        self._tables = lru_cache(maxsize=8)(lambda model, _: VectorTable(workspace.database, model))
        self._said: set[str] = set()
        if embedder is not None and not isinstance(embedder, str):
            self.keep(embedder)

    @property
    def migration(self) -> Migration:
        return self._workspace.catalog().latest("embeddings", Migration) or Migration()

    def keep(self, embedder: Embedder) -> EmbeddingModel:
        self._loaded[embedder.model.key] = embedder
        return embedder.model

    def table(self, model: EmbeddingModel) -> VectorTable:
        return self._tables(model, self._era())

    def active(self) -> EmbeddingModel:
        """The store's choice once it has made one, and until then this process's."""
        if stored := self.migration.active:
            return stored
        if self._preferred is None:
            raise Unavailable("there is no embedder")
        if isinstance(self._preferred, str):
            self._preferred = self._load(self._preferred, self._preferred)
            self.keep(self._preferred)
        return self._preferred.model

    def embedder(self, model: EmbeddingModel) -> Embedder:
        if model.key not in self._loaded:
            if model.name.startswith(CUSTOM) or (self._preferred is None and not model.is_brought):
                raise Unavailable(f"{model.name} was not passed to Ledger(embedder=...)")
            settings = model.model_dump(exclude={"name", "dimensions"})
            if self.keep(self._load(model.key, model.name, **settings)) != model:
                raise Unavailable(
                    f"{model.name} has changed; migrate to it with `embeddings start`"
                )
        return self._loaded[model.key]

    def backlog(self, model: EmbeddingModel) -> pl.DataFrame:
        """The cases whose vector is missing or out of date, the newest first."""
        workspace, key = self._workspace, (model.key, self._era())
        version, since = workspace.log.head().version, self._complete_at.get(key, 0)
        if since == version:
            return pl.DataFrame(schema={"case_id": pl.String, "digest": pl.String})
        if model.is_brought:
            wanted = _brought(workspace, model, ["case_id", "digest"], after=since)
        else:
            wanted = workspace.texts.frame(["case_id", "digest", "position"], after=since)
            wanted = wanted.sort("position", descending=True).drop("position")
        listed = wanted["case_id"].to_list() if len(wanted) <= INLINE else None
        done = self.table(model).frame(["case_id", "digest"], listed)
        missing = wanted.join(done, on=["case_id", "digest"], how="anti", maintain_order="left")
        if missing.is_empty():
            self._complete_at[key] = version
        return missing

    def catch_up(
        self, model: EmbeddingModel, ray_address: str | None = None, wait: bool = True
    ) -> int:
        """Embed the backlog, storing each part as it is done. Returns how many were embedded."""
        workspace, table = self._workspace, self.table(model)
        with workspace.database.lock(f"embedding-{model.key}", wait) as held:
            if not held or (ids := self.backlog(model)["case_id"]).is_empty():
                return 0
            size = _BROUGHT_AT_ONCE if model.is_brought else _TEXTS_AT_ONCE
            parts = [ids[start : start + size].to_list() for start in range(0, len(ids), size)]
            portable = ray_address and not model.name.startswith(CUSTOM)
            job = partial(_embed, embedder=model if portable else self.embedder(model))
            done, began = 0, workspace.log.head().version
            for cases, vectors in spread(workspace, job, parts, ray_address):
                self._store(table, cases, vectors, began)
                workspace.progress(
                    f"Embedding with {model.name}", done := done + len(cases), len(ids)
                )
                if not threading.main_thread().is_alive():
                    break
            if done > INLINE:
                table.index()
            return done

    def recall(
        self, like: Any, selection: Selection, columns: Sequence[str], cases: int
    ) -> pl.DataFrame:
        """`like` is a text, a vector, or a pair of a case's id and text."""
        case_id, text = (
            like if isinstance(like, Like) else (None, like if isinstance(like, str) else None)
        )
        searches: dict[str, Search] = {}
        if text is not None or case_id is not None:
            searches["words"] = partial(self._workspace.texts.search, text or "")
        try:
            model = self.active()
            vector = self._vector(model, like, case_id, text)
            self._embed_inline(model)
            if vector is not None:
                searches["meaning"] = partial(self.table(model).search, vector)
        except Unavailable as error:
            if not searches:
                raise Invalid(f"cannot search by a vector: {error}", "like") from None
            self.say(f"recall is by full text alone: {error}")
        return recall(self._workspace.history, selection, searches, columns, cases)

    def _vector(
        self, model: EmbeddingModel, like: Any, case_id: str | None, text: str | None
    ) -> Vectors | None:
        if case_id is None and text is None:
            return model.checked(like, 1)
        # The stored vector of a case without text comes from rivals' answers, so it is not used.
        if case_id is not None and (
            model.is_brought or (text and model.query_prefix == model.document_prefix)
        ):
            self._embed_inline(model)
            if len(stored := self.table(model).frame(["vector"], [case_id])):
                return stored["vector"].to_numpy()
        return embedders.embed(self.embedder(model), [text], as_query=True) if text else None

    def _embed_inline(self, model: EmbeddingModel) -> None:
        if (behind := len(self.backlog(model))) > INLINE and not model.is_brought:
            remedy = "run `trackrecord embeddings update`"
            self.say(
                f"some cases are not embedded yet, and are found by their words alone; {remedy}"
            )
        elif behind:
            with suppress(StoreError, Unavailable):  # Those cases are still found by their words.
                self.catch_up(model, wait=False)

    def _store(self, table: VectorTable, cases: pl.DataFrame, vectors: Vectors, began: int) -> None:
        log = self._workspace.log
        with self._workspace.database.lock(table.name):
            # A case may have been erased while it was being embedded.
            erased = log.frame(log.head().version, ["erased"], ["key"], after=began)
            kept = ~cases["case_id"].is_in(erased["key"].implode())
            if kept.any():
                table.put(cases.filter(kept), vectors[kept.to_numpy()])

    def _load(self, key: str, spec: str, **settings: Any) -> Embedder:
        if key in self._failed and time.monotonic() < self._failed[key][0]:
            raise self._failed[key][1]
        try:
            return embedders.load(spec, **settings)
        except Unavailable as error:
            self._failed[key] = time.monotonic() + _RETRY_SECONDS, error
            raise

    def _era(self) -> int:
        """Changes whenever a table of vectors may have been dropped or purged."""
        catalog = self._workspace.catalog()
        return len(catalog.rows("embeddings")) + len(catalog.rows("erasure"))

    def say(self, note: str) -> None:
        """Warn, once in a process."""
        if note not in self._said:
            self._said.add(note)
            logger.warning(note)


class Like(NamedTuple):
    """A stored case, to recall others by."""

    case_id: str
    text: str | None


def _embed(
    workspace: Workspace, case_ids: list[str], embedder: Embedder | EmbeddingModel
) -> tuple[pl.DataFrame, Vectors]:
    if isinstance(embedder, EmbeddingModel):
        embedder = _load_once(embedder)
    model = embedder.model
    if model.is_brought:
        cases = _brought(workspace, model, ["case_id", "digest", "body"], key=case_ids)
        packed = b"".join(cases["body"].str.decode("base64"))
        return cases.drop("body"), np.frombuffer(packed, "<f4").reshape(-1, model.dimensions)
    cases = workspace.texts.frame(["case_id", "digest", "text"], case_ids)
    if cases.is_empty():
        return cases, np.empty((0, model.dimensions), np.float32)
    return cases.drop("text"), embedders.embed(embedder, cases["text"].to_list())


@lru_cache(maxsize=2)
def _load_once(model: EmbeddingModel) -> Embedder:
    """A worker loads a model once, however many parts it is given."""
    return embedders.load(model.name, **model.model_dump(exclude={"name", "dimensions"}))


def _brought(
    workspace: Workspace, model: EmbeddingModel, columns: list[str], **where: Any
) -> pl.DataFrame:
    """The latest vector that the caller gave for each case."""
    read = ["seq", "key", "id", *({"body"} & set(columns))]
    rows = workspace.log.frame(
        workspace.log.head().version, ["vector"], read, source=[model.key], **where
    )
    latest = rows.drop_nulls("id").sort("seq").unique("key", keep="last")
    return latest.rename({"key": "case_id", "id": "digest"}).select(columns)
