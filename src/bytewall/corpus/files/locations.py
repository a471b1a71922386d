"""Where content lies, as small picklable values. Each `open()` has its own handle, so threads share none."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol


class Location(Protocol):
    def open(self) -> AbstractContextManager[Any]:
        """A binary stream whose `read(n)` comes back short only at the end."""


@dataclass(frozen=True, slots=True)
class File:
    path: str

    def open(self) -> io.BufferedReader:
        return open(self.path, "rb")


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    content: bytes = field(repr=False)

    def open(self) -> io.BytesIO:
        return io.BytesIO(self.content)


@dataclass(frozen=True, slots=True)
class Decompressed:
    parent: Location
    codec: str

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self.parent.open() as packed, _DECOMPRESSORS[self.codec](packed) as stream:
            yield stream


@dataclass(frozen=True, slots=True)
class Slice:
    parent: Location
    start: int
    size: int

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        with self.parent.open() as stream:
            yield io.BufferedReader(_SliceReader(stream, self.start, self.size))


def read_chunks(location: Location, size: int) -> Iterator[bytes]:
    with location.open() as stream:
        while chunk := stream.read(size):
            yield chunk


def codec_of(head: bytes) -> str | None:
    """The compression format that content starting with `head` is in, if any."""
    return next((codec for codec, magic in _MAGIC.items() if head.startswith(magic)), None)


class _SliceReader(io.RawIOBase):
    def __init__(self, stream: Any, start: int, size: int) -> None:
        self._stream, self._start, self._size = stream, start, size
        self.seek(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._stream.seek(offset + (self._start, self._stream.tell(), self._start + self._size)[whence])
        return self.tell()

    def tell(self) -> int:
        return self._stream.tell() - self._start

    def readinto(self, buffer: Any) -> int:
        wanted = max(0, min(len(buffer), self._size - self.tell()))
        piece = self._stream.read(wanted)
        if len(piece) < wanted:
            raise EOFError("the archive is cut short")
        buffer[:wanted] = piece
        return wanted


class _ZlibReader(io.RawIOBase):
    """The standard library has a file object for every codec but this one."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._inflater = stream, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._stream.read(2**17)
            if piece := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(piece)] = piece
                return len(piece)
            if not packed:
                raise EOFError("the zlib stream is cut short")
        return 0


_MAGIC = {
    "gzip": (b"\x1f\x8b\x08",),
    "zlib": (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
    "xz": (b"\xfd7zXZ\0",),
    "bzip2": tuple(b"BZh%d" % level for level in range(1, 10)),
}
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "zlib": lambda stream: io.BufferedReader(_ZlibReader(stream)),
    "xz": lzma.open,
    "bzip2": bz2.open,
}
