"""A file on its way to a verdict: checked, hashed and searched for embedded files as it is read."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np

from bytewall.corpus.files import signatures
from bytewall.corpus.files.entries import Entry
from bytewall.corpus.files.failures import Unexamined, heuristic_for
from bytewall.corpus.files.finding import Finder, search_all
from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.locations import Layer, read_chunks, sha256_of
from bytewall.corpus.files.unpacking import left_over
from bytewall.corpus.sample import Problem, UnreadableError
from bytewall.detectors.readings import CHUNK_BYTES
from bytewall.errors import BytewallError


class Facts(NamedTuple):
    """What reading a file has shown. `defect` says why it is no whole program."""

    sha256: str | None
    size: int
    defect: str | None
    not_pe: bool
    heuristic: str | None  # why it could not be examined, by ClamAV's name


class Unread:
    """Its chunks are read by the thread that iterates over it."""

    def __init__(self, entry: Entry | Problem, hashed: bool) -> None:
        self.path, self.second_opinion = entry.path, isinstance(entry, Entry) and entry.second_opinion
        self._entry, self._hash, self._header = entry, hashlib.sha256() if hashed else None, HeaderWatch()
        self._not_pe = isinstance(entry, Problem) and entry.kind == "not-pe"
        self._heuristic = entry.heuristic if isinstance(entry, Unexamined) else None
        self._finder: Finder | None = None  # once it has seen the whole file

    def __iter__(self) -> Iterator[bytes]:
        if isinstance(self._entry, Problem):
            raise BytewallError(self._entry.reason)
        try:
            yield from self._read(self._entry)
        except UnreadableError as error:
            self._heuristic = heuristic_for(error)
            raise

    def _read(self, entry: Entry) -> Iterator[bytes]:
        header, finder = self._header, None if entry.searched else Finder()
        for chunk in (chunks := entry.chunks(CHUNK_BYTES)):
            header.feed(chunk)
            if not header.may_be_pe:
                if finder:
                    self._search_other(
                        chain([chunk], chunks) if header.size == len(chunk) else entry.chunks(CHUNK_BYTES)
                    )
                break
            if finder:
                finder.expect_program(header.layout)
                finder.feed(chunk)
            if self._hash:
                self._hash.update(chunk)
            yield chunk
        if reason := header.refusal():
            self._not_pe = True
            raise BytewallError(reason)
        if finder:
            finder.feed(b"")
        self._finder = finder

    def _search_other(self, chunks: Iterator[bytes]) -> None:
        """Any file may be an archive's prefix. One that starts as programs do may hide anything."""
        first = next(chunks)
        search = signatures.search if first.startswith(b"MZ") else signatures.search_behind_prefix
        self._finder = search_all(chain([first], chunks), search)

    @property
    def facts(self) -> Facts:
        sha256 = self._hash.hexdigest() if self._hash else None
        return Facts(sha256, self._header.size, self._header.defect(), self._not_pe, self._heuristic)

    def sha256(self) -> str | None:
        """Of a program that has been read. If it was not hashed then, it is read again."""
        if self._hash or not isinstance(self._entry, Entry):
            return self.facts.sha256
        whole = self._entry.content
        return sha256_of([whole] if whole else read_chunks(self._entry.location, CHUNK_BYTES))

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The containers around it, from the outermost inwards."""
        entry = self._entry
        if isinstance(entry, Entry):
            return entry.unpacker.layers if entry.unpacker else ()
        return entry.layers if isinstance(entry, Unexamined) else ()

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
    layers: ClassVar[tuple[Layer, ...]] = ()

    def __iter__(self) -> Iterator[np.ndarray]:
        if self.refused:
            raise BytewallError(self.refused)
        yield self.content

    @property
    def facts(self) -> Facts:
        return Facts._make(self.plain_facts)

    def sha256(self) -> str | None:
        return self.facts.sha256 or hashlib.sha256(self.content.data).hexdigest()

    def left_over(self) -> Iterable[Entry | Problem]:
        return ()


Source = Unread | AlreadyRead
