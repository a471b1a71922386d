"""The table of containers: how each is recognised, at a file's start or inside other data, and its reader."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bytewall.corpus.files import pe, recognisers
from bytewall.corpus.files.recognisers import SHORT_SNIFF_SIZE, SNIFF_SIZE
from bytewall.corpus.files.streams import CODEC_MAGIC
from bytewall.errors import BytewallError

PROGRAM, TAR, ZIP, ZIP_END, MAIL = "PE", "tar", "zip", "end of a zip", "mail"
IMAGE = "ISO"
ZIP_MEMBER_MAGIC, ZIP_END_MAGIC, TNEF_MAGIC = b"PK\x03\x04", b"PK\x05\x06", b"\x78\x9f\x3e\x22"


@dataclass(frozen=True)
class Container:
    """`reader` names the module in `containers` whose `parts` reads it. Without one it is only reported."""

    name: str
    reader: str | None
    magic: tuple[bytes, ...] = ()
    magic_at: int = 0
    pattern: re.Pattern[bytes] | None = None  # for a magic number that is too short to trust alone
    # Data holds magic numbers by chance. A container is sought inside other data only if it has this test.
    fits: Callable[[bytes, int], bool] | None = None
    behind_prefix: bool = False  # archivers open it even after other data, so it is sought in every file
    looks_like: Callable[[bytes], bool] | None = None  # for one that need not start in a fixed way


_SPLIT_ZIP_MAGIC = b"PK\x07\x08" + ZIP_MEMBER_MAGIC, b"PK00" + ZIP_MEMBER_MAGIC
_TABLE = [
    Container(ZIP, "zips", (ZIP_MEMBER_MAGIC, ZIP_END_MAGIC, *_SPLIT_ZIP_MAGIC), fits=recognisers.is_zip),
    Container(TAR, "tars", (b"ustar\0", b"ustar "), recognisers.TAR_MAGIC_AT, fits=recognisers.is_tar_header),
    # Compressed streams have one content and no members, so the walk reads them itself.
    *(
        Container(codec, None, magic, fits=functools.partial(recognisers.begins_to_decode, codec))
        for codec, magic in CODEC_MAGIC.items()
    ),
    Container("7z", "seven_zip", (b"7z\xbc\xaf\x27\x1c",), fits=recognisers.is_7z, behind_prefix=True),
    Container("RAR", "isolated", (b"Rar!\x1a\x07",), fits=recognisers.is_rar, behind_prefix=True),
    Container("CAB", "seven_zip", (b"MSCF\0\0\0\0",), fits=recognisers.is_cab, behind_prefix=True),
    Container("OLE", "ole", (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",), fits=recognisers.is_ole),
    Container("NSIS", "seven_zip", (b"\xef\xbe\xad\xdeNullsoftInst",), 4, fits=recognisers.is_nsis),
    Container("TNEF", "tnef", (TNEF_MAGIC,)),
    Container("WIM", "seven_zip", (b"MSWIM\0\0\0",)),
    Container("CHM", "seven_zip", (b"ITSF\3\0\0\0",)),
    Container("ar", "seven_zip", (b"!<arch>\n",)),
    Container("cpio", "seven_zip", pattern=recognisers.CPIO),
    Container("ARJ", "seven_zip", pattern=recognisers.ARJ),
    Container("ACE", None, (b"**ACE**",), 7),
    Container("LZH", None, pattern=recognisers.LZH),
    Container("lzip", None, (b"LZIP\1",)),
    Container("VHD", None, (b"conectix\0\0\0", b"vhdxfile")),
    Container(IMAGE, "images", looks_like=recognisers.is_image),
    Container(MAIL, "mail", looks_like=recognisers.is_mail),
    Container("RTF", "rtf", looks_like=recognisers.is_rtf),
    Container("PDF", "isolated", looks_like=recognisers.is_pdf),
    Container("uuencode", "mail", looks_like=recognisers.is_uuencoded),
]
CONTAINERS = {each.name: each for each in _TABLE}
_SOUGHT = [each for each in _TABLE if each.fits]
_SHIFTED = [each for each in _SOUGHT if each.magic_at]
_BY_FIRST_PAIR = {magic[:2]: each for each in _SOUGHT if not each.magic_at for magic in each.magic}
_SOUGHT_MAGIC = (b"MZ", *(magic for each in _BY_FIRST_PAIR.values() for magic in each.magic))


def sniff(peek: Callable[[int], bytes]) -> bytes:
    """As much of a file's start as `packings_of` needs."""
    head = peek(SHORT_SNIFF_SIZE)
    is_enough = len(head) < SHORT_SNIFF_SIZE or pe.header_start(head) is not None or _by_magic(head)
    return head if is_enough else peek(SNIFF_SIZE)


