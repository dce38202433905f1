"""A file's content, unpacked if its name says that it is compressed, within a limit."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from backports import zstd
from backports.zstd import zipfile

from trackrecord.errors import Invalid, shown

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
_PACKED_STARTS = (
    b"\x1f\x8b",
    b"PK\x03\x04",
    b"BZh",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"PAR1",
    b"\xd0\xcf",
)
_DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)
_ALWAYS, _GROWTH, _AT_MOST = 256_000_000, 100, 2_000_000_000
"""A file may unpack to so many bytes, or to so many times its size up to the last."""


class Content(NamedTuple):
    path: Path
    name: str
    """Without the ending of its compression."""
    data: bytes

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    @property
    def size(self) -> int:
        """In bytes, on disk."""
        return self.path.stat().st_size

    def utf8(self, encoding: str) -> bytes:
        """Return the content as UTF-8, with plain line ends."""
        try:
            text = io.TextIOWrapper(
                io.BytesIO(self.data), "utf-8-sig" if encoding == "utf-8" else encoding
            )
            return text.read().encode()
        except UnicodeError:
            remedy = "name its encoding with --encoding, such as cp1252 or utf-16 for Excel's"
            if self.data.startswith(_PACKED_STARTS):
                remedy = "it is compressed or binary, so give it its ending, such as .csv.gz, .zip or .xlsx"
            raise Invalid(f"{self.path} is not {encoding} text; {remedy}", "encoding") from None


def content_of(path: Path) -> Content:
    with _readable(path):
        if (suffix := path.suffix.lower()) in _OPENERS:
            with _OPENERS[suffix](path) as stream:
                return Content(path, path.stem, _within_limit(stream, path))
        whole = Content(path, path.name, path.read_bytes())
    if suffix != ".zip":
        return whole
    with archive(whole) as packed:
        names = [n for n in packed.namelist() if not (n.endswith("/") or n.startswith("__MACOSX/"))]
        if len(names) != 1:
            raise Invalid(f"{path} holds {shown(names)}; unpack it, and name its tables", "file")
        return Content(path, PurePath(names[0]).name, packed.read(names[0]))


@contextmanager
def archive(content: Content) -> Iterator[Any]:
    """Open a ZIP archive if its declared sizes are within the limit. No member is read past its declared size."""
    with _readable(content.path), zipfile.ZipFile(io.BytesIO(content.data)) as packed:
        check_unpacked(sum(member.file_size for member in packed.infolist()), content.path)
        yield packed


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise Invalid(f"cannot read {path}: {error}", "file") from None


def _within_limit(stream: IO[bytes], path: Path) -> bytes:
    unpacked = io.BytesIO()
    while unpacked.write(stream.read(2**24)):
        check_unpacked(unpacked.tell(), path)
    return unpacked.getvalue()


def check_unpacked(size: int, path: Path) -> None:
    if size > (most := min(max(_ALWAYS, _GROWTH * path.stat().st_size), _AT_MOST)):
        remedy = "unpack it yourself, or split it"
        raise Invalid(
            f"{path} unpacks to more than the limit of {most // 10**6:,} MB; {remedy}", "file"
        )
