"""Which directory belongs to the zip that starts here. Libraries read only the last one in a file."""

import struct
from typing import Any, NamedTuple

from bytewall.corpus.files.regions import Region
from bytewall.corpus.files.signatures import ZIP_END_MAGIC, occurrences

# PKWARE's APPNOTE, 4.3.12 to 4.3.16.
_END = struct.Struct("<12xIIH")  # the directory's size and offset, and the comment's length
_END_64 = struct.Struct("<4s36xQQ4s16x")  # the same size and offset, and then the locator
_ENTRY = struct.Struct("<4s38xI")  # a member's offset
END_SIZE = _END.size
NO_DIRECTORY = "damaged: a zip archive with no directory"

_USUAL_REACH = END_SIZE + 2**16
_STEP = 2**20
_MOST_ENDS = 2**17


class ZipEnd(NamedTuple):
    base: int  # what its offsets count from
    first: int  # the member that it lists first
    directory: int
    record: int
    stop: int


class ZipEnds:
    """Reads the whole region only if its end has no answer, and then only once."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._by_start: dict[int, ZipEnd] = {}
        self._passes = [0, max(0, region.size - _USUAL_REACH)]

    def starting_at(self, start: int) -> ZipEnd | None:
        while start not in self._by_start and self._passes:
            self._read_from(self._passes.pop())
        return self._by_start.get(start)

    def at(self, record: int) -> ZipEnd | None:
        with self._region.location.open() as stream:
            return self._parse(stream, record)

    def _read_from(self, start: int) -> None:
        count = 0
        with self._region.location.open() as stream:
            for first in range(start, self._region.size, _STEP):
                stream.seek(first)
                for at in occurrences(stream.read(_STEP + len(ZIP_END_MAGIC)), ZIP_END_MAGIC, 0, _STEP):
                    if (count := count + 1) > _MOST_ENDS:
                        return
                    if end := self._parse(stream, first + at):
                        # A self-extractor's offsets may count from the start of the program.
                        self._by_start[end.first] = self._by_start[end.base] = end

    def _parse(self, stream: Any, record: int) -> ZipEnd | None:
        if not (fields := _unpack(stream, record, _END)):
            return None
        size, offset, comment = fields
        directory_end = record
        wide = _unpack(stream, record - _END_64.size, _END_64)
        if wide and (wide[0], wide[3]) == (b"PK\x06\x06", b"PK\x06\x07"):
            size, offset, directory_end = wide[1], wide[2], record - _END_64.size
        directory = directory_end - size
        magic, first = _unpack(stream, directory, _ENTRY) or (b"", 0)
        if size and magic != b"PK\x01\x02":
            return None
        base, stop = directory - offset, min(record + END_SIZE + comment, self._region.size)
        return ZipEnd(
            base, max(0, min(base + first, directory)) if size else directory, directory, record, stop
        )


def _unpack(stream: Any, at: int, layout: struct.Struct) -> tuple[Any, ...] | None:
    if at < 0:
        return None
    stream.seek(at)
    data = stream.read(layout.size)
    return layout.unpack(data) if len(data) == layout.size else None
