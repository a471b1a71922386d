"""The few headers of a mail that say how its body is to be read."""

import re
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from bytewall.corpus.files.containers import encodings
from bytewall.corpus.files.failures import LimitError

_MOST_BOUNDARIES = 8
_MOST_REPEATS = 1000
# The blank line, or, where that is missing, a line that can only be the body's.
_END = re.compile(rb"\n(?:(\r?\n)|(?=--|[A-Za-z0-9+/]{60,999}\r?\n|begin [0-7]{3,4} ))")
_FIELD = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*content-(type|transfer-encoding)[ \t]*:(.*(?:\n[ \t].*)*+)",
    re.IGNORECASE | re.MULTILINE,
)
_VALUE = rb"""(?:\*(\d{1,3}))?(\*)?\s{0,9}=\s{0,9}(?:"((?:\\.|[^"\\]){0,999}+)"|"?([^;\r\n]{0,999}))"""
_BOUNDARY = re.compile(rb"\bboundary" + _VALUE, re.IGNORECASE)
_NAME = re.compile(rb"[;\s](?:file)?name" + _VALUE, re.IGNORECASE)
_DECODERS = {b"base64": encodings.from_base64, b"quoted-printable": encodings.from_quoted_printable}


class Headers(NamedTuple):
    boundaries: list[bytes]
    decoders: list[encodings.Decoder]
    is_message: bool
    name: str


def body_start(data: bytes, start: int, stop: int) -> int:
    if data.startswith((b"\n", b"\r\n"), start, stop) and start:
        return data.index(b"\n", start) + 1
    first = start + len(opening := data[start : min(start + 64, stop)]) - len(opening.lstrip())
    return end.end() if (end := _END.search(data, first, stop)) else stop


def parse(headers: bytes) -> Headers:
    fields = [(name.lower() == b"type", value.lower()) for name, value in _occurrences(_FIELD, headers)]
    types = b" ".join(value for is_type, value in fields if is_type)
    stated = b" ".join(value for is_type, value in fields if not is_type)
    return Headers(
        _boundaries(headers) if b"multipart" in types else [],
        [decoder for name, decoder in _DECODERS.items() if name in stated],
        b"message/" in types,
        _name(headers) if fields else "",
    )


def _boundaries(headers: bytes) -> list[bytes]:
    """Anywhere among the headers, since a wrapped line may lack its indent."""
    found = set()
    for value in _values(_BOUNDARY, headers):
        found |= {value, re.sub(rb"\\(.)|\r?\n", rb"\1", value).rstrip(), re.split(rb"[\s(]", value)[0]}
        if len(found) > _MOST_BOUNDARIES:
            raise LimitError("a mail that gives too many boundaries for one part")
    return sorted(found)


def _name(headers: bytes) -> str:
    name = next(iter(_values(_NAME, headers)), b"").decode(errors="replace").strip()
    with suppress(HeaderParseError, LookupError, ValueError):
        return str(make_header(decode_header(name[:999])))[:255] if "=?" in name else name[:255]
    return name[:255]


def _occurrences(pattern: re.Pattern[bytes], headers: bytes) -> list[tuple[bytes, ...]]:
    found = [match.groups(b"") for match in islice(pattern.finditer(headers), _MOST_REPEATS + 1)]
    if len(found) > _MOST_REPEATS:
        raise LimitError(f"a mail that repeats a header over {_MOST_REPEATS:,} times")
    return found


def _values(parameter: re.Pattern[bytes], headers: bytes) -> list[bytes]:
    """Each value that it is given. One of them may come in numbered and escaped pieces (RFC 2231)."""
    whole, pieces = [], {}
    for number, escaped, quoted, bare in _occurrences(parameter, headers):
        value = quoted or bare.strip()
        if escaped:
            value = unquote_to_bytes(value.split(b"'", 2)[-1] if int(number or 0) == 0 else value)
        if number:
            pieces[int(number)] = value
        else:
            whole.append(value)
    return whole + [b"".join(pieces[number] for number in sorted(pieces))] * bool(pieces)
