"""Where a program's start-up code lies. Every toolchain has its own, so it shows if that one is known."""

import struct

from bytewall.corpus.files.layout import DIRECTORIES_AT, read_layout
from bytewall.corpus.files.pe import FILE_HEADER_END, header_start

_REACH = 2048  # bytes on each side of the entry point
_FIELDS = struct.Struct("<H14xI")  # of the optional header: its magic number, and the entry point's address
_DOT_NET_DIRECTORY = 14


def startup_code(content: bytes) -> range:
    """Its offsets. A .NET assembly has none, nor has a library without an entry point."""
    start = header_start(content)
    layout = start is not None and read_layout(memoryview(content)[start:], start)
    if not (start is not None and layout and layout.has_optional_header):
        return range(0)
    magic, address = _FIELDS.unpack_from(content, optional := start + FILE_HEADER_END)
    directories = optional + DIRECTORIES_AT[magic]
    listed, dot_net = content[directories - 4 : directories], directories + 8 * _DOT_NET_DIRECTORY
    is_dot_net = int.from_bytes(listed, "little") > _DOT_NET_DIRECTORY and any(content[dot_net : dot_net + 4])
    headers_end = directories  # no rule may overlap the fields before here
    entry = layout.offset_of(address) if address and not is_dot_net else None
    return range(0) if entry is None else range(max(headers_end, entry - _REACH), entry + _REACH)
