"""Keeps a store's truths in this process's memory, and brings them up to date when asked."""

import threading
from collections.abc import Generator, Iterator
from contextlib import nullcontext, suppress

import numpy as np
import polars as pl

from trackrecord.memory import embedders
from trackrecord.memory.embedders import Words
from trackrecord.memory.embedders.endpoint import in_a_hurry
from trackrecord.memory.embedders.model_files import Unavailable
from trackrecord.memory.precedents.voting import Memory, with_inputs
from trackrecord.memory.search.recaller import INLINE, Recaller
from trackrecord.signals.embedding_model import EmbeddingModel, Vectors
from trackrecord.signals.fingerprints import fingerprints
from trackrecord.store.casefile import CaseFile
from trackrecord.store.history.columns import display
from trackrecord.store.log.staging import Staging
from trackrecord.store.records import precedents as stored
from trackrecord.store.records.embeddings import precomputed_for
from trackrecord.store.store import Store

MOST_REMEMBERED = 200_000
"""The latest so many truths are read, and up to a quarter more until they are next cut back."""
_AT_ONCE = 20_000


class PrecedentIndex:
    def __init__(self, store: Store, recaller: Recaller) -> None:
        self._store, self._recaller = store, recaller
        self._mutex = threading.Lock()
        self._held: _Held | None = None

    @property
    def model(self) -> EmbeddingModel:
        """The store's choice, so that every process finds the same precedents."""
        return self._store.vectors.migration.active or Words.model

    def memory(self, model: EmbeddingModel, patient: bool = False) -> tuple[Memory, int]:
        """Return the up-to-date memory and its store version. Only a `patient` call waits to embed a long backlog."""
        with self._mutex:
            view = self._store.writer.view_at(self._store.log.head())
            held = self._held
            is_outdated = held and (
                view.has_erased_since(held.version) or view.catalog.regrades_after(held.version)
            )
            if held is None or held.model != model or is_outdated:
                held = _Held(model)
            if held.version < view.version or (patient and held.waiting):
                self._catch_up(held, view, patient)
            self._held = held
            return held.memory, held.version

    def nearest_to(self, file: CaseFile, count: int) -> pl.DataFrame:
        """The `case_id`, `text` and `truth` of the nearest cases that this one may read."""
        model, view, ids = self._model_at_hand(), self._store.writer.view(), []
        memory, _ = self.memory(model)
        asker, vector = self.asker(model, view, file)
        if len(asker) and len(memory.cases):
            rows, cosines = memory.nearest(asker, vector, count)
            ids = memory.cases["case_id"].gather(rows[np.isfinite(cosines)]).to_list()
        order = pl.DataFrame({"case_id": ids}, {"case_id": pl.String})
        found = order.join(stored.truths(view, ids), "case_id", maintain_order="left")
        return found.select("case_id", "text", truth=display("facts"))

    def _model_at_hand(self) -> EmbeddingModel:
        """Return the model for briefings, which while precedents are off may be this process's, if it has kept up."""
        if self._store.vectors.migration.active or stored.are_on(self._store.catalog()):
            return self.model
        with suppress(Unavailable):
            if len(self._store.vectors.backlog(model := self._recaller.active())) <= INLINE:
                return model
            self._recaller.say(
                "examples are found by their words; run `trackrecord embeddings update`"
            )
        return Words.model

    def asker(
        self, model: EmbeddingModel, view: Staging, file: CaseFile
    ) -> tuple[pl.DataFrame, Vectors]:
        """Return one case's row and vector, as `embedded` does. There is no row if its outcome is not a truth."""
        details = {"case_id": file.id, "text": file.details.text, "schema_id": file.schema_id}
        case = pl.DataFrame([details], dict.fromkeys(details, pl.String))
        if file.outcomes:
            case = stored.truths(view, [file.id])
        if not model.is_precomputed:
            return self.embedded(model, case)
        vector = precomputed_for(view, model, file.id)[: len(case)]
        return with_inputs(case.head(len(vector)), vector, by_text=False), vector

    def embedded(
        self, model: EmbeddingModel, cases: pl.DataFrame, patient: bool = False
    ) -> tuple[pl.DataFrame, Vectors]:
        """Return the cases that have a vector, and their vectors. `cases` must have their `text`."""
        numbered = cases.with_row_index("place")
        vectors = np.zeros((len(cases), model.dimensions), np.float32)
        for part in numbered.iter_slices(_AT_ONCE):
            for places, found in self._vectors(model, part, patient):
                vectors[places.to_numpy()] = found
        has_one = np.asarray(vectors.any(1))
        if not has_one.all():
            cases, vectors = cases.filter(has_one), vectors[has_one]
        return with_inputs(cases, vectors, by_text=not model.is_precomputed), vectors

    def _catch_up(self, held: "_Held", view: Staging, patient: bool) -> None:
        changed = stored.changes(view, held.version)
        ids = set(changed.filter("has_outcome")["case_id"]) | (
            held.textless & set(changed["case_id"])
        )
        if ids := ids | held.waiting:
            truths = stored.truths(view, list(ids)).tail(MOST_REMEMBERED)
            found, vectors = self.embedded(held.model, truths, patient)
            lacking = truths.join(found, "case_id", "anti")
            is_textless = (
                pl.col("text").is_null() | held.model.is_precomputed | (held.model == Words.model)
            )
            held.waiting = set(lacking.filter(~is_textless)["case_id"])
            held.textless = (held.textless - ids) | set(lacking.filter(is_textless)["case_id"])
            held.add(ids, Memory.of(found.drop("text"), vectors))
        held.version = view.version

    def _vectors(
        self, model: EmbeddingModel, cases: pl.DataFrame, patient: bool
    ) -> Iterator[tuple[pl.Series, Vectors]]:
        """Yield the cases' places and vectors, in batches.

        A case with no text is never embedded: its stored vector comes from the sources' answers.
        """
        if model.is_precomputed:
            found, vectors = self._store.vectors.precomputed(model, cases["case_id"].to_list())
            yield found.join(cases, "case_id", maintain_order="left")["place"], vectors
            return
        cases = cases.filter(pl.col("text").str.strip_chars() != "")
        try:
            if model != Words.model and len(cases):
                cases = yield from self._stored(model, cases)
                if len(cases) > INLINE and patient:
                    self._recaller.catch_up(model)
                    cases = yield from self._stored(model, cases)
                if len(cases) > INLINE:
                    raise Unavailable(
                        "they are not embedded yet; run `trackrecord embeddings update`"
                    )
            if len(cases):
                with nullcontext() if patient else in_a_hurry():
                    embedder = Words() if model == Words.model else self._recaller.embedder(model)
                    vectors = embedders.embed(embedder, cases["text"].to_list())
                yield cases["place"], vectors
        except Unavailable as error:
            self._recaller.say(f"some cases have no part in precedents: {error}")

    def _stored(
        self, model: EmbeddingModel, cases: pl.DataFrame
    ) -> Generator[tuple[pl.Series, Vectors], None, pl.DataFrame]:
        """Yield the stored vectors of these texts, and return the cases that have none."""
        table = self._store.vectors.of(model)
        found = table.frame(["case_id", "digest", "vector"], cases["case_id"].to_list())
        found = found.join(
            cases.select("case_id", "place", digest=fingerprints(pl.col("text"))),
            ["case_id", "digest"],
        )
        yield found["place"], found["vector"].to_numpy()
        return cases.join(found, "case_id", "anti")


