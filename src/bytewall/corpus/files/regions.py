"""Bytes that can be read in any order, and what archive readers make of them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bytewall.corpus.files.locations import Location, Slice, part_of
from bytewall.corpus.files.streams import Cursor

MEMBER_MARK = "!"


class Member(NamedTuple):
    name: str
    size: int
    location: Location | None  # links and devices have none


class Note(NamedTuple):
    """An archive's own headers, names and comments, which are free to hold anything."""

    start: int
    content: Location
    size: int
    name: str | None = None  # of the stream that `start` counts in, if not in the container itself


class Gap(NamedTuple):
    """Bytes inside an archive that it does not account for."""

    start: int
    stop: int


@dataclass(frozen=True)
class Region:
    """The end of the file at `path`, or a part of it, that begins at `origin`."""

    path: str
    location: Location
    size: int
    origin: int = 0
    seams: list[int] = field(default_factory=list)  # as in `Ending`, counted from the start of the file

    def name(self, at: int) -> str:
        """What a nameless file that starts here is called."""
        return f"{self.path}{MEMBER_MARK}@{self.origin + at}"

    def slice(self, start: int, stop: int) -> Slice:
        return part_of(self.location, start, stop - start)

    def part(self, start: int, stop: int) -> "Region":
        return replace(self, location=self.slice(start, stop), size=stop - start, origin=self.origin + start)

    def seams_after(self, at: int) -> list[int]:
        """Counted from `at`."""
        return [seam - self.origin - at for seam in self.seams if seam > self.origin + at]

    def read(self, at: int, size: int) -> bytes:
        with self.location.open() as stream:
            stream.seek(at)
            return stream.read(size)

    def skip_zeros(self, at: int) -> int:
        with self.location.open() as stream:
            cursor = Cursor(stream, stream.seek(at))
            cursor.skip_zeros()
            return cursor.tell()
