"""Mail, read as leniently as mail programs read it, and in time that is linear in its size.

Python's `email` gives up at headers that mail programs accept, and needs 30 times a message's size in
memory. Where programs could disagree, as on a header that is given twice, every reading is followed.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from bytewall.corpus.files import pe
from bytewall.corpus.files.containers import encodings, mime_headers
from bytewall.corpus.files.containers.opening import Opening, Parts, held
from bytewall.corpus.files.recognisers import SNIFF_SIZE, UUENCODE_BEGIN
from bytewall.corpus.files.regions import Member
from bytewall.corpus.files.signatures import MAIL, packing_of

_BLANK_LINE = re.compile(rb"\n\r?\n")
_ENVELOPE = re.compile(rb"\nFrom [^\n]{1,999}\n(?=[!-9;-~]{1,99}:)")
_DELIMITER_END = re.compile(rb"(--)?[ \t\r]*(?:\n|\Z)")
_ENCODED_PART = re.compile(rb"\n(?i:content-transfer-encoding)[ \t]*:")
_STEP_COST = 4096  # so that countless tiny parts, and lines that look like delimiters, use up the allowance

# A way to read some bytes, and where they start and stop.
_Step = tuple[Callable[[int, int], "_Outcome"], int, int]
_Outcome = Iterator[Member | _Step]


def parts(opening: Opening) -> Parts:
    """The decoded parts of a message, of an mbox, or of a text with uuencoded files in it."""
    data = opening.content()
    if data.find(b"\n", 0, SNIFF_SIZE) < 0:
        data = data.replace(b"\r", b"\n")
    reader = _Reader(data, opening.allowance.spend, data.startswith(b"From "), count(1))
    pending = [(reader.entity if opening.kind == MAIL else reader.text)(0, len(data))]
    while pending:  # a stack, since parts nest deeper than Python's calls may
        if (found := next(pending[-1], None)) is None:
            pending.pop()
        elif isinstance(found, Member):
            yield found
        else:
            step, start, stop = found
            pending.append(step(start, stop))


@dataclass(frozen=True)
class _Reader:
    data: bytes
    spend: Callable[[int], None]
    is_mbox: bool
    numbers: Iterator[int]

    def entity(self, start: int, stop: int) -> _Outcome:
        """A message or one of its parts: headers, and then a body."""
        body = mime_headers.body_start(self.data, start, stop)
        self.spend(_STEP_COST + body - start)
        headers = mime_headers.parse(self.data[start:body])
        boundaries = [each for each in headers.boundaries if self._delimiter(each, body - 1, stop)]
        for boundary in boundaries:
            yield from self._multipart(boundary, body, stop)
        if boundaries and not headers.decoders:
            return
        end = self._message_end(body, stop)
        for decode in headers.decoders:
            self.spend((end - body) // 16)
            yield self._member(headers.name, decode(self.data, body, end, self.spend))
        if headers.decoders:  # a part that is not closed properly may have swallowed others
            yield self._quoted_parts, body, end
        elif headers.is_message:
            yield self.entity, body, end
        elif packing_of(head := self.data[body : min(body + SNIFF_SIZE, end)]) not in (None, MAIL) or (
            pe.header_pointer(head) is not None
        ):
            yield self._member(headers.name, self.data[body:end])
        else:
            yield self.text, body, end
        if end < stop:
            yield self.entity, end, stop

    def text(self, start: int, stop: int) -> _Outcome:
        """Mail programs offer a uuencoded file in any text as an attachment."""
        at = start
        while begin := UUENCODE_BEGIN.search(self.data, at, stop):
            content, at = encodings.uudecoded(self.data, begin.end(), stop, self.spend)
            yield self._member(begin[1].strip().decode("latin-1"), content)
        yield self._quoted_parts, start, stop

    def _quoted_parts(self, start: int, stop: int) -> _Outcome:
        """Encoded parts that no header announces, as when a bounce quotes a whole message as text."""
        at = max(0, start - 1)
        while found := _ENCODED_PART.search(self.data, at, stop):
            body = mime_headers.body_start(self.data, found.start() + 1, stop)
            at = end if (end := self.data.find(b"\n--", body - 1, stop)) >= 0 else stop
            self.spend(_STEP_COST + at - found.start())
            headers = mime_headers.parse(self.data[found.start() + 1 : body])
            for decode in headers.decoders:
                yield self._member(headers.name, decode(self.data, body, at, self.spend))

    def _multipart(self, boundary: bytes, start: int, stop: int) -> _Outcome:
        step, at = self.text, start  # before the first delimiter
        while delimiter := self._delimiter(boundary, at - 1, stop):
            first, after, is_last = delimiter
            yield step, at, max(at, first)
            step, at = self.entity, after
            if is_last:
                end = self._message_end(at, stop)
                yield self.text, at, end
                at = end
                break
        if at < stop:
            yield self.entity, at, stop

    def _delimiter(self, boundary: bytes, start: int, stop: int) -> tuple[int, int, bool] | None:
        """Where the next one starts, with the line break before it; where it ends; and if it is the last."""
        sought, at = b"\n--" + boundary, max(0, start)
        while (found := self.data.find(sought, at, stop)) >= 0:
            self.spend(_STEP_COST // 16 + (found - at) // 16)
            at = found + len(sought)
            if ending := _DELIMITER_END.match(self.data, at, stop):
                return found - self.data.endswith(b"\r", 0, found), ending.end(), bool(ending[1])
        self.spend((stop - at) // 16)
        return None

    def _message_end(self, start: int, stop: int) -> int:
        following = _ENVELOPE.search(self.data, max(0, start - 1), stop) if self.is_mbox else None
        return following.start() + 1 if following else stop

    def _member(self, name: str, content: bytes) -> Member:
        return held(name or f"part {next(self.numbers)}", content)
