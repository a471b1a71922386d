"""Outlook's winmail.dat, which is a row of attributes (MS-OXTNEF, 2.1.3)."""

import struct

from bytewall.corpus.files.containers.opening import Opening, Parts, held
from bytewall.corpus.files.locations import Memory
from bytewall.corpus.files.regions import Note
from bytewall.corpus.files.signatures import TNEF_MAGIC
from bytewall.corpus.files.streams import SHORTEST_NOTE

_FIRST_ATTRIBUTE, _CHECKSUM_SIZE = 6, 2
_ATTRIBUTE = struct.Struct("<BH2xI")  # the message or an attachment, what it is, and its size
_LEVELS = 1, 2
_ATTACHMENT_DATA, _ATTACHMENT_NAME = 0x800F, 0x8010
_ATTRIBUTE_COST = 256


def parts(opening: Opening) -> Parts:
    data, at, name = opening.content(), _FIRST_ATTRIBUTE, ""
    while at + _ATTRIBUTE.size <= len(data) and data[at] in _LEVELS:
        opening.allowance.spend(_ATTRIBUTE_COST)
        _, kind, size = _ATTRIBUTE.unpack_from(data, at)
        start, at = at + _ATTRIBUTE.size, at + _ATTRIBUTE.size + size + _CHECKSUM_SIZE
        if len(value := data[start : start + size]) < size:
            raise EOFError("the TNEF data is cut short")
        if kind == _ATTACHMENT_DATA:
            yield held(name or f"@{start}", value)
            name = ""
        elif kind == _ATTACHMENT_NAME:
            name = value[:255].partition(b"\0")[0].decode("latin-1")
        elif size > SHORTEST_NOTE:  # lists of properties, where attached messages and objects lie as they are
            if (message := value.find(TNEF_MAGIC)) >= 0:
                yield held(f"@{start + message}", value[message:])
            yield Note(opening.at + start, Memory(value[: message if message >= 0 else size]), size)
    opening.stop = min(opening.stop, opening.at + at)
