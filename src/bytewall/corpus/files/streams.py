"""Forward readers that know where they are, so that what follows a stream or an archive is not lost."""

import bz2
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from bytewall.errors import BytewallError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CODEC_MAGIC = {
    "gzip": (b"\x1f\x8b\x08",),
    "zlib": (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
    "xz": (b"\xfd7zXZ\0",),
    "bzip2": tuple(b"BZh%d" % level for level in range(1, 10)),
    "zstd": (b"\x28\xb5\x2f\xfd",),
}
DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "zlib": zlib.decompressobj,
    "xz": lzma.LZMADecompressor,
    "bzip2": bz2.BZ2Decompressor,
    "zstd": zstd.ZstdDecompressor,
}
DECODING_ERRORS = (zlib.error, lzma.LZMAError, zstd.ZstdError, OSError, EOFError)
SHORTEST_NOTE = 128  # a shorter name, comment or extra field has no room for a program

_STEP = 2**15
_MOST_SEAMS = 2**16
_LONGEST_GZIP_TEXT = 2**20


class Cursor:
    """A binary stream that can also look ahead and take bytes back. It only seeks forwards."""

    def __init__(self, stream: Any, position: int = 0) -> None:
        self._stream, self._position, self._ahead = stream, position, b""

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        chunk, self._ahead = self._ahead[:size], self._ahead[size:]
        if len(chunk) < size:
            chunk += self._stream.read(size - len(chunk))
        self._position += len(chunk)
        return chunk

    def unread(self, chunk: bytes) -> None:
        self._ahead = chunk + self._ahead
        self._position -= len(chunk)

    def peek(self, size: int) -> bytes:
        self.unread(chunk := self.read(size))
        return chunk

    def seek(self, position: int) -> None:
        if position < self._position:
            raise ValueError("a size is negative")
        if position > self._position + len(self._ahead):
            self._stream.seek(position)
        self._ahead, self._position = self._ahead[position - self._position :], position

    def skip_zeros(self, count: Callable[[int], None] = lambda size: None) -> bool:
        """Whether there were any. `count` hears of each run as it passes."""
        start = self._position
        while self.peek(1) == b"\0":
            chunk = self.read(_STEP)
            self.unread(rest := chunk.lstrip(b"\0"))
            count(len(chunk) - len(rest))
        return self._position > start


@dataclass(slots=True)
class Ending:
    """What compressed data held besides its content. It is complete once the content has been read."""

    rest: int | None = None  # where other data begins, in the packed bytes
    seams: list[int] = field(default_factory=list)  # where one stream joins the next, in the content
    notes: bytearray = field(default_factory=bytearray)  # long gzip headers


class Decoder:
    """The content of a stream, and of those that continue it. The standard readers drop what follows them."""

    def __init__(self, packed: Any, codec: str) -> None:
        self.ending = Ending()
        self._packed, self._codec, self._position = Cursor(packed), codec, 0
        self._decompressor = self._begin_stream()

    @property
    def consumed(self) -> int:
        return self._packed.tell()

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        while self._position < position and self.read(min(position - self._position, 2**20)):
            pass

    def read(self, size: int) -> bytes:
        content = io.BytesIO()
        while content.tell() < size and (chunk := self._read_some(size - content.tell())):
            content.write(chunk)
        return content.getvalue()

    def salvage(self, size: int) -> Iterator[bytes]:
        """The content in chunks. Before damage raises its error, half or more of what precedes it comes."""
        content = bytearray()
        try:
            while chunk := self._read_some(min(size - len(content), max(256, self._position))):
                content += chunk
                if len(content) == size:
                    yield bytes(content)
                    content.clear()
        except DECODING_ERRORS:
            yield bytes(content)
            raise
        yield bytes(content)

    def _read_some(self, size: int) -> bytes:
        """At least one byte, unless this is the end."""
        while decompressor := self._decompressor:
            hungry = getattr(decompressor, "needs_input", True)  # zlib hands its input back instead
            packed = getattr(decompressor, "unconsumed_tail", b"") or self._packed.read(_STEP * hungry)
            chunk = decompressor.decompress(packed, size)
            self._position += len(chunk)
            if decompressor.eof:
                self._packed.unread(decompressor.unused_data)
                self._decompressor = self._next_stream()
            elif hungry and not (packed or chunk):
                raise EOFError(f"the {self._codec} stream is cut short")
            if chunk:
                return chunk
        return b""

    def _next_stream(self) -> Any:
        padded = self._packed.skip_zeros()
        joins = self._codec == "gzip" or not (padded or self._codec == "zlib")
        following = self._packed.peek(8)
        if not (joins and following.startswith(CODEC_MAGIC[self._codec])):
            self.ending.rest = self._packed.tell() if following else None
            return None
        if len(self.ending.seams) < _MOST_SEAMS:
            self.ending.seams.append(self._position)
        return self._begin_stream()

    def _begin_stream(self) -> Any:
        if self._codec == "gzip" and (header := _gzip_header(self._packed))[SHORTEST_NOTE:]:
            self.ending.notes += header
            if len(self.ending.notes) >= _LONGEST_GZIP_TEXT:
                raise BytewallError("gzip data with over 1 MB of names and comments")
        return DECOMPRESSORS[self._codec]()


def _gzip_header(packed: Cursor) -> bytes:
    """With its extra field, name and comment (RFC 1952, 2.3)."""
    for reach in SHORTEST_NOTE, _STEP, _LONGEST_GZIP_TEXT:
        opening = packed.peek(reach)
        flags, end = int.from_bytes(opening[3:4]), 10
        if flags & 4:
            end += 2 + int.from_bytes(opening[10:12], "little")
        for flag in 8, 16:
            if flags & flag:
                end = opening.find(0, end) + 1 or reach
        if end < reach:
            break
    return opening[:end]
