"""One answer for a whole file, as a mail filter wants it: found, an error, or nothing."""

import email
import io
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from bytewall.corpus.files.locations import File, Location, Memory
from bytewall.corpus.files.pe import header_pointer
from bytewall.corpus.files.signatures import SNIFF_SIZE, kind_at, packing_of
from bytewall.corpus.sample import Problem
from bytewall.detectors.readings import CHUNK_BYTES
from bytewall.scanning.scanner import UNNAMED, Scanner
from bytewall.scanning.verdicts import Verdict

_MAIL_OPENING = re.compile(rb"From |[A-Za-z][\w.-]{0,77}:")
_MAIL_HEADER = re.compile(rb"^content-(?:type|transfer-encoding):", re.IGNORECASE | re.MULTILINE)
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
_MOST_PARTS = 10_000


@dataclass(frozen=True)
class Finding:
    """`detail` is the name of what was found, or the cause of the error."""

    status: Literal["OK", "FOUND", "ERROR"]
    detail: str = ""


CLEAN = Finding("OK")
SUSPICIOUS = Finding("FOUND", "Bytewall.Suspicious")


def examine(scanner: Scanner, content: bytes) -> Finding:
    """A mail message is judged by its decoded parts."""
    if not _is_mail(content):
        return _examine(scanner, Memory(content), len(content), content)
    if content.count(b"\n--") > _MOST_PARTS:
        return Finding("ERROR", f"a message of over {_MOST_PARTS:,} parts")
    try:
        parts = [part.get_payload(decode=True) for part in email.message_from_bytes(content).walk()]
    except RecursionError:
        return Finding("ERROR", "a message that is nested too deeply")
    return _gravest(
        _examine(scanner, Memory(each), len(each), each) for each in parts if isinstance(each, bytes)
    )


def examine_descriptor(scanner: Scanner, descriptor: int, largest_message: int) -> Finding:
    """From its start. Its position, which the client shares, stays as it is."""
    try:
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            return Finding("ERROR", "Not a regular file")
        location = _Opened(UNNAMED, descriptor)
        head = os.pread(descriptor, min(status.st_size + 1, CHUNK_BYTES), 0)
        if len(head) == status.st_size:
            return examine(scanner, head)
        if not _is_mail(head):
            return _examine(scanner, location, status.st_size, head)
        if status.st_size > largest_message:
            return Finding("ERROR", "a message over the size limit")
        with location.open() as message:
            return examine(scanner, message.read(status.st_size))
    except OSError as error:
        return failure(error)


def failure(error: Exception) -> Finding:
    return Finding("ERROR", Problem.from_error("", error).reason)


def _examine(scanner: Scanner, location: Location, size: int, head: bytes) -> Finding:
    if packing_of(head[:SNIFF_SIZE]) == "zlib" and not kind_at(head, 0):
        return CLEAN  # its magic number is also how a text may start, as in "x^2"
    verdicts = scanner.scan_found(scanner.find_in(UNNAMED, location, size, head))
    return _gravest(_findings(verdicts, scanner))


def _findings(verdicts: Iterable[Verdict], scanner: Scanner) -> Iterator[Finding]:
    for verdict in verdicts:
        if verdict.verdict == "malicious":
            yield Finding("FOUND", f"Bytewall.{verdict.rule or scanner.detector.architecture}")
        elif scanner.blocks(verdict):
            yield SUSPICIOUS
        elif verdict.error and not verdict.not_pe:
            yield Finding("ERROR", verdict.error)


def _gravest(findings: Iterable[Finding]) -> Finding:
    gravest = CLEAN
    for finding in findings:
        if finding.status == "FOUND" and finding is not SUSPICIOUS:
            return finding
        if gravest is CLEAN or finding is SUSPICIOUS:
            gravest = finding
    return gravest


def _is_mail(head: bytes) -> bool:
    """A program or a tar can be made to start as one does, and is then taken for what it is."""
    if not _MAIL_OPENING.match(head) or header_pointer(head) is not None or packing_of(head[:SNIFF_SIZE]):
        return False
    end = _END_OF_HEADERS.search(head)
    return bool(_MAIL_HEADER.search(head, 0, end.start() if end else len(head)))


@dataclass(frozen=True, slots=True)
class _Opened(File):
    """A file that a client has opened. The server itself may have no right to."""

    descriptor: int

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_OwnPosition(self.descriptor))


class _OwnPosition(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, os.fstat(self._descriptor).st_size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._descriptor, [buffer], self._position)
        self._position += count
        return count
