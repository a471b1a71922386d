"""A file that the walk has found."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bytewall.corpus.files.allowance import check_size
from bytewall.corpus.files.locations import File, Location
from bytewall.corpus.files.streams import Ending
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, UnreadableError

if TYPE_CHECKING:
    from bytewall.corpus.files.unpacking import Unpacker

# Non-blocking, in case a pipe takes a file's place between listing and opening.
OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


@dataclass(slots=True)
class Entry:
    """One file's decoded content. It stays readable, from any thread, after the walk has moved on."""

    path: str
    location: Location
    options: ReadOptions
    content: bytes | None = None  # small files arrive whole with the first read
    size: int | None = None  # of a file on disk, when it was found
    counted: bool = False  # it is compressed, so its size shows, and is spent, only in reading
    unpacker: "Unpacker | None" = None  # the one that found it, to go on from there
    ending: Ending | None = None
    searched: bool = False  # it is part of data that has been searched for embedded files
    second_opinion: bool = False  # its bytes were scored as part of another file, so only a detection is news

    def chunks(self, size: int) -> Iterator[bytes]:
        """Every chunk but the last has `size` bytes."""
        return self.unpacker.allowance.timed(self._chunks(size)) if self.unpacker else self._chunks(size)

    def _chunks(self, size: int) -> Iterator[bytes]:
        try:
            if (content := self._whole(size)) is not None:
                yield from (content[start : start + size] for start in range(0, len(content), size))
                return
            seen = 0
            with self.location.open() as stream:
                self.ending = getattr(stream, "ending", self.ending)
                while chunk := stream.read(size):
                    seen += len(chunk)
                    check_size(seen, self.options)
                    if self.unpacker and self.counted:
                        self.unpacker.allowance.spend(len(chunk))
                    yield chunk
                    if self.unpacker and len(chunk) == size:  # a small file that waited behind a bomb is read
                        self.unpacker.allowance.check()
        except Exception as error:
            raise UnreadableError(Problem.from_error(self.path, error)) from error

    def _whole(self, limit: int) -> bytes | None:
        """In one read of the right size, which costs a fraction of two reads into buffers of `limit`."""
        if (
            self.content is not None
            or not isinstance(self.location, File)
            or not 0 < (self.size or 0) <= limit
        ):
            return self.content
        descriptor = os.open(self.location.path, OPEN_FLAGS)
        try:
            content = os.read(descriptor, (self.size or 0) + 1)
        finally:
            os.close(descriptor)
        return content if len(content) == self.size else None