class _Held:
    """A memory that grows in place, so that a new truth costs no copy of the others' vectors."""

    def __init__(self, model: EmbeddingModel) -> None:
        self.model, self.version = model, 0
        self.memory = Memory(pl.DataFrame(), np.zeros((0, model.dimensions), np.float32))
        self.waiting: set[str] = set()
        """Resolved cases that could not be embedded yet."""
        self.textless: set[str] = set()
        self._room = self.memory.vectors

    def add(self, replaced: set[str], new: Memory) -> None:
        cases, used = self.memory.cases, len(self.memory.cases)
        if not used:
            self.memory, self._room = new, new.vectors
            return
        cases = cases.with_columns(pl.col("is_void") | pl.col("case_id").is_in(list(replaced)))
        if used + len(new.cases) > len(self._room):
            kept = np.flatnonzero(~cases["is_void"].to_numpy())[-MOST_REMEMBERED:]
            cases, used = cases[kept], len(kept)
            room = np.empty((used + used // 4 + len(new.cases), self.model.dimensions), np.float32)
            np.take(self._room, kept, 0, room[:used], "clip")
            self._room = room
        end = used + len(new.cases)
        self._room[used:end] = new.vectors
        self.memory = Memory(pl.concat([cases, new.cases], rechunk=True), self._room[:end])
