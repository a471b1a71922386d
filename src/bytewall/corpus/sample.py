"""A labelled file, and the record of one that had to be skipped."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from bytewall.corpus.files.locations import File, Location, read_chunks
from bytewall.corpus.labels.vocabulary import BENIGN, class_named
from bytewall.errors import BytewallError

ProblemKind = Literal["unreadable", "missing", "not-pe", "unlabelled", "conflict"]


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

    @property
    def malicious(self) -> bool:
        return class_named(self.label) != BENIGN

    def read(self) -> bytes:
        return b"".join(self.chunks(self.size + 1))

    def chunks(self, size: int) -> Iterator[bytes]:
        """The decoded content. Every chunk but the last has `size` bytes."""
        seen = 0
        try:
            for chunk in read_chunks(self.location or File(self.path), size):
                seen += len(chunk)
                if seen > self.size:
                    break
                yield chunk
            if seen != self.size:
                raise BytewallError(f"has changed: it had {self.size} bytes when it was indexed")
        except Exception as error:
            raise UnreadableError(Problem.from_error(self.path, error)) from error
