"""The table of containers: how each is recognised, at a file's start or inside other data, and its reader."""

import functools
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bytewall.corpus.files import pe
from bytewall.corpus.files.streams import CODEC_MAGIC, DECODING_ERRORS, DECOMPRESSORS
from bytewall.errors import BytewallError

PROGRAM, TAR, ZIP, ZIP_END, MAIL = "PE", "tar", "zip", "end of a zip", "mail"
IMAGE = "ISO"
ZIP_MEMBER_MAGIC, ZIP_END_MAGIC, TNEF_MAGIC = b"PK\x03\x04", b"PK\x05\x06", b"\x78\x9f\x3e\x22"
VOLUME_DESCRIPTORS_AT = 2**15  # in the image of a CD or DVD
SNIFF_SIZE = VOLUME_DESCRIPTORS_AT + 8
SHORT_SNIFF_SIZE = 1024  # enough for a program, and for whatever starts with a magic number
UUENCODE_BEGIN = re.compile(rb"begin(?<![^\n]begin) [0-7]{3,4} ([^\n]{1,999})\n(?=\r?\n?[!-M][ -`]{4})")

_TAR_MAGIC_AT, _TAR_CHECKSUM = 257, slice(148, 156)
_ZIP_MEMBER = struct.Struct("<4xB3xH16xH2x")  # the version needed, the method, and the name's length
_ZIP_END = struct.Struct("<4xIHHI6x")  # disks, entries on this disk and in all, and the directory's size
_CONTROL_CHARACTER = re.compile(rb"[\0-\x1f]")
_TRIAL_SIZE = 1024
_PDF_HEADER = re.compile(rb"\A%PDF-|%PDF-\d\.\d[ \t]*[\r\n]")
_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_ONLY_HEADERS = re.compile(rb"(?:[\w.-]+[ \t]*:.*\n?(?:[ \t].*\n?)*+)++[\w.-]*")
_CPIO = re.compile(
    rb"07070[127][0-9A-Fa-f]{70}|(?:\xc7\x71.{18}[^\0]\0|\x71\xc7.{18}\0[^\0]).{4}[ -~]+\0", re.DOTALL
)
_ARJ = re.compile(rb"\x60\xea.[\0-\x0a][\x1e-\x40].{5}\x02", re.DOTALL)
_LZH = re.compile(rb"..-l[hz][0-7ds]-.{13}[\0-\3]", re.DOTALL)
_MAIL_HEADER = re.compile(
    rb"[\r\n](?:content-(?:type|transfer-encoding)|mime-version|received|from|to|subject)[ \t]*:",
    re.IGNORECASE,
)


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
    looks_like: Callable[[bytes], object] | None = None  # for one that need not start in a fixed way


def _is_7z(data: bytes, at: int) -> bool:
    return data[at + 8 : at + 12] == zlib.crc32(data[at + 12 : at + 32]).to_bytes(4, "little") != bytes(4)


def _is_rar(data: bytes, at: int) -> bool:
    """The type of the first block, in versions 4 and 5: the archive's header, or its encryption's."""
    return data[at + 6 : at + 10 : 3] == b"\0\x73" or (
        data[at + 6 : at + 8] == b"\1\0" and data[at + 13 : at + 14] in (b"\1", b"\4")
    )


def _is_cab(data: bytes, at: int) -> bool:
    return data.startswith(b"\3\1", at + 24)  # its magic number is also how a program spells the string


def _is_ole(data: bytes, at: int) -> bool:
    return data.startswith((b"\xfe\xff\x09\0\6\0", b"\xfe\xff\x0c\0\6\0"), at + 28)


def _is_nsis(data: bytes, at: int) -> bool:
    return data[at + 1 : at + 4] == bytes(3) and data[at + 20 : at + 28].strip(b"\0") != b""  # flags, sizes


def _is_image(head: bytes) -> bool:
    return head.startswith((b"CD001", b"BEA01"), VOLUME_DESCRIPTORS_AT + 1)


