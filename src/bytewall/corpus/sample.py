"""A labelled file, and the record of one that had to be skipped."""

import hashlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NoReturn

from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.locations import File, Location, outermost, read_chunks
from bytewall.corpus.labels.vocabulary import BENIGN, class_named
from bytewall.errors import BytewallError

ProblemKind = Literal["unreadable", "missing", "not-pe", "unlabelled", "conflict"]

SKETCH_BYTES = 64
_CLOCK_TICK_NS = 20_000_000  # two writes within it may leave a file with the same times
_TOO_FRESH = 0


@dataclass(frozen=True, slots=True)
class Problem:
    path: str
    reason: str
    kind: ProblemKind = "unreadable"

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"

    @classmethod
    def from_error(cls, path: str, error: Exception) -> "Problem":
        """Decoders raise all manner of exceptions on damaged input; each is that one file's problem."""
        if isinstance(error, UnreadableError):
            return error.problem
        if isinstance(error, FileNotFoundError):
            return cls(path, "no such file or folder", "missing")
        if isinstance(error, BytewallError):
            return cls(path, str(error))
        if isinstance(error, OSError) and error.strerror:
            return cls(path, f"cannot be read: {error.strerror}")
        return cls(path, f"damaged: {str(error)[:200] or type(error).__name__}")


class UnreadableError(BytewallError):
    @property
    def problem(self) -> Problem:
        return self.args[0]


@dataclass(frozen=True, slots=True)
class Sample:
    """`digest` is the SHA-256 of the decoded content with its disarmed fields zeroed: a sample's identity."""

    path: str
    size: int
    digest: str
    label: str
    date: float | None = None  # first seen, in seconds since 1970
    split: str | None = None  # the user's own choice: "train", "validation" or "test"
    location: Location | None = field(default=None, repr=False, compare=False)  # None: the file at `path`
    family: str | None = field(default=None, compare=False)  # named beside the label; it never sets the class
    sketch: bytes | None = field(default=None, repr=False, compare=False)  # by which near-copies are found
    stamp: int | None = field(default=None, repr=False, compare=False)  # its file's, when it was indexed

    @property
    def malicious(self) -> bool:
        return class_named(self.label) != BENIGN

    def read(self) -> bytes:
        return b"".join(self.chunks(self.size + 1))

    def chunks(self, size: int) -> Iterator[bytes]:
        """The decoded content. Every chunk but the last has `size` bytes."""
        seen, location = 0, self.location or File(self.path)
        try:
            self._require_same_content(location)
            for chunk in read_chunks(location, min(size, self.size + 1)):  # no larger buffer than it needs
                seen += len(chunk)
                if seen > self.size:
                    break
                yield chunk
            if seen != self.size:
                raise BytewallError(f"has changed: it had {self.size} bytes when it was indexed")
        except Exception as error:
            raise UnreadableError(Problem.from_error(self.path, error)) from error

    def _require_same_content(self, location: Location) -> None:
        """Hashing at every read would be slow, so only a file that may have been written to is checked."""
        if self.stamp is None or _TOO_FRESH != self.stamp == stamp_of(location):
            return
        header, digest = HeaderWatch(), hashlib.sha256()
        for chunk in read_chunks(location, 1 << 20):
            header.feed(chunk)
            digest.update(header.disarmed(chunk))
            if header.size > self.size:
                break
        if header.size == self.size and digest.hexdigest() != self.digest:
            raise BytewallError("has changed: its content is not what was indexed")


class _Nowhere:
    def open(self) -> NoReturn:
        raise BytewallError("has gone or changed since the run began")


def gone(digest: str, label: str) -> Sample:
    """A sample of which only this much is known. Reading it fails."""
    return Sample(f"the {label} file {digest}", 0, digest, label, location=_Nowhere())


def stamp_of(location: Location) -> int | None:
    """A number that changes when the file that holds `location` is written. None for content in memory."""
    if not isinstance(file := outermost(location), File):
        return None
    status = os.stat(file.path)
    if time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS:
        return _TOO_FRESH
    return hash((status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
