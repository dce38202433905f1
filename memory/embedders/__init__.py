"""Embedders: what turns a text into a vector.

A model is named by a spec:

    Xenova/all-MiniLM-L6-v2             ONNX, by hub name or folder; add #FILE for another file
    sentence-transformers:NAME          through the `sentence-transformers` extra
    openai:MODEL@URL                    an OpenAI-compatible endpoint
    vectors:NAME/DIMENSIONS             vectors that the caller brings
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from trackrecord.errors import Invalid, TrackrecordError, shown
from trackrecord.memory.embedders.endpoint import Endpoint
from trackrecord.memory.embedders.model_files import ModelFiles, Unavailable, digest
from trackrecord.memory.embedders.onnx import Onnx
from trackrecord.signals.embedding_model import EmbeddingModel, Vectors

DEFAULT = "Xenova/all-MiniLM-L6-v2"
MAX_CHARACTERS = 8000
"""Only the start of a longer text is embedded."""


class Embedder(Protocol):
    @property
    def model(self) -> EmbeddingModel: ...

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        """Return one vector per text. The model's prefix has been added already."""


def embed(embedder: Embedder, texts: Sequence[str], as_query: bool = False) -> Vectors:
    """Embed texts with the model's prefix, and check the vectors. A text that recurs is embedded once."""
    model = embedder.model
    prefix = model.query_prefix if as_query else model.document_prefix
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    vectors = embedder.embed([prefix + text[:MAX_CHARACTERS] for text in places])
    return model.checked(vectors, len(places))[[places[text] for text in texts]]


def load(spec: str, revision: str | None = None, **settings: Any) -> Embedder:
    """Load the embedder that `spec` names. `revision` and `settings` are those of an `EmbeddingModel`."""
    kind, _, rest = spec.partition(":")
    if spec == DEFAULT:  # So that it loads from a cache with no network.
        settings.setdefault("pooling", None)
    if kind == "vectors":
        return Precomputed(spec, **settings)
    try:
        if kind == "openai":
            return Endpoint(spec, revision or "", **settings)
        if kind == "sentence-transformers":
            return SentenceTransformers(spec, rest, revision, **settings)
        return Onnx(spec, revision or "", **settings)
    except TrackrecordError:
        raise
    except Exception as error:  # The hub, ONNX Runtime and PyTorch share no base class.
        cause = str(error).strip().splitlines()[0][:200] if str(error) else repr(error)
        raise Unavailable(f"cannot load the embedding model {spec}: {cause}", "model") from error


class Precomputed:
    """Stands for a model whose vectors come through `Embeddings.add_vectors`."""

    def __init__(self, spec: str, **settings: Any) -> None:
        size = spec.rpartition("/")[2]
        if not size.isdecimal():
            raise Invalid(f"write {shown(spec)} as vectors:NAME/DIMENSIONS", "model")
        self.model = EmbeddingModel.of(name=spec, dimensions=int(size), **settings)

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        raise Unavailable(f"{self.model.name} cannot embed text; pass a vector")


class Words:
    """Counts of the runs of three and four letters in a text's words. It needs no model."""

    model = EmbeddingModel(name="words", dimensions=1024)

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        from sklearn.feature_extraction.text import HashingVectorizer

        counter = HashingVectorizer(
            analyzer="char_wb",
            ngram_range=(3, 4),
            n_features=self.model.dimensions,
            dtype=np.float32,
        )
        return np.asarray(counter.transform(texts).toarray())


class SentenceTransformers:
    def __init__(self, spec: str, name: str, revision: str | None, **settings: Any) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise Unavailable(f"{spec} needs trackrecord's `sentence-transformers` extra") from None
        files = ModelFiles(name, revision or "")
        files.first("config.json", "modules.json", remedy="it is no model of sentence-transformers")
        if files.folder and revision != "":  # A store may know a folder's model by no revision.
            files.revision = digest(
                sorted(
                    path for path in files.folder.rglob("*") if _is_of_the_model(path, files.folder)
                )
            )
        self._model = SentenceTransformer(name, revision=None if files.folder else files.revision)
        if (
            settings.get("max_tokens", 256) < (self._model.max_seq_length or 0) < math.inf
        ):  # A static model has none.
            self._model.max_seq_length = settings.get("max_tokens", 256)
        size = len(self._model.encode(["size"], show_progress_bar=False)[0])
        self.model = EmbeddingModel.of(
            name=spec, revision=files.revision, dimensions=size, **settings
        )

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        return np.asarray(self._model.encode(list(texts), show_progress_bar=False))


def _is_of_the_model(path: Path, folder: Path) -> bool:
    """Whether a file holds weights, and is not of a checkpoint that training left in the folder."""
    is_left_over = any(
        part.startswith((".", "checkpoint")) for part in path.relative_to(folder).parts
    )
    return path.name.endswith((".safetensors", "model.bin")) and not is_left_over
