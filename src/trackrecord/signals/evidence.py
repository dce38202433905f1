"""Pointers to evidence, and the four checks that a pointer must pass.

A valid pointer shows that the source could have read what it cites. It does not prove the claim.
"""

import hashlib
import io
import re
import wave
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from pydantic import NonNegativeFloat, NonNegativeInt, model_validator

from trackrecord.errors import Invalid, shown
from trackrecord.record import Name, Record, Time

LEDGER = "ledger"
"""The name of the ledger's own evidence store."""

MAX_EVIDENCE_BYTES = 20_000_000

Kind = Literal["span", "chunk", "frame", "region", "timestamp", "request", "row"]
_LOCATORS: dict[str, tuple[str, ...]] = {
    "span": ("start", "end"),
    "chunk": ("index",),
    "frame": ("index",),
    "region": ("x", "y", "width", "height"),
    "timestamp": ("seconds",),
    "request": (),
    "row": ("index",),
}


class Pointer(Record):
    """Where in which piece of evidence a claim rests. Offsets and indexes count from 0."""

    kind: Kind
    store: Name = LEDGER
    id: Name
    locator: dict[str, NonNegativeInt | NonNegativeFloat] = {}
    sha256: Name | None = None

    @model_validator(mode="after")
    def _locator_fits_kind(self) -> Self:
        if set(self.locator) != set(wanted := _LOCATORS[self.kind]):
            raise ValueError(f"a {self.kind} is located by {', '.join(wanted) or 'its id alone'}")
        if self.kind != "timestamp" and any(at % 1 for at in self.locator.values()):
            raise ValueError(f"a {self.kind} is located by whole numbers")
        return self


class Extent(Record):
    """How far a piece of evidence reaches, in each way that a pointer can count."""

    characters: NonNegativeInt = 0
    chunks: NonNegativeInt = 0
    rows: NonNegativeInt = 0
    frames: NonNegativeInt = 0
    width: NonNegativeInt = 0
    height: NonNegativeInt = 0
    seconds: NonNegativeFloat | None = None

    @classmethod
    def measure(cls, content: str | bytes) -> "Extent":
        """Measure a text, an image or a WAV recording. A chunk is a paragraph and a row is a line."""
        from PIL import Image

        if isinstance(content, str):
            chunks = len(re.split(r"\n\s*\n", content.strip()))
            return cls(characters=len(content), chunks=chunks, rows=len(content.splitlines()))
        with suppress(OSError, Image.DecompressionBombError):
            image = Image.open(io.BytesIO(content))
            return cls(width=image.width, height=image.height, frames=getattr(image, "n_frames", 1))
        with suppress(wave.Error, EOFError), wave.open(io.BytesIO(content)) as sound:
            return cls(seconds=sound.getnframes() / sound.getframerate())
        return cls()

    def holds(self, pointer: Pointer) -> bool:
        at = pointer.locator
        match pointer.kind:
            case "span":
                return at["start"] < at["end"] <= self.characters
            case "region":
                across = at["x"] < at["x"] + at["width"] <= self.width
                return across and at["y"] < at["y"] + at["height"] <= self.height
            case "timestamp":
                return self.seconds is not None and at["seconds"] <= self.seconds
            case "request":
                return True
        return bool(at["index"] < getattr(self, f"{pointer.kind}s"))


class Evidence(Record):
    """A piece of evidence as its store describes it. Its methods make pointers into it."""

    store: Name = LEDGER
    id: Name
    sha256: str
    extent: Extent = Extent()
    text: str | None = None
    readers: tuple[Name, ...] | None = None
    """The sources that may cite it; None allows all."""
    expires_at: Time | None = None
    revoked: bool = False

    def span(self, start: int, end: int) -> Pointer:
        return self._pointer("span", start=start, end=end)

    def chunk(self, index: int) -> Pointer:
        return self._pointer("chunk", index=index)

    def row(self, index: int) -> Pointer:
        return self._pointer("row", index=index)

    def frame(self, index: int) -> Pointer:
        return self._pointer("frame", index=index)

    def region(self, x: int, y: int, width: int, height: int) -> Pointer:
        return self._pointer("region", x=x, y=y, width=width, height=height)

    def timestamp(self, seconds: float) -> Pointer:
        return self._pointer("timestamp", seconds=seconds)

    def request(self) -> Pointer:
        return self._pointer("request")

    def _pointer(self, kind: Kind, **locator: Any) -> Pointer:
        return Pointer.of(
            kind=kind, store=self.store, id=self.id, locator=locator, sha256=self.sha256
        )


class EvidenceStore(Protocol):
    """Describes evidence by id. Raise only when the store cannot be asked."""

    def find(self, id: str) -> Evidence | None: ...


class FolderStore:
    """The files below a folder, each by its relative path. UTF-8 files count as text."""

    def __init__(self, folder: str | Path, name: str = "files") -> None:
        self.folder, self.name = Path(folder).resolve(), name

    def find(self, id: str) -> Evidence | None:
        try:
            path = (self.folder / id).resolve()
            if not (path.is_relative_to(self.folder) and path.is_file()):
                return None
        except (OSError, ValueError):
            return None
        with path.open("rb") as file:
            data = file.read(MAX_EVIDENCE_BYTES + 1)
        content: str | bytes = data
        with suppress(UnicodeDecodeError):
            content = content if Extent.measure(data) != Extent() else data.decode()
        return describe(content, store=self.name, id=id)


def describe(content: str | bytes, **details: Any) -> Evidence:
    """Return the `Evidence` that has the hash and extent of `content`. Its id defaults to the hash."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if len(data) > MAX_EVIDENCE_BYTES:
        raise Invalid(f"evidence is larger than {MAX_EVIDENCE_BYTES:,} bytes", "evidence")
    digest = hashlib.sha256(data).hexdigest()
    text = data.decode() if isinstance(content, str) else None
    measured = {"id": digest[:32], "extent": Extent.measure(content), "text": text}
    return Evidence.of(sha256=digest, **measured | details)


def fault(pointer: Pointer, found: Evidence | None, source: str, now: datetime) -> str | None:
    """Return why a source may not cite this pointer now, or None if it may."""
    name = f"evidence {shown(pointer.id)}"
    if found is None:
        return f"{name} does not exist in the store {pointer.store!r}"
    if found.readers is not None and source not in found.readers:
        return f"{name} may not be cited by {source}"
    if found.revoked:
        return f"{name} was revoked"
    if found.expires_at and found.expires_at <= now:
        return f"{name} expired at {found.expires_at.isoformat()}"
    if not found.extent.holds(pointer):
        reach = found.extent.model_dump(exclude_defaults=True)
        return f"the {pointer.kind} {pointer.locator} lies outside {name}, which has {reach}"
    if pointer.sha256 not in (None, found.sha256):
        return f"{name} no longer matches the cited hash"
    return None
