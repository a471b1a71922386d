"""Imitations of PE files with unusual or broken headers."""

import struct

from tests.imitations import HEADER_START, make_pe

_OPTIONAL_HEADER = HEADER_START + 24
_SECTION_TABLE = _OPTIONAL_HEADER + 224


def patched(content, offset, layout, *values):
    data = bytearray(content)
    struct.pack_into(layout, data, offset, *values)
    return bytes(data)


def with_header_at(start, **options):
    content, shift = make_pe(0, **options), start - HEADER_START
    for entry in _SECTION_TABLE + 20, _SECTION_TABLE + 60:
        content = patched(content, entry, "<I", struct.unpack_from("<I", content, entry)[0] + shift)
    return content[:60] + struct.pack("<I", start) + bytes(start - 64) + content[HEADER_START:]


_WHOLE = make_pe(0)
WITHOUT_PADDING = patched(_WHOLE, _SECTION_TABLE + 48, "<I", 1900)[:-148]
BROKEN = {
    "a file header alone": (_WHOLE[:_OPTIONAL_HEADER], "cut short"),
    "an empty optional header": (patched(_WHOLE, HEADER_START + 20, "<H", 0), "no optional header"),
    "another magic number": (patched(_WHOLE, _OPTIONAL_HEADER, "<H", 0), "no optional header"),
    "half a section table": (_WHOLE[:400], "cut short"),
    "headers alone": (_WHOLE[:512], "cut short, at 512 of 4,096 bytes"),
    "all but a byte": (_WHOLE[:-1], "cut short"),
    "less than padding": (WITHOUT_PADDING[:-1], "cut short"),
}
