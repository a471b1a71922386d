"""One answer for a whole file, as a mail filter wants it: found, an error, or nothing."""

import io
import os
import stat
from dataclasses import dataclass
from typing import Any, Literal

from bytewall.corpus.files.locations import File, Location, Memory
from bytewall.corpus.sample import Problem
from bytewall.detectors.readings import CHUNK_BYTES
from bytewall.scanning.allowing import REPLY_PREFIX
from bytewall.scanning.scanner import UNNAMED, Scanner
from bytewall.scanning.verdicts import Verdict

Status = Literal["OK", "FOUND", "ERROR"]

_MOST_NOTED = 100  # of one file's members; an archive of countless locked ones must not fill the log


@dataclass(frozen=True)
class Finding:
    """`detail` is the name of what was found, or the cause of the error. `verdicts` are worth logging."""

    status: Status
    detail: str = ""
    outcome: Literal["clean", "malicious", "suspicious", "unexamined", "error"] = "error"
    verdicts: tuple[Verdict, ...] = ()


CLEAN = Finding("OK", outcome="clean")


@dataclass(frozen=True)
class Examiner:
    """`unexamined` is the reply for a file that is locked, damaged or over a limit."""

    scanner: Scanner
    unexamined: Status

    def examine(self, content: bytes) -> Finding:
        return self._examine(Memory(content), len(content), content)

    def examine_descriptor(self, descriptor: int) -> Finding:
        """From its start. Its position, which the client shares, stays as it is."""
        try:
            if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                return Finding("ERROR", "Not a regular file")
            head = os.pread(descriptor, min(status.st_size + 1, CHUNK_BYTES), 0)
            if len(head) == status.st_size:
                return self.examine(head)
            return self._examine(_Opened(UNNAMED, descriptor), status.st_size, head)
        except OSError as error:
            return failure(error)

    def _examine(self, location: Location, size: int, head: bytes) -> Finding:
        """The first detection ends the scan. Until then the gravest finding stands."""
        gravest, noted = CLEAN, list[Verdict]()
        for verdict in self.scanner.scan_found(self.scanner.find_in(UNNAMED, location, size, head)):
            if (finding := self._finding(verdict)) is CLEAN:
                continue
            if is_news := _gravity(finding) > _gravity(gravest):
                gravest = finding
            if is_news or len(noted) < _MOST_NOTED:
                noted.append(verdict)
            if verdict.verdict == "malicious":
                break
        return Finding(gravest.status, gravest.detail, gravest.outcome, tuple(noted)) if noted else CLEAN

    def _finding(self, verdict: Verdict) -> Finding:
        if verdict.verdict == "malicious":
            return Finding(
                "FOUND", REPLY_PREFIX + (verdict.rule or self.scanner.detector.architecture), "malicious"
            )
        if verdict.verdict == "suspicious":
            return Finding(
                "FOUND" if self.scanner.blocks(verdict) else "OK", REPLY_PREFIX + "Suspicious", "suspicious"
            )
        if verdict.heuristic:
            detail = verdict.heuristic if self.unexamined == "FOUND" else str(verdict.error)
            return Finding(self.unexamined, detail, "unexamined")
        if verdict.error and not verdict.not_pe and verdict.score is None:
            return Finding("ERROR", verdict.error)
        return CLEAN


def failure(error: Exception) -> Finding:
    return Finding("ERROR", Problem.from_error("", error).reason)


def _gravity(finding: Finding) -> tuple[int, int]:
    outcomes = "clean", "unexamined", "error", "suspicious", "malicious"
    return ("OK", "ERROR", "FOUND").index(finding.status), outcomes.index(finding.outcome)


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
