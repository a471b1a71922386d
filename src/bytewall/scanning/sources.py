"""A file on its way to a verdict: checked, hashed and searched for embedded files as it is read."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from bytewall.corpus.files.entries import Entry
from bytewall.corpus.files.finding import Finder
from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.unpacking import left_over
from bytewall.corpus.sample import Problem
from bytewall.detectors.readings import CHUNK_BYTES
from bytewall.errors import BytewallError

# Problems of an archive that hide no program. Stray bytes have been searched for one.
_NOTHING_TO_SCAN = "an archive with no files in it", "bytes that belong to no member or stream"


class Facts(NamedTuple):
    """What reading a file has shown. `defect` says why it is no whole program."""

    sha256: str | None
    size: int
    defect: str | None
    not_pe: bool


class Unread:
    """Its chunks are read by the thread that iterates over it."""

    def __init__(self, entry: Entry | Problem, hashed: bool) -> None:
        self.path, self.second_opinion = entry.path, isinstance(entry, Entry) and entry.second_opinion
        self._entry, self._hash, self._header = entry, hashlib.sha256() if hashed else None, HeaderWatch()
        self._not_pe = isinstance(entry, Problem) and entry.reason.endswith(_NOTHING_TO_SCAN)
        self._finder: Finder | None = None  # once it has seen the whole file

    def __iter__(self) -> Iterator[bytes]:
        if isinstance(self._entry, Problem):
            raise BytewallError(self._entry.reason)
        header, finder = self._header, None if self._entry.searched else Finder()
        for chunk in self._entry.chunks(CHUNK_BYTES):
            header.feed(chunk)
            if not header.may_be_pe:
                break
            if finder:
                finder.expect_program(header.layout)
                finder.feed(chunk)
            if self._hash:
                self._hash.update(chunk)
            yield chunk
        if reason := header.refusal():
            self._not_pe = not header.may_be_pe
            raise BytewallError(reason)
        if finder:
            finder.feed(b"")
        self._finder = finder

    @property
    def facts(self) -> Facts:
        sha256 = self._hash.hexdigest() if self._hash else None
        return Facts(sha256, self._header.size, self._header.defect(), self._not_pe)

    def left_over(self) -> Iterable[Entry | Problem]:
        entry = self._entry
        return left_over(entry, self._finder, self._header.size) if isinstance(entry, Entry) else ()


@dataclass(slots=True)
class AlreadyRead:
    """A file with nothing further in it, that another process has read or has `refused`.

    Thousands wait at a time, so it holds only what the garbage collector leaves alone.
    """

    path: str
    plain_facts: tuple
    refused: str | None
    content: np.ndarray
    second_opinion: ClassVar[bool] = False

    def __iter__(self) -> Iterator[np.ndarray]:
        if self.refused:
            raise BytewallError(self.refused)
        yield self.content

    @property
    def facts(self) -> Facts:
        return Facts._make(self.plain_facts)

    def left_over(self) -> Iterable[Entry | Problem]:
        return ()


Source = Unread | AlreadyRead
