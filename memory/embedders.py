"""Embedders: what turns a text into a vector.

A model is named by a spec:

    Xenova/all-MiniLM-L6-v2             ONNX, by hub name or folder; add #FILE for another file
    sentence-transformers:NAME          through the `sentence-transformers` extra
    openai:MODEL@URL                    an OpenAI-compatible endpoint
    vectors:NAME/DIMENSIONS             vectors that the caller brings
"""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from trackrecord.errors import Invalid, TrackrecordError, shown
from trackrecord.memory import endpoints
from trackrecord.signals.embedding_model import EmbeddingModel, Vectors

DEFAULT = "Xenova/all-MiniLM-L6-v2"
MAX_CHARACTERS = 8000
"""Only the start of a longer text is embedded."""


class Embedder(Protocol):
    @property
    def model(self) -> EmbeddingModel: ...

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        """One vector per text. The model's prefix has been added already."""


class Unavailable(TrackrecordError):
    """An embedding model cannot be loaded or reached."""


def embed(embedder: Embedder, texts: Sequence[str], as_query: bool = False) -> Vectors:
    """Checked vectors. A text that recurs is embedded once."""
    model = embedder.model
    prefix = model.query_prefix if as_query else model.document_prefix
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    vectors = embedder.embed([prefix + text[:MAX_CHARACTERS] for text in places])
    return model.checked(vectors, len(places))[[places[text] for text in texts]]


def load(spec: str, revision: str = "", **settings: Any) -> Embedder:
    """`settings` are the prefixes and `max_tokens` of `EmbeddingModel`."""
    kind, _, rest = spec.partition(":")
    if kind == "vectors":
        return Brought(spec, **settings)
    try:
        if kind == "openai":
            return Endpoint(spec, revision, **settings)
        if kind == "sentence-transformers":
            return SentenceTransformers(spec, rest, revision, **settings)
        return Onnx(spec, revision, **settings)
    except TrackrecordError:
        raise
    except Exception as error:  # The hub, ONNX Runtime and PyTorch share no base class.
        cause = str(error).strip().splitlines()[0][:200] if str(error) else repr(error)
        raise Unavailable(f"cannot load the embedding model {spec}: {cause}", "model") from error


class Brought:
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
    _READ = 600

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        from sklearn.feature_extraction.text import HashingVectorizer

        counter = HashingVectorizer(
            analyzer="char_wb",
            ngram_range=(3, 4),
            n_features=self.model.dimensions,
            dtype=np.float32,
        )
        return np.asarray(counter.transform(text[: self._READ] for text in texts).toarray())


class Onnx:
    """A transformer exported to ONNX, with its `tokenizer.json`."""

    def __init__(self, spec: str, revision: str = "", **settings: Any) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        place, _, chosen = spec.partition("#")
        files = _Files(place, revision)
        weights = files.first(*([chosen] if chosen else ["onnx/model.onnx", "model.onnx"]))
        self._session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(str(files.first("tokenizer.json")))
        self._tokenizer.enable_truncation(settings.get("max_tokens", 256))
        self._tokenizer.no_padding()
        self._by_first_token = False
        with suppress(Unavailable):
            pooling = json.loads(files.first("1_Pooling/config.json").read_bytes())
            self._by_first_token = bool(pooling.get("pooling_mode_cls_token"))
        if files.folder:
            spec = f"{files.folder}#{chosen}" if chosen else str(files.folder)
            with weights.open("rb") as file:
                files.revision = hashlib.file_digest(file, "sha256").hexdigest()
        size = len(self._vector("size"))
        self.model = EmbeddingModel.of(
            name=spec, revision=files.revision, dimensions=size, **settings
        )

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        """One at a time: on a CPU that beats padded batches, and no text affects another's vector."""
        return np.array([self._vector(text) for text in texts])

    def _vector(self, text: str) -> Any:
        tokens = self._tokenizer.encode(text)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        inputs = {i.name: np.array([given[i.name]], np.int64) for i in self._session.get_inputs()}
        states = self._session.run(None, inputs)[0][0]
        if states.ndim == 1:  # The model pools for itself.
            return states
        return states[0] if self._by_first_token else states.mean(0)


class _Files:
    """The files of a model, from a folder or from one commit on the Hugging Face Hub."""

    def __init__(self, place: str, revision: str) -> None:
        self.folder = Path(place).resolve() if Path(place).is_dir() else None
        if not self.folder and place.startswith((".", "/")):
            raise Unavailable(f"there is no model folder {place}", "model")
        self._place, self.revision = place, revision

    def first(self, *names: str) -> Path:
        for name in names:
            if found := self._local(name) if self.folder else self._from_hub(name):
                return found
        remedy = f"for a PyTorch model write sentence-transformers:{self._place}"
        raise Unavailable(
            f"{self._place} has no {names[0]}, or cannot be reached; {remedy}", "model"
        )

    def _local(self, name: str) -> Path | None:
        return path if self.folder and (path := self.folder / name).is_file() else None

    def _from_hub(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        for offline in (True, False):  # The cache first, so that a model stays as it was.
            with suppress(EntryNotFoundError, HfHubHTTPError):
                path = Path(
                    hf_hub_download(
                        self._place, name, revision=self.revision or None, local_files_only=offline
                    )
                )
                self.revision = path.parts[-1 - len(Path(name).parts)]
                return path
        return None


class SentenceTransformers:
    def __init__(self, spec: str, name: str, revision: str = "", **settings: Any) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise Unavailable(f"{spec} needs trackrecord's `sentence-transformers` extra") from None
        files = _Files(name, revision)
        files.first("config.json")
        self._model = SentenceTransformer(name, revision=None if files.folder else files.revision)
        self._model.max_seq_length = min(
            settings.get("max_tokens", 256), self._model.max_seq_length
        )
        size = len(self._model.encode(["size"], show_progress_bar=False)[0])
        self.model = EmbeddingModel.of(
            name=spec, revision=files.revision, dimensions=size, **settings
        )

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        return np.asarray(self._model.encode(list(texts), show_progress_bar=False))


class Endpoint:
    """`POST {url}/embeddings`. The key is read from `TRACKRECORD_EMBEDDING_KEY`, and never stored."""

    _AT_ONCE = 64

    def __init__(self, spec: str, revision: str = "", **settings: Any) -> None:
        self._name, marker, url = spec.removeprefix("openai:").partition("@http")
        if not marker:
            raise Invalid(f"write {shown(spec)} as openai:MODEL@https://HOST/v1", "model")
        self._url = f"http{url}"
        size = len(self._post(["size"])[0])
        self.model = EmbeddingModel.of(name=spec, revision=revision, dimensions=size, **settings)

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        parts = (texts[i : i + self._AT_ONCE] for i in range(0, len(texts), self._AT_ONCE))
        return [vector for part in parts for vector in self._post(part)]

    def _post(self, texts: Sequence[str]) -> list[list[float]]:
        from openai import OpenAIError

        key = os.environ.get("TRACKRECORD_EMBEDDING_KEY")
        body = {"model": self._name, "input": [t or " " for t in texts], "encoding_format": "float"}
        try:
            reply = endpoints.post(self._url, key, "embeddings", body, timeout=60)
            items = sorted(reply["data"], key=lambda item: item["index"])
            if len(items) != len(texts):
                raise ValueError(f"it gave {len(items)} vectors for {len(texts)} texts")
            return [item["embedding"] for item in items]
        except (OpenAIError, KeyError, TypeError, ValueError) as error:
            raise Unavailable(f"{self._url} did not embed: {str(error).splitlines()[0]}") from error
