"""Whether some bytes start a container, where a magic number alone does not tell."""

import re
import struct
import zlib

from bytewall.corpus.files.streams import DECODING_ERRORS, DECOMPRESSORS

VOLUME_DESCRIPTORS_AT = 2**15  # in the image of a CD or DVD
SNIFF_SIZE = VOLUME_DESCRIPTORS_AT + 8
SHORT_SNIFF_SIZE = 1024  # enough for a program, and for whatever starts with a magic number
UUENCODE_BEGIN = re.compile(rb"begin(?<![^\n]begin) [0-7]{3,4} ([^\n]{1,999})\n(?=\r?\n?[!-M][ -`]{4})")

TAR_MAGIC_AT, _TAR_CHECKSUM = 257, slice(148, 156)
_ZIP_MEMBER = struct.Struct("<4xB3xH16xH2x")  # the version needed, the method, and the name's length
ZIP_END_RECORD = struct.Struct(
    "<4xIHHI6x"
)  # disks, entries on this disk and in all, and the directory's size
_CONTROL_CHARACTER = re.compile(rb"[\0-\x1f]")
_TRIAL_SIZE = 1024
_PDF_HEADER = re.compile(rb"\A%PDF-|%PDF-\d\.\d[ \t]*[\r\n]")
_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_ONLY_HEADERS = re.compile(rb"(?:[\w.-]+[ \t]*:.*\n?(?:[ \t].*\n?)*+)++[\w.-]*")
CPIO = re.compile(
    rb"07070[127][0-9A-Fa-f]{70}|(?:\xc7\x71.{18}[^\0]\0|\x71\xc7.{18}\0[^\0]).{4}[ -~]+\0", re.DOTALL
)
ARJ = re.compile(rb"\x60\xea.[\0-\x0a][\x1e-\x40].{5}\x02", re.DOTALL)
LZH = re.compile(rb"..-l[hz][0-7ds]-.{13}[\0-\3]", re.DOTALL)
_MAIL_HEADER = re.compile(
    rb"[\r\n](?:content-(?:type|transfer-encoding)|mime-version|received|from|to|subject)[ \t]*:",
    re.IGNORECASE,
)


def is_7z(data: bytes, at: int) -> bool:
    return data[at + 8 : at + 12] == zlib.crc32(data[at + 12 : at + 32]).to_bytes(4, "little") != bytes(4)


def is_rar(data: bytes, at: int) -> bool:
    """The type of the first block, in versions 4 and 5: the archive's header, or its encryption's."""
    return data[at + 6 : at + 10 : 3] == b"\0\x73" or (
        data[at + 6 : at + 8] == b"\1\0" and data[at + 13 : at + 14] in (b"\1", b"\4")
    )


def is_cab(data: bytes, at: int) -> bool:
    return data.startswith(b"\3\1", at + 24)  # its magic number is also how a program spells the string


def is_ole(data: bytes, at: int) -> bool:
    return data.startswith((b"\xfe\xff\x09\0\6\0", b"\xfe\xff\x0c\0\6\0"), at + 28)


def is_nsis(data: bytes, at: int) -> bool:
    return data[at + 1 : at + 4] == bytes(3) and data[at + 20 : at + 28].strip(b"\0") != b""  # flags, sizes


def is_image(head: bytes) -> bool:
    return head.startswith((b"CD001", b"BEA01"), VOLUME_DESCRIPTORS_AT + 1)


def is_mail(head: bytes) -> bool:
    """Its first paragraph has a usual header, or is all headers and goes on beyond the head."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    end = _BLANK_LINE.search(text)
    headers = b"\n" + text[: end.start() if end else len(text)]
    if b"\0" in headers[:_TRIAL_SIZE]:
        return False
    is_endless = not end and len(head) >= SNIFF_SIZE and _ONLY_HEADERS.fullmatch(text)
    return bool(is_endless or text.startswith(b"From ") or _MAIL_HEADER.search(headers))


def is_zip(data: bytes, at: int) -> bool:
    return data.startswith(b"\3\4", at + 2) and _is_zip_member(data, at)


def is_tar_header(data: bytes, at: int = 0) -> bool:
    header = data[at : at + 512]
    if len(header) < 512 or not (stated := header[_TAR_CHECKSUM].strip(b" \0")).isdigit():
        return False
    return stated.lstrip(b"0") == b"%o" % (sum(header) - sum(header[_TAR_CHECKSUM]) + 8 * ord(" "))


def begins_to_decode(codec: str, data: bytes, at: int) -> bool:
    opening = data[at : at + _TRIAL_SIZE]
    try:
        DECOMPRESSORS[codec]().decompress(opening, _TRIAL_SIZE // 2)
    except (*DECODING_ERRORS, MemoryError):
        return False
    return len(opening) > 16


def is_zlib(head: bytes) -> bool:
    """Its magic number is also how a text may start, as in "x^2"."""
    try:
        (decompressor := zlib.decompressobj()).decompress(head[:_TRIAL_SIZE], 2**16)
    except zlib.error as error:
        return "data check" in str(error)
    return decompressor.eof or len(head) >= _TRIAL_SIZE


def is_zip_end(data: bytes, at: int) -> bool:
    if at + ZIP_END_RECORD.size > len(data):
        return False
    disks, here, entries, size = ZIP_END_RECORD.unpack_from(data, at)
    return not disks and 0 < here == entries and size >= 46 * entries


def _is_zip_member(data: bytes, at: int) -> bool:
    if (name := at + _ZIP_MEMBER.size) >= len(data):
        return False
    version, method, length = _ZIP_MEMBER.unpack_from(data, at)
    named = 0 < length <= _TRIAL_SIZE and not _CONTROL_CHARACTER.search(data, name, name + length)
    # A member with an odd name still has its directory, whose end is sought as well.
    return version <= 63 and method <= 99 and named


def is_pdf(head: bytes) -> bool:
    return bool(_PDF_HEADER.search(head, 0, _TRIAL_SIZE + 9))


def is_rtf(head: bytes) -> bool:
    return head.startswith(b"{\\rt")


def is_uuencoded(head: bytes) -> bool:
    return bool(UUENCODE_BEGIN.search(head)) and not is_mail(head)  # a mail's reader looks for these itself