def _is_mail(head: bytes) -> bool:
    """Its first paragraph has a usual header, or is all headers and goes on beyond the head."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    end = _BLANK_LINE.search(text)
    headers = b"\n" + text[: end.start() if end else len(text)]
    if b"\0" in headers[:_TRIAL_SIZE]:
        return False
    is_endless = not end and len(head) >= SNIFF_SIZE and _ONLY_HEADERS.fullmatch(text)
    return bool(is_endless or text.startswith(b"From ") or _MAIL_HEADER.search(headers))


def _is_zip(data: bytes, at: int) -> bool:
    return data.startswith(ZIP_MEMBER_MAGIC, at) and _is_zip_member(data, at)


def _is_tar_header(data: bytes, at: int = 0) -> bool:
    header = data[at : at + 512]
    if len(header) < 512 or not (stated := header[_TAR_CHECKSUM].strip(b" \0")).isdigit():
        return False
    return stated.lstrip(b"0") == b"%o" % (sum(header) - sum(header[_TAR_CHECKSUM]) + 8 * ord(" "))


def _begins_to_decode(codec: str, data: bytes, at: int) -> bool:
    opening = data[at : at + _TRIAL_SIZE]
    try:
        DECOMPRESSORS[codec]().decompress(opening, _TRIAL_SIZE // 2)
    except (*DECODING_ERRORS, MemoryError):
        return False
    return len(opening) > 16


def _is_zlib(head: bytes) -> bool:
    """Its magic number is also how a text may start, as in "x^2"."""
    try:
        (decompressor := zlib.decompressobj()).decompress(head[:_TRIAL_SIZE], 2**16)
    except zlib.error as error:
        return "data check" in str(error)
    return decompressor.eof or len(head) >= _TRIAL_SIZE


_SPLIT_ZIP_MAGIC = b"PK\x07\x08" + ZIP_MEMBER_MAGIC, b"PK00" + ZIP_MEMBER_MAGIC
_TABLE = [
    Container(ZIP, "zips", (ZIP_MEMBER_MAGIC, ZIP_END_MAGIC, *_SPLIT_ZIP_MAGIC), fits=_is_zip),
    Container(TAR, "tars", (b"ustar\0", b"ustar "), _TAR_MAGIC_AT, fits=_is_tar_header),
    # Compressed streams have one content and no members, so the walk reads them itself.
    *(
        Container(codec, None, magic, fits=functools.partial(_begins_to_decode, codec))
        for codec, magic in CODEC_MAGIC.items()
    ),
    Container("7z", "seven_zip", (b"7z\xbc\xaf\x27\x1c",), fits=_is_7z, behind_prefix=True),
    Container("RAR", "isolated", (b"Rar!\x1a\x07",), fits=_is_rar, behind_prefix=True),
    Container("CAB", "seven_zip", (b"MSCF\0\0\0\0",), fits=_is_cab, behind_prefix=True),
    Container("OLE", "ole", (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",), fits=_is_ole),
    Container("NSIS", "seven_zip", (b"\xef\xbe\xad\xdeNullsoftInst",), 4, fits=_is_nsis),
    Container("TNEF", "tnef", (TNEF_MAGIC,)),
    Container("WIM", "seven_zip", (b"MSWIM\0\0\0",)),
    Container("CHM", "seven_zip", (b"ITSF\3\0\0\0",)),
    Container("ar", "seven_zip", (b"!<arch>\n",)),
    Container("cpio", "seven_zip", pattern=_CPIO),
    Container("ARJ", "seven_zip", pattern=_ARJ),
    Container("ACE", None, (b"**ACE**",), 7),
    Container("LZH", None, pattern=_LZH),
    Container("lzip", None, (b"LZIP\1",)),
    Container("VHD", None, (b"conectix\0\0\0", b"vhdxfile")),
    Container(IMAGE, "images", looks_like=_is_image),
    Container(MAIL, "mail", looks_like=_is_mail),
    Container("RTF", "rtf", looks_like=lambda head: head.startswith(b"{\\rt")),
    Container("PDF", "isolated", looks_like=lambda head: _PDF_HEADER.search(head, 0, _TRIAL_SIZE + 9)),
    Container("uuencode", "mail", looks_like=lambda head: not _is_mail(head) and UUENCODE_BEGIN.search(head)),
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
    if _is_tar_header(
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
    return next((kind for kind in kinds if kind != "zlib" or _is_zlib(head)), None)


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
        return ZIP_END if _is_zip_end(data, at) else None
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
    if data.find(0, start, stop + _ZIP_END.size) < 0:  # each has a zero byte, and text has none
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


@functools.cache
def _first_pairs() -> Any:
    import numpy as np

    table = np.zeros(2**16, bool)
    table[[int.from_bytes(pair, "little") for pair in (b"MZ", *_BY_FIRST_PAIR)]] = True
    return table
