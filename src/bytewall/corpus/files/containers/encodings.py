"""The ways that mail turns bytes into text. Like mail programs, these decoders skip what does not fit."""

import binascii
import io
import re
import string
from collections.abc import Callable

from bytewall.corpus.options import MEBIBYTE

Spend = Callable[[int], None]
Decoder = Callable[[bytes, int, int, Spend], bytes]

_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
_UUENCODED_LINE = re.compile(rb"[\r\n]*+([ -`][^\r\n]{0,99}+)(?=[\r\n]|\Z)")
_PIECE_COST, _LINE_COST = 64, 192  # bytes that take as long to unpack as one of these takes to decode


def from_base64(data: bytes, start: int, stop: int, spend: Spend) -> bytes:
    """It goes on after padding, since some senders pad every line."""
    content, rest = io.BytesIO(), b""
    for at in range(start, stop, MEBIBYTE):
        letters = data[at : min(at + MEBIBYTE, stop)].translate(None, _NOT_BASE64)
        spend(_PIECE_COST * letters.count(b"="))
        *padded, last = letters.split(b"=")
        for piece in padded:
            rest += piece
            whole = len(rest) - (len(rest) % 4 == 1)  # after a single letter, "=" is not padding
            content.write(binascii.a2b_base64(rest[:whole] + b"=="))
            rest = rest[whole:]
        rest += last
        whole = len(rest) - len(rest) % 4
        content.write(binascii.a2b_base64(rest[:whole]))
        rest = rest[whole:]
    content.write(binascii.a2b_base64(rest + b"==") if len(rest) > 1 else b"")
    return content.getvalue()


def from_quoted_printable(data: bytes, start: int, stop: int, spend: Spend) -> bytes:
    text = memoryview(data)[start:stop]
    if data.find(b"= ", start, stop) >= 0 or data.find(b"=\t", start, stop) >= 0:
        spend(_PIECE_COST * (data.count(b"= ", start, stop) + data.count(b"=\t", start, stop)))
        return binascii.a2b_qp(re.sub(rb"=[ \t]++(?=[\r\n])", b"=", text))  # spaces added on the way
    return binascii.a2b_qp(text)


def uudecoded(data: bytes, start: int, stop: int, spend: Spend) -> tuple[bytes, int]:
    """The file whose lines begin at `start`, and where they end."""
    content, at = io.BytesIO(), start
    while line := _UUENCODED_LINE.match(data, at, stop):
        spend(_LINE_COST)
        letters = 1 + (((line[1][0] - 32) % 64) * 4 + 2) // 3  # some encoders add a checksum after these
        try:
            content.write(binascii.a2b_uu(line[1][:letters]))
        except binascii.Error:
            break
        at = line.end()
    return content.getvalue(), at
