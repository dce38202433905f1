"""The files of an embedding model, from a folder or from one commit on the Hugging Face Hub."""

import hashlib
import logging
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path

from trackrecord.errors import TrackrecordError


class Unavailable(TrackrecordError):
    """An embedding model cannot be loaded or reached."""


class ModelFiles:
    def __init__(self, place: str, revision: str) -> None:
        self.folder = Path(place).resolve() if Path(place).is_dir() else None
        if not self.folder and place.startswith((".", "/")):
            raise Unavailable(f"there is no model folder {place}", "model")
        self._place, self.revision = place, revision

    def first(self, *names: str, remedy: str | None = None) -> Path:
        for name in names:
            if found := self.find(name):
                return found
        remedy = remedy or f"for a PyTorch model write sentence-transformers:{self._place}"
        raise Unavailable(f"{self._place} has no {names[0]}; {remedy}", "model")

    def find(self, name: str) -> Path | None:
        """Return a file's path, fetching it if need be, or None if the model is known to lack it."""
        if self.folder:
            return path if (path := self.folder / name).is_file() else None
        from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import (
            EntryNotFoundError,
            HfHubHTTPError,
        )

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        revision = self.revision or None
        # The cache first, so that a model stays as it was.
        if (
            cached := try_to_load_from_cache(self._place, name, revision=revision)
        ) is _CACHED_NO_EXIST:
            return None
        try:
            path = Path(cached or hf_hub_download(self._place, name, revision=revision))
        except (EntryNotFoundError, HfHubHTTPError) as error:
            reply = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
            if reply is not None and reply.status_code == HTTPStatus.NOT_FOUND:
                return None
            cause = str(error).strip().splitlines()[0][:200]
            raise Unavailable(
                f"{name} of {self._place} cannot be fetched: {cause}", "model"
            ) from None
        self.revision = path.parts[-1 - len(Path(name).parts)]
        return path


def digest(files: Iterable[Path]) -> str:
    """Return a hash of the contents of a model's files, which stands for its revision."""
    whole = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: whole)
    return whole.hexdigest()
