"""The objects in an RTF document, each of which is an OLE 1.0 object in hexadecimal (MS-OLEDS, 2.2.5)."""

import binascii
import re
import string

from bytewall.corpus.files.containers.ole import packaged_file
from bytewall.corpus.files.containers.opening import Opening, Parts, held
from bytewall.corpus.files.locations import Memory
from bytewall.corpus.files.regions import Note

_OBJECT = b"\\objdata"
_MARKUP = re.compile(rb"[{}]|\\[a-zA-Z]+-?\d*|\\.", re.DOTALL)
_NOT_HEX = bytes(set(range(256)) - set(string.hexdigits.encode()))
_CLASS_NAME_AT = 8
_MARKUP_COST = 256


def parts(opening: Opening) -> Parts:
    data, at = opening.content(), 0
    while (start := data.find(_OBJECT, at)) >= 0:
        content, at = _decoded(data, start + len(_OBJECT), opening)
        native = _native_data(content)
        if package := packaged_file(bytes(4) + native):  # in an OLE file, its size would come first
            yield package
        elif native.startswith(b"\xd0\xcf\x11\xe0"):
            yield held(f"@{start}", native)
        else:
            yield Note(0, Memory(content), len(content), f"@{start}")


def _decoded(data: bytes, at: int, opening: Opening) -> tuple[bytes, int]:
    """The digits of a group, and where it ends. Control words and `\\*` groups among them are skipped."""
    digits, depth, skipped_from = bytearray(), 1, 0
    while depth and (markup := _MARKUP.search(data, at)):
        opening.allowance.spend(_MARKUP_COST)
        if not skipped_from:
            digits += data[at : markup.start()].translate(None, _NOT_HEX)
        at, depth = markup.end(), depth + (markup[0] == b"{") - (markup[0] == b"}")
        if markup[0] == b"\\*" and depth > 1 and not skipped_from:
            skipped_from = depth
        elif depth < skipped_from:
            skipped_from = 0
    if depth:
        digits, at = digits + data[at:].translate(None, _NOT_HEX), len(data)
    return binascii.unhexlify(digits[: len(digits) & ~1]), at


def _native_data(content: bytes) -> bytes:
    """It follows the names of the class, topic and item. Each of the four comes after its length."""
    start = stop = _CLASS_NAME_AT
    for _ in range(4):
        start, stop = stop + 4, stop + 4 + int.from_bytes(content[stop : stop + 4], "little")
    return content[start:stop]
