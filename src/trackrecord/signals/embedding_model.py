"""The identity that keeps the vectors of two embedding models apart."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from trackrecord.errors import Invalid
from trackrecord.record import Name, Record, fingerprint
from trackrecord.signals.signal import MAX_DIMENSIONS

Vectors = NDArray[np.float32]


class EmbeddingModel(Record):
    """All that decides which vector a text gets. A change to any of it is another model."""

    name: Name
    dimensions: int = Field(ge=1, le=MAX_DIMENSIONS)
    revision: str = ""
    document_prefix: str = ""
    query_prefix: str = ""
    max_tokens: int = Field(256, ge=8)
    pooling: str | None = None
    """How an ONNX model's tokens become one vector, where that is not the usual way."""

    @property
    def key(self) -> str:
        return fingerprint(self.model_dump_json(exclude_none=True))[:16]

    @property
    def is_precomputed(self) -> bool:
        return self.name.startswith("vectors:")

    def checked(self, vectors: ArrayLike, count: int) -> Vectors:
        """Return `count` vectors as rows of unit length, or raise `Invalid` if they do not fit this model."""
        try:
            rows = np.asarray(vectors, np.float32).reshape(count, -1)
        except (TypeError, ValueError):
            raise Invalid(f"{self.name} needs {count} vectors of one size", "vector") from None
        if rows.shape[1] != self.dimensions:
            sizes = f"{rows.shape[1]} dimensions, but {self.name} has {self.dimensions}"
            raise Invalid(f"the vector has {sizes}", "vector")
        if not np.isfinite(rows).all():
            raise Invalid(f"a vector for {self.name} holds NaN or infinity", "vector")
        return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))