def packings_of(head: bytes) -> list[str]:
    """The containers that a file with this `head` is. It can be made to be a mail and a PDF at once."""
    if pe.header_start(head) is not None:
        return []
    if kind := _by_magic(head):
        return [kind]
    head = head[:SNIFF_SIZE]
    if (pe.header_pointer(head) or 0) + len(pe.SIGNATURE) > len(head) >= SNIFF_SIZE:
        return []  # perhaps a program whose header lies further in
    return [each.name for each in _TABLE if each.looks_like and each.looks_like(head)]


def packing_of(head: bytes) -> str | None:
    return next(iter(packings_of(head)), None)


def _by_magic(head: bytes) -> str | None:
    if recognisers.is_tar_header(
        head
    ):  # it starts with a name, which may be anything, and the oldest have no magic number
        return TAR
    if head.startswith(b"MZ"):
        return None
    kinds = (
        each.name
        for each in _TABLE
        if head.startswith(each.magic, each.magic_at) or (each.pattern and each.pattern.match(head))
    )
    return next((kind for kind in kinds if kind != "zlib" or recognisers.is_zlib(head)), None)


def kind_at(data: bytes, at: int) -> str | None:
    """The container or program that starts at `at`, inside other data."""
    for each in _SHIFTED:
        if data.startswith(each.magic, at + each.magic_at) and each.fits and each.fits(data, at):
            return each.name
    if not data.startswith(_SOUGHT_MAGIC, at):
        return None
    if data.startswith(b"MZ", at):
        return PROGRAM if pe.header_start(data, at) is not None else None
    if data.startswith(ZIP_END_MAGIC, at):
        return ZIP_END if recognisers.is_zip_end(data, at) else None
    each = _BY_FIRST_PAIR[data[at : at + 2]]
    return each.name if each.fits and each.fits(data, at) else None


def search(data: bytes, start: int, stop: int) -> Iterator[tuple[int, str]]:
    """`kind_at` each offset from `start` to `stop`, where there is one."""
    import numpy as np

    if (count := min(stop, len(data) - 1) - start) <= 0:
        return
    offsets: list[int] = []
    for first in range(start, start + count, 2**16):  # `take` widens its indices, which should stay in cache
        pairs = np.ndarray(min(2**16, start + count - first), "<u2", data, first, (1,))
        offsets += (_first_pairs().take(pairs, mode="wrap").nonzero()[0] + first).tolist()
    shifted = [
        at - each.magic_at
        for each in _SHIFTED
        for at in occurrences(data, each.magic[0].rstrip(b"\0"), start + each.magic_at, count)
    ]
    _require_few(len(offsets) + len(shifted), count)
    offsets = [at for at in offsets if data.startswith(_SOUGHT_MAGIC, at)]
    yield from ((at, kind) for at in offsets + shifted if (kind := kind_at(data, at)))


def search_behind_prefix(data: bytes, start: int, stop: int) -> Iterator[tuple[int, str]]:
    """The same for only those archives that archivers open wherever they start. It is far quicker."""
    if (
        data.find(0, start, stop + recognisers.ZIP_END_RECORD.size) < 0
    ):  # each has a zero byte, and text has none
        return
    magics = ZIP_END_MAGIC, *(each.magic[0] for each in _TABLE if each.behind_prefix)
    offsets = [at for magic in magics for at in occurrences(data, magic, start, stop - start)]
    _require_few(len(offsets), stop - start)
    yield from ((at, kind) for at in offsets if (kind := kind_at(data, at)))


def _require_few(magic_numbers: int, size: int) -> None:
    if magic_numbers > 2**14 + size // 16:
        raise BytewallError("holds too many magic numbers to tell which of them start an archive")


def occurrences(data: bytes, magic: bytes, start: int, count: int) -> Iterator[int]:
    """Those of the `count` offsets from `start` at which `magic` begins."""
    stop = start + count + len(magic) - 1
    while (start := data.find(magic, start, stop) + 1) > 0:
        yield start - 1


@functools.cache
def _first_pairs() -> Any:
    import numpy as np

    table = np.zeros(2**16, bool)
    table[[int.from_bytes(pair, "little") for pair in (b"MZ", *_BY_FIRST_PAIR)]] = True
    return table
