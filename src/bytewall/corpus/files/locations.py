"""Where content lies, as small picklable values. Each `open()` has its own handle, so threads share none."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from bytewall.corpus.files.streams import Decoder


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
    def open(self) -> Iterator[Decoder]:
        with self.parent.open() as packed:
            yield Decoder(packed, self.codec)


@dataclass(frozen=True, slots=True)
class Slice:
    parent: Location
    start: int
    size: int

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        with self.parent.open() as stream:
            yield io.BufferedReader(_SliceReader(stream, self.start, self.size))


@dataclass(slots=True, eq=False)
class Layer:
    """A container around some file. It is hashed only if an alert calls for that, and then only once."""

    path: str
    location: Location
    _sha256: str | None = None

    @property
    def sha256(self) -> str:
        self._sha256 = self._sha256 or sha256_of(read_chunks(self.location, 2**20))
        return self._sha256


def sha256_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def read_chunks(location: Location, size: int) -> Iterator[bytes]:
    with location.open() as stream:
        while chunk := stream.read(size):
            yield chunk


def part_of(location: Location, start: int, size: int) -> Slice:
    if isinstance(location, Slice):
        return Slice(location.parent, location.start + start, size)
    return Slice(location, start, size)


def outermost(location: Location) -> Location:
    """The file or memory that everything else here was unpacked from."""
    while parent := getattr(location, "parent", None):
        location = parent
    return location


def whole_of(location: Location) -> Location:
    return location.parent if isinstance(location, Slice) else location


class _SliceReader(io.RawIOBase):
    def __init__(self, stream: Any, start: int, size: int) -> None:
        self._stream, self._start, self._size = stream, start, size
        self.seek(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (self._start, self._stream.tell(), self._start + self._size)[whence]
        if position < 0:  # readers of archives expect this of a file, and memory raises ValueError
            raise OSError("a position before the start")
        self._stream.seek(position)
        return self.tell()

    def tell(self) -> int:
        return self._stream.tell() - self._start

    def readinto(self, buffer: Any) -> int:
        wanted = max(0, min(len(buffer), self._size - self.tell()))
        chunk = self._stream.read(wanted)
        if len(chunk) < wanted:
            raise EOFError("the archive is cut short")
        buffer[:wanted] = chunk
        return wanted
