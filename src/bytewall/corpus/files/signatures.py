"""Tells formats apart: by magic number at the start of a file, and by more than that inside other data."""

import functools
import re
import struct
from collections.abc import Iterator
from typing import Any

from bytewall.corpus.files import pe
from bytewall.corpus.files.streams import CODEC_MAGIC, DECODING_ERRORS, DECOMPRESSORS
from bytewall.errors import BytewallError

PROGRAM, TAR, ZIP, ZIP_END = "PE", "tar", "zip", "end of a zip"
ZIP_MEMBER_MAGIC, ZIP_END_MAGIC = b"PK\x03\x04", b"PK\x05\x06"
UNREAD_MAGIC = {"7z": b"7z\xbc\xaf\x27\x1c", "RAR": b"Rar!\x1a\x07", "CAB": b"MSCF\0\0\0\0"}
ZSTANDARD, ZSTANDARD_MAGIC = "Zstandard", b"\x28\xb5\x2f\xfd"  # too short to search for
SNIFF_SIZE = 512

_TAR_MAGIC_AT = 257
_CAB_VERSION, _CAB_VERSION_AT = b"\3\1", 24
_TAR_CHECKSUM = slice(148, 156)
_ZIP_MEMBER = struct.Struct("<4xB3xH16xH2x")  # the version needed, the method, and the name's length
_ZIP_END = struct.Struct("<4xIHHI6x")  # disks, entries on this disk and in all, and the directory's size
_CONTROL_CHARACTER = re.compile(rb"[\0-\x1f]")
_TRIAL_SIZE = 1024
_PACKED_MAGIC = {ZIP: (ZIP_MEMBER_MAGIC, ZIP_END_MAGIC), **CODEC_MAGIC}
_SOUGHT = {
    **{magic: codec for codec, magics in CODEC_MAGIC.items() for magic in magics},
    **{magic: name for name, magic in UNREAD_MAGIC.items()},
    ZIP_MEMBER_MAGIC: ZIP,
    ZIP_END_MAGIC: ZIP,
    b"MZ": PROGRAM,
}
_BY_FIRST_PAIR = {magic[:2]: kind for magic, kind in _SOUGHT.items()}
_SOUGHT_MAGIC = tuple(_SOUGHT)


def packing_of(head: bytes) -> str | None:
    """The archive or compression format of a file that starts with `head`, if it is in one."""
    tar_like = head.startswith((b"ustar\0", b"ustar "), _TAR_MAGIC_AT)
    if head.startswith(b"MZ"):  # a tar starts with the name of its first member
        return TAR if tar_like and _is_tar_header(head, 0) and pe.header_start(head) is None else None
    other = next((kind for kind, magics in _PACKED_MAGIC.items() if head.startswith(magics)), None)
    return TAR if tar_like and (not other or _is_tar_header(head, 0)) else other


def kind_at(data: bytes, at: int) -> str | None:
    """The format that starts at `at`. Programs hold magic numbers by chance, so what follows must fit too."""
    if data.startswith(b"ustar", at + _TAR_MAGIC_AT) and _is_tar_header(data, at):
        return TAR
    if not ((kind := _BY_FIRST_PAIR.get(data[at : at + 2])) and data.startswith(_SOUGHT_MAGIC, at)):
        return None
    if kind == PROGRAM:
        fits = pe.header_start(data, at) is not None
    elif data.startswith(ZIP_END_MAGIC, at):
        kind, fits = ZIP_END, _is_zip_end(data, at)
    elif kind == ZIP:
        fits = _is_zip_member(data, at)
    elif kind == "CAB":  # its magic number is also how a program spells the string
        fits = data.startswith(_CAB_VERSION, at + _CAB_VERSION_AT)
    else:
        fits = kind in UNREAD_MAGIC or _begins_to_decode(kind, data[at : at + _TRIAL_SIZE])
    return kind if fits else None


def search(data: bytes, start: int, stop: int) -> Iterator[tuple[int, str]]:
    """`kind_at` each offset from `start` to `stop`, where there is one."""
    import numpy as np

    if (count := min(stop, len(data) - 1) - start) <= 0:
        return
    offsets: list[int] = []
    for first in range(start, start + count, 2**16):  # `take` widens its indices, which should stay in cache
        pairs = np.ndarray(min(2**16, start + count - first), "<u2", data, first, (1,))
        offsets += (_first_pairs().take(pairs, mode="wrap").nonzero()[0] + first).tolist()
    tars = [at - _TAR_MAGIC_AT for at in occurrences(data, b"ustar", start + _TAR_MAGIC_AT, count)]
    if len(offsets) + len(tars) > 2**14 + count // 16:
        raise BytewallError("holds too many magic numbers to tell which of them start an archive")
    offsets = [at for at in offsets if data.startswith(_SOUGHT_MAGIC, at)]
    yield from ((at, kind) for at in offsets + tars if (kind := kind_at(data, at)))


def occurrences(data: bytes, magic: bytes, start: int, count: int) -> Iterator[int]:
    """Those of the `count` offsets from `start` at which `magic` begins."""
    stop = start + count + len(magic) - 1
    while (start := data.find(magic, start, stop) + 1) > 0:
        yield start - 1


def _is_zip_end(data: bytes, at: int) -> bool:
    if at + _ZIP_END.size > len(data):
        return False
    disks, here, entries, size = _ZIP_END.unpack_from(data, at)
    return not disks and 0 < here == entries and size >= 46 * entries


def _is_zip_member(data: bytes, at: int) -> bool:
    if (name := at + _ZIP_MEMBER.size) >= len(data):
        return False
    version, method, length = _ZIP_MEMBER.unpack_from(data, at)
    named = 0 < length <= _TRIAL_SIZE and not _CONTROL_CHARACTER.search(data, name, name + length)
    # A member with an odd name still has its directory, whose end is sought as well.
    return version <= 63 and method <= 99 and named


def _is_tar_header(data: bytes, at: int) -> bool:
    header = data[at : at + 512]
    checksum = sum(header) - sum(header[_TAR_CHECKSUM]) + 8 * ord(" ")
    return header[_TAR_CHECKSUM].strip(b" \0").lstrip(b"0") == b"%o" % checksum


def _begins_to_decode(codec: str, opening: bytes) -> bool:
    try:
        DECOMPRESSORS[codec]().decompress(opening, SNIFF_SIZE)
    except (*DECODING_ERRORS, MemoryError):
        return False
    return len(opening) > 16


@functools.cache
def _first_pairs() -> Any:
    import numpy as np

    table = np.zeros(2**16, bool)
    table[[int.from_bytes(pair, "little") for pair in _BY_FIRST_PAIR]] = True
    return table
