"""Where a PE file's parts lie. Every scanned file passes through here, which pefile is far too slow for."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from bytewall.corpus.files import pe

# From the start of the optional header, by its magic number.
DIRECTORIES_AT = {0x10B: 96, 0x20B: 112}
SHORTEST_OPTIONAL_HEADER = min(DIRECTORIES_AT.values())
SECTION = struct.Struct("<8xIIII16x")  # size and address in memory, then size and offset in the file

_FILE_HEADER = struct.Struct("<6xH12xH2xH")  # sections, the optional header's size, and its magic number
_WORD = struct.Struct("<I")
_RESOURCE_DIRECTORY = 2
_RESOURCE_COUNTS = struct.Struct("<12xHH")
_PAIR = struct.Struct("<II")
_SUBDIRECTORY = 1 << 31
# Cursors, bitmaps, icons, menus, dialogs, strings, fonts, keys, messages, the version and the manifest.
_INTERFACE_TYPES = frozenset((*range(1, 10), 11, 12, 14, 16, 24))


class Layout(NamedTuple):
    end: int  # of the headers and sections; the overlay follows
    least_size: int  # the same without the sections' padding, which a loader does not miss
    has_optional_header: bool
    sections: list[tuple[int, int, int, int]]  # as in `SECTION`
    resource_address: int

    def offset_of(self, address: int) -> int | None:
        for _, first, size, offset in self.sections:
            if first <= address < first + size:
                return offset + address - first
        return None


def read_layout(headers: bytes | memoryview, start: int) -> Layout | None:
    """`headers` begin with the PE signature, which lies at `start`. None if they end too soon."""
    if len(headers) < _FILE_HEADER.size:
        return None
    count, optional_size, magic = _FILE_HEADER.unpack_from(headers)
    table = pe.FILE_HEADER_END + optional_size
    if len(headers) < (table_end := table + count * SECTION.size):
        return None
    sections = list(SECTION.iter_unpack(headers[table:table_end]))
    end = least_size = start + table_end
    for used, _, size, offset in sections:
        if offset and size:
            if offset + size > end:
                end = offset + size
            if (stop := offset + (used if 0 < used < size else size)) > least_size:
                least_size = stop
    sound = magic in DIRECTORIES_AT and optional_size >= SHORTEST_OPTIONAL_HEADER
    entry = pe.FILE_HEADER_END + DIRECTORIES_AT.get(magic, 0) + 8 * _RESOURCE_DIRECTORY
    resource_address = _WORD.unpack_from(headers, entry)[0] if sound and entry + 8 <= table else 0
    return Layout(end, least_size, sound, sections, resource_address)


def data_resources(data: bytes, root: int) -> Iterator[tuple[int, int]]:
    """Address and size of the resources that hold a program's own data, from the directory at `root`."""
    pending, room = [(root, 0)], len(data) - root
    while pending:
        at, level = pending.pop()
        if at + _RESOURCE_COUNTS.size > len(data):
            continue
        first = at + _RESOURCE_COUNTS.size
        size = _PAIR.size * sum(_RESOURCE_COUNTS.unpack_from(data, at))
        room -= _RESOURCE_COUNTS.size + size
        if room < 0 or first + size > len(data):  # directories that overlap, or lead in a circle
            return
        for name, target in _PAIR.iter_unpack(data[first : first + size]):
            if level == 0 and name in _INTERFACE_TYPES:
                continue
            if target & _SUBDIRECTORY:
                pending.append((root + target - _SUBDIRECTORY, level + 1))
            elif root + target + _PAIR.size <= len(data):
                yield _PAIR.unpack_from(data, root + target)


class HeaderWatch:
    """Reads the headers as a file's chunks pass, however far in they lie."""

    def __init__(self) -> None:
        self.size = 0
        self.layout: Layout | None = None
        self._start: int | None = None
        self._opening = b""
        self._headers: bytes | memoryview = b""

    def feed(self, chunk: bytes) -> None:
        if not self.size:
            self._start, self._opening = pe.header_pointer(chunk), chunk[:2048]
        before, self.size = self.size, self.size + len(chunk)
        if self.layout or self._start is None or self.size <= self._start:
            return
        more = memoryview(chunk)[max(0, self._start - before) :]
        self._headers = bytes(self._headers) + more if self._headers else more
        if not pe.SIGNATURE.startswith(self._headers[:4]):
            self._start, self._headers = None, b""
        elif layout := read_layout(self._headers, self._start):
            self.layout, self._headers = layout, b""

    @property
    def may_be_pe(self) -> bool:
        return self._start is not None

    def disarmed(self, chunk: bytes) -> bytes | bytearray:
        """The chunk that was fed last, with Machine and Subsystem zeroed."""
        if self._start is None:
            return chunk
        start = self._start + len(chunk) - self.size
        inside = [start + byte for byte in pe.DISARMED_BYTES if 0 <= start + byte < len(chunk)]
        if not inside:
            return chunk
        zeroed = bytearray(chunk)
        for offset in inside:
            zeroed[offset] = 0
        return zeroed

    def refusal(self) -> str | None:
        """`pe.refusal` of all that was fed."""
        if self.layout or len(self._headers) >= pe.FILE_HEADER_END:
            return None
        return pe.HEADER_CUT_SHORT if self._headers[3:] else pe.describe_other(self._opening)

    def defect(self) -> str | None:
        """Why a file with a PE signature is no whole program, so that a low score says nothing of it."""
        if not self.layout:
            return pe.HEADER_CUT_SHORT
        if not self.layout.has_optional_header:
            return "not a PE file: it has no optional header"
        if self.size < self.layout.least_size:
            return f"not a PE file: it is cut short, at {self.size:,} of {self.layout.end:,} bytes"
        return None
